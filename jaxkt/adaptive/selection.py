"""Choosing each student's next item, or stopping; and whole tests given that way, all under one jit."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.adaptive.information import emit_fisher, emit_information, emit_variance
from jaxkt.adaptive.rules import AdaptiveTest
from jaxkt.batching.jit import compiled
from jaxkt.batching.probes import answered, ask, emit_latent, over_lanes, quantiles
from jaxkt.core.combinators.ensemble import Ensemble, mean_over_draws
from jaxkt.core.driver import Carry, Emit, Moment, emit_probability, probability
from jaxkt.core.interface import Filter
from jaxkt.core.lookup import Events, Lookup
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import BLANK
from jaxkt.errors import InputError

REASONS = (None, "mastered", "not mastered", "precise enough", "length reached", "bank exhausted")
USUAL_SUCCESS = 0.7


class Pool(NamedTuple):
    """The items to choose from, padded. `areas` are `[items, skills]` places in `shares`, or -1."""

    items: Any
    combinations: Any
    listed: Any
    areas: Any
    shares: Any


class Takers(NamedTuple):
    """Students side by side. `counts` are this test's answers by area; `reason` indexes `REASONS`."""

    carry: Carry
    last: Events
    unasked: Any
    counts: Any
    length: Any
    reason: Any


class Decision(NamedTuple):
    """`figures` describe each student's belief, and `p` their chance on every item."""

    choice: Any
    reason: Any
    score: Any
    p: Any
    figures: dict[str, Any]


def _assess(rules: AdaptiveTest, model: Filter, moment: Moment) -> dict[str, Array]:
    p, bounds = (
        emit_probability(model, moment),
        np.array([1 - rules.confidence, rules.confidence], np.float32),
    )
    ends = quantiles(model, moment, bounds)
    if ends is None:
        if (
            rules.criterion not in (None, "success")
            or rules.precision
            or rules.mastered_at
            or rules.ability_sd
        ):
            raise InputError(
                "This model holds no belief, so it has neither information nor precision. Choose items by "
                "success and stop on length, or use a model such as irt or kalman."
            )
        return {"p": p, "score": -jnp.abs(p - (rules.success or (USUAL_SUCCESS if rules.criterion else 0.5)))}
    if rules.success or rules.criterion == "success":
        score = -jnp.abs(p - (rules.success or USUAL_SUCCESS))
    else:
        # An item whose own parameters are in doubt tells no more about the student for that.
        score = given_parameters(
            model, emit_fisher if rules.criterion == "fisher" else emit_information, moment
        )
    extra = {"variance": emit_variance(model, moment)} if rules.precision else {}
    if rules.mastered_at:
        extra |= dict(zip(("lower", "upper"), probability(ends), strict=True))
    return {"p": p, "score": score, **extra}


def given_parameters(model: Filter, emit: Emit, moment: Moment) -> Any:
    """What `emit` says if the parameters are known, averaged over any draws of them."""
    if not isinstance(model, Ensemble):
        return emit(model, moment)

    def of_draw(params: Any, before: Any) -> Any:
        return emit(model.inner, moment._replace(params=params, before=before, after=None))

    return mean_over_draws(model.each(of_draw, moment.params, moment.before))


def _figures(
    rules: AdaptiveTest, pool: Pool, items: dict[str, Array], latent: dict[str, Array]
) -> dict[str, Array]:
    means = {name: (pool.listed * values).sum() / pool.listed.sum() for name, values in items.items()}
    figures = {"expected_score": means["p"]} | {
        name: means[name] for name in ("lower", "upper") if name in means
    }
    if rules.precision:
        figures["sd"] = jnp.sqrt(means["variance"])
    if "sd" in latent:
        figures["ability_sd"] = latent["sd"].max()
        figures |= {"ability": latent["ability"].sum()} if latent["ability"].size == 1 else {}
    elif rules.ability_sd:
        raise InputError("This model has no scale of ability. Stop on precision instead.")
    return figures


def _reason(rules: AdaptiveTest, figures: dict[str, Array], length: Array) -> Array:
    never = jnp.zeros(length.shape, bool)
    precise = never | (figures["sd"] <= rules.precision) if rules.precision else never
    precise |= figures["ability_sd"] <= rules.ability_sd if rules.ability_sd else never
    above = figures["lower"] >= rules.mastered_at if rules.mastered_at else never
    below = figures["upper"] < rules.mastered_at if rules.mastered_at else never
    early = [sign & (length >= rules.least) for sign in (above, below, precise)]
    return jnp.select([*early, length >= rules.length if rules.length else never], [1, 2, 3, 4], 0)


def _choice(
    rules: AdaptiveTest, pool: Pool, allowed: Array, score: Array, counts: Array, uniforms: Array
) -> Array:
    """Among the items of the skills that lag furthest behind their share; -1 if there is none."""
    if len(pool.shares) > 1:
        lag = jnp.append(pool.shares * (counts.sum() + 1) - counts, -jnp.inf)[pool.areas].max(axis=1)
        allowed &= lag >= jnp.where(allowed, lag, -jnp.inf).max() - 1e-4
    ranked = jnp.where(allowed, jnp.nan_to_num(score, nan=-1e30), -jnp.inf)
    if rules.top == 1:
        best = ranked.argmax()
    else:
        place = (uniforms * jnp.minimum(allowed.sum(), rules.top)).astype(jnp.int32)
        best = jax.lax.top_k(ranked, min(rules.top, len(ranked)))[1][place]
    return jnp.where(allowed.any(), best, -1)


def _next_event(rules: AdaptiveTest, takers: Takers) -> Events:
    opens = takers.length == 0 if rules.together else 1
    return takers.last._replace(first=jnp.zeros_like(takers.last.first), step=takers.carry.step + opens)


def _decide(
    model: Filter,
    rules: AdaptiveTest,
    params: FlatParams,
    lookup: Lookup,
    pool: Pool,
    takers: Takers,
    room: Array,
    uniforms: Array,
) -> tuple[Decision, Array]:
    def assessed(lane: tuple[Carry, Events]) -> Any:
        items = ask(model, partial(_assess, rules), params, lookup, *lane, pool.items, pool.combinations)
        latent = ask(model, emit_latent, params, lookup, *lane, pool.items[:1], pool.combinations[:1])
        return items["score"], items["p"], _figures(rules, pool, items, latent)

    score, p, figures = over_lanes(
        model, assessed, (takers.carry, _next_event(rules, takers)), len(pool.items)
    )
    reason = jnp.where(takers.reason > 0, takers.reason, _reason(rules, figures, takers.length))
    lanes = takers.unasked & (reason == 0)[:, None], score, takers.counts, uniforms

    def in_turn(room: Array, lane: tuple[Array, ...]) -> tuple[Array, Array]:
        choice = _choice(rules, pool, lane[0] & (room > 0), *lane[1:])
        return room.at[choice].add(-1 * (choice >= 0)), choice

    if rules.exposure:
        room, choice = jax.lax.scan(in_turn, room, lanes)
    else:
        choice = jax.vmap(partial(_choice, rules, pool))(*lanes)
    reason = jnp.where((reason == 0) & (choice < 0), len(REASONS) - 1, reason)
    return Decision(choice, reason, score, p, figures), room


decide = compiled(static=2)(_decide)
"""Each student's next item, and the `room` that is then left under the limit on exposure."""


@compiled(static=2)
def administer(
    model: Filter,
    rules: AdaptiveTest,
    params: FlatParams,
    lookup: Lookup,
    pool: Pool,
    takers: Takers,
    room: Array,
    uniforms: Array,
    chances: Array | None,
) -> tuple[dict[str, Array], Array]:
    """Whole tests: `[turns, lanes]` of each decision and of the answer that followed it.

    Args:
        uniforms: `[turns, 2, lanes]` uniform numbers, for the choices and for the answers.
        chances: `[lanes, items]`, the true ones. Without them, students answer as the model expects.
    """

    def turn(state: tuple[Takers, Array], uniforms: Array) -> tuple[Any, dict[str, Array]]:
        takers, lane = state[0], jnp.arange(uniforms.shape[1])
        (choice, reason, _, p, figures), room = _decide(
            model, rules, params, lookup, pool, *state, uniforms[0]
        )
        going, truth = reason == 0, p if chances is None else chances
        correct = jnp.where(going, uniforms[1] < truth[lane, choice], BLANK).astype(jnp.int8)
        events = _next_event(rules, takers)._replace(
            item=pool.items[choice], combination=pool.combinations[choice], correct=correct
        )
        takers = takers._replace(
            carry=jax.vmap(partial(answered, model, params, lookup))(takers.carry, events),
            unasked=takers.unasked.at[lane, choice].set(False),
            counts=takers.counts
            + (pool.areas[choice][..., None] == jnp.arange(len(pool.shares))[None, None]).sum(axis=1),
            length=takers.length + going,
            reason=reason,
        )
        error = jnp.sqrt(jnp.nanmean(jnp.where(pool.listed[None], (p - truth) ** 2, jnp.nan), axis=1))
        return (takers, room), {
            "choice": choice,
            "correct": correct,
            "reason": reason,
            "rmse": error,
            **figures,
        }

    (_, room), record = jax.lax.scan(turn, (takers, room), uniforms)
    return record, room
