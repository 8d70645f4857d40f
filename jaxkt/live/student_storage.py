"""A live student's state as one JSON file. Only the skills that they practised are stored."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.api.registry import settings_of
from jaxkt.batching.coding import Coding
from jaxkt.core.driver import Carry
from jaxkt.data.bank_json import bank_from_json, bank_to_json
from jaxkt.documents import Revisions, damaged, read_document, write_document
from jaxkt.errors import InputError
from jaxkt.live.student import Student

if TYPE_CHECKING:
    from jaxkt.api.fitted_filter import FittedFilter

STUDENT_FORMAT = "jaxkt student"


def save_student(student: Student, path: str | os.PathLike[str]) -> None:
    carry, bank = student.carry, student.coding.bank
    practised = np.flatnonzero(carry.skill_clock[: len(bank.skills)] > carry.born)
    compact = carry._replace(**jax.tree.map(lambda table: table[practised], carry.skill_arrays()))
    content = origin(student.fitted, student.coding) | {
        "practised": practised.tolist(),
        "state": {name: array.tolist() for name, array in by_name(compact).items()},
        "last": {name: array.tolist() for name, array in by_name(student.last).items()},
        "step": student.step,
        "answered": student.answered_items(),
        "previous": list(student.previous.items()),
        "time": student.time if math.isfinite(student.time) else None,
    }
    write_document(Path(path).expanduser(), STUDENT_FORMAT, content, student.revisions)


def restore_student(fitted: "FittedFilter", path: str | os.PathLike[str]) -> Student:
    file = Path(path).expanduser()
    revisions: Revisions = {}
    stored = read_document(file, STUDENT_FORMAT, revisions)
    try:
        stepper, practised = (
            fitted.stepper_for(coding_of(fitted, stored, path)),
            np.array(stored["practised"], int),
        )
        like = stepper.empty._replace(
            **jax.tree.map(lambda table: table[practised], stepper.empty.skill_arrays())
        )
        carry = stepper.with_skill_rows(from_names(stored["state"], like), practised)
        last = from_names(stored["last"], stepper.coding.blank_event())
        # Version 1 has only the time that the model itself keeps.
        time = stored["time"] if "time" in stored else float(time_of(carry))
        history = stored["step"], stored["answered"], dict(stored["previous"])
        student = Student.of(fitted, stepper, carry, last, *history, -math.inf if time is None else time)
        return replace(student, revisions=revisions)
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise damaged(file, f"it does not hold this model's state ({error!r})") from error


def time_of(carry: Carry) -> np.ndarray:
    """That of each lane's last answer; minus infinity before the first, or if the model has no times."""
    time = np.asarray(carry.time, np.float64)
    return np.where((carry.position > 0) & bool(time.shape[-1]), time.sum(axis=-1), -np.inf)


def origin(fitted: "FittedFilter", coding: Coding) -> dict[str, Any]:
    """What a saved state says of its model, and of the ids that it has met since the fit."""
    new_ids = bank_to_json(coding.bank, fitted.coding.bank)
    return {"model": fitted.fingerprint, "settings": settings_of(fitted.model), "new_ids": new_ids}


def coding_of(fitted: "FittedFilter", stored: Mapping[str, Any], path: str | os.PathLike[str]) -> Coding:
    """The inverse of `origin`. Settings that a later release adds do not make it another model."""
    settings = settings_of(fitted.model)
    if stored["model"] != fitted.fingerprint or settings | stored["settings"] != settings:
        raise InputError(
            f"{path} was saved under another model. Load that one, or start again from the earlier answers."
        )
    bank = bank_from_json(stored["new_ids"], fitted.coding.bank)
    return fitted.coding if bank is fitted.coding.bank else replace(fitted.coding, bank=bank)


def by_name(tree: Any) -> dict[str, np.ndarray]:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def from_names(stored: Mapping[str, Any], like: Any, rows: bool = False) -> Any:
    """The inverse of `by_name`. With `rows`, arrays may be of any length."""

    def restored(path: Any, leaf: np.ndarray) -> np.ndarray:
        array = np.array(stored[_name(path)], leaf.dtype)
        return array.reshape((len(array), *leaf.shape[1:]) if rows else leaf.shape)

    return jax.tree.map_with_path(restored, like)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
