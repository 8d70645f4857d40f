"""Best-LR (Gervet et al. 2020) and DAS3H (Choffin et al. 2019), whose counts need the whole history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.lanes import gather, round_up
from jaxkt.core.interface import DAY
from jaxkt.core.lookup import Events, Inputs, Lookup, Packed
from jaxkt.core.params.declaration import Param
from jaxkt.core.sequences import SequenceModel
from jaxkt.data.bank import ItemBank
from jaxkt.data.clock import HOUR
from jaxkt.data.responses import BLANK, Responses, times_of
from jaxkt.data.sort import latest, run_starts, stable_order
from jaxkt.settings import require_positive

ANSWERS_A_BATCH = 1 << 15


@dataclass(frozen=True)
class _Counted(SequenceModel):
    item_sd: float = 0.8
    weight_sd: float = 1.0

    spans: ClassVar[dict[str, float]] = {}  # in seconds, besides all time
    own_counts: ClassVar[tuple[str, ...]] = ()
    search_space = MappingProxyType({"item_sd": (0.4, 0.6, 0.8, 1.0), "weight_sd": (0.1, 0.3, 1.0, 3.0)})

    def __post_init__(self) -> None:
        require_positive(self, "item_sd", "weight_sd")

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Param]:
        def weights(first: str, spans: Sequence[str], **more: Any) -> Param:
            labels = (first, *(f"{count}_{span}" for span in spans for count in ("wins", "attempts")))
            return Param(np.zeros(len(labels)), labels=labels, **more)

        return {
            "shared": weights("intercept", self.own_counts),
            "skill": weights(
                "easiness", ["in_skill", *self.spans], prior_sd=self.weight_sd, axis="skill", separate=True
            ),
            "item_easiness": Param(0.0, prior_sd=self.item_sd, axis="item"),
        }

    def batches(self, data: Responses, events: Events, lookup: Lookup) -> Iterator[Packed]:
        """The features travel as controls: the shared ones, and then those of each of the item's skills."""
        slots, ones = np.asarray(lookup.slots)[events.combination], np.ones((len(data), 1), np.float32)
        answer, place = (slots >= 0).nonzero()
        times = times_of(data)
        time = None if times is None else times[answer]
        keys = data.student[answer], slots[answer, place]
        by_skill = np.zeros((*slots.shape, 3 + 2 * len(self.spans)), np.float32)
        by_skill[answer, place] = np.hstack(
            [ones[answer], _log_counts(keys, data.correct[answer], time, [*self.spans.values()])]
        )
        groups = {"on_item": [data.student, data.item], "overall": [data.student]}
        shared = [_log_counts(groups[name], data.correct) for name in self.own_counts]
        events = events._replace(controls=np.hstack([ones, *shared, by_skill.reshape(len(data), -1)]))
        size = round_up(min(len(data), ANSWERS_A_BATCH), 128)
        for start in range(0, len(data), size):
            rows = np.arange(start, start + size)[:, None]
            rows[rows >= len(data)] = -1
            yield Packed(gather(events, rows), rows)

    def logits(self, params: Any, lane: Inputs, key: Array | None) -> Array:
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

    own_counts: ClassVar[tuple[str, ...]] = ("on_item", "overall")


@dataclass(frozen=True)
class DAS3H(_Counted):
    """A logistic regression on the item, its skills, and `log(1 + count)` of each skill's earlier wins and
    attempts in the last hour, day, week, 30 days, and ever. It needs times, and has `BestLR`'s settings.
    """

    spans: ClassVar[dict[str, float]] = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 30 * DAY}
    uses_time = True


def _log_counts(
    keys: Sequence[np.ndarray],
    correct: np.ndarray,
    time: np.ndarray | None = None,
    spans: Sequence[float] = (),
) -> np.ndarray:
    """Of each row's earlier wins and attempts with the same keys: ever, and then within each span."""
    order = stable_order(keys)
    opens, outcomes = (
        run_starts([key[order] for key in keys]),
        np.stack([correct > 0, correct != BLANK], axis=1)[order],
    )
    before, origins = np.cumsum(outcomes, axis=0) - outcomes, [latest(opens)]
    if spans and time is not None:
        # Complex numbers sort by their real part first, which keeps each search within its own keys.
        stamps = np.maximum.accumulate(np.cumsum(opens) + 1j * time[order])
        origins += [stamps.searchsorted(stamps - 1j * span, side="right") for span in spans]
    counts = np.empty((len(order), 2 * len(origins)), np.float32)
    counts[order] = np.hstack([before - before[origin] for origin in origins])
    return np.log1p(counts)
