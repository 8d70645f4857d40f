"""A Gaussian around a point, whose precision is the Fisher information plus the prior's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxkt.batching.coding import Coding
from jaxkt.batching.runs import STATE_VALUES_A_BATCH
from jaxkt.core.lookup import Events
from jaxkt.core.precision import as_floats
from jaxkt.fitting.information.standard_errors import answer_gradients, history_scores
from jaxkt.fitting.result import require_finite
from jaxkt.posteriors.likelihood import histories
from jaxkt.posteriors.unknowns import MOST_IN_A_ROW, Unknowns

MOST_JOINT = 1500  # values; beyond it, each row of each table is independent of the others
# The information is a mean over random signs. It takes enough to invert it, and more if they are cheap.
SCORES_A_VALUE, SIGNS_IN_ALL, PROBES = 20, 1_000_000, (4, 32, 256)
DENSE_ABOVE = 0.05


class Laplace(NamedTuple):
    """`roots` are `[blocks, size, size]` square roots of the covariance, along the point."""

    centre: Any
    roots: tuple[Any, ...]

    def at(self, noise: Any) -> Any:
        """The points for `[..., length]` standard normal noise, which is 0 for the values that are held."""
        xp, parts, start = noise.__array_namespace__(), [], 0
        rows = noise.reshape(-1, noise.shape[-1]).T
        for root in self.roots:
            stop = start + root.shape[0] * root.shape[1]
            parts.append((root @ rows[start:stop].reshape(*root.shape[:2], -1)).reshape(stop - start, -1))
            start = stop
        return (self.centre[None] + xp.concatenate(parts).T).reshape(noise.shape)


def laplace(coding: Coding, events: Events, unknowns: Unknowns, centre: np.ndarray, seed: int) -> Laplace:
    space, blocks, points = unknowns.space, unknowns.blocks, unknowns.tables(centre)
    params = space.start.with_values(as_floats(unknowns.params(centre).values))
    tables = [coding.layout.specs[block.members[0]].table for block in blocks]
    rules = [block.jacobian(space, point) for block, point in zip(blocks, points, strict=True)]
    shared = blocks[tables.index("")].members if "" in tables else ()
    cells = 2 * STATE_VALUES_A_BATCH // sum(block.size for block in blocks)
    model, batches = histories(coding, params, events, cells)

    joint = len(centre) <= MOST_JOINT
    sizes = [block.size if block.size <= MOST_IN_A_ROW else 1 for block in blocks]
    count = sum(int(batch.events.first.sum()) for batch in batches)
    needed = SCORES_A_VALUE * (len(centre) if joint else max(sizes)) // count
    probes = int(np.clip(max(needed, min(SIGNS_IN_ALL // len(events.item), PROBES[1])), PROBES[0], PROBES[2]))
    rng, totals = np.random.default_rng([seed, 2]), [0.0] * (1 if joint else len(blocks))
    for batch, _ in batches:
        for _ in range(probes):
            signs = rng.choice(np.array([-1, 1], np.float32), batch.item.shape)
            slopes = jax.device_get(answer_gradients(model, shared, params, coding.lookup, batch, signs))
            scores = [
                history_scores(*own, slopes, coding.lookup, batch)
                for own in zip(tables, blocks, rules, strict=True)
            ]
            found = [_joint_products(scores)] if joint else map(_block_products, scores, sizes)
            totals = [total + part / probes for total, part in zip(totals, found, strict=True)]

    precision = unknowns.flat(space.precision)
    priors = [precision] if joint else unknowns.tables(precision)
    return Laplace(centre.astype(np.float32), tuple(map(_root, totals, priors)))


def _joint_products(scores: Sequence[Any]) -> np.ndarray:
    whole = sparse.hstack([part.tocsr() for part in scores], format="csr")
    if whole.nnz < DENSE_ABOVE * np.prod(whole.shape):
        return (whole.T @ whole).toarray()[None]
    dense = whole.toarray()
    return (dense.T @ dense)[None]


def _block_products(scores: Any, size: int) -> np.ndarray:
    values, rows = scores.data[:, 0], scores.shape[1] // scores.blocksize[1]
    if rows == 1 and size > 1:
        return (values.T @ values)[None]
    adder = sparse.csr_array(
        (np.ones(len(values)), (scores.indices, np.arange(len(values)))), (rows, len(values))
    )
    products = values**2 if size == 1 else (values[:, :, None] * values[:, None]).reshape(len(values), -1)
    return (adder @ products).reshape(-1, size, size)


def _root(information: Any, prior: np.ndarray) -> np.ndarray:
    """A value that is held has no prior and no information, and gets a row of the identity."""
    require_finite(information, "the information", "at the fit")
    prior = prior.reshape(information.shape[:2])
    free, identity = prior > 0, np.eye(prior.shape[1])
    precision = information * free[:, None] * free[..., None] + np.where(free, prior, 1)[..., None] * identity
    return np.linalg.inv(np.linalg.cholesky(precision)).mT.astype(np.float32)
