"""The optax transformation that takes the steps: the user's, or the default one."""

import hashlib
import math
import numbers
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import jax
import numpy as np
import optax
from jax import Array

from jaxkt.core.interface import Params
from jaxkt.core.params.space import Space
from jaxkt.errors import InputError

Optimizer: TypeAlias = optax.GradientTransformation
OptimizerOrRate: TypeAlias = Optimizer | optax.MultiSteps | optax.Schedule | float

LARGEST_GRADIENT_NORM = 0.3
SQUARED_GRADIENT_DECAY = 0.99  # Adam's b2
WARM_UP_UPDATES = 10
DECAY_UPDATES = 500  # after about so many, the rate falls with the square root of the updates


def is_rate(given: OptimizerOrRate) -> bool:
    """Whether the user gave only a learning rate for the default optimizer, as a number or a schedule."""
    return not isinstance(given, Optimizer | optax.MultiSteps)


def as_optimizer(given: OptimizerOrRate) -> Optimizer:
    if isinstance(given, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(given.init, given.update)
    if isinstance(given, optax.GradientTransformation):
        return given
    if _is_learning_rate(given):
        return default_optimizer(float(given))
    if _is_schedule(given):
        return default_optimizer(given)
    raise InputError(
        "optimizer= takes an optax transformation such as optax.adam(0.01), a schedule, or a learning rate "
        f"of at least 0, not {given!r}."
    )


@lru_cache(maxsize=32)  # the same object finds its compiled code again
def default_optimizer(learning_rate: float | optax.Schedule) -> Optimizer:
    """Adam on clipped gradients. A number is the peak of the default schedule."""
    schedule = learning_rate if callable(learning_rate) else default_schedule(learning_rate)
    return optax.chain(
        optax.clip_by_global_norm(LARGEST_GRADIENT_NORM), optax.adam(schedule, b2=SQUARED_GRADIENT_DECAY)
    )


def default_schedule(peak: float) -> optax.Schedule:
    """A short warm-up, and then a slow decay that needs no planned end."""
    warm_up = optax.linear_schedule(peak / WARM_UP_UPDATES, peak, WARM_UP_UPDATES - 1)
    return lambda count: warm_up(count) * jax.lax.rsqrt(1 + (count + 1) / DECAY_UPDATES)


def first_state(optimizer: Optimizer, params: Params) -> optax.OptState:
    """Here and in `stepped`, a state holds any random key as its plain data, which can be saved and sent."""
    return jax.tree.map(_key_as_data, optimizer.init(params))


def stepped(
    optimizer: Optimizer,
    state: optax.OptState,
    params: Params,
    value: Array,
    gradient: Params,
    value_fn: Callable[[Params], Array],
) -> tuple[Params, optax.OptState]:
    """One update. The extra arguments, under optax's names, serve line searches and adaptive rates."""
    state = jax.tree.map(_data_as_key, state, optimizer.init(params))
    updates, state = optax.with_extra_args_support(optimizer).update(
        gradient, state, params, value=value, grad=gradient, value_fn=value_fn
    )
    return optax.apply_updates(params, updates), jax.tree.map(_key_as_data, state)


def optimizer_fingerprint(given: OptimizerOrRate, space: Space) -> str:
    """A hash of what the optimizer computes, and so of all its settings, which its closures hide."""
    program = _traced(as_optimizer(given), space).lower().as_text()
    return hashlib.sha256(program.encode()).hexdigest()


def require_usable(optimizer: Optimizer, space: Space) -> None:
    try:
        _traced(optimizer, space)
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        names = ", ".join(leaf.name for leaf in space.start.layout.leaves)
        raise InputError(
            f"The optimizer cannot take a step: {error!r}. It gets the gradient, its state and the "
            f"parameters, and may ask for value, grad and value_fn. The parameters are {names}."
        ) from error


def _traced(optimizer: Optimizer, space: Space) -> jax.stages.Traced:
    """The optimizer's first step on a stand-in for the loss, with the model's parameters."""

    def first_step(raw: tuple[Array, ...]) -> tuple[Params, optax.OptState]:
        params = space.start.layout.unflatten(raw)
        value, gradient = jax.value_and_grad(optax.tree.norm)(params)
        return stepped(optimizer, first_state(optimizer, params), params, value, gradient, optax.tree.norm)

    return jax.jit(first_step).trace(space.start.values)


def _is_key(leaf: object) -> bool:
    return isinstance(leaf, Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _key_as_data(leaf: Array) -> Array:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _data_as_key(leaf: Array, like: Array) -> Array:
    return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(like)) if _is_key(like) else leaf


def _is_learning_rate(given: object) -> bool:
    if isinstance(given, np.ndarray | jax.Array) and given.ndim == 0:
        given = given.item()
    return isinstance(given, numbers.Real) and not isinstance(given, bool) and 0 <= float(given) < math.inf


def _is_schedule(given: object) -> bool:
    """This tells a schedule from a function such as `optax.adam` that the user forgot to call."""
    if not callable(given):
        return False
    try:
        rate = jax.eval_shape(given, np.int32(0))
    except TypeError:
        return False
    return getattr(rate, "shape", None) == ()
