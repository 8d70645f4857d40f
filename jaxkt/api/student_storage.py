"""A live student's state as one JSON file. Only the skills that they practised are stored."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.api.bank_storage import bank_from_json, bank_to_json
from jaxkt.api.live import Student, empty_carry, with_skill_rows
from jaxkt.api.storage import damaged, read_document, write_document
from jaxkt.errors import InputError

if TYPE_CHECKING:
    from jaxkt.api.fitted_filter import FittedFilter

STUDENT_FORMAT = "jaxkt student"


def save_student(student: Student, path: str | os.PathLike[str]) -> None:
    carry, bank = jax.device_get(student.carry), student.coding.bank
    practised = np.flatnonzero(carry.skill_clock[: len(bank.skills)] > carry.born)
    compact = carry._replace(**jax.tree.map(lambda table: table[practised], carry.tables()))
    content = {
        "model": student.fitted.fingerprint,
        "new_ids": bank_to_json(bank, student.fitted.coding.bank),
        "practised": practised.tolist(),
        "state": _by_name(compact),
        "last": _by_name(student.last),
        "step": student.step,
        "answered": student.answered_items(),
        "previous": list(student.previous.items()),
    }
    write_document(Path(path).expanduser(), STUDENT_FORMAT, content)


def restore_student(fitted: "FittedFilter", path: str | os.PathLike[str]) -> Student:
    file = Path(path).expanduser()
    stored = read_document(file, STUDENT_FORMAT)
    if stored.get("model") != fitted.fingerprint:
        raise InputError(
            f"{path} was saved under another model. Load that one, or start again from the student's history."
        )
    try:
        bank = bank_from_json(stored["new_ids"], fitted.coding.bank)
        coding = fitted.coding if bank is fitted.coding.bank else replace(fitted.coding, bank=bank)
        empty, practised = empty_carry(fitted, coding), np.array(stored["practised"], int)
        like = empty._replace(**jax.tree.map(lambda table: table[practised], empty.tables()))
        carry = with_skill_rows(empty, _from_names(stored["state"], like), practised)
        last = _from_names(stored["last"], coding.blank_event())
        answered = sum(1 << item for item in stored["answered"])
        return Student(fitted, coding, carry, last, stored["step"], answered, dict(stored["previous"]))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise damaged(file, f"it does not hold this model's state ({error!r})") from error


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _by_name(tree: Any) -> dict[str, Any]:
    return {_name(path): np.asarray(leaf).tolist() for path, leaf in jax.tree.leaves_with_path(tree)}


def _from_names(stored: dict[str, Any], like: Any) -> Any:
    return jax.tree.map_with_path(
        lambda path, leaf: np.array(stored[_name(path)], leaf.dtype).reshape(leaf.shape), like
    )
