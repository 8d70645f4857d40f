"""Students who follow Bayesian knowledge tracing exactly."""

from dataclasses import dataclass

import numpy as np

from jaxkt.data.building import from_arrays
from jaxkt.settings import require_count, require_seed
from jaxkt.simulation.result import Simulation
from jaxkt.simulation.sizes import require_few_enough

RANGES = {
    "prior": (0.15, 0.6),
    "learn": (0.05, 0.25),
    "guess": (0.1, 0.3),
    "slip": (0.05, 0.15),
    "forget": (0.01, 0.06),
}


@dataclass(frozen=True)
class BKTStudents:
    """Students practise the skills in turn, `answers` times each. Values are drawn from `RANGES`."""

    students: int = 2000
    skills: int = 10
    answers: int = 10
    items_a_skill: int = 5
    forgets: bool = False

    def __post_init__(self) -> None:
        require_count(self, 1, "students", "skills", "answers", "items_a_skill")
        require_few_enough(self.students * self.skills * self.answers)

    def simulate(self, seed: int = 0) -> Simulation:
        require_seed(seed)
        rng = np.random.default_rng(seed)
        shape = (self.students, self.answers, self.skills)
        true = {
            name: rng.uniform(*span, self.skills)
            for name, span in RANGES.items()
            if self.forgets or name != "forget"
        }
        mastered = np.empty(shape, bool)
        chance = true["prior"]
        for answer in range(self.answers):
            mastered[:, answer] = rng.random((self.students, self.skills)) < chance
            chance = np.where(mastered[:, answer], 1 - true.get("forget", 0), true["learn"])
        p_correct = np.where(mastered, 1 - true["slip"], true["guess"]).ravel()
        student, _, skill = np.indices(shape, np.int32).reshape(3, -1)
        item = skill * self.items_a_skill + rng.integers(self.items_a_skill, size=len(skill))
        data = from_arrays(
            student=student, item=item, skill=skill, correct=rng.random(len(skill)) < p_correct
        )
        states = {
            "student": student,
            "step": data.step,
            "skill": skill,
            "mastered": mastered.ravel().astype(np.int8),
        }
        return Simulation(data, p_correct, states, {"skill": np.arange(self.skills), **true})
