"""Choosing each student's next item, or stopping; and whole tests given that way, all under one jit."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.adaptive.information import emit_fisher, emit_information, emit_variance, given_parameters
from jaxkt.adaptive.rules import AdaptiveTest
from jaxkt.batching.jit import compiled
from jaxkt.batching.probes import answered, ask, emit_latent, over_lanes, quantiles
from jaxkt.core.driver.advance import Moment
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.emit import emit_probability, probability
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.interface import Filter
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import BLANK
from jaxkt.errors import InputError

REASONS = (None, "mastered", "not mastered", "precise enough", "length reached", "bank exhausted")
GOING_ON, MASTERED, NOT_MASTERED, PRECISE_ENOUGH, LENGTH_REACHED, BANK_EXHAUSTED = range(len(REASONS))
USUAL_SUCCESS = 0.7
EVEN_ODDS = 0.5
LAG_TOLERANCE = 1e-4  # items; areas that lag alike up to rounding count as tied
WORST_SCORE = -1e30  # for an item whose score is NaN, which may then still be asked last


class PoolArrays(NamedTuple):
    """The items to choose from, padded.

    Attributes:
        items: rows of the parameters.
        is_real: false on padding.
        areas: `[items, skills of an item]` places in `shares`, or -1.
        shares: of the test, for each area of content.
    """

    items: Any
    combinations: Any
    is_real: Any
    areas: Any
    shares: Any


class Examinees(NamedTuple):
    """Students side by side, each in a lane.

    Attributes:
        last: the latest answer, whose time and columns hold for the test.
        unasked: `[lanes, items]`, true for those that may still be asked.
        area_counts, length: this test's answers so far, by area and in all.
        reason: for having stopped, as a place in `REASONS`.
    """

    carry: Carry
    last: Events
    unasked: Any
    area_counts: Any
    length: Any
    reason: Any


class Decision(NamedTuple):
    """Attributes:
    choice: each student's next item as a place in the pool, or -1 if there is a `reason` to stop.
    score, p: `[lanes, items]`, each item's score by the criterion, and its P(correct).
    figures: by name, what describes each student's belief.
    """

    choice: Any
    reason: Any
    score: Any
    p: Any
    figures: dict[str, Any]


class Transcript(NamedTuple):
    """`[turns, lanes]` of each decision, and of the answer that followed it.

    Attributes:
        squared_error: of the student's P(correct) at the time of the decision, summed over the items that
            have a true chance; None without such chances.
        compared: the number of those items.
    """

    choice: Any
    reason: Any
    correct: Any
    squared_error: Any
    compared: Any
    figures: dict[str, Any]


def _emit_assessment(rules: AdaptiveTest, model: Filter, moment: Moment) -> dict[str, Array]:
    """One item's `p` and `score`, and whatever of its belief the rules stop on."""
    p = emit_probability(model, moment)
    bounds = quantiles(model, moment, np.array([1 - rules.confidence, rules.confidence], np.float32))
    if bounds is None and rules.needs_belief:
        raise InputError(
            "This model holds no belief, so it has neither information nor precision. Choose items by "
            "success and stop on length, or use a model such as irt or kalman."
        )
    if rules.success or rules.criterion == "success":
        score = -jnp.abs(p - (rules.success or USUAL_SUCCESS))
    elif bounds is None:
        score = -jnp.abs(p - EVEN_ODDS)
    else:
        # An item whose own parameters are in doubt tells no more about the student for that.
        emit = emit_fisher if rules.criterion == "fisher" else emit_information
        score = given_parameters(model, emit, moment)

    assessment = {"p": p, "score": score}
    if rules.precision:
        assessment["variance"] = emit_variance(model, moment)
    if rules.mastered_at and bounds is not None:
        assessment["lower"], assessment["upper"] = probability(bounds)
    return assessment


def _figures(
    rules: AdaptiveTest, pool: PoolArrays, assessments: dict[str, Array], latent: dict[str, Array]
) -> dict[str, Array]:
    """One student's figures over the whole pool."""

    def mean(name: str) -> Array:
        return (pool.is_real * assessments[name]).sum() / pool.is_real.sum()

    figures = {"expected_score": mean("p")}
    if rules.mastered_at:
        figures["lower"] = mean("lower")
        figures["upper"] = mean("upper")
    if rules.precision:
        figures["sd"] = jnp.sqrt(mean("variance"))
    if "sd" in latent:
        figures["ability_sd"] = latent["sd"].max()
        if latent["ability"].size == 1:
            figures["ability"] = latent["ability"].reshape(())
    elif rules.ability_sd:
        raise InputError("This model has no scale of ability. Stop on precision instead.")
    return figures


def _reason_to_stop(rules: AdaptiveTest, figures: dict[str, Array], length: Array) -> Array:
    """The first rule that holds, for each student."""
    may_stop = length >= rules.least
    signs = []
    if rules.mastered_at:
        signs.append((MASTERED, may_stop & (figures["lower"] >= rules.mastered_at)))
        signs.append((NOT_MASTERED, may_stop & (figures["upper"] < rules.mastered_at)))
    if rules.precision:
        signs.append((PRECISE_ENOUGH, may_stop & (figures["sd"] <= rules.precision)))
    if rules.ability_sd:
        signs.append((PRECISE_ENOUGH, may_stop & (figures["ability_sd"] <= rules.ability_sd)))
    if rules.length:
        signs.append((LENGTH_REACHED, length >= rules.length))

    reason = jnp.full(length.shape, GOING_ON, jnp.int32)
    for code, holds in reversed(signs):
        reason = jnp.where(holds, code, reason)
    return reason


def _choice(
    rules: AdaptiveTest, pool: PoolArrays, allowed: Array, score: Array, area_counts: Array, uniform: Array
) -> Array:
    """One student's best item among those of the areas that lag furthest behind their share, or -1."""
    if len(pool.shares) > 1:
        area_lag = pool.shares * (area_counts.sum() + 1) - area_counts
        lag = jnp.append(area_lag, -jnp.inf)[pool.areas].max(axis=1)
        allowed &= lag >= jnp.where(allowed, lag, -jnp.inf).max() - LAG_TOLERANCE
    ranked = jnp.where(allowed, jnp.nan_to_num(score, nan=WORST_SCORE), -jnp.inf)
    if rules.top == 1:
        best = ranked.argmax()
    else:
        _, best_items = jax.lax.top_k(ranked, min(rules.top, len(ranked)))
        best = best_items[(uniform * jnp.minimum(allowed.sum(), rules.top)).astype(jnp.int32)]
    return jnp.where(allowed.any(), best, -1)


def _next_context(rules: AdaptiveTest, examinees: Examinees) -> Events:
    opens_step = examinees.length == 0 if rules.together else 1
    last = examinees.last
    return last._replace(first=jnp.zeros_like(last.first), step=examinees.carry.step + opens_step)


def _decide(
    model: Filter,
    rules: AdaptiveTest,
    params: FlatParams,
    lookup: Lookup,
    pool: PoolArrays,
    examinees: Examinees,
    room: Array | None,
    uniforms: Array,
) -> tuple[Decision, Array | None]:
    """Each student's next item, and the `room` that is then left.

    Args:
        room: to how many more students each item may be given; None without a limit on exposure.
        uniforms: one for each student, for the choice among the `top` items.
    """

    def assess(lane: tuple[Carry, Events]) -> tuple[Array, Array, dict[str, Array]]:
        carry, context = lane
        emit = partial(_emit_assessment, rules)
        assessments = ask(model, emit, params, lookup, carry, context, pool.items, pool.combinations)
        latent = ask(
            model, emit_latent, params, lookup, carry, context, pool.items[:1], pool.combinations[:1]
        )
        return assessments["score"], assessments["p"], _figures(rules, pool, assessments, latent)

    lanes = examinees.carry, _next_context(rules, examinees)
    score, p, figures = over_lanes(model, assess, lanes, len(pool.items))
    reason = _reason_to_stop(rules, figures, examinees.length)
    reason = jnp.where(examinees.reason == GOING_ON, reason, examinees.reason)
    allowed = examinees.unasked & (reason == GOING_ON)[:, None]

    def choose_in_turn(room: Array, lane: tuple[Array, ...]) -> tuple[Array, Array]:
        allowed, score, area_counts, uniform = lane
        choice = _choice(rules, pool, allowed & (room > 0), score, area_counts, uniform)
        return room.at[choice].subtract((choice >= 0).astype(room.dtype)), choice

    if room is None:
        choice = jax.vmap(partial(_choice, rules, pool))(allowed, score, examinees.area_counts, uniforms)
    else:
        room, choice = jax.lax.scan(choose_in_turn, room, (allowed, score, examinees.area_counts, uniforms))
    reason = jnp.where((reason == GOING_ON) & (choice < 0), BANK_EXHAUSTED, reason)
    return Decision(choice, reason, score, p, figures), room


decide = compiled(static=2)(_decide)


class SimulationInputs(NamedTuple):
    """What settles the course of simulated tests.

    Attributes:
        choice_uniforms, answer_uniforms: `[turns, lanes]` random draws.
        chances: `[lanes, items]`, the true P(correct). If None, students answer as the model expects.
        has_chance: `[lanes, items]`, where that is known.
    """

    choice_uniforms: Any
    answer_uniforms: Any
    chances: Any
    has_chance: Any


@compiled(static=2)
def administer(
    model: Filter,
    rules: AdaptiveTest,
    params: FlatParams,
    lookup: Lookup,
    pool: PoolArrays,
    examinees: Examinees,
    room: Array | None,
    simulation: SimulationInputs,
) -> tuple[Transcript, Array | None]:
    """Whole tests, and the `room` that they leave, as in `decide`."""
    lanes = jnp.arange(len(examinees.length))

    def take_turn(
        state: tuple[Examinees, Array | None], uniforms: tuple[Array, Array]
    ) -> tuple[tuple[Examinees, Array | None], Transcript]:
        examinees, room = state
        choice_uniforms, answer_uniforms = uniforms
        decision, room = _decide(model, rules, params, lookup, pool, examinees, room, choice_uniforms)
        choice = decision.choice
        going_on = decision.reason == GOING_ON
        truth = decision.p if simulation.chances is None else simulation.chances
        correct = jnp.where(going_on, answer_uniforms < truth[lanes, choice], BLANK).astype(jnp.int8)

        events = _next_context(rules, examinees)._replace(
            item=pool.items[choice], combination=pool.combinations[choice], correct=correct
        )
        areas = jax.nn.one_hot(pool.areas[choice], len(pool.shares), dtype=jnp.int32).sum(axis=1)
        examinees = examinees._replace(
            carry=jax.vmap(partial(answered, model, params, lookup))(examinees.carry, events),
            unasked=examinees.unasked.at[lanes, choice].set(False),
            area_counts=examinees.area_counts + areas.astype(jnp.int32),
            length=examinees.length + going_on,
            reason=decision.reason,
        )
        squared_error = compared = None
        if simulation.chances is not None:
            squared_error = jnp.where(simulation.has_chance, (decision.p - truth) ** 2, 0).sum(axis=1)
            compared = simulation.has_chance.sum(axis=1)
        transcript = Transcript(choice, decision.reason, correct, squared_error, compared, decision.figures)
        return (examinees, room), transcript

    uniforms = simulation.choice_uniforms, simulation.answer_uniforms
    (_, room), transcript = jax.lax.scan(take_turn, (examinees, room), uniforms)
    return transcript, room
