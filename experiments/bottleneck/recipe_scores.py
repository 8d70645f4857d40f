"""The recipe's bottleneck on students that it has never seen, with its controls."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import controls
import numpy as np
import wordings
from recipe_stages import Recipe
from results import Exam, show

from jaxkt.atomic import atomic_path
from jaxkt.evaluation.protocols import SEEN, Protocol
from llm_bottleneck.encoders.given import read_texts

TARGETS = 20
EDITED_STUDENTS = 150
LABELS = {"warm": "the bottleneck", "early": "early in the warm start", "grpo": "after GRPO from there"}
SWAPPED, MAJORITY = "another student's summary", "each operation's majority"
PARTS = ("states", *LABELS, "controls")


@dataclass(frozen=True)
class Scores:
    """Each part is a job that leaves its results in a file."""

    recipe: Recipe
    group: str

    @cached_property
    def exam(self) -> Exam:
        return Exam(self.recipe.group(self.group).data, Protocol("holdout", SEEN, TARGETS))

    def jobs(self, *parts: str) -> dict[str, Callable[[], None]]:
        return {f"{self.group}/{part}": partial(self._run, part) for part in parts}

    def show(self) -> None:
        exam, folder, found = (
            self.exam,
            self.recipe.out / self.group,
            {part: self._read(part) for part in PARTS},
        )
        p = {label: np.array(own) for part in found.values() for label, own in part["p"].items()}
        p |= {MAJORITY: controls.operation_majority(exam), **exam.references()}
        bottleneck, summaries = self.recipe.bottleneck("warm"), found["warm"]["summaries"]
        longest = max(map(bottleneck.backends["decoder"].count_tokens, summaries.values()))
        print(
            f"\nThe bottleneck is built on {bottleneck.model}. Its longest summary has {longest} tokens, "
            f"and its teacher is the exact Bayes posterior in words. It is scored on {exam.data.n_students} "
            f"{self.group} students, with {SEEN} answers seen and {TARGETS} targets each."
        )
        show(folder, "accuracy", exam.rows(p, "predicted_from"))
        best, early, grpo = LABELS.values()
        pairs = [(best, MAJORITY), (best, "Bayes ceiling"), (grpo, early), (SWAPPED, "majority class")]
        show(folder, "differences", [exam.gap(p, *pair) for pair in pairs])
        show(folder, "editing_one_sentence", found["controls"]["edits"])
        samples = zip(
            summaries.values(), self.recipe.group(self.group).true_states()["description"][:5], strict=False
        )
        show(folder, "samples", [{"summary": summary, "true_state": state} for summary, state in samples])

    def _run(self, part: str) -> None:
        found = {"states": self._states, "controls": self._controls}.get(part, partial(self._encoder, part))()
        with atomic_path(self.recipe.out / self.group / part / "results.json") as scratch:
            scratch.write_text(json.dumps(found, default=np.ndarray.tolist))

    def _read(self, part: str) -> dict[str, Any]:
        return json.loads((self.recipe.out / self.group / part / "results.json").read_bytes())

    def _decode(self, summaries: Any) -> np.ndarray:
        reader = replace(self.recipe.bottleneck("warm"), encoder=None, summaries=summaries)
        return self.exam.predictions(reader.unfitted)

    def _states(self) -> dict[str, Any]:
        states = self.recipe.group(self.group).true_states()
        worded = {
            "true states": states,
            "true states, in wordings never seen": wordings.never_seen(states, 0),
        }
        return {"p": {label: self._decode(summaries) for label, summaries in worded.items()}}

    def _encoder(self, name: str) -> dict[str, Any]:
        summaries = read_texts(self.recipe.bottleneck(name).summarize(self.exam.data, SEEN), "summaries")
        return {"summaries": summaries, "p": {LABELS[name]: self._decode(summaries)}}

    def _controls(self) -> dict[str, Any]:
        warm = self._read("warm")
        summaries, before = warm["summaries"], np.array(warm["p"][LABELS["warm"]])
        edits = controls.edit_effects(self.exam, summaries, before, self._decode, EDITED_STUDENTS)
        return {"p": {SWAPPED: self._decode(controls.swapped(summaries))}, "edits": edits}
