"""Adam on short windows of many histories, with early stopping on validation students."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxkt.batching.devices import fetched, on_each_device
from jaxkt.batching.jit import compiled
from jaxkt.batching.lanes import gather
from jaxkt.core.driver import Carry, blank_lanes
from jaxkt.core.interface import Filter
from jaxkt.core.lookup import Events, Lookup
from jaxkt.core.losses import batch_loss
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.fitting.context import Context
from jaxkt.fitting.minibatch import learned_priors
from jaxkt.fitting.minibatch.feed import Feed
from jaxkt.fitting.result import FitResult, require_finite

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


class _Run(NamedTuple):
    """All that training has to remember. `update` is also its position in the data."""

    update: Any
    trainer: Trainer
    best: Any
    best_variances: dict[int, Any]
    best_loss: Any
    best_at: Any
    gained_at: Any
    over: Any


@compiled(donate_argnums=3)
def train_step(
    model: Any, space: Space, lookup: Lookup, trainer: Trainer, events: Events, scalars: Any, seed: Any
) -> tuple[Trainer, Any]:
    answers, cells, learning_rate = scalars
    updates = trainer.updates + 1
    key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), updates)
    seeds = jax.random.key_data(jax.random.split(key, events.item.shape[1]))

    def own_share(common: Any, own: Events, by_lane: Any) -> Any:
        point, space, lookup, cells = common

        def objective(raw: Any) -> tuple[Any, Carry | None]:
            losses, carry = batch_loss(model, space.params(raw), lookup, own, *by_lane)
            return losses.sum() / cells, carry

        (loss, carry), gradient = jax.value_and_grad(objective, has_aux=True)(point)
        return jax.tree.map(lambda share: share[None], (loss, gradient)), carry

    common = learned_priors.drawn(trainer.priors, trainer.raw, key), space, lookup, cells
    shares, carry = on_each_device(own_share, common, events, (trainer.carry, seeds))
    loss, gradient = jax.tree.map(lambda share: share.sum(axis=0), shares)
    priors = learned_priors.updated(
        trainer.priors, space, trainer.average, gradient, answers * cells, updates
    )
    pull = jax.grad(learned_priors.applied(priors, space).penalty)(trainer.raw)
    gradient = jax.tree.map(lambda of_data, of_prior: of_data + of_prior / answers, gradient, pull)
    direction, optimiser = _DIRECTION.update(gradient, trainer.optimiser)
    rate = learning_rate * jnp.minimum(updates / 10, 1) * jax.lax.rsqrt(1 + updates / 500)
    raw = jax.tree.map(lambda point, slope: point - rate * slope, trainer.raw, direction)
    average = optax.incremental_update(raw, trainer.average, 6 / (updates + 5))
    return Trainer(raw, average, optimiser, carry, updates, priors), loss


def fit_by_minibatches(
    context: Context,
    feed: Feed,
    space: Space,
    lookup: Lookup,
    validate: Callable[[FlatParams], float] | None,
    epochs: float,
) -> tuple[FitResult, float]:
    """Train for `epochs`, or until `validate` stops falling. Also gives the epochs that the best took."""
    model, settings, devices, an_epoch = feed.model, feed.settings, context.devices, feed.updates_an_epoch
    interval, last = int(np.clip(an_epoch / 2, 10, 200)), max(round(epochs * an_epoch), 1)
    run = context.checkpoints.resume(_fresh(context, feed, space, lookup))
    trainer = devices.copied(run.trainer._replace(carry=None))._replace(
        carry=devices.split(run.trainer.carry, feed.lanes)
    )
    scalars = np.array([feed.answers, feed.cells, settings.learning_rate], np.float32)
    constants, steering = devices.copied(((space, lookup), (scalars, np.array([0, context.seed], np.uint32))))
    updates = range(0) if run.over else range(int(run.update) + 1, last + 1)
    # Between checks nothing comes back from the devices, so the host queues updates ahead of them.
    for update, events in zip(updates, feed.windows(int(run.update)), strict=False):
        trainer, loss = train_step(model, *constants, trainer, devices.spread(events), *steering)
        if update % interval and update < last:
            continue
        epoch = int(np.ceil(update / an_epoch))
        loss, average, priors = jax.tree.map(np.array, fetched((loss, trainer.average, trainer.priors)))
        require_finite([loss, *(point.sum() for point in average)], "the loss", f"in epoch {epoch}")
        checked = float(loss) if validate is None else devices.agreed(validate(space.fitted(average)))
        context.progress(epoch, checked)
        if checked < run.best_loss - settings.least_gain:
            run = run._replace(gained_at=max(run.gained_at, update))
        if checked < run.best_loss or validate is None:
            run = run._replace(
                best=average, best_variances=_variances(priors), best_loss=checked, best_at=update
            )
        patient = update - run.gained_at < max(settings.patience * interval, PATIENCE_SHARE * update)
        # However flat the loss, every answer is seen once.
        over = validate is not None and not patient and update >= an_epoch
        run = run._replace(update=update, trainer=trainer, over=over)
        context.checkpoints.save(run, final=over or update == last)
        if over:
            break
    widths = {space.start.layout.names[index]: float(own) ** 0.5 for index, own in run.best_variances.items()}
    passes, converged = int(np.ceil(run.update / an_epoch)), validate is None or bool(run.over)
    return FitResult(run.best, "Adam", passes, converged, prior_sds=widths), float(run.best_at / an_epoch)


def _fresh(context: Context, feed: Feed, space: Space, lookup: Lookup) -> _Run:
    raw, priors, carry = space.first_point(context.seed), learned_priors.declared(space), None
    optimiser = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(_DIRECTION.init, raw)
    )
    if isinstance(feed.model, Filter):
        lanes = gather(feed.parts[0], np.zeros((1, feed.lanes), int))
        carry = blank_lanes(feed.model, space.start, lookup, lanes)
    trainer = Trainer(raw, jax.tree.map(np.copy, raw), optimiser, carry, np.int32(0), priors)
    # While histories are cut shorter than the gradients reach, the loss on whole ones says little.
    doublings = np.log2(max(2 * feed.settings.window / (feed.settings.curriculum or np.inf), 1))
    return _Run(
        0, trainer, raw, _variances(priors), np.inf, 0, round(doublings * feed.updates_an_epoch), False
    )


def _variances(priors: dict[int, learned_priors.Prior]) -> dict[int, Any]:
    return {index: prior.variance for index, prior in priors.items()}
