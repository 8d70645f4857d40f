"""Gaussian beliefs and their updates."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

if TYPE_CHECKING:
    import distrax

NODE_COUNT = 11
# Smoothing keeps at least this share of a variance. A filter's updates are approximate, and so is the
# narrowing that their gradients imply.
NARROWEST = 0.25
ROUNDINGS_AN_UPDATE = 2

# These keep a logarithm, a quotient, a square root and a Cholesky factor finite where float32 rounds to 0.
LEAST_PROBABILITY = 1e-30
VARIANCE_MARGIN = 1e-12
LEAST_VARIANCE = 1e-10
DIAGONAL_MARGIN = 1e-7


class Evidence(NamedTuple):
    """What an answer says of a logit: the first and minus the second derivative of its log probability."""

    slope: Array
    curvature: Array


class Gaussian(NamedTuple):
    """Independent normal variables, elementwise."""

    mean: Array
    variance: Array

    @classmethod
    def standard(cls, *shape: int) -> "Gaussian":
        """Variables with mean 0 and variance 1."""
        return cls(jnp.zeros(shape), jnp.ones(shape))

    def times(self, precision: Array, shift: Array) -> "Gaussian":
        """The product with a Gaussian factor, given as its precision and its precision times mean."""
        damping = 1 / (1 + self.variance * precision)
        return Gaussian((self.mean + self.variance * shift) * damping, self.variance * damping)

    def divergence_from(self, prior: "Gaussian") -> Array:
        """KL(self || prior), elementwise."""
        ratio = self.variance / prior.variance
        return 0.5 * (ratio - 1 - jnp.log(ratio) + (self.mean - prior.mean) ** 2 / prior.variance)

    def quantile(self, level: Array) -> Array:
        return self.mean + jnp.sqrt(self.variance) * ndtri(level)

    def nodes(self) -> Array:
        """Gauss-Hermite points of a scalar belief, to go with the weights of `gauss_hermite`."""
        nodes, _ = gauss_hermite()
        return self.mean + jnp.sqrt(self.variance) * nodes

    def conditioned(self, likelihood: Callable[[Array], Array]) -> "Gaussian":
        """The Gaussian with the mean and variance of a scalar belief times `likelihood`."""
        shift, spread = self._standard_moments(likelihood)
        return Gaussian(self.mean + jnp.sqrt(self.variance) * shift, self.variance * spread)

    def along(self, loadings: Array) -> "Gaussian":
        """The scalar belief about the sum of the variables times their `loadings`."""
        return Gaussian((loadings * self.mean).sum(), (loadings**2 * self.variance).sum())

    def plus(self, other: "Gaussian | Array | float") -> "Gaussian":
        """The sum with a number, or with independent variables."""
        if isinstance(other, Gaussian):
            return Gaussian(self.mean + other.mean, self.variance + other.variance)
        return Gaussian(self.mean + other, self.variance)

    def logit(self) -> Array:
        """For a belief about log-odds, those of the mean probability, by the probit approximation."""
        return self.mean * jax.lax.rsqrt(1 + np.pi / 8 * self.variance)

    def evidence(self, correct: Array) -> Evidence:
        """For a belief about log-odds, what the answer says: the posterior's moments, by quadrature."""
        shift, spread = self._standard_moments(lambda logit: answer_likelihood(logit, correct))
        precision = 1 / (self.variance + VARIANCE_MARGIN)
        return Evidence(shift * jnp.sqrt(precision), (1 - spread) * precision)

    def given(self, evidence: Evidence, loadings: Array | float = 1.0) -> "Gaussian":
        """The Kalman update, for variables that entered the answer's log-odds with `loadings`."""
        gain = self.variance * loadings
        return Gaussian(self.mean + gain * evidence.slope, self.variance - gain**2 * evidence.curvature)

    def faded(self, kept: Array, prior: "Gaussian") -> "Gaussian":
        """After a drift that leaves the correlation `kept` with the past, and has `prior` as its limit."""
        mean = prior.mean + kept * (self.mean - prior.mean)
        return Gaussian(mean, kept**2 * self.variance + (1 - kept**2) * prior.variance)

    def smoothed(self, gradient: "Gaussian") -> "Gaussian":
        """Given later answers too. `gradient` is that of their log-likelihood by this belief."""
        narrowing = self.variance * (gradient.mean**2 - 2 * gradient.variance)
        return Gaussian(
            self.mean + self.variance * gradient.mean, self.variance * jnp.clip(1 - narrowing, NARROWEST, 1)
        )

    def distribution(self) -> "distrax.Distribution":
        import distrax

        return distrax.Normal(self.mean, jnp.sqrt(self.variance))

    def _standard_moments(self, likelihood: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The posterior's mean and variance in this belief's sds, in which they keep their digits."""
        nodes, weights = gauss_hermite()
        weights = weights * (likelihood(self.nodes()) + LEAST_PROBABILITY)
        weights = weights / weights.sum()
        shift = (weights * nodes).sum()
        return shift, (weights * (nodes - shift) ** 2).sum()


def gauss_hermite() -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights of a standard normal.

    They are made anew, as JAX remembers the type that it gave an array before float64 was switched on.
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(NODE_COUNT)
    return nodes, weights / weights.sum()


class JointGaussian(NamedTuple):
    """Correlated normal variables. The methods are those of `Gaussian`."""

    mean: Array
    covariance: Array

    def covariance_with(self, loadings: Array) -> Array:
        # Under vmap, a matrix product this small runs slower than the sum.
        return (self.covariance * loadings[None]).sum(axis=1)

    def along(self, loadings: Array) -> Gaussian:
        variance = (loadings * self.covariance_with(loadings)).sum()
        least = jax.lax.stop_gradient((self._rounding() * loadings**2).sum() + LEAST_VARIANCE)
        return Gaussian((loadings * self.mean).sum(), jnp.maximum(variance, least))

    def given(self, evidence: Evidence, loadings: Array) -> "JointGaussian":
        """The Kalman update. Each variance keeps a margin, or rounding could take one below zero."""
        gain = self.covariance_with(loadings)
        narrowing = jnp.outer(gain, gain) * evidence.curvature
        margin = jax.lax.stop_gradient(jnp.minimum(self._rounding(), gain**2 * jnp.abs(evidence.curvature)))
        covariance = self.covariance - narrowing + np.eye(len(gain)) * margin[None]
        return JointGaussian(self.mean + gain * evidence.slope, covariance)

    def faded(self, kept: Array, prior: "JointGaussian") -> "JointGaussian":
        kept = jnp.broadcast_to(kept, self.mean.shape)
        mean = prior.mean + kept * (self.mean - prior.mean)
        both_kept = jnp.outer(kept, kept)
        return JointGaussian(mean, both_kept * self.covariance + (1 - both_kept) * prior.covariance)

    def smoothed(self, gradient: "JointGaussian") -> "JointGaussian":
        curvature = jnp.outer(gradient.mean, gradient.mean) - gradient.covariance - gradient.covariance.T
        root = jnp.linalg.cholesky(self.covariance + DIAGONAL_MARGIN * jnp.eye(len(self.mean)))
        kept = _with_bounded_eigenvalues(jnp.eye(len(self.mean)) - root.T @ curvature @ root)
        return JointGaussian(self.mean + self.covariance_with(gradient.mean), root @ kept @ root.T)

    def distribution(self) -> "distrax.Distribution":
        import distrax

        return distrax.MultivariateNormalFullCovariance(self.mean, self.covariance)

    def _rounding(self) -> Array:
        """The most that rounding can change each variance by in one update."""
        return ROUNDINGS_AN_UPDATE * jnp.finfo(self.covariance.dtype).eps * jnp.diagonal(self.covariance)


def answer_likelihood(logit: Array, correct: Array) -> Array:
    """`p ** correct * (1 - p) ** (1 - correct)`, in a form that keeps its digits for p near 0 or 1."""
    nearest = jnp.asarray(correct > 0.5, float)
    # The second factor is 1 for a right or a wrong answer, but gives the gradient by the outcome.
    return jax.nn.sigmoid((2 * nearest - 1) * logit) * jnp.exp((correct - nearest) * logit)


@jax.custom_jvp
def _with_bounded_eigenvalues(matrix: Array) -> Array:
    """A symmetric matrix, with its eigenvalues clipped to lie from `NARROWEST` to 1."""
    values, vectors = jnp.linalg.eigh(matrix)
    return vectors * jnp.clip(values, NARROWEST, 1)[None] @ vectors.T


@_with_bounded_eigenvalues.defjvp
def _bounded_eigenvalues_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """By the Daleckii-Krein formula. The derivative of `eigh` itself is NaN where eigenvalues are equal."""
    values, vectors = jnp.linalg.eigh(primals[0])
    clipped = jnp.clip(values, NARROWEST, 1)
    gaps = values[:, None] - values[None]
    is_apart = jnp.abs(gaps) > DIAGONAL_MARGIN
    is_inside = jnp.abs(clipped - values) <= DIAGONAL_MARGIN
    ratios = jnp.where(
        is_apart, (clipped[:, None] - clipped[None]) / jnp.where(is_apart, gaps, 1), is_inside[None]
    )
    rotated = vectors.T @ (tangents[0] + tangents[0].T) / 2 @ vectors
    return vectors * clipped[None] @ vectors.T, vectors @ (ratios * rotated) @ vectors.T


def mean_logit(logits: Array, weights: Array | np.ndarray) -> Array:
    """The log-odds of the weighted mean of probabilities, which are given as log-odds."""
    right = (weights * jax.nn.sigmoid(logits)).sum()
    wrong = (weights * jax.nn.sigmoid(-logits)).sum()
    return safe_log(right) - safe_log(wrong)


def safe_log(probability: Array) -> Array:
    """The logarithm, which stays finite at 0."""
    return jnp.log(probability + LEAST_PROBABILITY)
