"""Students whose correlated skills grow along S-shaped curves."""

from dataclasses import dataclass

import numpy as np

from jaxkt.data.building import from_arrays
from jaxkt.errors import InputError
from jaxkt.settings import require_count, require_seed
from jaxkt.simulation.result import Simulation
from jaxkt.simulation.sizes import require_few_enough

MOST_SKILLS = 100


@dataclass(frozen=True)
class GrowthStudents:
    """2PL items of one skill each. No built-in model has this form, which makes it a fair test of intervals.

        ability(t) = start + rise * sigmoid((t - midpoint) / 0.1),    with t from 0 at the first step to 1

    `start` is N(-1, 1), `rise` is N(2, 0.5²) and `midpoint` is N(0.5, 0.2²), for each student and skill.

    Attributes:
        correlation: of each of those three, between any two of a student's skills.
        adaptive: if so, a step is a test whose items are near the student's running score in difficulty.
    """

    students: int = 2000
    steps: int = 100
    answers_a_step: int = 1
    skills: int = 5
    items: int = 100
    correlation: float = 0.6
    adaptive: bool = False

    def __post_init__(self) -> None:
        require_count(self, 1, "students", "steps", "answers_a_step", "skills", "items")
        if self.skills > MOST_SKILLS:
            raise InputError(f"skills must be at most {MOST_SKILLS}, not {self.skills}.")
        require_few_enough(self.students * self.steps * max(self.answers_a_step, self.skills))
        if not 0 <= self.correlation <= 1:
            raise InputError(f"correlation must lie between 0 and 1, not {self.correlation!r}.")
        if self.adaptive and self.items < self.answers_a_step:
            raise InputError("An adaptive test repeats no item, so items must be at least answers_a_step.")

    def simulate(self, seed: int = 0) -> Simulation:
        require_seed(seed)
        rng = np.random.default_rng(seed)
        item_skill = np.arange(self.items) % self.skills
        difficulty = rng.normal(0, 1.5 if self.adaptive else 1, self.items)
        discrimination = np.exp(rng.normal(0, 0.3, self.items))
        ability = self._abilities(rng)
        shape = self.students, self.steps, self.answers_a_step
        item = rng.integers(self.items, size=shape)
        uniforms = rng.random(shape)
        p_correct = np.empty(shape)
        everyone = np.arange(self.students)
        score = np.full(self.students, -1.0)
        for step, place in np.ndindex(shape[1:]):
            if self.adaptive:
                item[:, step, place] = _nearest_unused(
                    score + rng.normal(0, 0.3, self.students), difficulty, item[:, step, :place]
                )
            asked = item[:, step, place]
            logit = discrimination[asked] * (ability[everyone, step, item_skill[asked]] - difficulty[asked])
            p_correct[:, step, place] = p = 1 / (1 + np.exp(-logit))
            # The running score moves by steps that shrink as the test goes on.
            score += ((uniforms[:, step, place] < p) - 0.5) * 4 / (place + 4)
        student, steps, _ = np.indices(shape, np.int32).reshape(3, -1)
        item = item.ravel()
        correct = (uniforms < p_correct).ravel()
        data = from_arrays(student=student, item=item, skill=item_skill[item], correct=correct, step=steps)
        first = slice(None, None, self.answers_a_step)
        states = {f"ability_{skill}": ability[..., skill].ravel() for skill in range(self.skills)}
        return Simulation(
            data, p_correct.ravel(), {"student": student[first], "step": steps[first], **states}
        )

    def _abilities(self, rng: np.random.Generator) -> np.ndarray:
        """The true abilities, as `[students, steps, skills]`."""
        common, specific = (rng.normal(size=(3, self.students, 1, count)) for count in (1, self.skills))
        start, rise, midpoint = np.sqrt(self.correlation) * common + np.sqrt(1 - self.correlation) * specific
        time = np.linspace(0, 1, self.steps)[:, None]
        return start - 1 + (2 + 0.5 * rise) / (1 + np.exp((0.5 + 0.2 * midpoint - time) / 0.1))


def _nearest_unused(targets: np.ndarray, difficulty: np.ndarray, used: np.ndarray) -> np.ndarray:
    """For each student, the item at the target difficulty, or the next towards the middle not yet `used`."""
    order = np.argsort(difficulty)
    rank = np.minimum(np.searchsorted(difficulty[order], targets), len(order) - 1)
    direction = np.where(rank < len(order) / 2, 1, -1)
    while (taken := (order[rank][:, None] == used).any(axis=1)).any():
        rank = (rank + taken * direction) % len(order)
    return order[rank]
