"""Standard errors of a static model, from the cross-products of the students' scores."""

from typing import Any

import numpy as np

from jaxkt.core.params.space import Space
from jaxkt.fitting.em.marginal import Matrix, dense
from jaxkt.fitting.information.blocks import with_prior

MOST_PARAMETERS = 3000
STUDENTS_A_PARAMETER = 3  # with fewer, the cross-products are too noisy to invert


def covariances(
    matrix: Matrix,
    logits: np.ndarray,
    slopes: np.ndarray,
    log_prior: np.ndarray,
    space: Space,
    blocks: Any,
    variances: np.ndarray,
    to_skills: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """In natural units, for the rows of the items and for the shared parameters.

    `blocks` has each one's `Block`, point and prior precision. Where the joint information is out of reach,
    items get `variances`, which treat abilities as known and so are somewhat too small.
    `to_skills` has each skill's share in the centre of each item's prior.
    """
    (items, item_point, item_precision), (shared, shared_point, shared_precision) = blocks
    count, size = item_precision.shape
    of_items, of_shared = (
        np.full((len(item_point), size, size), np.nan),
        np.full((1, shared.size, shared.size), np.nan),
    )
    of_items[:count] = variances
    total = count * size + shared.size
    if total <= min(MOST_PARAMETERS, matrix.students / STUDENTS_A_PARAMETER) and len(logits) == count:
        item_rule, shared_rule = (
            items.jacobian(space, item_point)[:count],
            shared.jacobian(space, shared_point),
        )
        raw_slopes = np.concatenate([item_rule @ slopes[:, :size], shared_rule @ slopes[:, size:]], axis=1)
        information = _cross_products(matrix, logits, raw_slopes.astype(np.float32), log_prior, size)
        # A ridge on the raw scale would pin a value that lies on its bound, and narrow the others' errors.
        reach = np.append((item_rule**2).sum(axis=2).T, (shared_rule**2).sum(axis=2))
        precision = np.append(item_precision.T, shared_precision)
        joint = np.linalg.inv(with_prior(information, precision, np.where(reach > 0, reach, 1).clip(max=1)))
        own = joint[: count * size, : count * size].reshape(size, count, size, count)
        of_items[:count], of_shared[0] = np.einsum("aibi->iab", own), joint[count * size :, count * size :]
    of_items[:count] += _through_skills(of_items[:count], item_precision, to_skills)
    return items.covariance(space, item_point, of_items), shared.covariance(space, shared_point, of_shared)


def _through_skills(of_items: np.ndarray, precision: np.ndarray, to_skills: Any) -> np.ndarray:
    """The covariance that items inherit from the values that they shrink to, which are estimates too."""
    pull = of_items * precision[:, None]
    items_known = 1 + to_skills @ (1 - np.diagonal(pull, 0, 1, 2))
    centre_variance = to_skills.T.power(2) @ (1 / items_known) / np.where(precision > 0, precision, np.inf)
    return pull * centre_variance[:, None] @ pull.mT


def _cross_products(
    matrix: Matrix, logits: np.ndarray, slopes: np.ndarray, log_prior: np.ndarray, size: int
) -> Any:
    """The first `size` of each item's slopes are its own; the others add up over the items."""
    count, width, points = slopes.shape
    slopes = np.ascontiguousarray(slopes.transpose(1, 0, 2))
    expected = slopes * (0.5 + 0.5 * np.tanh(0.5 * logits))
    information = 0.0
    for sheet, weights, _ in matrix.posteriors(logits, log_prior):
        right, asked = map(dense, sheet[:2])
        gained, spent = (
            (weights.T @ part.reshape(-1, points).T).reshape(-1, width, count) for part in (slopes, expected)
        )
        gained *= right[:, None]
        gained -= spent if asked is None else spent * asked[:, None]
        scores = gained[:, :size].reshape(len(gained), -1)
        if width > size:
            scores = np.concatenate([scores, gained[:, size:].sum(axis=2)], axis=1)
        information = information + (scores.T @ scores).astype(np.float64)
    return information
