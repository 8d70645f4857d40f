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
COARSE_RATES = FALSE_POSITIVE_RATES[5::10]  # These suffice for the many reshuffled curves.
CELLS_AT_ONCE = 1 << 22


def abroca(first: np.ndarray, second: np.ndarray, rates: np.ndarray = FALSE_POSITIVE_RATES) -> float:
    """The area between two ROC curves, each given as `[rising p, 2]` wrong and right answers."""
    curves = []
    for counts in first, second:
        above = np.cumsum(np.concatenate([np.zeros_like(counts[:1]), counts[::-1]]), axis=0)
        if not above[-1].all():
            return np.nan
        false_positive_rate, true_positive_rate = (above / above[-1]).T
        curves.append(np.interp(rates, false_positive_rate, true_positive_rate))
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
        in_group = groups.of_answer == place
        fault = groups.fault(place, data.correct)
        row = {"group": name, "students": int(groups.students[place]), "answers": int(in_group.sum())}
        if not fault:
            metrics = Bootstrap(data.student[in_group], data.correct[in_group], seed).metrics(p[in_group])
            row |= {"share_right": float(data.correct[in_group].mean()), "mean_p": float(p[in_group].mean())}
            for metric in METRICS:
                row |= with_interval(metric, metrics[metric])
        if place and not fault:
            both = in_group | (groups.of_answer == 0)
            row |= _gaps(data.student[both], data.correct[both], p[both], in_group[both], permutations, seed)
        rows.append(
            row | {"reference": not place, "note": fault, "unknown_students": groups.unknown_students}
        )
    return rows


def _gaps(
    student: np.ndarray, correct: np.ndarray, p: np.ndarray, focal: np.ndarray, permutations: int, seed: int
) -> dict[str, float]:
    """ABROCA and MADD between the `focal` answers and the others, beside those of reshuffled groups."""
    _, first, student = np.unique(student, return_index=True, return_inverse=True)

    def by_student(bins: np.ndarray, count: int) -> csr_array:
        return csr_array((np.ones(len(p)), (student, bins)), (len(first), count))

    # Reshuffled curves are drawn through quantiles of p, which costs no sort each.
    edges = np.unique(np.quantile(p, np.linspace(0, 1, RANK_BINS), method="nearest"))
    ranked = by_student(2 * edges.searchsorted(p) + correct, 2 * len(edges))
    histogram = by_student(equal_bins(p, MADD_BINS), MADD_BINS)
    abrocas: list[float] = []
    madds: list[float] = []
    for members in _reshuffled(focal[first], permutations, seed):
        ours = (members @ ranked).reshape(len(members), -1, 2)
        everyone = ranked.sum(axis=0).reshape(-1, 2)
        abrocas.extend(abroca(counts, everyone - counts, COARSE_RATES) for counts in ours)
        our_histogram = members @ histogram
        madds.extend(madd(our_histogram, histogram.sum(axis=0) - our_histogram))
    row = _against_chance("abroca", np.array(abrocas)) | _against_chance("madd", np.array(madds))
    return row | {"abroca": _exact_abroca(correct, p, focal)}


def _against_chance(name: str, values: np.ndarray) -> dict[str, float]:
    """A permutation test. `values` has the real groups' gap, and then those of the reshuffled groups."""
    observed = values[0]
    null = values[1:][np.isfinite(values[1:])]
    as_large = int((null >= observed - 1e-12).sum())
    return {
        name: float(observed),
        f"{name}_by_chance": float(np.quantile(null, 0.95)),
        f"{name}_p_value": (1 + as_large) / (1 + len(null)),
    }


def _exact_abroca(correct: np.ndarray, p: np.ndarray, focal: np.ndarray) -> float:
    levels, level = np.unique(p, return_inverse=True)

    def counts(rows: np.ndarray) -> np.ndarray:
        return np.bincount(2 * level[rows] + correct[rows], minlength=2 * len(levels)).reshape(-1, 2)

    return abroca(counts(focal), counts(~focal))


def _reshuffled(members: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
    """`[shuffles, students]` memberships, of which the very first is the real one."""
    rng = np.random.default_rng(seed)
    together = max(CELLS_AT_ONCE // len(members), 1)
    yield members[None].astype(float)
    for done in range(0, count, together):
        yield rng.permuted(np.tile(members, (min(together, count - done), 1)), axis=1).astype(float)
