"""A score for the summaries of simulated students that needs no judge."""

from typing import Any

import numpy as np
import polars as pl

from jaxkt import InputError
from jaxkt.extension import require_seed
from jaxkt.simulation import arithmetic
from llm_bottleneck.judges.states import read_arithmetic_states, summaries_to_judge


def state_distance(
    bottleneck: Any,
    summaries: object,
    states: object,
    *,
    questions: int = 40,
    rule: str = "in-order",
    seed: int = 0,
) -> pl.DataFrame:
    """How far the decoder's predictions from each summary are from those of the student's true state.

    `distance` is the mean gap in P(correct) from the decoder's own predictions given the true state in words,
    and `disagreement` the share of questions on which the two fall on opposite sides of a half. A decoder
    that ignores its input has 0 for both, so `true_distance` is the gap from the simulator's true chances.

    Args:
        questions: how many to draw, as the simulator does. All students get the same.
        rule: that under which the students were simulated.
    """
    require_seed(seed)
    if not isinstance(questions, int) or questions < 1 or rule not in arithmetic.RULES:
        raise InputError(f"questions must be at least 1, and rule one of {', '.join(arithmetic.RULES)}.")
    by_student = read_arithmetic_states(states)
    bank = arithmetic.questions()
    texts = summaries_to_judge(summaries, by_student)
    truths = [by_student[student] for student in texts]
    drawn = np.random.default_rng(seed).choice(len(bank.key), questions, p=bank.chances)
    fitted = getattr(bottleneck, "unfitted", bottleneck)
    wordings = list(bank.codes)
    skills = [arithmetic.OPERATIONS[kind] if fitted.model.shows_skills else "" for kind in bank.operation]
    chances = fitted.decode_all(
        [*texts.values(), *(arithmetic.describe(*truth) for truth in truths)],
        [(wordings[code], skills[code]) for code in drawn],
    )
    from_summary, from_state = np.split(chances, 2)
    true = np.array([arithmetic.true_chances(*truth, rule)[drawn] for truth in truths])
    return pl.DataFrame(
        {
            "student": list(texts),
            "distance": np.abs(from_summary - from_state).mean(1),
            "disagreement": ((from_summary >= 0.5) != (from_state >= 0.5)).mean(1),
            "true_distance": np.abs(from_summary - true).mean(1),
        }
    )
