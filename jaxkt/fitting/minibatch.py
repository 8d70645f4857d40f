"""Adam on short windows of many histories, with early stopping on validation students."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxkt.filtering.compiling import compiled
from jaxkt.filtering.driver import Carry, blank_lanes
from jaxkt.filtering.interface import Filter
from jaxkt.filtering.lookup import Events, SkillTable
from jaxkt.filtering.packing import Batch
from jaxkt.filtering.parametric import Minibatches
from jaxkt.filtering.params import Params, Space
from jaxkt.fitting import learned_priors
from jaxkt.fitting.objective import batch_loss
from jaxkt.fitting.outcome import Outcome, Progress, require_finite

FEWEST_LANES, WINDOWS_AN_EPOCH = 4, 16
PATIENCE_SHARE = 0.25  # of all updates; a long run waits at least so long for a gain
_DIRECTION = optax.chain(optax.clip_by_global_norm(0.3), optax.scale_by_adam(b2=0.99))


class Trainer(NamedTuple):
    """`average` trails `raw`. It is what gets validated and kept, as it lacks the noise of single steps."""

    raw: Any
    average: Any
    optimiser: Any
    carry: Carry | None
    updates: Any
    priors: dict[int, learned_priors.Prior]


class Plan(NamedTuple):
    """The size of a training run."""

    answers: int
    lanes: int
    updates_an_epoch: float

    @classmethod
    def for_answers(cls, answers: int, settings: Minibatches) -> "Plan":
        affordable = max(answers // (settings.window * WINDOWS_AN_EPOCH), FEWEST_LANES)
        lanes = min(1 << affordable.bit_length() - 1, settings.most_lanes)
        return cls(answers, lanes, max(answers / (lanes * settings.window), 1.0))


@compiled(donate_argnums=3)
def train_step(
    model: Any, space: Space, table: SkillTable, trainer: Trainer, events: Events, scalars: Any, seed: Any
) -> tuple[Trainer, Any]:
    answers, learning_rate = scalars
    updates = trainer.updates + 1
    key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), updates)
    seeds = jax.random.key_data(jax.random.split(key, events.item.shape[1]))

    def objective(raw: Any) -> tuple[Any, Carry | None]:
        losses, carry = batch_loss(model, space.params(raw), table, events, trainer.carry, seeds)
        return losses.sum() / events.item.size, carry

    (loss, carry), gradient = jax.value_and_grad(objective, has_aux=True)(
        learned_priors.drawn(trainer.priors, trainer.raw, key)
    )
    priors = learned_priors.updated(
        trainer.priors, space, trainer.average, gradient, answers * events.item.size, updates
    )
    pull = jax.grad(learned_priors.applied(priors, space).penalty)(trainer.raw)
    gradient = jax.tree.map(lambda of_data, of_prior: of_data + of_prior / answers, gradient, pull)
    direction, optimiser = _DIRECTION.update(gradient, trainer.optimiser)
    rate = learning_rate * jnp.minimum(updates / 10, 1) * jax.lax.rsqrt(1 + updates / 500)
    raw = jax.tree.map(lambda point, slope: point - rate * slope, trainer.raw, direction)
    average = optax.incremental_update(raw, trainer.average, 6 / (updates + 5))
    return Trainer(raw, average, optimiser, carry, updates, priors), loss


def fit_by_minibatches(
    model: Any,
    settings: Minibatches,
    space: Space,
    table: SkillTable,
    windows: Iterator[Batch],
    plan: Plan,
    validate: Callable[[Params], float] | None,
    epochs: float,
    seed: int,
    progress: Progress,
) -> tuple[Outcome, float]:
    """Train for `epochs`, or until `validate` stops falling. Also gives the epochs that the best took."""
    raw, events = space.first_point(seed), next(windows).events
    shapes = jax.eval_shape(_DIRECTION.init, raw)
    optimiser = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    carry = blank_lanes(model, space.start, table, events) if isinstance(model, Filter) else None
    priors = learned_priors.declared(space)
    trainer = jax.device_put(Trainer(raw, jax.tree.map(np.copy, raw), optimiser, carry, np.int32(0), priors))
    constants = jax.device_put((space, table))
    scalars, key = (
        np.array([plan.answers, settings.learning_rate], np.float32),
        np.array([0, seed], np.uint32),
    )
    interval = int(np.clip(plan.updates_an_epoch / 2, 10, 200))
    last = max(round(epochs * plan.updates_an_epoch), 1)
    # While histories are cut shorter than the gradients reach, the loss on whole ones says little.
    doublings = np.log2(max(2 * settings.window / (settings.curriculum or np.inf), 1))
    gained_at = round(doublings * plan.updates_an_epoch)
    best, best_loss, best_at, converged = raw, np.inf, 0, validate is None

    for update in range(1, last + 1):
        trainer, loss = train_step(model, *constants, trainer, events, scalars, key)
        events = next(windows).events
        if update % interval and update < last:
            continue
        epoch = int(np.ceil(update / plan.updates_an_epoch))
        average = jax.tree.map(np.array, trainer.average)
        require_finite([loss, *(point.sum() for point in average)], "the loss", f"in epoch {epoch}")
        checked = float(loss) if validate is None else validate(space.fitted(average))
        progress(epoch, checked)
        if checked < best_loss - settings.least_gain:
            gained_at = max(gained_at, update)
        if checked < best_loss or validate is None:
            best, best_loss, best_at = average, checked, update
            widths = learned_priors.widths(trainer.priors, space)
        if validate and update - gained_at >= max(settings.patience * interval, PATIENCE_SHARE * update):
            converged = True
            break
    return Outcome(best, "Adam", epoch, converged, prior_sds=widths), best_at / plan.updates_an_epoch
