"""Metrics of predictions, and their bootstrap over students."""

from typing import NamedTuple

import numpy as np

METRICS = ("auc", "log_loss", "brier", "accuracy", "ece")
CALIBRATION_BINS = 10
REPLICATES = 1000
# More students than this are resampled in random blocks, which are as independent as students are.
MOST_BLOCKS = 2000
RANK_BINS = 512
FINE_BINS = 1 << 20
FARTHEST_LOG_ODDS = 16.2
EPSILON = 1e-7


def auc(correct: np.ndarray, p: np.ndarray) -> float:
    """The chance that a right answer outranks a wrong one, ties counting half. NaN without both kinds."""
    right = np.sort(p[correct > 0])
    wrong = np.sort(p[correct == 0])
    if not len(right) or not len(wrong):
        return np.nan
    beaten = wrong.searchsorted(right, "left").sum() + wrong.searchsorted(right, "right").sum()
    return float(beaten / (2 * len(right) * len(wrong)))


def log_losses(correct: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Each answer's log-loss."""
    return -np.log(np.clip(np.where(correct > 0, p, 1 - p), EPSILON, 1))


def equal_bins(p: np.ndarray, count: int) -> np.ndarray:
    return np.minimum((p * count).astype(np.int64), count - 1)


class Resamples(NamedTuple):
    """Draws of blocks of students, with replacement.

    Attributes:
        students: their sorted codes.
        block: each student's block.
        weights: `[1 + resamples, blocks]`, how often each block is drawn. The first row is all ones.
    """

    students: np.ndarray
    block: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, students: np.ndarray, seed: int) -> "Resamples":
        rng = np.random.default_rng(seed)
        blocks = min(len(students), MOST_BLOCKS)
        block = rng.permutation(len(students)) % blocks
        draws = rng.multinomial(blocks, np.full(blocks, 1 / blocks), REPLICATES)
        return cls(students, block, np.vstack([np.ones(blocks), draws if blocks > 1 else draws[:0]]))


class Bootstrap:
    """One fixed set of resamples of the students. Models scored with the same one are paired."""

    def __init__(self, student: np.ndarray, correct: np.ndarray, seed: "int | Resamples" = 0) -> None:
        """`student` is sorted, and has one entry for each scored answer.

        Where these are only some of the answers, the `Resamples` of all students stand in for the seed.
        """
        opens = np.diff(student, prepend=student[0] - 1) != 0
        resamples = seed if isinstance(seed, Resamples) else Resamples.of(student[opens], seed)
        self.correct = correct
        self.weights = resamples.weights
        self.blocks = resamples.weights.shape[1]
        self.block = resamples.block[resamples.students.searchsorted(student[opens])][np.cumsum(opens) - 1]

    def metrics(self, p: np.ndarray) -> dict[str, np.ndarray]:
        """For each metric, its value on the students as they are, followed by that on each resample."""
        tally = Tally(whole=True)
        tally.add(self, p)
        return tally.metrics()

    def reliability(self, p: np.ndarray, bins: int) -> dict[str, np.ndarray]:
        """For each bin of `p` in use, the mean prediction, and the mean outcome with its interval."""
        from scipy.special import betaincinv

        answers, expected, right = (
            self.weights @ self.sums(values, equal_bins(p, bins), bins) for values in (None, p, self.correct)
        )
        used = answers[0] > 0
        count = answers[0][answers[0] > 0]
        shares = np.divide(right, answers, out=np.full(right.shape, np.nan), where=answers > 0)[:, used]
        lower, upper = np.nanquantile(shares, [0.025, 0.975], axis=0)
        # Resampling finds no doubt in a bin whose few answers agree, so the exact binomial limits count too.
        hits = right[0, used].round()
        lower = np.fmin(lower, np.nan_to_num(betaincinv(hits, count - hits + 1, 0.025), nan=0))
        upper = np.fmax(upper, np.nan_to_num(betaincinv(hits + 1, count - hits, 0.975), nan=1))
        columns = {
            "mean_p": expected[0, used] / count,
            "share_right": shares[0],
            "lower": lower,
            "upper": upper,
        }
        return {"answers": count.astype(np.int64), **columns}

    def sums(self, values: np.ndarray | None, bins: np.ndarray | int = 0, count: int = 1) -> np.ndarray:
        """`[blocks, count]` sums of `values` in each bin."""
        return np.bincount(self.block * count + bins, values, self.blocks * count).reshape(self.blocks, count)


class Tally:
    """One model's metrics, added up part by part. All are exact but the AUC of several parts."""

    def __init__(self, whole: bool) -> None:
        """With `whole`, there is only one part."""
        self._ranks = None if whole else RankCounts()
        self._sums: dict[str, np.ndarray] = {}

    def add(self, bootstrap: Bootstrap, p: np.ndarray) -> None:
        correct = bootstrap.correct
        right = correct > 0
        if not self._sums:
            self._weights = bootstrap.weights
            self._edges = self._rank_edges(p)
        if self._ranks is None:
            self._exact_auc = auc(correct, p)
        else:
            self._ranks.add(right, p)
        rank_and_outcome = 2 * self._edges.searchsorted(p) + correct
        sums = {
            "answers": bootstrap.sums(None),
            "log_loss": bootstrap.sums(log_losses(correct, p)),
            "brier": bootstrap.sums((p - right) ** 2),
            "accuracy": bootstrap.sums((p >= 0.5) == right),
            "ece": bootstrap.sums(p - right, equal_bins(p, CALIBRATION_BINS), CALIBRATION_BINS),
            "ranks": bootstrap.sums(None, rank_and_outcome, 2 * len(self._edges) + 2),
        }
        self._sums = {name: self._sums.get(name, 0) + values for name, values in sums.items()}

    def _rank_edges(self, p: np.ndarray) -> np.ndarray:
        """Resamples rank answers by these bins, which saves a sort each. `p` is the first part's."""
        quantiles = np.sort(p)[np.linspace(0, len(p) - 1, RANK_BINS).astype(np.int64)]
        # Later parts may reach beyond the first one's quantiles, so even bins are added for them.
        even = np.empty(0) if self._ranks is None else np.linspace(0, 1, RANK_BINS)
        return np.union1d(quantiles, even)

    @property
    def auc_error(self) -> float | None:
        return None if self._ranks is None else self._ranks.error

    def metrics(self) -> dict[str, np.ndarray]:
        """As `Bootstrap.metrics`."""
        totals = {name: self._weights @ sums for name, sums in self._sums.items()}
        answers = totals["answers"][:, 0]
        binned = _binned_auc(wrong=totals["ranks"][:, 0::2], right=totals["ranks"][:, 1::2])
        estimate = self._exact_auc if self._ranks is None else _binned_auc(*self._ranks.counts)
        return {
            # Coarse bins bias every resample alike, so all are shifted onto the estimate.
            "auc": np.clip(binned - binned[0] + estimate, 0, 1),
            "log_loss": totals["log_loss"][:, 0] / answers,
            "brier": totals["brier"][:, 0] / answers,
            "accuracy": totals["accuracy"][:, 0] / answers,
            "ece": np.abs(totals["ece"]).sum(axis=1) / answers,
        }


class RankCounts:
    """Wrong and right answers in narrow bins of the predicted log-odds, which stand in for a sort."""

    def __init__(self) -> None:
        self.counts = np.zeros((2, FINE_BINS))
        self._least = np.ones(FINE_BINS)
        self._most = np.zeros(FINE_BINS)

    def add(self, right: np.ndarray, p: np.ndarray) -> None:
        with np.errstate(divide="ignore"):
            bins = equal_bins((0.5 + np.log(p / (1 - p)) / (2 * FARTHEST_LOG_ODDS)).clip(0, 1), FINE_BINS)
        self.counts += np.bincount(bins + FINE_BINS * right, minlength=2 * FINE_BINS).reshape(2, -1)
        np.minimum.at(self._least, bins, p)
        np.maximum.at(self._most, bins, p)

    @property
    def error(self) -> float:
        """The most by which the AUC can be off: pairs in one bin count as tied, whether or not they are."""
        pairs = (self.counts[0] * self.counts[1])[self._least < self._most].sum()
        return float(pairs / max(2 * self.counts.sum(axis=1).prod(), 1))


def _binned_auc(wrong: np.ndarray, right: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (right * (wrong.cumsum(axis=-1) - wrong / 2)).sum(axis=-1) / (right.sum(-1) * wrong.sum(-1))


def with_interval(name: str, values: np.ndarray) -> dict[str, float | None]:
    """An estimate and its 95% percentile interval, from `Bootstrap.metrics`. None stands for undefined."""
    estimate = float(values[0])
    resampled = values[1:][np.isfinite(values[1:])]
    row: dict[str, float | None] = dict.fromkeys([name, f"{name}_lower", f"{name}_upper"])
    if np.isfinite(estimate):
        row[name] = estimate
        if len(resampled):
            lower, upper = np.quantile(resampled, [0.025, 0.975]).tolist()
            # Resampling only adds to a calibration error, so a small one can fall below its percentiles.
            row[f"{name}_lower"] = min(lower, estimate)
            row[f"{name}_upper"] = max(upper, estimate)
    return row
