"""Metrics of predictions, and their bootstrap over students."""

import numpy as np

METRICS = ("auc", "log_loss", "brier", "accuracy", "ece")
CALIBRATION_BINS = 10
REPLICATES = 1000
# More students than this are resampled in random blocks, which are as independent as students are.
MOST_BLOCKS = 2000
RANK_BINS = 512
EPSILON = 1e-7


def auc(correct: np.ndarray, p: np.ndarray) -> float:
    """The chance that a right answer outranks a wrong one, ties counting half. NaN without both kinds."""
    right, wrong = np.sort(p[correct > 0]), np.sort(p[correct == 0])
    if not len(right) or not len(wrong):
        return np.nan
    beaten = wrong.searchsorted(right, "left").sum() + wrong.searchsorted(right, "right").sum()
    return float(beaten / (2 * len(right) * len(wrong)))


def surprise(correct: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Each answer's log-loss."""
    return -np.log(np.clip(np.where(correct > 0, p, 1 - p), EPSILON, 1))


def equal_bins(p: np.ndarray, count: int) -> np.ndarray:
    return np.minimum((p * count).astype(np.int64), count - 1)


class Bootstrap:
    """One fixed set of resamples of the students. Models scored with the same one are paired."""

    def __init__(self, student: np.ndarray, correct: np.ndarray, seed: int = 0) -> None:
        """`student` is sorted, and has one entry for each scored answer."""
        rng = np.random.default_rng(seed)
        dense = np.cumsum(np.diff(student, prepend=student[0]) != 0)
        self.students = int(dense[-1]) + 1
        self.blocks = min(self.students, MOST_BLOCKS)
        self.block = (rng.permutation(self.students) % self.blocks)[dense]
        self.correct = correct
        draws = rng.multinomial(self.blocks, np.full(self.blocks, 1 / self.blocks), REPLICATES)
        self.weights = np.vstack([np.ones(self.blocks), draws if self.blocks > 1 else draws[:0]])

    def metrics(self, p: np.ndarray) -> dict[str, np.ndarray]:
        """For each metric, its value on the students as they are, followed by that on each resample."""
        right = self.correct > 0
        answers = self._totals(None)[:, 0]
        calibration_bin = equal_bins(p, CALIBRATION_BINS)
        return {
            "auc": self._auc(p),
            "log_loss": self._totals(surprise(self.correct, p))[:, 0] / answers,
            "brier": self._totals((p - right) ** 2)[:, 0] / answers,
            "accuracy": self._totals((p >= 0.5) == right)[:, 0] / answers,
            "ece": np.abs(self._totals(p - right, calibration_bin, CALIBRATION_BINS)).sum(axis=1) / answers,
        }

    def reliability(self, p: np.ndarray, bins: int) -> dict[str, np.ndarray]:
        """For each bin of `p` in use, the mean prediction, and the mean outcome with its interval."""
        from scipy.special import betaincinv

        answers, expected, right = (
            self._totals(values, equal_bins(p, bins), bins) for values in (None, p, self.correct)
        )
        used, count = answers[0] > 0, answers[0][answers[0] > 0]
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

    def _totals(self, values: np.ndarray | None, bins: np.ndarray | int = 0, count: int = 1) -> np.ndarray:
        """`[1 + resamples, count]` sums of `values` in each bin."""
        by_block = np.bincount(self.block * count + bins, values, self.blocks * count)
        return self.weights @ by_block.reshape(self.blocks, count)

    def _auc(self, p: np.ndarray) -> np.ndarray:
        # Resamples rank by quantile bin, which costs no sort each, and are shifted onto the exact value.
        edges = np.unique(np.sort(p)[np.linspace(0, len(p) - 1, RANK_BINS).astype(np.int64)])
        counts = self._totals(None, 2 * edges.searchsorted(p) + self.correct, 2 * len(edges))
        wrong, right = counts[:, 0::2], counts[:, 1::2]
        with np.errstate(invalid="ignore"):
            binned = (right * (wrong.cumsum(axis=1) - wrong / 2)).sum(axis=1) / (right.sum(1) * wrong.sum(1))
        return np.clip(binned - binned[0] + auc(self.correct, p), 0, 1)


def with_interval(name: str, values: np.ndarray) -> dict[str, float | None]:
    """An estimate and its 95% percentile interval, from `Bootstrap.metrics`. None stands for undefined."""
    estimate, resampled = float(values[0]), values[1:][np.isfinite(values[1:])]
    row: dict[str, float | None] = dict.fromkeys([name, f"{name}_lower", f"{name}_upper"])
    if np.isfinite(estimate):
        row[name] = estimate
        if len(resampled):
            lower, upper = np.quantile(resampled, [0.025, 0.975]).tolist()
            # Resampling only adds to a calibration error, so a small one can fall below its percentiles.
            row[f"{name}_lower"], row[f"{name}_upper"] = min(lower, estimate), max(upper, estimate)
    return row
