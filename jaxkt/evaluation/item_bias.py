"""Differential item functioning, by the test of Mantel and Haenszel."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import chdtrc

from jaxkt.data.responses import Responses
from jaxkt.evaluation.groups import FEWEST_STUDENTS, Groups

LEVEL = 0.05
MOST_STRATA = 64
STUDENTS_A_STRATUM = 20
FEWEST_STRATA = 5
LEAST_VARIANCE = 1.0  # Below this variance, the statistic is far from its chi-square distribution.
ETS_SCALE = -2.35


def matching_scores(data: Responses) -> np.ndarray:
    """By answer, its student's mean lead over the items' usual outcomes. On one test, the total score."""
    usual = np.bincount(data.item, data.correct)[data.item] / np.bincount(data.item)[data.item]
    lead = np.add.reduceat(data.correct - usual, data.starts) / data.lengths
    return np.repeat(lead.round(9), data.lengths)


def bias_columns(data: Responses, scores: np.ndarray, groups: Groups) -> Iterator[dict[str, Any]]:
    """For each group but the reference, columns with one entry an item. `data` has only first attempts."""
    from scipy.stats import false_discovery_control  # This import takes half a second.

    groups.require_comparable(data.correct)
    items, item = np.unique(data.item, return_inverse=True)
    for place in range(1, len(groups.names)):
        both = (groups.of_answer == 0) | (groups.of_answer == place)
        strata = _strata(item[both], scores[both])
        is_focal = groups.of_answer[both] == place
        shape = (len(items), MOST_STRATA, 2, 2)
        cell = np.ravel_multi_index((item[both], strata, is_focal, data.correct[both]), shape)
        counts = np.bincount(cell, minlength=math.prod(shape)).reshape(shape)
        students = counts.sum(axis=(1, 3))
        fault = groups.fault(place, data.correct)
        figures, variance = _mantel_haenszel(counts.astype(float))
        usable = (variance >= LEAST_VARIANCE) & (students.min(axis=1) >= FEWEST_STUDENTS) & (not fault)
        figures = {name: np.where(usable, values, np.nan) for name, values in figures.items()}
        q_value = np.full(len(items), np.nan)
        flagged = figures["p_value"] < LEVEL
        size = np.abs(figures["delta"])
        q_value[usable] = false_discovery_control(figures["p_value"][usable])
        # By the ETS classes, C is a size of 1.5 or more that is significantly above 1, in a one-sided test.
        large = (size >= 1.5) & (size - 1.645 * figures["delta_se"] > 1)
        yield {
            "item": items,
            "group": [groups.names[place]] * len(items),
            "reference": [groups.names[0]] * len(items),
            "students": students[:, 1],
            "reference_students": students[:, 0],
            **figures,
            "q_value": q_value,
            "flagged": _where_usable(flagged, usable),
            "size": _where_usable(np.select([large, flagged & (size >= 1)], ["C", "B"], "A"), usable),
            "note": [None if is_usable else fault or "too few comparable answers" for is_usable in usable],
            "unknown_students": np.full(len(items), groups.unknown_students),
        }


def _where_usable(values: np.ndarray, usable: np.ndarray) -> list[Any]:
    return [value if is_usable else None for value, is_usable in zip(values.tolist(), usable, strict=True)]


def _strata(item: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each distinct score if there are few, or else equal parts of an item's students, with ties together."""
    levels, level = np.unique(scores, return_inverse=True)
    if len(levels) <= MOST_STRATA:
        return level
    keys = item * len(levels) + level
    counts = np.bincount(item)
    rank = np.sort(keys).searchsorted(keys) - (np.cumsum(counts) - counts)[item]
    return rank * np.clip(counts // STUDENTS_A_STRATUM, FEWEST_STRATA, MOST_STRATA)[item] // counts[item]


def _mantel_haenszel(counts: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """From `[items, strata, group, outcome]`. The error is that of Robins, Breslow and Greenland."""
    # As in the literature: a and b are the reference group's right and wrong answers, c and d the other's.
    (b, a), (d, c) = counts.transpose(2, 3, 0, 1)
    total = np.maximum(a + b + c + d, 2)
    variance = ((a + b) * (c + d) * (a + c) * (b + d) / (total**2 * (total - 1))).sum(axis=1)
    pro = a * d / total
    con = b * c / total
    agreeing = (a + d) / total
    r = pro.sum(axis=1)
    s = con.sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = (r - s) ** 2 / variance
        spread = (agreeing * pro / r[:, None] ** 2 + (1 - agreeing) * con / s[:, None] ** 2).sum(axis=1)
        spread += (agreeing * con + (1 - agreeing) * pro).sum(axis=1) / (r * s)
        figures = {
            "odds_ratio": r / s,
            "delta": ETS_SCALE * np.log(r / s),
            "delta_se": -ETS_SCALE * np.sqrt(spread / 2),
        }
    return figures | {"chi_square": statistic, "p_value": chdtrc(1, statistic)}, variance
