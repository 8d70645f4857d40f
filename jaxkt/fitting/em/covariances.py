"""The covariances of EM's estimates."""

from collections.abc import Sequence

import numpy as np

from jaxkt.batching.packing.answer_matrix import AnswerMatrix
from jaxkt.core.inference.marginal import Sheet
from jaxkt.fitting.em.calibration import Calibration, Candidate
from jaxkt.fitting.information.blocks import Block
from jaxkt.fitting.information.static_information import static_information


def covariances(
    calibration: Calibration, final: Candidate, matrix: AnswerMatrix, sheets: Sequence[Sheet]
) -> list[tuple[Block, np.ndarray]]:
    """`[rows, size, size]` in natural units, for the items and for any shared parameters."""
    blocks = calibration.static.blocks
    points = np.asarray(final.points)
    information = static_information(
        calibration.static, final.space, final.raw, points, final.curves, matrix, sheets
    )
    local = [block.host_expansion(final.space, block.stack(final.raw)) for block in blocks]
    raw_covariances = information.covariances([np.asarray(part.curvature) for part in local])

    count = calibration.static.items
    of_items = raw_covariances[0]
    precision = calibration.items.stack(final.space.precision)[0]
    of_items[:count] += _through_skills(calibration, of_items[:count], precision)
    of_items[count:] = np.nan  # the skills' rows get no error
    return [
        (block, np.asarray(part.jacobian.mT @ covariance @ part.jacobian))
        for block, part, covariance in zip(blocks, local, raw_covariances, strict=True)
    ]


def _through_skills(calibration: Calibration, covariance: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The covariance that items inherit from the values that they shrink to, which are estimates too."""
    rows = np.asarray(calibration.skill_rows)
    shares = np.asarray(calibration.skill_shares)[..., None]
    # This is how far an item's estimate moves when the centre of its prior does.
    pull = covariance * precision * np.asarray(calibration.free)[:, None]

    # A skill is as certain as the mean of its well-measured items, and of one more.
    measured = 1 - np.diagonal(pull, axis1=1, axis2=2)
    items_known = np.ones((rows.max() + 1, len(precision)))
    np.add.at(items_known, rows, shares * measured[:, None])
    prior_variance = 1 / np.where(precision > 0, precision, np.inf)
    centre_variance = (shares**2 / items_known[rows]).sum(axis=1) * prior_variance
    return (pull * centre_variance[:, None]) @ pull.mT
