"""Platt scaling: a language model's log-odds may rank answers well and yet be far too high or too sure."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from jaxkt import InputError
from jaxkt.extension import BLANK, Responses

MOST_TARGETS = 20
USUAL_TARGETS = 4


class Calibration(NamedTuple):
    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, log_odds: np.ndarray) -> np.ndarray:
        return expit(self.slope * log_odds + self.intercept)


def fit_calibration(log_odds: np.ndarray, correct: np.ndarray) -> Calibration:
    """Logistic regression on Platt's softened labels, which keep it finite when the classes separate."""
    readable = ~np.isnan(log_odds)
    log_odds = log_odds[readable]
    correct = correct[readable]
    if not len(log_odds) or np.isinf(log_odds).any():
        raise InputError("Calibration needs log-probabilities, and this decoder gives none. Set calibrate=0.")
    right = np.sum(correct == 1)
    wrong = np.sum(correct == 0)
    label = np.where(correct == 1, (right + 1) / (right + 2), 1 / (wrong + 2))
    centre = log_odds.mean()
    spread = max(log_odds.std(), 1e-3)
    inputs = np.column_stack([(log_odds - centre) / spread, np.ones(len(label))])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = inputs @ weights
        gradient = (expit(scaled) - label) @ inputs / len(label)
        return np.mean(np.logaddexp(0, scaled) - label * scaled), gradient

    slope, intercept = minimize(loss, np.zeros(2), jac=True, tol=1e-8).x
    return Calibration(float(slope / spread), float(intercept - slope * centre / spread))


def calibration_sample(train: Responses, students: int, seen: int, seed: int) -> tuple[Responses, np.ndarray]:
    """The start of some students' answers, and a mask of those to predict from the rest."""
    data = train.take(train.correct != BLANK)
    chosen = np.random.default_rng(seed).permutation(data.n_students) < students
    data = data.take(np.repeat(chosen, data.lengths))
    shown = np.minimum(seen, data.lengths - np.clip(data.lengths // 2, 1, USUAL_TARGETS))
    beyond = data.position - np.repeat(shown, data.lengths)
    kept = beyond < MOST_TARGETS
    return data.take(kept), beyond[kept] >= 0
