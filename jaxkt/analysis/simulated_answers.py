"""Students who answer as a fitted filter expects."""

import numbers
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.batching.coding import AFTER_THE_ANSWER
from jaxkt.batching.runs import run
from jaxkt.core.combinators.base import Wrapper
from jaxkt.core.driver import Moment, probability
from jaxkt.core.interface import Filter, Query, Scalar
from jaxkt.core.params.declaration import ITEM
from jaxkt.data.responses import Responses
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError
from jaxkt.settings import require_seed
from jaxkt.simulation.sizes import require_few_enough

if TYPE_CHECKING:
    from jaxkt.api.fitted_filter import FittedFilter

LUCK = "\tluck"  # no column can have this name


@dataclass(frozen=True)
class _Answering(Wrapper):
    """Draws each answer from its own prediction. By the chain rule, whole histories then follow the model."""

    inner: Filter

    def answer(self, params: Any, state: Any, query: Query) -> Scalar:
        return query.classes[LUCK] < probability(self.predict(params, state, query))

    def update(self, params: Any, state: Any, query: Query, correct: Scalar) -> Any:
        return self.inner.update(
            params, state, query, self.answer(params, state, query).astype(correct.dtype)
        )


def _emit_answer(model: Any, moment: Moment) -> Scalar:
    return model.answer(moment.params, moment.before, moment.query)


def answered_anew(fitted: "FittedFilter", questions: Responses, seed: int) -> Responses:
    require_seed(seed)
    # What a student had typed, or how long they took, belongs to the real answers.
    columns = {name: column for name, column in questions.columns.items() if name not in AFTER_THE_ANSWER}
    questions = replace(questions, correct=np.zeros_like(questions.correct), columns=columns, report=None)
    events, coding = fitted.coding.encode(questions)
    uniforms = np.random.default_rng([seed, 1]).random(len(questions), np.float32)
    events = events._replace(classes={**events.classes, LUCK: uniforms})
    correct = run(_Answering(fitted.filter), _emit_answer, fitted.device_params, coding.device_lookup, events)
    return replace(questions, correct=correct.astype(np.int8))


def random_questions(fitted: "FittedFilter", students: int, answers: int, seed: int) -> Responses:
    """Items drawn evenly from those that the model was trained on, one a step, with no time between."""
    if needed := [*fitted.model.needed_columns, *["time"] * bool(fitted.filter.uses_time)]:
        raise InputError(f"This model needs the column {needed[0]!r}. Give a table of questions that has it.")
    require_seed(seed)
    if not all(isinstance(count, numbers.Integral) and count > 0 for count in (students, answers)):
        raise InputError(
            f"students and answers must be whole numbers from 1, not {students!r} and {answers!r}."
        )
    require_few_enough(students * answers)
    bank, (student, step) = fitted.coding.bank, np.indices((students, answers), np.int32).reshape(2, -1)
    item = np.random.default_rng(seed).choice(bank.items.codes(fitted.coding.axes[ITEM]), len(step))
    return Responses(
        student=student,
        item=item,
        combination=bank.item_combination[item],
        correct=np.zeros(len(item), np.int8),
        step=step,
        source_row=np.arange(len(item)),
        students=Vocabulary.of(range(students)),
        bank=bank,
        time=np.zeros(len(item)) if fitted.coding.timed else None,
    )
