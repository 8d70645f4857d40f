"""The students and the stages of training of the recipe for a CPU."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import wordings

import llm_bottleneck
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.evaluation.protocols import SEEN
from jaxkt.simulation import Arithmetic, Simulation
from llm_bottleneck import LanguageBottleneck
from llm_bottleneck.training.folder import RunFolder

MOST_TARGETS = 64


class Students(NamedTuple):
    """How many in each group. Every group has a seed of its own, so no student is in two."""

    decoder: int
    warm: int
    grpo: int
    decoder_valid: int
    warm_valid: int
    grpo_valid: int
    develop: int
    test: int


FULL = Students(2400, 1600, 64, decoder_valid=24, warm_valid=8, grpo_valid=32, develop=100, test=500)
QUICK = Students(4, 4, 2, decoder_valid=2, warm_valid=2, grpo_valid=2, develop=3, test=3)
EARLY_STEP = 150  # of the warm start, from which GRPO sets out


@dataclass(frozen=True)
class Recipe:
    out: Path
    sizes: Students
    config: dict[str, dict[str, Any]]

    def group(self, name: str) -> Simulation:
        # A quick run must not show the test students of a full one.
        seed = 800 + Students._fields.index(name) + 100 * (self.sizes != FULL)
        return Arithmetic(students=getattr(self.sizes, name), answers=SEEN + MOST_TARGETS).simulate(seed)

    @property
    def untrained(self) -> LanguageBottleneck:
        return LanguageBottleneck(**self.config["bottleneck"], cache=self.out / "replies")

    def bottleneck(self, encoder: str) -> LanguageBottleneck:
        """The trained decoder, behind the encoder `warm`, `early` or `grpo`."""
        early = RunFolder(self.out / "warm").adapter_at(EARLY_STEP if self.sizes == FULL else 0)
        folder = early if encoder == "early" else self.out / encoder
        return replace(self.untrained, encoder=str(folder), decoder=str(self.out / "decoder"))

    def train_decoder(self) -> None:
        train, valid = self.group("decoder"), self.group("decoder_valid")
        words = wordings.for_training(train.true_states(), 0)
        words |= {f"v{name}": text for name, text in wordings.for_training(valid.true_states(), 1).items()}
        renamed = replace(
            valid.data, students=Vocabulary.of(f"v{name}" for name in valid.data.students.texts)
        )
        settings = {"teacher": words, "valid": renamed} | self.config["train-decoder"]
        llm_bottleneck.train_decoder(self.untrained, train.data, self.out / "decoder", **settings)

    def warm_start(self) -> None:
        settings = {"teacher": "arithmetic", "valid": self.group("warm_valid").data} | self.config[
            "warm-start"
        ]
        llm_bottleneck.warm_start(self.untrained, self.group("warm").data, self.out / "warm", **settings)

    def save(self) -> None:
        self.bottleneck("warm").fit(self.group("warm").data, None, 0).save(self.out / "bottleneck")

    def train_encoder(self) -> None:
        settings = {"valid": self.group("grpo_valid").data} | self.config["train-encoder"]
        llm_bottleneck.train_encoder(
            self.bottleneck("early"), self.group("grpo").data, self.out / "grpo", **settings
        )
