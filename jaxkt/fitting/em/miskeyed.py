"""Items that abler students get wrong more often, which a model with positive slopes cannot show."""

from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from jaxkt.fitting.em.marginal import Matrix, Sheet, dense

FALSE_ALARMS = 0.05  # the chance of any, were all the suspects to have a slope of zero
FEWEST_ANSWERS, MOST_SUSPECTS, MOST_STUDENTS, NEWTON_STEPS = 20, 100, 5000, 12


def miskeyed_items(
    matrix: Matrix, logits: np.ndarray, points: np.ndarray, log_prior: np.ndarray
) -> dict[int, float]:
    """By item row, the slope that it takes if that may be negative and the other items stay as they are."""
    suspects, found = _suspects(matrix), {}
    if not len(suspects):
        return {}
    chance = expit(logits[suspects]).clip(1e-6, 1 - 1e-6)
    beliefs, outcomes = [np.zeros((0, len(points)))] * len(suspects), [np.zeros(0)] * len(suspects)
    for sheet, weights, _ in matrix.posteriors(logits, log_prior):
        right, asked = (dense(part[:, suspects]) for part in (sheet.right, _asked(sheet)))
        for place in range(len(suspects)):
            took = np.flatnonzero(asked[:, place] == 1)[: MOST_STUDENTS - len(outcomes[place])]
            correct = right[took, place]
            # Each student's ability, given their other answers only.
            others = weights.T[took] / np.where(correct[:, None], chance[place], 1 - chance[place])
            beliefs[place] = np.concatenate([beliefs[place], others / others.sum(axis=1, keepdims=True)])
            outcomes[place] = np.append(outcomes[place], correct)
    for item, belief, correct in zip(suspects.tolist(), beliefs, outcomes, strict=True):
        if len(correct) >= FEWEST_ANSWERS and np.ptp(correct):
            slope, deviance = _free_slope(belief, correct, points[:, 0].astype(np.float64))
            if slope < 0 and deviance > ndtri(FALSE_ALARMS / (2 * len(suspects))) ** 2:
                found[item] = slope
    return found


def _suspects(matrix: Matrix) -> np.ndarray:
    """The items whose outcomes go against the same students' other answers, the clearest first."""
    right, asked, covariance = np.zeros((3, len(matrix.questions.item)))
    for sheet in matrix.sheets:
        right += sheet.right.sum(axis=0)
        asked += _asked(sheet).sum(axis=0)
    share = (right / asked.clip(min=1)).astype(np.float32)
    for sheet in matrix.sheets:
        taken = _asked(sheet)
        weight = 1 / np.maximum(taken.sum(axis=1) - 1, 1)
        lead = (sheet.right.sum(axis=1) - taken @ share) * weight
        # The second line takes each answer's own part out of its student's lead.
        covariance += lead @ sheet.right - share * (lead @ taken)
        covariance -= (1 - 2 * share) * (weight @ sheet.right) + share**2 * (weight @ taken)
    items = np.flatnonzero(((covariance < 0) & (asked >= FEWEST_ANSWERS))[: len(matrix.usual) - 1])
    return items[np.argsort(covariance[items] / np.sqrt(asked[items]))[:MOST_SUSPECTS]]


def _free_slope(beliefs: np.ndarray, correct: np.ndarray, abilities: np.ndarray) -> tuple[float, float]:
    """By Fisher scoring on the marginal likelihood; and twice its gain over a slope of zero."""
    share, centred = correct.mean(), abilities - beliefs.mean(axis=0) @ abilities
    design, line = np.stack([centred, np.ones_like(centred)]), np.array([0, np.log(share / (1 - share))])
    for _ in range(NEWTON_STEPS):
        curve = expit(line @ design)
        p, gradients = (beliefs @ curve).clip(1e-9, 1 - 1e-9), beliefs @ (design * curve * (1 - curve)).T
        scaled = gradients.T / (p * (1 - p))
        line = line + np.linalg.solve(scaled @ gradients + 1e-6 * np.eye(2), scaled @ (correct - p)).clip(
            -1, 1
        )
    gain = np.log(np.where(correct, p / share, (1 - p) / (1 - share))).sum()
    return float(line[0]), float(2 * gain)


def _asked(sheet: Sheet) -> Any:
    return np.ones_like(sheet.right) if sheet.asked is None else sheet.asked
