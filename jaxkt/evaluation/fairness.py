"""Whether predictions serve groups of students alike."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from jaxkt.data.responses import Responses
from jaxkt.evaluation.groups import Groups
from jaxkt.evaluation.metrics import METRICS, RANK_BINS, Bootstrap, equal_bins, with_interval

MADD_BINS = 100
FALSE_POSITIVE_RATES = (np.arange(10_000) + 0.5) / 10_000
CELLS_AT_ONCE = 1 << 22


def abroca(first: np.ndarray, second: np.ndarray, rates: np.ndarray = FALSE_POSITIVE_RATES) -> float:
    """The area between two ROC curves, each given as `[rising p, 2]` wrong and right answers."""
    curves = []
    for counts in first, second:
        above = np.cumsum(np.concatenate([counts[:1] * 0, counts[::-1]]), axis=0)
        if not above[-1].all():
            return np.nan
        curves.append(np.interp(rates, *(above / above[-1]).T))
    return float(np.abs(curves[0] - curves[1]).mean())


def madd(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """From 0 to 2, for histograms of the predictions along the last axis."""
    return np.abs(first / first.sum(-1, keepdims=True) - second / second.sum(-1, keepdims=True)).sum(axis=-1)


def group_rows(
    data: Responses, p: np.ndarray, groups: Groups, permutations: int, seed: int
) -> list[dict[str, Any]]:
    """One row a group. Every answer of `data` is scored."""
    groups.require_comparable(data.correct)
    rows = []
    for place, name in enumerate(groups.names):
        own = groups.of_answer == place
        fault = groups.fault(place, data.correct)
        row = {"group": name, "students": int(groups.students[place]), "answers": int(own.sum())}
        if not fault:
            metrics = Bootstrap(data.student[own], data.correct[own], seed).metrics(p[own])
            row |= {"share_right": float(data.correct[own].mean()), "mean_p": float(p[own].mean())}
            row |= {
                key: value
                for metric in METRICS
                for key, value in with_interval(metric, metrics[metric]).items()
            }
        if place and not fault:
            both = own | (groups.of_answer == 0)
            row |= _gaps(data.student[both], data.correct[both], p[both], own[both], permutations, seed)
        rows.append(
            row | {"reference": not place, "note": fault, "unknown_students": groups.unknown_students}
        )
    return rows


def _gaps(
    student: np.ndarray, correct: np.ndarray, p: np.ndarray, focal: np.ndarray, permutations: int, seed: int
) -> dict[str, float]:
    _, first, student = np.unique(student, return_index=True, return_inverse=True)
    # Reshuffled curves are drawn through quantiles of p, which costs no sort each.
    edges = np.unique(np.quantile(p, np.linspace(0, 1, RANK_BINS), method="nearest"))
    ranks = 2 * edges.searchsorted(p) + correct
    bins = equal_bins(p, MADD_BINS)
    cells = np.append(ranks + MADD_BINS, bins), np.tile(student, 2)
    by_student = csr_array((np.ones(2 * len(p)), cells), (MADD_BINS + 2 * len(edges), len(first)))
    ours = np.concatenate(
        [(by_student @ members.T).T for members in _reshuffled(focal[first], permutations, seed)]
    )
    theirs = by_student.sum(axis=1) - ours
    curves = zip(*(part[:, MADD_BINS:].reshape(len(ours), -1, 2) for part in (ours, theirs)), strict=True)
    found = {
        "abroca": np.array([abroca(a, b, FALSE_POSITIVE_RATES[5::10]) for a, b in curves]),
        "madd": madd(ours[:, :MADD_BINS], theirs[:, :MADD_BINS]),
    }
    row: dict[str, Any] = {}
    for name, values in found.items():
        null = values[1:][np.isfinite(values[1:])]
        beyond = (1 + (null >= values[0] - 1e-12).sum()) / (1 + len(null))
        row |= {name: values[0], f"{name}_by_chance": np.quantile(null, 0.95), f"{name}_p_value": beyond}
    levels, level = np.unique(p, return_inverse=True)
    exact = (
        np.bincount(2 * level[own] + correct[own], minlength=2 * len(levels)).reshape(-1, 2)
        for own in (focal, ~focal)
    )
    return {name: float(value) for name, value in row.items()} | {"abroca": abroca(*exact)}


def _reshuffled(members: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
    """`[shuffles, students]` memberships, of which the very first is the real one."""
    rng = np.random.default_rng(seed)
    together = max(CELLS_AT_ONCE // len(members), 1)
    yield members[None].astype(float)
    for done in range(0, count, together):
        yield rng.permuted(np.tile(members, (min(together, count - done), 1)), axis=1).astype(float)
