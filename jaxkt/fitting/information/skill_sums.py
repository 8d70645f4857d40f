"""The log-loss of independent chains, with its gradient and its Fisher information, added up by skill."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.devices import on_each_device
from jaxkt.batching.jit import compiled
from jaxkt.batching.packing.chains import SEGMENT
from jaxkt.core.driver.emit import emit_logit
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.driver.scan import scan_lanes
from jaxkt.core.interface import Filter
from jaxkt.core.params.constraints import AnyArray
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.precision import float_dtype
from jaxkt.fitting.information.blocks import Block


class SkillSums(NamedTuple):
    """Derivatives are by a skill's parameters in natural units.

    Attributes:
        log_loss: `[skills]`.
        products: `[skills, size, size + 1]`. One array holds both `information` and `gradient`, as that
            compiles and runs faster than two.
    """

    log_loss: AnyArray
    products: AnyArray

    @property
    def information(self) -> AnyArray:
        return self.products[..., :-1]

    @property
    def gradient(self) -> AnyArray:
        return self.products[..., -1]


@compiled()
def skill_sums(chain: Filter, params: FlatParams, lookup: Lookup, events: Events) -> SkillSums:
    """Over one batch of `Chains`, with a first axis of devices. Every parameter has one row a skill."""
    return on_each_device(partial(_sums_on_one_device, chain), (params, lookup), events, ())


def _sums_on_one_device(
    chain: Filter, common: tuple[FlatParams, Lookup], events: Events, _: tuple[()]
) -> SkillSums:
    params, lookup = common
    logits, jacobian = _logits_and_jacobian(chain, params, lookup, events)
    answered = events.correct >= 0
    weight = answered.astype(logits.dtype)
    p = jax.lax.logistic(logits)
    log_loss = -weight * jnp.log(jax.lax.logistic(jnp.where(events.correct > 0, logits, -logits)))
    variance = weight * p * (1 - p)
    residual = weight * (p - events.correct)

    # The information is J' diag(variance) J, and the gradient is J' residual.
    factors = jnp.concatenate([variance[:, None] * jacobian, residual[:, None]], axis=1)
    products = jacobian[:, :, None] * factors[:, None]  # [steps, size, size + 1, lanes]

    # A block of steps in a lane holds one skill, so adding it up first leaves fewer sums to scatter.
    skills = _in_blocks(jnp.where(answered, lookup.rows[events.combination], -1)).max(axis=1)
    block_losses = _in_blocks(log_loss).sum(axis=1).reshape(skills.size, 1)
    block_products = _in_blocks(products).sum(axis=1).transpose(0, 3, 1, 2).reshape(skills.size, -1)
    # One scatter for both compiles faster than two.
    of_blocks = jnp.concatenate([block_losses, block_products], axis=1)
    sums = jax.ops.segment_sum(of_blocks, skills.ravel(), num_segments=len(params.values[0]))
    return SkillSums(sums[None, :, 0], sums[:, 1:].reshape(1, -1, *products.shape[1:3]))


def _logits_and_jacobian(
    chain: Filter, params: FlatParams, lookup: Lookup, events: Events
) -> tuple[Array, Array]:
    """`[steps, lanes]` logits, and their `[steps, size, lanes]` derivatives by their skill's parameters."""
    block = Block(params.layout, tuple(range(len(params.values))))

    def logits_at(shift: Array) -> Array:
        # A history has one skill, so one shift of all skills gives each answer its own skill's derivative.
        shifts = list(block.split(shift).values())
        return scan_lanes(chain, emit_logit, params, lookup, events, shift=shifts)[1]

    def along(direction: AnyArray) -> tuple[Array, Array]:
        return jax.jvp(logits_at, (np.zeros(block.size, float_dtype()),), (direction,))

    # Unlike `jacfwd`, this keeps the lanes on the last axis, and gives XLA directions that it can fold.
    return jax.vmap(along, out_axes=(None, 1))(np.eye(block.size, dtype=float_dtype()))


def _in_blocks(values: Array) -> Array:
    """`[segments, SEGMENT, ...]`, from `[steps, ...]`."""
    return values.reshape(-1, SEGMENT, *values.shape[1:])
