"""Students who answer as a fitted filter expects."""

import numbers
from dataclasses import replace

import numpy as np

from jaxkt.batching.bound import BoundModel
from jaxkt.batching.ids.coding import AFTER_THE_ANSWER
from jaxkt.batching.runs import run
from jaxkt.core.inference.sampling import Answering, emit_drawn_answer
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM
from jaxkt.data.responses import Responses
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError
from jaxkt.settings import require_seed
from jaxkt.simulation.sizes import require_few_enough


def answered_anew(bound: BoundModel, questions: Responses, seed: int) -> Responses:
    require_seed(seed)
    # What a student had typed, or how long they took, belongs to the real answers.
    columns = {name: column for name, column in questions.columns.items() if name not in AFTER_THE_ANSWER}
    questions = replace(questions, correct=np.zeros_like(questions.correct), columns=columns, report=None)
    events, coding = bound.coding.encode(questions)
    uniforms = np.random.default_rng([seed, 1]).random(len(questions), np.float32)
    events = events._replace(extra=uniforms)
    correct = run(
        Answering(bound.model), emit_drawn_answer, bound.device_params, coding.device_lookup, events
    )
    return replace(questions, correct=correct.astype(np.int8))


def random_questions(bound: BoundModel, students: int, answers: int, seed: int) -> Responses:
    """Items drawn evenly from those that the model was trained on, one a step, with no time between."""
    model = bound.model
    needed = [name for name in (*model.controls, *model.classes) if name != PREVIOUS_ITEM]
    if needed or model.uses_time:
        column = needed[0] if needed else "time"
        raise InputError(f"This model needs the column {column!r}. Give a table of questions that has it.")
    require_seed(seed)
    if not all(isinstance(count, numbers.Integral) and count > 0 for count in (students, answers)):
        raise InputError(
            f"students and answers must be whole numbers from 1, not {students!r} and {answers!r}."
        )
    require_few_enough(students * answers)
    bank = bound.coding.bank
    student, step = np.indices((students, answers), np.int32).reshape(2, -1)
    item = np.random.default_rng(seed).choice(bank.items.codes(bound.coding.axes[ITEM]), len(step))
    return Responses(
        student=student,
        item=item,
        combination=bank.item_combination[item],
        correct=np.zeros(len(item), np.int8),
        step=step,
        source_row=np.arange(len(item)),
        students=Vocabulary.of(range(students)),
        bank=bank,
        time=np.zeros(len(item)) if bound.coding.timed else None,
    )
