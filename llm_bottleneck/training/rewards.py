"""Rewards for a summary. Each is a plain function of an `Attempt`, and more is better."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxkt import InputError
from llm_bottleneck.decoder import Predictions


@dataclass(frozen=True)
class Attempt:
    """One sampled summary, just as a decoder would get it: without reasoning, and within the budget.

    Attributes:
        share_of_budget: how much of it the summary takes.
        cut: whether the budget ended it.
        unseen, seen: call for the decoder's predictions of the student's next answers, or of their history.
    """

    summary: str
    student: str
    share_of_budget: float
    cut: bool
    unseen: Callable[[], Predictions]
    seen: Callable[[], Predictions]


Reward = Callable[[Attempt], float]


def accuracy(attempt: Attempt) -> float:
    return float(attempt.unseen().hits.mean())


def log_likelihood(attempt: Attempt) -> float:
    return -float(attempt.unseen().log_losses.mean())


def reconstruction(attempt: Attempt) -> float:
    return float(attempt.seen().hits.mean())


def length(attempt: Attempt) -> float:
    return -attempt.share_of_budget


def well_formed(attempt: Attempt) -> float:
    """There is a summary, and the encoder ended it itself."""
    return float(bool(attempt.summary) and not attempt.cut)


def mention_of(phrase: str) -> Reward:
    return lambda attempt: float(phrase.casefold() in attempt.summary.casefold())


class Weighted(NamedTuple):
    name: str
    function: Reward
    weight: float

    def of(self, attempt: Attempt) -> float:
        """The reward of `attempt`. It must be finite, as TRL would skip a NaN in silence."""
        value = self.function(attempt)
        try:
            if math.isfinite(value):
                return float(value)
        except TypeError:
            pass
        raise InputError(f"The reward {self.name} gave {value!r}. It must return one finite number.")


def weighted_rewards(weights: Mapping[Any, float], phrase: str) -> list[Weighted]:
    """The rewards with a weight. Only built-in names are looked up, so no file can have code imported."""
    known: dict[str, Reward] = {
        "accuracy": accuracy,
        "log_likelihood": log_likelihood,
        "reconstruction": reconstruction,
        "length": length,
        "format": well_formed,
        "mention": mention_of(phrase),
    }
    if not isinstance(weights, Mapping):
        raise InputError('rewards must give a weight for each, such as {"accuracy": 1, "length": 0.1}.')
    rewards: list[Weighted] = []
    for reward, weight in weights.items():
        if not callable(reward) and reward not in known:
            raise InputError(
                f"There is no reward {reward!r}. Choose from {', '.join(known)}; or give your own as a "
                "function in Python, or with --reward MODULE:FUNCTION=WEIGHT."
            )
        name = getattr(reward, "__name__", type(reward).__name__) if callable(reward) else reward
        if not isinstance(weight, numbers.Real) or not math.isfinite(weight):
            raise InputError(f"The weight of the reward {name} must be a number, not {weight!r}.")
        if any(name == other.name for other in rewards):
            name = f"{name}_{len(rewards)}"
        if weight:
            rewards.append(Weighted(name, reward if callable(reward) else known[reward], float(weight)))
    if not rewards:
        raise InputError("No reward has a weight, so there is nothing to learn. Give one, such as accuracy.")
    return rewards
