"""A live cohort's states as a folder of JSON and Orbax arrays."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.documents import FolderFormat, Revisions, Saved, damaged
from jaxkt.live.cohort_states import States
from jaxkt.live.replays import Latest
from jaxkt.live.student_storage import by_name, coding_of, from_names, origin, time_of

if TYPE_CHECKING:
    from jaxkt.api.fitted_filter import FittedFilter

COHORT = FolderFormat("cohort", "states")


def export(states: States) -> Saved:
    """A copy, which later updates leave alone."""
    own = jax.tree.map(lambda rows: rows[1 : len(states.names) + 1].copy(), states.own)
    details = origin(states.fitted, states.coding) | {
        "students": list(states.names),
        "steps": own.pop("label").tolist(),
    }
    return Saved(details, by_name(_arrays(states, own)))


def restore_states(fitted: "FittedFilter", folder: str | os.PathLike[str], revisions: Revisions) -> States:
    stored, arrays = COHORT.read(folder, revisions)
    states, new = States(fitted), dict[str, Any]()
    try:
        states.coding = coding_of(fitted, stored, folder)
        # Version 1 has nothing on the latest answers but the time that the model itself keeps.
        parts = ["state", "controls", "classes", *["latest"] * ("own.latest.time" in arrays)]
        found = from_names(arrays, _arrays(states, {name: states.own[name] for name in parts}), rows=True)
        codes = states.codes(stored["students"], new, tidy=False)
        states.admit(new)
        carry = found["own"]["state"]
        own = {"latest": Latest.blank()._replace(time=time_of(carry))} | found["own"]
        own["state"] = states.forms.student.pack(carry)
        pairs = (
            jax.tree.leaves(states.own),
            jax.tree.leaves(own | {"label": np.array(stored["steps"], object)}),
        )
        for whole, rows in zip(*pairs, strict=True):
            whole[codes] = rows
        states.skills.put(found["skill_keys"], states.forms.skill.pack(found["skills"]))
        states.answered.claim(found["answered"])
        states.previous.put(*found["previous"])
    except (KeyError, IndexError, TypeError) as error:
        raise damaged(Path(folder), f"it does not hold this model's states ({error!r})") from error
    return states


def _arrays(states: States, own: dict[str, Any]) -> dict[str, Any]:
    keys, rows = states.skills.contents()
    return {
        "own": own | {"state": states.forms.student.unpack(own["state"])},
        "skill_keys": keys,
        "skills": states.forms.skill.unpack(rows),
        "answered": states.answered.contents()[0],
        "previous": states.previous.contents(),
    }
