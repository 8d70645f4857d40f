"""What a bottleneck on arithmetic students must beat, and whether its summaries carry its predictions."""

import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from results import Exam

from jaxkt.simulation.arithmetic import rules
from jaxkt.simulation.arithmetic.checklists import checklist

# From summaries by student to predictions in the order of the exam.
Decode = Callable[[Mapping[str, str]], np.ndarray]


def operation_majority(exam: Exam) -> np.ndarray:
    """Each student's usual outcome on the operation, among their answers seen. A tie counts as right."""
    data = exam.data
    cell = data.student * len(rules.OPERATIONS) + rules.questions().operation[_question_codes(exam)]
    lead = np.bincount(cell, (data.position < exam.rule.seen) * (2.0 * data.correct - 1))
    return (lead[cell] >= 0).astype(float)


def swapped(summaries: Mapping[str, str]) -> dict[str, str]:
    """Each student gets the next one's."""
    texts = list(summaries.values())
    return dict(zip(summaries, texts[1:] + texts[:1], strict=True))


def edit_effects(
    exam: Exam, summaries: Mapping[str, str], before: np.ndarray, decode: Decode, students: int
) -> list[dict[str, Any]]:
    """Turn a sentence of the first `students` from "works" to "fails", and see which predictions change."""
    rng, edits, codes = random.Random(0), _edits(), _question_codes(exam)
    edited, concerned, changed = dict(summaries), *np.zeros((2, len(codes)), bool)
    for student, summary in list(summaries.items())[:students]:
        if possible := [edit for edit in edits if edit[0] in summary]:
            old, new, questions = rng.choice(possible)
            edited[student] = summary.replace(old, new, 1)
            own = exam.asked & (exam.data.student == exam.data.students.code(student))
            changed |= own
            concerned |= own & questions[codes]
    after = decode(edited)
    groups = {
        "concerned, and predicted right before": concerned & (before >= 0.5),
        "concerned, and predicted wrong already": concerned & (before < 0.5),
        "not concerned": changed & ~concerned,
    }
    return [
        {
            "questions": name,
            "count": int(rows.sum()),
            "share_changing_sides": float(((after >= 0.5) != (before >= 0.5))[rows].mean())
            if rows.any()
            else None,
            "mean_change": float((after - before)[rows].mean()) if rows.any() else None,
        }
        for name, rows in groups.items()
    ]


def _edits() -> list[tuple[str, str, np.ndarray]]:
    """For each single fault: the sentence without it, that with it, and a mask of the questions it spoils."""
    count = len(rules.OPERATIONS)
    faults = [([other != lacking for other in range(count)], []) for lacking in range(count)]
    faults += [([True] * count, [misconception]) for misconception in rules.MISCONCEPTIONS]
    faultless, edits = checklist([True] * count, []).split("."), []
    for fault in faults:
        pairs = zip(faultless, checklist(*fault).split("."), strict=False)
        old, new = next((old.strip(), new.strip()) for old, new in pairs if old != new)
        edits.append((old, new, rules.true_chances(*fault, "any") < 1))
    return edits


def _question_codes(exam: Exam) -> np.ndarray:
    bank, codes = exam.data.bank, rules.questions().codes
    return np.array([codes[bank.item_text[item]] for item in bank.items.texts])[exam.data.item]
