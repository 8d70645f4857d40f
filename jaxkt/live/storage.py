"""Saving and restoring: a student as one JSON file, and a cohort as a folder of JSON and Orbax arrays.

Both store the leaves of the carry by name, and only the rows of the skills that were practised.
"""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxkt.core.driver.carry import Carry
from jaxkt.data.bank_json import bank_from_json, bank_to_json
from jaxkt.documents import FolderFormat, Revisions, damaged, read_document, write_document
from jaxkt.errors import InputError
from jaxkt.live.answers import LastAnswer
from jaxkt.live.cohort.replays import LatestAnswers
from jaxkt.live.cohort.states import CohortStates, StudentColumns
from jaxkt.live.cohort.students import LiveCohort
from jaxkt.live.inputs import NO_LABEL
from jaxkt.live.model import LiveModel
from jaxkt.live.student import LiveStudent

STUDENT_FORMAT = "jaxkt student"
COHORT_FORMAT = FolderFormat("cohort", "states")


class ModelIdentity(NamedTuple):
    """What a saved state records of its model, so that no other model restores it."""

    fingerprint: str
    settings: dict[str, Any]


def save_student(student: LiveStudent, identity: ModelIdentity, path: str | os.PathLike[str]) -> None:
    carry = student.carry
    last = student.last
    practised = np.flatnonzero(carry.skill_clock[: len(student.coding.bank.skills)] > carry.born)
    content = _header(student.model, identity) | {
        "practised": practised.tolist(),
        "state": _as_lists(_only_skills(carry, practised)),
        "last": _as_lists(last.event),
        "step": last.label or None,
        "answered": student.answered_items.tolist(),
        "previous": list(student.previous.items()),
        "time": last.time if math.isfinite(last.time) else None,
    }
    write_document(Path(path).expanduser(), STUDENT_FORMAT, content, student.revisions)


def restore_student(model: LiveModel, identity: ModelIdentity, path: str | os.PathLike[str]) -> LiveStudent:
    file = Path(path).expanduser()
    revisions: Revisions = {}
    stored = read_document(file, STUDENT_FORMAT, revisions)
    with _reporting_damage(file):
        model = _model_for(stored, model, identity, path)
        practised = np.array(stored["practised"], int)
        compact = _from_names(stored["state"], like=_only_skills(model.empty, practised))
        carry = model.with_skill_rows(compact, practised)
        time = stored["time"] if "time" in stored else float(_time_in_version_1(carry))
        last = LastAnswer(
            event=_from_names(stored["last"], like=model.blank_event),
            label=stored["step"] or NO_LABEL,
            time=-math.inf if time is None else time,
        )
        student = LiveStudent.from_carry(model, carry, last, stored["answered"], dict(stored["previous"]))
    return student._replace(revisions=revisions)


def save_cohort(cohort: LiveCohort, identity: ModelIdentity, folder: str | os.PathLike[str]) -> None:
    states = cohort.states
    with cohort.saving:
        # Updates wait only for this copy.
        with cohort.lock:
            ids = list(states.roster.ids)
            students = jax.tree.map(lambda rows: rows[1 : len(ids) + 1].copy(), states.students)
            arrays = _by_name(_cohort_arrays(states, students))
            model = states.model
        steps = [label or None for label in students.label.tolist()]
        details = _header(model, identity) | {"students": ids, "steps": steps}
        COHORT_FORMAT.write(folder, details, arrays, cohort.revisions)


def restore_cohort(model: LiveModel, identity: ModelIdentity, folder: str | os.PathLike[str]) -> LiveCohort:
    revisions: Revisions = {}
    stored, arrays = COHORT_FORMAT.read(folder, revisions)
    with _reporting_damage(Path(folder)):
        states = CohortStates(_model_for(stored, model, identity, folder))
        count = len(stored["students"])
        is_version_1 = "own.latest.time" not in arrays
        if is_version_1:
            arrays |= _by_name({"own": {"latest": LatestAnswers.blank(count)}})
        found = _from_names(arrays, like=_cohort_arrays(states, states.students), any_length=True)
        students = found["own"]
        if is_version_1:
            students.latest.time[:] = _time_in_version_1(students.state)
        students = students._replace(
            state=model.packing.student.pack(students.state),
            label=np.array([label or NO_LABEL for label in stored["steps"]], object),
        )

        states.roster.join(stored["students"])
        states.make_room(count)
        for whole, rows in zip(jax.tree.leaves(states.students), jax.tree.leaves(students), strict=True):
            whole[1 : count + 1] = rows
        states.skills.put(found["skill_keys"], np.asarray(model.packing.skill.pack(found["skills"])))
        states.answered.add(found["answered"])
        states.previous.put(*found["previous"])
    return LiveCohort(states, revisions)


def _cohort_arrays(states: CohortStates, students: StudentColumns) -> dict[str, Any]:
    """The pytree whose leaves are saved under their paths. The labels are text, and go in the document."""
    packing = states.model.packing
    skill_keys, skill_rows = states.skills.contents()
    answered_keys, _ = states.answered.contents()
    return {
        "own": students._replace(state=packing.student.unpack(students.state), label=None),
        "skill_keys": skill_keys,
        "skills": packing.skill.unpack(skill_rows),
        "answered": answered_keys,
        "previous": states.previous.contents(),
    }


def _header(model: LiveModel, identity: ModelIdentity) -> dict[str, Any]:
    """What a saved state says of its model, and of the ids that it has met since the fit."""
    new_ids = bank_to_json(model.coding.bank, model.bound.coding.bank)
    return {"model": identity.fingerprint, "settings": identity.settings, "new_ids": new_ids}


def _model_for(
    stored: Mapping[str, Any], model: LiveModel, identity: ModelIdentity, path: str | os.PathLike[str]
) -> LiveModel:
    """The `model` with the new ids of a `_header`. Settings that a later release adds do not matter."""
    same_settings = identity.settings | stored["settings"] == identity.settings
    if stored["model"] != identity.fingerprint or not same_settings:
        raise InputError(
            f"{path} was saved under another model. Load that one, or start again from the earlier answers."
        )
    bank = bank_from_json(stored["new_ids"], model.coding.bank)
    return model if bank is model.coding.bank else model.covering(replace(model.coding, bank=bank))


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise damaged(path, f"it does not hold a state of this model ({error!r})") from error


def _time_in_version_1(carry: Carry) -> np.ndarray:
    """That version has only the time that the model itself keeps. Without one, it is minus infinity."""
    time = np.asarray(carry.time, np.float64)
    has_time = (carry.position > 0) & (time.shape[-1] > 0)
    return np.where(has_time, time.sum(axis=-1), -np.inf)


def _only_skills(carry: Carry, slots: np.ndarray) -> Carry:
    return carry._replace(**jax.tree.map(lambda rows: rows[slots], carry.skill_arrays()))


def _by_name(tree: Any) -> dict[str, np.ndarray]:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def _as_lists(tree: Any) -> dict[str, Any]:
    return {name: array.tolist() for name, array in _by_name(tree).items()}


def _from_names(stored: Mapping[str, Any], like: Any, any_length: bool = False) -> Any:
    """The inverse of `_by_name`, with the types and shapes of `like`, or all but their first axes."""

    def restored(path: Any, leaf: np.ndarray) -> np.ndarray:
        array = np.array(stored[_name(path)], leaf.dtype)
        return array.reshape((len(array), *leaf.shape[1:]) if any_length else leaf.shape)

    return jax.tree.map_with_path(restored, like)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
