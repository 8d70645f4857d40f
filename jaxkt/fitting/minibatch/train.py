"""One run of minibatch training: its updates, its checks, and when it stops."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxkt.batching.devices import Devices, fetched
from jaxkt.batching.host_space import final_params, host_params
from jaxkt.core.params.constraints import AnyArray
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.core.parts import Minibatches
from jaxkt.core.precision import float_dtype
from jaxkt.fitting.context import Context
from jaxkt.fitting.minibatch import learned_priors
from jaxkt.fitting.minibatch.feed import Feed
from jaxkt.fitting.minibatch.optimizers import Optimizer
from jaxkt.fitting.minibatch.step import Constants, Trainer, first_optimizer_state, train_step
from jaxkt.fitting.result import NotFinite, require_finite
from jaxkt.fitting.setup.problem import Problem

SHORTEST_INTERVAL = 10  # updates between checks
LONGEST_QUEUE = 200  # updates that the host queues on the devices before it waits for them
FEWEST_UPDATES_A_MEAN = 100  # a mean loss over fewer is too noisy to show whether it still falls
PATIENCE_SHARE = 0.25  # of all updates; a long run waits at least so long for a gain


class StoppingRule(NamedTuple):
    """A run lasts for `epochs`, unless it has a loss to watch and that stops falling.

    Attributes:
        validate: gives the loss on other students. The parameters that score best on it are kept.
        until_flat: watch the training loss, and keep the last parameters.
    """

    epochs: float
    validate: Callable[[FlatParams], float] | None = None
    until_flat: bool = False

    @property
    def watches(self) -> bool:
        return self.validate is not None or self.until_flat

    def check_interval(self, updates_an_epoch: float) -> int:
        if self.until_flat:
            # Only means over whole epochs are means over the same answers.
            return round(math.ceil(FEWEST_UPDATES_A_MEAN / updates_an_epoch) * updates_an_epoch)
        return int(np.clip(updates_an_epoch / 2, SHORTEST_INTERVAL, LONGEST_QUEUE))


class Check(NamedTuple):
    """The parameters after some `update`, with the variances of their learned priors, and their loss."""

    update: int
    raw: tuple[np.ndarray, ...]
    variances: dict[int, AnyArray]
    loss: float


class TrainingState(NamedTuple):
    """All that training has to remember. `update` is also its position in the data.

    Attributes:
        kept: the check whose parameters are the result.
        gained_at: the update at which the watched loss last fell by enough.
        loss_to_beat: the loss from which that fall is measured.
        is_flat: the watched loss has stopped falling.
    """

    update: int
    trainer: Trainer
    kept: Check
    gained_at: int
    loss_to_beat: float = np.inf
    is_flat: bool = False


def train(
    context: Context, problem: Problem, feed: Feed, optimizer: Optimizer, plan: StoppingRule
) -> TrainingState:
    space = problem.space
    devices = context.devices
    interval = plan.check_interval(feed.updates_an_epoch)
    last = max(round(plan.epochs * feed.updates_an_epoch), 1)
    run = context.checkpoints.resume(_fresh_run(context, problem, feed, optimizer))
    if run.is_flat or run.update == last:
        return run
    constants = Constants(
        space,
        problem.coding.lookup,
        answers=np.asarray(feed.answers, float_dtype()),
        batch_answers=np.asarray(feed.batch_answers, float_dtype()),
        check_interval=np.asarray(interval, np.int32),
        seed=np.array([0, context.seed], np.uint32),
    )
    constants = devices.copied(constants)
    trainer = _on_devices(run.trainer, devices)
    for update, events in enumerate(feed.minibatches(run.update), run.update + 1):
        trainer = train_step(problem.model, optimizer, constants, trainer, devices.spread(events))
        since_check = update % interval
        # Until the host fetches something, it can queue updates ahead of the devices.
        if since_check % LONGEST_QUEUE and update < last:
            continue
        _require_no_failure(trainer, space)
        run = run._replace(update=update, trainer=trainer)
        if since_check == 0 or update == last:
            check = _check(context, feed, space, plan, run)
            run = _after_check(run, check, plan, feed.settings, interval, feed.updates_an_epoch)
        finished = run.is_flat or update == last
        context.checkpoints.save(run, final=finished)
        if finished:
            break
    return run


def _fresh_run(context: Context, problem: Problem, feed: Feed, optimizer: Optimizer) -> TrainingState:
    space = problem.space
    raw = problem.first_point(context.seed)
    priors = learned_priors.declared(space)
    trainer = Trainer(
        raw,
        average=jax.tree.map(np.copy, raw),
        optimizer_state=jax.tree.map(
            np.array, first_optimizer_state(optimizer, space.start.with_values(raw))
        ),
        priors=priors,
        carry=feed.first_carry(space.start, problem.coding.lookup),
        updates=np.zeros((), np.int32),
        mean_loss=np.zeros((), float_dtype()),
        failed_at=np.zeros((), np.int32),
    )
    start = Check(0, raw, learned_priors.variances(priors), np.inf)
    # While histories are cut shorter than the gradients reach, the loss on whole ones says little.
    settings = feed.settings
    doublings = math.log2(max(2 * settings.window / settings.curriculum, 1)) if settings.curriculum else 0
    return TrainingState(0, trainer, start, gained_at=round(doublings * feed.updates_an_epoch))


def _on_devices(trainer: Trainer, devices: Devices) -> Trainer:
    copied = devices.copied(trainer._replace(carry=None))
    if trainer.carry is None:
        return copied
    lanes = len(jax.tree.leaves(trainer.carry)[0])
    return copied._replace(carry=devices.split(trainer.carry, lanes))


def _require_no_failure(trainer: Trainer, space: Space) -> None:
    if update := int(fetched(trainer.failed_at)):
        message = f"The fit diverged: the loss or the step is not finite in update {update:,}."
        raise NotFinite(message, host_params(space, fetched(trainer.raw)))


def _check(context: Context, feed: Feed, space: Space, plan: StoppingRule, run: TrainingState) -> Check:
    trainer = run.trainer
    raw = trainer.average if feed.settings.averaged else trainer.raw
    # These must be copies, as the next update overwrites the trainer's arrays.
    raw, variances = jax.tree.map(np.array, fetched((raw, learned_priors.variances(trainer.priors))))
    epoch = math.ceil(run.update / feed.updates_an_epoch)
    if plan.validate is None:
        loss = float(fetched(trainer.mean_loss))
    else:
        params = final_params(space, raw)
        loss = context.devices.agreed(plan.validate(params))
        require_finite(loss, "the validation loss", f"in epoch {epoch}", params)
    context.progress(epoch, loss)
    return Check(run.update, raw, variances, loss)


def _after_check(
    run: TrainingState,
    check: Check,
    plan: StoppingRule,
    settings: Minibatches,
    interval: int,
    updates_an_epoch: float,
) -> TrainingState:
    gained = check.loss < run.loss_to_beat - settings.least_gain
    if gained:
        run = run._replace(gained_at=max(run.gained_at, check.update))
    if plan.validate is None:
        # On the way to an optimum, small gains add up until they count.
        run = run._replace(kept=check, loss_to_beat=check.loss if gained else run.loss_to_beat)
    elif check.loss < run.kept.loss:
        run = run._replace(kept=check, loss_to_beat=check.loss)
    patience = max(settings.patience * interval, PATIENCE_SHARE * check.update)
    has_waited = check.update - run.gained_at >= patience
    has_seen_every_answer = check.update >= updates_an_epoch
    return run._replace(is_flat=plan.watches and has_waited and has_seen_every_answer)
