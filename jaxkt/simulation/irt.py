"""Students of fixed ability who all sit one test."""

from dataclasses import dataclass

import numpy as np

from jaxkt.data.building import from_arrays
from jaxkt.settings import require_choice, require_count, require_seed
from jaxkt.simulation.result import Simulation
from jaxkt.simulation.sizes import require_few_enough


@dataclass(frozen=True)
class IRTStudents:
    """Abilities and difficulties are N(0, 1), and log discriminations N(0, 0.3²).

    The 3PL adds guesses from U(0.1, 0.3), and the 4PL slips from U(0.02, 0.1).
    """

    students: int = 2000
    items: int = 40
    kind: str = "2pl"

    def __post_init__(self) -> None:
        require_count(self, 1, "students", "items")
        require_choice(self, "kind", ("1pl", "2pl", "3pl", "4pl"))
        require_few_enough(self.students * self.items)

    def simulate(self, seed: int = 0) -> Simulation:
        require_seed(seed)
        rng = np.random.default_rng(seed)
        item_parameters = int(self.kind[0])
        true = {
            "difficulty": rng.normal(size=self.items),
            "discrimination": np.exp(rng.normal(0, 0.3 if item_parameters > 1 else 0, self.items)),
        }
        if item_parameters >= 3:
            true["guess"] = rng.uniform(0.1, 0.3, self.items)
        if item_parameters == 4:
            true["slip"] = rng.uniform(0.02, 0.1, self.items)
        ability = rng.normal(size=self.students)
        knows = 1 / (1 + np.exp(-true["discrimination"] * (ability[:, None] - true["difficulty"])))
        p_correct = (knows * (1 - true.get("slip", 0)) + (1 - knows) * true.get("guess", 0)).ravel()
        student, item = np.indices(knows.shape, np.int32).reshape(2, -1)
        correct = rng.random(len(item)) < p_correct
        same = np.zeros_like(item)
        data = from_arrays(student=student, item=item, skill=same, correct=correct, step=same)
        states = {"student": np.arange(self.students), "ability": ability}
        return Simulation(
            data, p_correct, states, {"item": np.arange(self.items), "skill": same[: self.items], **true}
        )
