"""The settings of each stage of training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from jaxkt import InputError
from jaxkt.extension import (
    Protocol,
    require_at_least,
    require_choice,
    require_count,
    require_positive,
    require_seed,
)
from llm_bottleneck.training.rewards import weighted_rewards


@dataclass(frozen=True, kw_only=True)
class Training:
    """The settings that all stages share.

    Attributes:
    seen, targets: each student's first answers make the history, and the next ones are predicted.
    validation: the share of students held out, unless others are given for that.
    epochs, steps: how long to train. `steps`, if given, decides.
    batch: students a step, on each device.
    optimizer: "adamw", or "muon", with which a small model needs far fewer examples.
    warmup: the share of the steps over which the learning rate rises. It then falls to zero.
    check_every: steps from one validation and checkpoint to the next.
    patience: stop after this many validations in a row that are no better than the best.
    keep: the adapter to end with, by the best validation "accuracy" or "loss", or the "last".
    rank, alpha, dropout, modules, frozen_layers: of a new adapter, which leaves out the lowest layers.
    chat: if false, a new adapter is trained and used without the chat template, which saves tokens.
    recompute: save memory by gradient checkpointing.
    """

    name: ClassVar[str]
    role: ClassVar[str] = "encoder"
    criteria: ClassVar[tuple[str, ...]] = ("accuracy", "loss", "last")

    seen: int = Protocol.seen
    targets: int = 20
    validation: float = 0.1
    epochs: float = 1.0
    steps: int | None = None
    batch: int = 4
    learning_rate: float = 1e-4
    optimizer: str = "adamw"
    warmup: float = 0.03
    check_every: int = 100
    patience: int | None = None
    keep: str = "loss"
    rank: int = 16
    alpha: float = 16.0
    dropout: float = 0.0
    modules: tuple[str, ...] = ()
    frozen_layers: int = 0
    chat: bool = True
    recompute: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        optional = [name for name in ("steps", "patience") if getattr(self, name) is not None]
        require_count(self, 1, "seen", "targets", "batch", "check_every", "rank", *optional)
        require_count(self, 0, "frozen_layers")
        require_positive(self, "validation", "epochs", "learning_rate", "alpha")
        require_at_least(self, 0, "warmup", "dropout")
        for name in ("validation", "warmup", "dropout"):
            if getattr(self, name) >= 1:
                raise InputError(f"{name} is a share, and must be below 1, not {getattr(self, name)}.")
        for name in ("chat", "recompute"):
            require_choice(self, name, (True, False))
        require_choice(self, "keep", self.criteria)
        require_choice(self, "optimizer", ("adamw", "muon"))
        require_seed(self.seed)


@dataclass(frozen=True, kw_only=True)
class DecoderTraining(Training):
    """The settings of `train_decoder`.

    Attributes:
    hints: over so many steps, but at most half of all, ever fewer questions are followed by their skills.
    """

    name = "train-decoder"
    role = "decoder"

    epochs: float = 5.0
    patience: int | None = 3
    hints: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, 0, "hints")


@dataclass(frozen=True, kw_only=True)
class WarmStart(Training):
    name = "warm-start"
    criteria = ("loss", "last")

    patience: int | None = 3


@dataclass(frozen=True, kw_only=True)
class EncoderTraining(Training):
    """The settings of `train_encoder`.

    Attributes:
    rewards: the weight of each, by its name or as a function of an `Attempt`.
    phrase: what the reward `mention` looks for.
    group: summaries sampled for each student.
    beta: the weight of the KL divergence from the encoder that training starts with.
    scale_rewards: divide advantages by the spread of rewards in the "group", the "batch", or by "none".
    """

    name = "train-encoder"

    keep: str = "accuracy"
    rewards: Mapping[Any, float] = field(default_factory=lambda: {"accuracy": 1.0})
    phrase: str = "misconception"
    group: int = 5
    beta: float = 0.04
    temperature: float = 1.0
    scale_rewards: str = "group"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, 2, "group")
        require_at_least(self, 0, "beta")
        require_positive(self, "temperature")
        require_choice(self, "scale_rewards", ("group", "batch", "none"))
        weighted_rewards(self.rewards, self.phrase)
