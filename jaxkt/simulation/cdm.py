"""The dynamic cognitive-diagnosis simulator of Christie, Cook and Rafferty (2024)."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.data.building import from_arrays
from jaxkt.errors import InputError
from jaxkt.settings import prerequisite_order, require_count, require_seed
from jaxkt.simulation.result import Simulation
from jaxkt.simulation.sizes import require_few_enough

if TYPE_CHECKING:
    from jaxkt.models.dina import DINA

# Our reading of the mixed-number subtraction network of Mislevy, Almond, Yan and Steinberg (1999).
FRACTION_SKILLS = {
    "subtract": (),
    "simplify": ("subtract",),
    "convert": ("subtract", "simplify"),
    "whole-number": ("subtract", "simplify", "convert"),
    "separate": ("whole-number",),
    "borrow": ("whole-number", "separate"),
}


@dataclass(frozen=True)
class CDM:
    """Binary skills with prerequisites, learned and forgotten from step to step, and one skill an item.

    The sizes and `initial` are the paper's. It gives no graph, rates, guesses or slips; those are ours.

    Attributes:
        initial, learn, forget: the chance with all of a skill's prerequisites held at that step, and without.
        guess, slip: the ranges from which each item's are drawn.
    """

    students: int = 10_000
    steps: int = 100
    answers_a_step: int = 5
    items: int = 1000
    prerequisites: Mapping[str, tuple[str, ...]] = field(default_factory=FRACTION_SKILLS.copy)
    initial: tuple[float, float] = (0.2, 0.05)
    learn: tuple[float, float] = (0.05, 0.01)
    forget: tuple[float, float] = (0.01, 0.03)
    guess: tuple[float, float] = (0.1, 0.3)
    slip: tuple[float, float] = (0.05, 0.2)

    def __post_init__(self) -> None:
        require_count(self, 1, "students", "steps", "answers_a_step", "items")
        require_few_enough(self.students * self.steps * self.answers_a_step)
        for name in ("initial", "learn", "forget", "guess", "slip"):
            pair = getattr(self, name)
            if len(pair) != 2 or not all(0 <= chance <= 1 for chance in pair):
                raise InputError(f"{name} must be two chances between 0 and 1, not {pair!r}.")

    def model(self) -> "DINA":
        """The filter that is exact for these students, given a simulation's `parameters`."""
        from jaxkt.models.dina import DINA

        return DINA(dynamic=True, prerequisites=self.prerequisites)

    def simulate(self, seed: int = 0) -> Simulation:
        require_seed(seed)
        rng = np.random.default_rng(seed)
        skills = prerequisite_order(self.prerequisites)
        item_skill = rng.integers(len(skills), size=self.items)
        guess, slip = (low + (high - low) * rng.random(self.items) for low, high in (self.guess, self.slip))
        mastered = self._mastery(rng, skills)
        item = rng.integers(self.items, size=(self.students, self.steps, self.answers_a_step), dtype=np.int32)
        holds = np.take_along_axis(mastered, item_skill[item], axis=2)
        p_correct = np.where(holds, 1 - slip[item], guess[item]).ravel()
        student, step, _ = np.indices(item.shape, np.int32).reshape(3, -1)
        data = from_arrays(
            student=student,
            item=item.ravel(),
            skill=np.array(skills, object)[item_skill[item.ravel()]],
            correct=rng.random(len(p_correct)) < p_correct,
            step=step,
        )
        first = slice(None, None, self.answers_a_step)
        states = {skill: mastered[..., index].ravel().astype(np.int8) for index, skill in enumerate(skills)}
        parameters = self._parameters(skills, item_skill, {"guess": guess, "slip": slip})
        return Simulation(
            data, p_correct, {"student": student[first], "step": step[first], **states}, parameters
        )

    def _parameters(
        self, skills: list[str], item_skill: np.ndarray, of_items: Mapping[str, np.ndarray]
    ) -> dict[str, Any]:
        rows: list[tuple[Any, ...]] = [
            (name, skills[item_skill[item]], item, value)
            for name, values in of_items.items()
            for item, value in enumerate(values.tolist())
        ]
        for skill, rate in itertools.product(skills, ("initial", "learn", "forget")):
            ready, unready = getattr(self, rate)
            rows.append((f"{rate}[{skill}]", None, None, float(ready)))
            if self.prerequisites.get(skill):
                rows.append((f"{rate}_unready[{skill}]", None, None, float(unready)))
        names = ("parameter", "skill", "item", "value")
        return {name: [row[place] for row in rows] for place, name in enumerate(names)}

    def _mastery(self, rng: np.random.Generator, skills: list[str]) -> np.ndarray:
        """Whether each skill is mastered, as `[students, steps, skills]`."""
        mastered = np.zeros((self.steps, len(skills), self.students), bool)
        for step in range(self.steps):
            for index, skill in enumerate(skills):
                needed = [skills.index(name) for name in self.prerequisites.get(skill, ())]
                ready = mastered[step, needed].all(axis=0)
                if step == 0:
                    chance = np.where(ready, *self.initial)
                else:
                    kept = 1 - np.where(ready, *self.forget)
                    learned = np.where(ready, *self.learn)
                    chance = np.where(mastered[step - 1, index], kept, learned)
                mastered[step, index] = rng.random(self.students) < chance
        return mastered.transpose(2, 0, 1)
