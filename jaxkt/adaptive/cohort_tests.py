"""Adaptive tests for many students at once: everyone's next item, and whole simulated tests."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from jaxkt.adaptive.item_pool import item_codes
from jaxkt.adaptive.rules import AdaptiveTest
from jaxkt.adaptive.selection import Decision, SimulationInputs, Transcript, administer, decide
from jaxkt.adaptive.waves import Columns, Examination, Wave
from jaxkt.batching.bound import BoundModel
from jaxkt.core.precision import float_dtype
from jaxkt.data.history import join
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError
from jaxkt.settings import require_seed
from jaxkt.simulation.sizes import require_few_enough

USUAL_LENGTH = 30
USUAL_STUDENTS = 1000
Chances = Callable[[np.ndarray], np.ndarray]
"""From students' codes to their `[students, items of the pool]` true P(correct), with NaN where unknown."""


def next_items(
    bound: BoundModel, data: Responses | None, history: Responses | None, seed: int, given: Mapping[str, Any]
) -> pl.DataFrame:
    require_seed(seed)
    rules = AdaptiveTest.of(given)
    earlier, in_test = (history, None) if data is None else join(history, data, everyone=True)
    students = Vocabulary.of(["new"]) if earlier is None else _students_of(earlier)
    examination = Examination(bound, rules, students, earlier, in_test)

    rng = np.random.default_rng(seed)
    waves = (wave._replace(inputs=rng.random(len(wave.student), np.float32)) for wave in examination.waves())
    results = examination.run(decide, waves)
    return examination.table([_decision_columns(student, decision) for student, decision in results])


def _decision_columns(student: np.ndarray, decision: Decision) -> Columns:
    def of_choice(values: np.ndarray) -> np.ndarray:
        return np.where(decision.choice < 0, np.nan, values[np.arange(len(student)), decision.choice])

    columns = {
        "student": student,
        "item": decision.choice,
        "p_correct": of_choice(decision.p),
        "score": of_choice(decision.score),
        **decision.figures,
        "stopped": decision.reason,
    }
    return {name: values[student >= 0] for name, values in columns.items()}


def simulate_tests(
    bound: BoundModel,
    students: Any,
    truth: np.ndarray | Responses | None,
    history: Responses | None,
    seed: int,
    given: Mapping[str, Any],
) -> pl.DataFrame:
    require_seed(seed)
    rules = AdaptiveTest.of(given)
    length = rules.length or max(USUAL_LENGTH, rules.least)
    turns = length + 1  # the last one only assesses the student, and stops
    ids = _student_ids(students, truth, history)
    require_few_enough(len(ids) * turns)
    if history is not None:
        history = history.take(ids.codes(history.students)[history.student] >= 0)
        if not len(history):
            raise InputError("No student of the history takes the test. Use the same ids, or leave it out.")
    examination = Examination(bound, replace(rules, length=length), ids, history)

    chances_of = None
    if isinstance(truth, np.ndarray):
        chances_of = _true_chances(examination, truth)
    elif truth is not None:
        chances_of = _real_answers(examination, truth)
    rng = np.random.default_rng(seed)

    def with_inputs(wave: Wave) -> Wave:
        uniforms = rng.random((turns, 2, len(wave.student)), np.float32)
        examinees = wave.examinees
        chances = has_chance = None
        if chances_of is not None:
            given_chances = np.full(examinees.unasked.shape, np.nan, float_dtype())
            given_chances[:, : len(examination.pool.codes)] = chances_of(wave.student)
            has_chance = ~np.isnan(given_chances)
            chances = np.nan_to_num(given_chances)
            examinees = examinees._replace(unasked=examinees.unasked & has_chance)
        return Wave(
            wave.student, examinees, SimulationInputs(uniforms[:, 0], uniforms[:, 1], chances, has_chance)
        )

    results = examination.run(administer, map(with_inputs, examination.waves()))
    table = examination.table([_transcript_columns(student, transcript) for student, transcript in results])
    # Real answers are no true chances, so an error against them would mislead.
    return table.drop("rmse") if isinstance(truth, Responses) else table


def _transcript_columns(student: np.ndarray, transcript: Transcript) -> Columns:
    """A row shows an answer, and the belief and decision that came after it. A first row has no answer."""

    def delayed(values: np.ndarray, first: int) -> np.ndarray:
        return np.concatenate([np.full_like(values[:1], first), values[:-1]])

    answers, lane = np.indices(transcript.choice.shape)
    correct = delayed(transcript.correct, BLANK)
    figures = dict(transcript.figures)
    if transcript.squared_error is not None:
        compared = np.where(transcript.compared > 0, transcript.compared, np.nan)
        figures["rmse"] = np.sqrt(transcript.squared_error / compared).astype(transcript.squared_error.dtype)
    columns = {
        "student": student[lane],
        "answers": answers,
        "item": delayed(transcript.choice, -1),
        "correct": correct,
        **dict(sorted(figures.items())),
        "stopped": transcript.reason,
    }
    kept = ((answers == 0) | (correct != BLANK)) & (student >= 0)
    return {name: values[kept] for name, values in columns.items()}


def _students_of(data: Responses) -> Vocabulary:
    return data.students.take(data.student[data.starts])


def _student_ids(
    students: Any, truth: np.ndarray | Responses | None, history: Responses | None
) -> Vocabulary:
    """Those that are given, as ids or as a number; or else those of the `truth`, or of the `history`."""
    if students is None:
        if isinstance(truth, Responses):
            return _students_of(truth)
        if history is None:
            students = USUAL_STUDENTS if truth is None else len(truth)
        elif truth is None:
            return _students_of(history)
        else:
            raise InputError(
                "Give students, the id of each row of truth, so that each gets their own history."
            )
    ids = Vocabulary.of(range(int(students)) if isinstance(students, numbers.Integral) else students)
    if not len(ids) or len(set(ids.texts)) < len(ids):
        raise InputError("students must be a number above 0, or ids that all differ.")
    return ids


def _true_chances(examination: Examination, truth: np.ndarray) -> Chances:
    among = examination.rules.among
    codes = [] if among is None else item_codes(examination.coding, among)
    if among is None or truth.shape != (len(examination.students), len(codes)):
        raise InputError(
            "An array as truth needs a row for each student, and a column for each item of among."
        )
    if ((truth < 0) | (truth > 1)).any():
        raise InputError(
            "truth holds chances from 0 to 1, or NaN for an item that a student cannot be asked."
        )
    column_of_item = np.zeros(len(examination.coding.bank.items), int)
    column_of_item[codes] = np.arange(len(codes))
    columns = column_of_item[examination.pool.codes]
    return lambda student: truth[student][:, columns]


def _real_answers(examination: Examination, real: Responses) -> Chances:
    """Each student's first answer to each item, as a chance of 0 or 1."""
    real = real.take(real.correct != BLANK)
    real = real.take(real.first_attempts)
    # The sums are 0 for no answer, 1 for a wrong one and 2 for a right one.
    sums = examination.sums(real, real.correct + 1)[:, examination.pool.codes]
    return lambda student: np.array([np.nan, 0, 1])[sums[student].toarray()]
