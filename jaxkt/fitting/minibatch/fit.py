"""Training by minibatches: how long it runs, and on which students it stops."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxkt.batching.runs import probabilities
from jaxkt.core.params.declaration import ITEM, parts_of
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import Minibatches, optional
from jaxkt.core.sequence_model import SequenceModel
from jaxkt.data.responses import Answers, Responses
from jaxkt.evaluation.metrics import log_losses
from jaxkt.fitting.context import Context
from jaxkt.fitting.minibatch.feed import BatchFeed, Feed, WindowFeed
from jaxkt.fitting.minibatch.optimizers import as_optimizer, default_optimizer, is_rate, require_usable
from jaxkt.fitting.minibatch.train import StoppingRule, train
from jaxkt.fitting.result import FitResult
from jaxkt.fitting.setup.problem import Problem

VALIDATION_SHARE, MOST_VALIDATION_ANSWERS = 0.1, 50_000
WORTH_REFITTING = 0.03  # the share of held-out answers above which a second run, on all, pays
EPOCHS_WITHOUT_VALIDATION = 10
USUAL_ANSWERS, MOST_PLANNED_EPOCHS = 250_000, 30
# Without `max_epochs`, a run may last for the longer of these.
MOST_EPOCHS, MOST_UPDATES = 100, 10_000
# These are for a model that declares none. Gradients stop at a window's edge, and so short windows would
# miss the optimum: by 0.003 in log-loss for Elo with 32 answers, against 0.0002 with 128.
DEFAULT_SETTINGS = Minibatches(window=128, most_lanes=32)


def fit_by_minibatches(context: Context, problem: Problem) -> FitResult:
    return _Training(context, problem).fit()


@dataclass(frozen=True)
class _Training:
    context: Context
    problem: Problem

    @cached_property
    def settings(self) -> Minibatches:
        return (
            self.problem.options.minibatches or optional(self.problem.model).minibatches or DEFAULT_SETTINGS
        )

    def fit(self) -> FitResult:
        settings, data = self.settings, self.context.train
        feed = self._feed(data)
        most_epochs = self._most_epochs(feed)
        if self.problem.valid is not None:
            plan = StoppingRule(settings.epochs or most_epochs, self._validation(self.problem.valid))
            return self._run(feed, plan)[0]
        if settings.epochs is not None:
            return self._run(feed, StoppingRule(settings.epochs))[0]
        if settings.usual_epochs is not None and len(data) >= settings.fewest_answers:
            scaled = settings.usual_epochs * np.cbrt(USUAL_ANSWERS / len(data))
            planned = float(np.clip(scaled, 1, MOST_PLANNED_EPOCHS))
            result, _ = self._run(feed, StoppingRule(min(planned, most_epochs)))
            return result._replace(converged=planned <= most_epochs)
        if not self.problem.declares_minibatches:
            # Such a model's priors keep it from overfitting, so it goes to the optimum, as by other fitters.
            return self._run(feed, StoppingRule(most_epochs, until_flat=True))[0]
        if data.n_students < 2:
            return self._run(feed, StoppingRule(min(most_epochs, EPOCHS_WITHOUT_VALIDATION)))[0]
        return self._fit_with_held_out_students(feed)

    def _fit_with_held_out_students(self, feed: Feed) -> FitResult:
        data = self.context.train
        share = min(VALIDATION_SHARE, MOST_VALIDATION_ANSWERS / len(data))
        rest, held_out = data.split(share, self.context.seed)
        plan = StoppingRule(self._most_epochs(feed), self._validation(held_out.load()))
        trial, best_epochs = self._run(self._feed(rest), plan)
        by_item = any(ITEM in parts_of(table) for table in self.problem.coding.layout.tables)
        if not (by_item and data.bank.has_items) or len(held_out) < WORTH_REFITTING * len(data):
            return trial
        # Rare items need every answer, so it trains again on all students, for as long as proved best.
        final, _ = self._run(feed, StoppingRule(best_epochs))
        return final._replace(passes=trial.passes + final.passes, converged=trial.converged)

    def _run(self, feed: Feed, plan: StoppingRule) -> tuple[FitResult, float]:
        """The result, and the epochs after which its parameters were reached."""
        space, given = self.problem.space, self.problem.options.optimizer
        if given is None:
            optimizer = default_optimizer(self.settings.learning_rate)
        else:
            optimizer = as_optimizer(given)
            require_usable(optimizer, space)
        run = train(self.context, self.problem, feed, optimizer, plan)
        names = space.start.layout.names
        result = FitResult(
            run.kept.raw,
            method="Adam" if given is None or is_rate(given) else "optax optimizer",
            passes=math.ceil(run.update / feed.updates_an_epoch),
            converged=run.is_flat or not plan.watches or self.settings.epochs is not None,
            prior_sds={
                names[index]: float(variance) ** 0.5 for index, variance in run.kept.variances.items()
            },
        )
        return result, run.kept.update / feed.updates_an_epoch

    def _feed(self, data: Answers) -> Feed:
        problem, context = self.problem, self.context
        coding, width = problem.coding, context.devices.width
        if isinstance(problem.model, SequenceModel) and not problem.declares_minibatches:
            batches = data.keep(problem.histories.batches(coding, problem.space.start, width))
            return BatchFeed(self.settings, batches, len(data), context.seed)
        parts = (
            problem.events if data is context.train else data.each(lambda part: coding.encode(part).events)
        )
        return WindowFeed(problem.model, self.settings, parts, data.part_sizes, context.seed, width)

    def _most_epochs(self, feed: Feed) -> float:
        return self.settings.max_epochs or max(MOST_EPOCHS, MOST_UPDATES / feed.updates_an_epoch)

    def _validation(self, valid: Responses) -> Callable[[FlatParams], float]:
        events, coding = self.problem.coding.encode(valid)

        def mean_log_loss(params: FlatParams) -> float:
            p = probabilities(coding.model, params, coding.lookup, events, valid).astype(np.float64)
            return float(log_losses(valid.correct, p).mean())

        return mean_log_loss
