"""The information matrix: summed from scores, joined with the prior, and inverted.

Parameters come in tables, and a row of a table has a few values. The whole matrix is often too large to
keep. So each row has its own block, and small groups of rows also have the entries between them. A row
outside every group is inverted alone, which takes the other rows as known.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

MOST_JOINT = 2048  # values that are inverted together
RIDGE = 1e-6  # of the diagonal; it lets what nothing informs be solved for, with a huge error
# LAPACK takes a stack of small matrices one by one, and its threads then spin for a tenth of a second,
# which halves the speed of any compiled code that follows.
LAPACK_ABOVE = 256
DENSE_ABOVE = 0.05  # the share of filled scores from which a dense product is quicker

Shapes = Sequence[tuple[int, int]]
"""For each table, its number of rows and of values in a row."""

Scores = Sequence[sparse.bsr_array]
"""For each table, the `[histories, rows * size]` gradients of independent histories, one block a row."""

RowGroup = Sequence[np.ndarray]
"""For each table, some of its rows. The group's values are in that order: table by table, row by row."""


class Information(NamedTuple):
    """The data's information about the parameters, on the unconstrained scale.

    Attributes:
        rows: for each table, `[rows, size, size]`.
        joint: groups of rows, each with its whole `[values, values]` matrix.
    """

    rows: Sequence[np.ndarray]
    joint: Sequence[tuple[RowGroup, np.ndarray]] = ()

    @classmethod
    def of_matrix(cls, matrix: np.ndarray, shapes: Shapes) -> Self:
        """From the whole matrix."""
        group = _all_rows(shapes)
        rows = [matrix[blocks] for blocks in _row_blocks(group, shapes)]
        return cls(rows, [(group, matrix)])

    @classmethod
    def of_scores(cls, batches: Iterable[Scores], shapes: Shapes, groups: Sequence[RowGroup]) -> Self:
        """The sum of the scores' outer products."""
        places = [_places(group, shapes) for group in groups]
        if len(groups) == 1 and len(places[0]) == _count_values(shapes):
            whole = np.zeros((len(places[0]), len(places[0])))
            for scores in batches:
                whole += _products(_side_by_side(scores))
            return cls.of_matrix(whole, shapes)
        columns = np.concatenate([np.zeros(0, int), *places])
        rows = [np.zeros((count, size, size)) for count, size in shapes]
        products = sparse.csr_array((len(columns), len(columns)))
        for scores in batches:
            for total, table in zip(rows, scores, strict=True):
                total += _row_products(table)
            if groups:
                products = products + _products(_side_by_side(scores)[:, columns])
        joint = []
        start = 0
        for group, members in zip(groups, places, strict=True):
            stop = start + len(members)
            matrix = products[start:stop, start:stop]
            joint.append((group, matrix.toarray() if sparse.issparse(matrix) else matrix))
            start = stop
        return cls(rows, joint)

    @property
    def shapes(self) -> Shapes:
        return [(len(table), table.shape[1]) for table in self.rows]

    def covariances(self, priors: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each table's `[rows, size, size]` covariances, given the priors' curvatures of the same shape."""
        covariances = [inverse(rows + prior) for rows, prior in zip(self.rows, priors, strict=True)]
        for group, matrix in self.joint:
            root = inverse_root(self._with_prior(group, matrix, priors))
            by_table = _numbered(_group_shapes(group, self.shapes))
            for table, rows, places in zip(covariances, group, by_table, strict=True):
                table[rows] = root[places] @ root[places].mT
        return covariances

    def covariance_roots(self, priors: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Square roots of the covariance, as `[blocks, size, size]` arrays along its diagonal.

        That is one block if all rows are in one group, and otherwise one array for each table.
        """
        if len(self.joint) == 1 and len(self.joint[0][1]) == _count_values(self.shapes):
            group, matrix = self.joint[0]
            return [inverse_root(self._with_prior(group, matrix, priors))[None]]
        return [inverse_root(rows + prior) for rows, prior in zip(self.rows, priors, strict=True)]

    def _with_prior(self, group: RowGroup, matrix: np.ndarray, priors: Sequence[np.ndarray]) -> np.ndarray:
        precision = matrix.astype(np.float64)
        for prior, rows, blocks in zip(priors, group, _row_blocks(group, self.shapes), strict=True):
            precision[blocks] += prior[rows]
        return precision


def fits_jointly(shapes: Shapes) -> bool:
    """Whether all these values are few enough to be inverted together."""
    return _count_values(shapes) <= MOST_JOINT


def one_group(shapes: Shapes) -> list[RowGroup]:
    """All rows as one group, or no group if they are too many."""
    return [_all_rows(shapes)] if fits_jointly(shapes) else []


def linked_groups(batches: Iterable[Scores], shapes: Shapes) -> list[RowGroup]:
    """The groups of rows that histories link, but for those that are too large. No entries lie between."""
    starts = np.cumsum([0, *(count for count, _ in shapes)])
    label = np.arange(starts[-1])
    for scores in batches:
        # The graph has a node for each label so far, and after those one for each history.
        histories = np.concatenate([_histories(table) for table in scores])
        rows = np.concatenate([start + table.indices for start, table in zip(starts, scores, strict=False)])
        nodes = len(label) + scores[0].shape[0]
        links = sparse.coo_array((np.ones(len(rows)), (len(label) + histories, label[rows])), (nodes, nodes))
        component = connected_components(links, directed=False)[1][label]
        label = np.unique(component, return_inverse=True)[1]

    order = np.argsort(label, kind="stable")
    groups: list[RowGroup] = []
    for members in np.split(order, np.flatnonzero(np.diff(label[order])) + 1):
        if len(members) > 1:
            by_table = np.split(members, members.searchsorted(starts[1:-1]))
            group = [rows - start for rows, start in zip(by_table, starts, strict=False)]
            if fits_jointly(_group_shapes(group, shapes)):
                groups.append(group)
    return groups


def inverse(precision: np.ndarray) -> np.ndarray:
    """The covariances for `[..., size, size]` precisions."""
    root = inverse_root(precision)
    return root @ root.mT


def inverse_root(precision: np.ndarray) -> np.ndarray:
    """`root`, such that `root @ root.T` is the covariance for each of `[..., size, size]` precisions."""
    # With a unit diagonal, the ridge does not depend on the units. A fixed ridge would pin any value that
    # lies on its bound, where the unconstrained scale is flat, and so narrow the errors of the others.
    diagonal = np.abs(np.diagonal(precision, axis1=-2, axis2=-1))
    scale = np.where(diagonal > 0, diagonal, 1) ** -0.5
    scaled = scale[..., :, None] * precision * scale[..., None, :]
    try:
        root = _triangular_root(scaled + RIDGE * np.eye(scaled.shape[-1]))
    except np.linalg.LinAlgError:
        # The observed information can be slightly negative in a direction that the data leave open.
        # That direction gets the large error that goes with the size of its curvature.
        curvatures, directions = np.linalg.eigh(scaled)
        root = directions * (np.abs(curvatures) + RIDGE)[..., None, :] ** -0.5 @ directions.mT
    return scale[..., :, None] * root


def _triangular_root(precision: np.ndarray) -> np.ndarray:
    """The transposed inverse of the Cholesky factor. Raises `LinAlgError` where there is none."""
    size = precision.shape[-1]
    if size > LAPACK_ABOVE:
        return np.linalg.inv(np.linalg.cholesky(precision)).mT
    root = np.zeros_like(precision)
    for column in range(size):
        so_far = root[..., :column, :column]
        factor_row = np.einsum("...ij,...i->...j", so_far, precision[..., column, :column])
        pivot = precision[..., column, column] - (factor_row**2).sum(axis=-1)
        if (pivot <= 0).any():
            raise np.linalg.LinAlgError("The precision is not positive definite.")
        root[..., column, column] = pivot**-0.5
        root[..., :column, column] = (
            -np.einsum("...ij,...j->...i", so_far, factor_row) / np.sqrt(pivot)[..., None]
        )
    return root


def _count_values(shapes: Shapes) -> int:
    return sum(count * size for count, size in shapes)


def _all_rows(shapes: Shapes) -> RowGroup:
    return [np.arange(count) for count, _ in shapes]


def _group_shapes(group: RowGroup, shapes: Shapes) -> Shapes:
    return [(len(rows), size) for rows, (_, size) in zip(group, shapes, strict=True)]


def _numbered(shapes: Shapes) -> Iterator[np.ndarray]:
    """For each table, the `[rows, size]` places of its values among all."""
    start = 0
    for count, size in shapes:
        yield start + np.arange(count * size).reshape(count, size)
        start += count * size


def _places(group: RowGroup, shapes: Shapes) -> np.ndarray:
    """The places of a group's values among all."""
    places = []
    start = 0
    for rows, (count, size) in zip(group, shapes, strict=True):
        places.append((start + size * rows[:, None] + np.arange(size)).ravel())
        start += count * size
    return np.concatenate(places)


def _row_blocks(group: RowGroup, shapes: Shapes) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each table, the index that picks its `[rows, size, size]` blocks out of the group's matrix."""
    return [(places[:, :, None], places[:, None, :]) for places in _numbered(_group_shapes(group, shapes))]


def _histories(scores: sparse.bsr_array) -> np.ndarray:
    """The history of each stored block."""
    return np.repeat(np.arange(scores.shape[0]), np.diff(scores.indptr))


def _row_products(scores: sparse.bsr_array) -> np.ndarray:
    """`[rows, size, size]` sums of outer products."""
    values = scores.data[:, 0]
    blocks, size = values.shape
    rows = scores.shape[1] // size
    if rows == 1:
        return (values.T @ values)[None]
    by_row = sparse.csr_array((np.ones(blocks), (scores.indices, np.arange(blocks))), (rows, blocks))
    products = values[:, :, None] * values[:, None, :]
    return (by_row @ products.reshape(blocks, size * size)).reshape(rows, size, size)


def _side_by_side(scores: Scores) -> sparse.csr_array:
    return sparse.hstack([table.tocsr() for table in scores], format="csr")


def _products(scores: sparse.csr_array) -> np.ndarray | sparse.csr_array:
    histories, values = scores.shape
    if values > MOST_JOINT:
        return scores.T @ scores
    if scores.nnz < DENSE_ABOVE * histories * values:
        return (scores.T @ scores).toarray()
    dense = scores.toarray()
    return dense.T @ dense
