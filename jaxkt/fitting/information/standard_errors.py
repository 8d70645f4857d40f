"""Standard errors for any filter, from the cross-products of its histories' scores."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxkt.batching.host_space import host_params
from jaxkt.batching.ids.coding import Coding
from jaxkt.core.driver.lookup import Events
from jaxkt.core.interface import Filter
from jaxkt.core.params.constraints import AnyArray
from jaxkt.core.params.declaration import SHARED
from jaxkt.core.params.space import Space
from jaxkt.fitting.context import Context
from jaxkt.fitting.information.blocks import Block
from jaxkt.fitting.information.history_scores import history_scores
from jaxkt.fitting.information.matrix import Information, Scores, linked_groups

MOST_SHARED = 64  # values; each is copied to every answer


def history_covariances(
    context: Context,
    model: Filter,
    coding: Coding,
    space: Space,
    raw: Sequence[AnyArray],
    batches: Iterable[Events],
) -> list[tuple[Block, np.ndarray]]:
    """For each table, `[rows, size, size]` in natural units."""
    by_table = {table: Block.of(coding.layout, table) for table in coding.layout.tables}
    blocks = [block for table, block in by_table.items() if table != SHARED or block.size <= MOST_SHARED]
    if not blocks:
        return []
    local = [block.host_expansion(space, block.stack(raw)) for block in blocks]
    jacobians = [np.asarray(part.jacobian) for part in local]
    params, lookup = context.devices.copied((host_params(space, raw), coding.lookup))

    def scores_of(batch: Events) -> Scores:
        scores = history_scores(model, blocks, jacobians, params, lookup, batch)
        for table in scores:
            table.eliminate_zeros()  # a row that is held links no others
        return scores

    scores = context.train.keep(map(scores_of, batches))
    shapes = [jacobian.shape[:2] for jacobian in jacobians]
    information = Information.of_scores(scores, shapes, linked_groups(scores, shapes))
    covariances = information.covariances([np.asarray(part.curvature) for part in local])
    return [
        (block, jacobian.mT @ covariance @ jacobian)
        for block, jacobian, covariance in zip(blocks, jacobians, covariances, strict=True)
    ]
