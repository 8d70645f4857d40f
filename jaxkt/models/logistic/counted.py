"""Best-LR (Gervet et al. 2020) and DAS3H (Choffin et al. 2019), whose counts need the whole history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.packing.lanes import gather, round_up
from jaxkt.core.driver.lookup import Events, Inputs, Lookup, Packed
from jaxkt.core.interface import DAY, Params
from jaxkt.core.params.declaration import Param
from jaxkt.core.parts import Training
from jaxkt.core.precision import float_dtype
from jaxkt.core.sequence_model import SequenceModel
from jaxkt.data.bank import ItemBank
from jaxkt.data.clock import HOUR
from jaxkt.data.responses import BLANK, Responses, times_of
from jaxkt.data.sort import latest, run_starts, stable_order
from jaxkt.settings import require_positive

ANSWERS_A_BATCH = 1 << 15


@dataclass(frozen=True)
class _Counted(SequenceModel, Training):
    item_sd: float = 0.8
    weight_sd: float = 1.0

    spans: ClassVar[dict[str, float]] = {}  # in seconds, besides all time
    shared_counts: ClassVar[tuple[str, ...]] = ()  # those whose weights are the same for all skills
    search_space = MappingProxyType({"item_sd": (0.4, 0.6, 0.8, 1.0), "weight_sd": (0.1, 0.3, 1.0, 3.0)})

    def __post_init__(self) -> None:
        require_positive(self, "item_sd", "weight_sd")

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        shared = ("intercept", *_count_labels(self.shared_counts))
        by_skill = ("easiness", *_count_labels(["in_skill", *self.spans]))
        return {
            "shared": Param(np.zeros(len(shared)), labels=shared),
            "skill": Param(
                np.zeros(len(by_skill)), prior_sd=self.weight_sd, axis="skill", separate=True, labels=by_skill
            ),
            "item_easiness": Param(0.0, prior_sd=self.item_sd, axis="item"),
        }

    def batches(self, data: Responses, events: Events, lookup: Lookup) -> Iterator[Packed]:
        """The features travel as controls: the shared ones, and then those of each of the item's skills."""
        by_skill = self._skill_features(data, np.asarray(lookup.slots)[events.combination])
        events = events._replace(
            controls=np.hstack([self._shared_features(data), by_skill.reshape(len(data), -1)])
        )
        size = round_up(min(len(data), ANSWERS_A_BATCH), 128)
        for start in range(0, len(data), size):
            rows = np.arange(start, start + size)[:, None]
            rows[rows >= len(data)] = -1
            yield Packed(gather(events, rows), rows)

    def _shared_features(self, data: Responses) -> np.ndarray:
        """`[answers, features]`, of which the first is a constant."""
        keys = {"on_item": [data.student, data.item], "overall": [data.student]}
        counts = [_log_counts(keys[name], data.correct) for name in self.shared_counts]
        return np.hstack([np.ones((len(data), 1), float_dtype()), *counts])

    def _skill_features(self, data: Responses, slots: np.ndarray) -> np.ndarray:
        """`[answers, skills, features]`, of which the first is a constant. Padding has zeros."""
        answer, place = (slots >= 0).nonzero()
        times = times_of(data)
        counts = _log_counts(
            keys=[data.student[answer], slots[answer, place]],
            correct=data.correct[answer],
            time=None if times is None else times[answer],
            spans=list(self.spans.values()),
        )
        features = np.zeros((*slots.shape, 1 + counts.shape[1]), float_dtype())
        features[answer, place, 0] = 1
        features[answer, place, 1:] = counts
        return features

    def logits(self, params: Params, lane: Inputs, key: Array | None) -> Array:
        shared, by_skill = jnp.split(lane.event.controls, [len(params["shared"])], axis=1)
        of_skills = (by_skill * params["skill"].reshape(by_skill.shape)).sum(axis=1)
        return params["item_easiness"] + shared @ params["shared"] + of_skills


@dataclass(frozen=True)
class BestLR(_Counted):
    """A logistic regression on the item, its skills, and `log(1 + count)` of earlier wins and attempts: in
    each of those skills with its own weights, on this item, and overall.

    Args:
        item_sd, weight_sd: the prior sds of an item's easiness, and of a skill's weights.
    """

    shared_counts: ClassVar[tuple[str, ...]] = ("on_item", "overall")


@dataclass(frozen=True)
class DAS3H(_Counted):
    """A logistic regression on the item, its skills, and `log(1 + count)` of each skill's earlier wins and
    attempts in the last hour, day, week, 30 days, and ever. It needs times, and has `BestLR`'s settings.
    """

    spans: ClassVar[dict[str, float]] = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 30 * DAY}
    uses_time = True


def _count_labels(groups: Sequence[str]) -> list[str]:
    return [f"{count}_{group}" for group in groups for count in ("wins", "attempts")]


def _log_counts(
    keys: Sequence[np.ndarray],
    correct: np.ndarray,
    time: np.ndarray | None = None,
    spans: Sequence[float] = (),
) -> np.ndarray:
    """Of each row's earlier wins and attempts with the same keys: ever, and then within each span."""
    order = stable_order(keys)
    opens = run_starts([key[order] for key in keys])
    outcomes = np.stack([correct > 0, correct != BLANK], axis=1)[order]
    before = np.cumsum(outcomes, axis=0) - outcomes
    # A count runs from its origin: the first row with the same keys, or the first of those within the span.
    origins = [latest(opens)]
    if spans and time is not None:
        # Complex numbers sort by their real part first, which keeps each search within its own keys.
        stamps = np.maximum.accumulate(np.cumsum(opens) + 1j * time[order])
        origins += [stamps.searchsorted(stamps - 1j * span, side="right") for span in spans]
    counts = np.empty((len(order), 2 * len(origins)), float_dtype())
    counts[order] = np.hstack([before - before[origin] for origin in origins])
    return np.log1p(counts)
