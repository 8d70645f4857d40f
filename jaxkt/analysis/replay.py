"""One student's answers, replayed without compiling, with every call of the filter's methods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.ids.coding import Coding
from jaxkt.core.checks import Call, in_order_of_use, recording, shown
from jaxkt.core.combinators.base import Combinator
from jaxkt.core.driver.advance import FIXED_SEED, Moment, advance
from jaxkt.core.driver.carry import split_state
from jaxkt.core.driver.emit import emit_logit
from jaxkt.core.driver.empty_carry import empty_carry
from jaxkt.core.driver.lookup import look_up
from jaxkt.core.interface import Filter, Query
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import BLANK, Responses

MOST_NUMBERS_SHOWN = 8  # of one array


class ReplayedAnswer(NamedTuple):
    """One answer, and the `calls` that it made: each with its `name`, its `inputs` by name and its `output`.

    Attributes:
        number: of the answer among the student's, from 1.
        correct: 1, 0, or None for a blank.
    """

    number: int
    source_row: int
    item: Any
    correct: int | None
    logit: Array
    calls: list[Call]

    def __str__(self) -> str:
        outcome = {1: "right", 0: "wrong", None: "blank"}[self.correct]
        lines = [
            f"Answer {self.number}, item {self.item!r}, source row {self.source_row}: {outcome}, "
            f"predicted right with {float(jax.nn.sigmoid(self.logit)):.3f}"
        ]
        seen: dict[str, str] = {}
        for call in self.calls:
            lines.append(f"  {call.name}")
            for name, value in call.inputs.items():
                text = _text(value)
                # An answer's calls share their parameters and query, which are shown once.
                if text != "{}" and (name not in ("params", "query") or seen.get(name) != text):
                    lines.append(f"    {name} = {text}")
                seen[name] = text
            lines.append(f"    -> {_text(call.output)}")
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class Replay(Sequence[ReplayedAnswer]):
    """A student's replayed answers, in order. Print it, or one of them, to see every call."""

    student: Any
    answers: tuple[ReplayedAnswer, ...]

    def __len__(self) -> int:
        return len(self.answers)

    def __getitem__(self, index: Any) -> Any:
        return self.answers[index]

    def __repr__(self) -> str:
        return "\n".join([f"Student {self.student!r}", *map(str, self.answers)])


def replayed(coding: Coding, params: FlatParams, history: Responses) -> Replay:
    """For the `history` of one student."""
    student = history.students.ids.item(history.student[0])
    return Replay(student, tuple(_answers(coding, params, history, student)))


def _answers(
    coding: Coding, params: FlatParams, history: Responses, student: Any
) -> Iterator[ReplayedAnswer]:
    model = coding.model
    events, coding = coding.encode(history)
    params, lookup, carry = jax.device_put(params), coding.device_lookup, None
    for row in range(len(history)):
        event = jax.device_put(jax.tree.map(lambda column, row=row: column[row], events))
        calls: list[Call] = []
        try:
            carry = empty_carry(model, params, lookup, event) if carry is None else carry
            with recording(calls):
                carry, moment = advance(model, params, FIXED_SEED, carry, look_up(params, lookup, event))
                logit = emit_logit(model, moment)
        except Exception as error:
            error.add_note(f"It was at answer {row + 1:,} of the student {student!r}.")
            raise
        correct = None if history.correct[row] == BLANK else int(history.correct[row])
        yield ReplayedAnswer(
            number=row + 1,
            source_row=int(history.source_row[row]),
            item=history.bank.items.ids.item(history.item[row]),
            correct=correct,
            logit=logit,
            calls=[call for call in in_order_of_use(calls) if _is_shown(call, moment, correct)],
        )


def _is_shown(call: Call, moment: Moment, correct: int | None) -> bool:
    """The driver makes every call at every answer, and throws away the results that do not apply."""
    if any(jnp.isnan(leaf).any() for leaf in jax.tree.leaves(call.output)):
        return True  # Even one that is thrown away spoils the gradient.
    if isinstance(call.filter, Combinator) or not jax.tree.leaves(call.output):
        return False
    query = moment.query
    applies = {
        "prior": query.position == 0 or (_has_rows(moment) and _has_new_skill(query)),
        "recall": (query.skill_steps > 0).any(),
        "forecast": query.position > 0 and moment.opens_step,
        "update": correct is not None,
    }
    # A filter that leaves out `forecast` or `recall` has nothing to show for it.
    is_default = getattr(type(call.filter), call.method) is getattr(Filter, call.method)
    return bool(applies.get(call.outer, True)) and not is_default


def _has_rows(moment: Moment) -> bool:
    return bool(jax.tree.leaves(split_state(moment.before).skills))


def _has_new_skill(query: Query) -> bool:
    return bool(((query.weights > 0) & (query.skill_steps == 0)).any())


def _text(value: Any) -> str:
    if isinstance(value, Query):
        fields = value._asdict() | {"seed": None}
        filled = {name: part for name, part in fields.items() if any(map(np.size, jax.tree.leaves(part)))}
        return f"Query({', '.join(f'{name}={_text(part)}' for name, part in filled.items())})"
    return shown(value, _numbers)


def _numbers(leaf: Any) -> str:
    text = np.array2string(
        np.asarray(leaf), precision=4, threshold=MOST_NUMBERS_SHOWN, edgeitems=2, separator=", "
    )
    return " ".join(text.split())
