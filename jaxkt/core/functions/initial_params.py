"""A filter's parameters at their declared start."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.functions.batch import Batch
from jaxkt.core.functions.unconstrained import space_of
from jaxkt.core.interface import Filter, Params
from jaxkt.core.params.layout import Layout
from jaxkt.errors import InputError


def init(tracer: Filter, batch: Batch, key: Array) -> Params:
    """The pytree that `tracer` declares, in natural units, with a row for each id of the batch.

    `key` goes to the filter's `init_params`, and draws the `jitter` of each parameter that has any.
    """
    space = space_of(tracer, batch)
    if not hasattr(key, "dtype"):
        raise InputError(f"The key must be one of JAX's, such as jax.random.key(0), and not {key!r}.")
    if not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    declaration_key, jitter_key = jax.random.split(key)
    specs = Layout.of(tracer.init_params(declaration_key, batch.declared.bank)).specs
    values = [
        jnp.where(fixed, start, jnp.asarray(spec.value, float))
        for spec, start, fixed in zip(specs, space.start.values, space.fixed, strict=True)
    ]
    for index, (spec, raw) in enumerate(space.each(space.raw(values))):
        if spec.jitter:
            noise = spec.jitter * jax.random.normal(jax.random.fold_in(jitter_key, index), raw.shape)
            values[index] = space.value(index, raw + noise)
    return space.start.layout.unflatten(values)
