"""What a fit may be told besides the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jaxkt.batching.ids.coding import Coding
from jaxkt.core.parts import Minibatches
from jaxkt.errors import InputError
from jaxkt.fitting.checkpoints import Checkpoints
from jaxkt.fitting.given_values import Given

if TYPE_CHECKING:
    from jaxkt.fitting.minibatch.optimizers import OptimizerOrRate


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `jaxkt.fit`, in the form that the fitters use.

    Attributes:
        start, anchors: values to begin at, and values to hold.
        earlier: the coding of the model that `start` comes from, whose ids are all kept.
        earlier_answers: the number of answers that that model was fitted to.
        standard_errors: compute them even where that takes a pass of its own.
        fitter: a name in `FITTERS`, or None for the one that suits the model best.
    """

    start: Sequence[Given] = ()
    anchors: Sequence[Given] = ()
    earlier: Coding | None = None
    earlier_answers: int = 0
    standard_errors: bool = False
    checkpoints: Checkpoints | None = None
    fitter: str | None = None
    optimizer: "OptimizerOrRate | None" = None
    minibatches: Minibatches | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.minibatches, Minibatches | None):
            raise InputError(f"minibatches= takes a jaxkt.Minibatches(...), not {self.minibatches!r}.")
        if self.needs_minibatches and self.fitter not in (None, "minibatch"):
            raise InputError(
                f"optimizer= and minibatches= belong to the fitter 'minibatch', not to {self.fitter!r}. "
                "Leave them out, or leave out fitter=."
            )

    @property
    def needs_minibatches(self) -> bool:
        return self.optimizer is not None or self.minibatches is not None
