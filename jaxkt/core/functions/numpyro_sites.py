"""A filter inside NumPyro: its parameters as named sites, and a whole model."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, ImproperUniform, Normal, constraints

from jaxkt.core.functions.batch import Batch
from jaxkt.core.functions.histories import log_likelihood, sample
from jaxkt.core.functions.unconstrained import nested_centre, space_of
from jaxkt.core.interface import Filter, Params
from jaxkt.core.params.distributions import require_distribution
from jaxkt.core.params.layout import Layout
from jaxkt.core.params.space import Space
from jaxkt.core.params.supports import as_constraint
from jaxkt.errors import InputError

GivenPriors = Mapping[str, Distribution | ArrayLike]


def sample_params(tracer: Filter, batch: Batch, priors: GivenPriors | None = None) -> Params:
    """Draw a filter's parameters from their priors, inside a NumPyro model of your own.

    Each parameter gets a site of its own name, such as `learn`, in natural units. Under a `prior_sd` that
    site is deterministic, and the latent one is `learn_unconstrained`. Fixed values stay as they are.

    Args:
        priors: by a parameter's name, a distribution in natural units, or a value to hold it at. Either
            takes the place of both the declared prior and the constraint, and is broadcast over the ids.
            It may depend on other sites. A parameter that declares no prior must have one here.

    Returns:
        The parameters, as the core's other functions take them.

    Example:
        >>> def model():
        ...     mean = numpyro.sample("mean_learn", Beta(2, 8))
        ...     params = core.sample_params(tracer, batch, {"learn": BetaProportion(mean, 20)})
        ...     numpyro.factor("answers", core.log_likelihood(tracer, params, batch).sum())
    """
    space = space_of(tracer, batch)
    layout = space.start.layout
    parents = batch.declared.parents(tracer)
    sites = _Sites()
    for name, prior in (priors or {}).items():
        space = _with_given(sites, space, name, prior)

    values = []
    for index, (spec, free) in enumerate(zip(space.specs, space.free, strict=True)):
        if not free.any():
            values.append(space.value(index, jnp.zeros(free.shape)))
        elif spec.prior is not None:
            values.append(_from_distribution(sites, space, index, spec.prior))
        else:
            values.append(_from_gaussian(space, index, parents.get(spec.table)))

    for name, index, entry in layout.leaves:
        if name not in sites and not name.startswith("_"):
            numpyro.deterministic(name, values[index] if entry is None else values[index][..., entry])
    return layout.unflatten(values)


def numpyro_model(
    tracer: Filter, batch: Batch, priors: GivenPriors | None = None, observed: bool = True
) -> Params:
    """A whole NumPyro model: the sites of `sample_params`, and the site `correct` for the outcomes.

    Args:
        priors: see `sample_params`.
        observed: if false, the outcomes are drawn from the filter, which is what `Predictive` needs.

    Returns:
        The parameters that were drawn.

    Example:
        >>> mcmc = MCMC(NUTS(core.numpyro_model), num_warmup=500, num_samples=500)
        >>> mcmc.run(key, tracer, batch)
        >>> draws = mcmc.get_samples()  # draws["learn"] is [draws, rows]
        >>> Predictive(core.numpyro_model, draws)(key, tracer, batch, observed=False)["correct"]
    """
    params = sample_params(tracer, batch, priors)
    numpyro.sample("correct", _Outcomes(tracer, params, batch), obs=batch.correct if observed else None)
    return params


class _Outcomes(Distribution):
    """The outcomes of a batch, with the students' states summed out."""

    support = constraints.independent(constraints.boolean, 1)
    pytree_data_fields = ("tracer", "params", "batch")

    def __init__(self, tracer: Filter, params: Params, batch: Batch) -> None:
        self.tracer = tracer
        self.params = params
        self.batch = batch
        super().__init__(event_shape=batch.correct.shape)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        keys = jax.random.split(key, int(np.prod(sample_shape)))
        drawn = jax.vmap(lambda key: sample(self.tracer, self.params, self.batch, key).correct)(keys)
        return drawn.reshape(self.shape(sample_shape))

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        def of_outcomes(correct: Array) -> Array:
            return log_likelihood(self.tracer, self.params, self.batch.replace(correct=correct)).sum()

        return jnp.vectorize(of_outcomes, signature="(answers)->()")(value)


class _Sites(set[str]):
    """The names of the parameters that are latent sites themselves, and so need no deterministic one."""

    def draw(self, name: str, prior: Distribution, fixed: np.ndarray, start: ArrayLike) -> Array:
        """Each row on its own, in natural units. The draws for rows that are fixed go unused."""
        of_table = prior.expand(fixed.shape[: fixed.ndim - prior.event_dim]).to_event()
        if fixed.any():
            return jnp.where(fixed, start, numpyro.sample(f"{name}_drawn", of_table))
        self.add(name)
        return jnp.asarray(numpyro.sample(name, of_table))


def _with_given(sites: _Sites, space: Space, name: str, given: Distribution | ArrayLike) -> Space:
    """`space`, with the parameter `name` fixed at a value, or at a draw from a distribution."""
    index, entries = _place_of(space.start.layout, name)
    start = jnp.asarray(space.start.values[index])
    fixed = space.fixed[index][entries]
    if isinstance(given, Distribution):
        require_distribution(given, fixed.shape, name)
        if fixed.all():
            raise InputError(f"{name} is fixed, so a prior would do nothing. Leave it out of priors.")
        if not _is_whole_events(fixed, given.event_dim):
            raise InputError(f"Part of a vector of {name} is fixed. Declare its prior in its Param instead.")
        value = sites.draw(name, given, fixed, start[entries])
    else:
        value = _held_value(name, given, fixed.shape)

    starts = list(space.start.values)
    starts[index] = start.at[entries].set(value)
    masks = [mask.copy() for mask in space.fixed]
    masks[index][entries] = True
    return replace(space, start=space.start.with_values(starts), fixed=tuple(masks))


def _place_of(layout: Layout, name: str) -> tuple[int, tuple[object, ...]]:
    """The index of the parameter that holds `name`, and the part of its table that is meant."""
    for leaf in layout.leaves:
        if leaf.name == name:
            return leaf.place, (...,) if leaf.entry is None else (..., leaf.entry)
    if name in layout.names:
        return layout.names.index(name), (...,)
    known = ", ".join([leaf.name for leaf in layout.leaves if not leaf.name.startswith("_")][:30])
    raise InputError(f"The filter declares no parameter {name!r}. Choose from {known}.")


def _held_value(name: str, given: ArrayLike, shape: tuple[int, ...]) -> Array:
    try:
        if isinstance(given, tuple):
            raise TypeError("A pair could be taken for the median and sd that jaxkt.posterior takes.")
        return jnp.broadcast_to(jnp.asarray(given, float), shape)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The prior of {name} must be a NumPyro distribution, or an array that broadcasts to {shape}."
        ) from error


def _is_whole_events(fixed: np.ndarray, event_ndim: int) -> bool:
    """Whether each vector or matrix on the last axes is fixed as a whole or not at all."""
    axes = tuple(range(-event_ndim, 0))
    return bool((fixed.any(axis=axes) == fixed.all(axis=axes)).all())


def _from_distribution(sites: _Sites, space: Space, index: int, prior: Distribution) -> Array:
    name = space.start.layout.names[index]
    fixed = space.fixed[index]
    if space.specs[index].constraint == as_constraint(prior.support) and _is_whole_events(
        fixed, prior.event_dim
    ):
        return sites.draw(name, prior, fixed, space.start.values[index])

    # The constraint or the fixed entries cut the distribution short. It has a density then, but no sampler.
    free = space.free[index]
    drawn = numpyro.sample(f"{name}_unconstrained", ImproperUniform(constraints.real, (), (int(free.sum()),)))
    raw = jnp.zeros(free.shape).ravel().at[np.flatnonzero(free)].set(drawn).reshape(free.shape)
    numpyro.factor(f"{name}_prior", -space.row_penalties(index, raw).sum())
    return space.value(index, raw)


def _from_gaussian(space: Space, index: int, parents: tuple[np.ndarray, np.ndarray] | None) -> Array:
    name = space.start.layout.names[index]
    free = space.free[index]
    precision = space.precision[index]
    if (precision[free] == 0).any():
        raise InputError(
            f"{name} has no prior, so NumPyro cannot draw it. Give it a distribution or a value in priors=."
        )
    centre = jnp.asarray(space.centre[index])
    if parents is None:
        return space.value(index, _normal_site(f"{name}_unconstrained", centre, precision, free))

    of_ids = np.zeros(free.shape, bool)
    of_ids[: len(parents[0])] = True
    with_skills = _normal_site(f"{name}_skills_unconstrained", centre, precision, free & ~of_ids)
    centre = jnp.where(of_ids, nested_centre(space, index, with_skills, parents), with_skills)
    return space.value(index, _normal_site(f"{name}_unconstrained", centre, precision, free & of_ids))


def _normal_site(name: str, centre: Array, precision: np.ndarray, drawn: np.ndarray) -> Array:
    """`centre`, with the entries in the mask drawn around it. Unless that is all, the site is a vector."""
    if drawn.all():
        return jnp.asarray(numpyro.sample(name, Normal(centre, precision**-0.5).to_event()))
    if not drawn.any():
        return centre
    return centre.at[drawn].set(
        numpyro.sample(name, Normal(centre[drawn], precision[drawn] ** -0.5).to_event())
    )
