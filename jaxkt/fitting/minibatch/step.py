"""One compiled update: the gradient of a minibatch, and the optimizer's step."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxkt.batching.devices import on_each_device
from jaxkt.batching.jit import compiled
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.inference.losses import batch_loss
from jaxkt.core.interface import Filter, Params
from jaxkt.core.params.constraints import AnyArray
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.core.sequence_model import SequenceModel
from jaxkt.fitting.minibatch import learned_priors
from jaxkt.fitting.minibatch.optimizers import Optimizer, first_state, stepped

Raw = tuple[AnyArray, ...]
# In the running average, update number t has a weight of about t to this power.
AVERAGING_POWER = 5


class Trainer(NamedTuple):
    """What stays on the devices from one update to the next.

    Attributes:
        average: the running average of `raw`, which lacks the noise of single steps.
        carry: each lane's state, for a filter.
        mean_loss: of the updates since the last check, with the prior, for each answer.
        failed_at: the first update that was not finite, or 0. From then on `raw` stays as it was before it.
    """

    raw: Raw
    average: Raw
    optimizer_state: optax.OptState
    priors: learned_priors.LearnedPriors
    carry: Carry | None
    updates: AnyArray
    mean_loss: AnyArray
    failed_at: AnyArray


class Constants(NamedTuple):
    """What stays the same throughout a run.

    Attributes:
        answers, batch_answers: those in all of the data, and on average in one minibatch.
        check_interval: the updates from one check to the next.
        seed: the data of a random key.
    """

    space: Space
    lookup: Lookup
    answers: AnyArray
    batch_answers: AnyArray
    check_interval: AnyArray
    seed: AnyArray


@compiled()
def first_optimizer_state(optimizer: Optimizer, raw: FlatParams) -> optax.OptState:
    """`raw` holds unconstrained values."""
    return first_state(optimizer, raw.tree())


@compiled(static=2, donate_argnums=3)
def train_step(
    model: Filter | SequenceModel,
    optimizer: Optimizer,
    constants: Constants,
    trainer: Trainer,
    events: Events,
) -> Trainer:
    space, layout = constants.space, constants.space.start.layout
    updates = trainer.updates + 1
    key = jax.random.fold_in(
        jax.random.wrap_key_data(jnp.asarray(constants.seed), impl="threefry2x32"), updates
    )

    def data_terms(raw: Raw) -> tuple[Array, Raw, Carry | None]:
        drawn = learned_priors.drawn(trainer.priors, raw, key)
        return _mean_loss_and_gradient(model, constants, drawn, events, trainer.carry, key)

    loss, gradient, carry = data_terms(trainer.raw)
    to_information = constants.answers * constants.batch_answers
    priors = learned_priors.updated(trainer.priors, space, trainer.average, gradient, to_information, updates)
    penalty_and_gradient = jax.value_and_grad(learned_priors.applied(priors, space).penalty)

    def with_prior(raw: Raw, loss: Array, gradient: Raw) -> tuple[Array, Params]:
        penalty, prior_gradient = penalty_and_gradient(raw)
        total = jax.tree.map(lambda data, prior: data + prior / constants.answers, gradient, prior_gradient)
        return loss + penalty / constants.answers, layout.unflatten(total)

    def objective(params: Params) -> tuple[Array, Params]:
        raw = layout.flatten(params)
        loss, gradient, _ = data_terms(raw)
        return with_prior(raw, loss, gradient)

    value, named_gradient = with_prior(trainer.raw, loss, gradient)
    params, optimizer_state = stepped(
        optimizer,
        trainer.optimizer_state,
        layout.unflatten(trainer.raw),
        value,
        named_gradient,
        value_fn=_differentiable(objective),
    )
    moved = _advanced(trainer, layout.flatten(params), value, constants.check_interval)
    return moved._replace(optimizer_state=optimizer_state, priors=priors, carry=carry)


def _mean_loss_and_gradient(
    model: Filter | SequenceModel,
    constants: Constants,
    raw: Raw,
    events: Events,
    carry: Carry | None,
    key: Array,
) -> tuple[Array, Raw, Carry | None]:
    """Each device takes the gradient of its own lanes, and they add these up once."""

    def on_one_device(
        common: tuple[Constants, Raw], lanes: Events, by_lane: tuple[Carry | None, Array]
    ) -> tuple[tuple[Array, Raw], Carry | None]:
        constants, raw = common
        carry, seeds = by_lane

        def mean_loss(raw: Raw) -> tuple[Array, Carry | None]:
            params = constants.space.params(raw)
            losses, next_carry = batch_loss(model, params, constants.lookup, lanes, carry, seeds)
            return losses.sum() / constants.batch_answers, next_carry

        (loss, next_carry), gradient = jax.value_and_grad(mean_loss, has_aux=True)(raw)
        return jax.tree.map(lambda share: share[None], (loss, gradient)), next_carry

    seeds = jax.random.key_data(jax.random.split(key, events.item.shape[1]))
    shares, next_carry = on_each_device(on_one_device, (constants, raw), events, (carry, seeds))
    loss, gradient = jax.tree.map(lambda by_device: by_device.sum(axis=0), shares)
    return loss, gradient, next_carry


def _differentiable(
    value_and_gradient: Callable[[Params], tuple[Array, Params]],
) -> Callable[[Params], Array]:
    """The value alone, as a function that a line search can differentiate."""

    @jax.custom_jvp
    def value_fn(params: Params) -> Array:
        return value_and_gradient(params)[0]

    @value_fn.defjvp
    def with_derivative(inputs: tuple[Params], tangents: tuple[Params]) -> tuple[Array, Array]:
        value, gradient = value_and_gradient(inputs[0])
        return value, optax.tree.vdot(gradient, tangents[0])

    return value_fn


def _advanced(trainer: Trainer, proposed: Raw, loss: Array, check_interval: AnyArray) -> Trainer:
    """Moves to the `proposed` point, unless that or the loss is not finite."""
    updates = trainer.updates + 1
    is_finite = jnp.stack([jnp.isfinite(array).all() for array in (loss, *proposed)]).all()
    failed_at = jnp.where((trainer.failed_at == 0) & ~is_finite, updates, trainer.failed_at)
    raw = optax.tree.where(failed_at == 0, proposed, trainer.raw)
    weight = (AVERAGING_POWER + 1) / (updates + AVERAGING_POWER)
    # In this form a value that the optimizer leaves alone stays exactly as it is.
    average = jax.tree.map(lambda old, new: old + weight * (new - old), trainer.average, raw)
    since_check = trainer.updates % check_interval + 1
    mean_loss = trainer.mean_loss + (loss - trainer.mean_loss) / since_check
    return trainer._replace(
        raw=raw, average=average, updates=updates, mean_loss=mean_loss, failed_at=failed_at
    )
