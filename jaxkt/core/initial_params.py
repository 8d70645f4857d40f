"""A filter's parameters at their declared start."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.batch import Batch
from jaxkt.core.interface import Filter, Params, require_filter
from jaxkt.core.params.layout import Layout
from jaxkt.core.params.space import natural


def init(tracer: Filter, batch: Batch, key: Array) -> Params:
    """The pytree that `tracer` declares, in natural units, with a row for each id of the batch.

    `key` goes to the filter's `init_params`, and draws the `jitter` of each parameter that has any.
    """
    require_filter(tracer, "jaxkt.core")
    space = batch.declared.space(tracer)
    if not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    declaration_key, jitter_key = jax.random.split(key)
    specs = Layout.of(tracer.init_params(declaration_key, batch.declared.bank)).specs
    values = []
    for index, (spec, start, held) in enumerate(zip(specs, space.start.values, space.held, strict=True)):
        value = jnp.where(np.isnan(held), jnp.asarray(spec.value, float), start)
        if spec.jitter:
            noise = spec.jitter * jax.random.normal(jax.random.fold_in(jitter_key, index), start.shape)
            value = natural(spec, spec.constraint.unconstrain(start, held) + noise, held)
        values.append(value)
    return space.start.layout.unflatten(values)
