"""NumPyro's NUTS and SVI on a `Target`. They run in short stretches, to show progress and be stoppable."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.distributions import ImproperUniform, constraints
from numpyro.infer import NUTS, SVI, Trace_ELBO, autoguide, init_to_value
from numpyro.infer.hmc import HMCState
from numpyro.infer.svi import SVIState

from jaxkt.batching.jit import compiled
from jaxkt.core.precision import float_dtype
from jaxkt.fitting.result import Progress, require_finite
from jaxkt.posteriors.target import Target

STRETCH = 25  # steps between reports

FIRST_STEP_SIZE = 0.3
DEEPEST_TREE = 8  # in these coordinates, a longer path means that something is wrong

PARTICLES = 4
MOST_CORRELATED = 32  # values; beyond them, the guide is diagonal
FIRST_SCALE = 0.7  # of the guide; the Laplace approximation has 1
FIRST_RATE = 0.05
LAST_RATE = 0.002

Loss = Callable[[Array], Array]
Stretch = tuple[Array, dict[str, Array]]


def nuts(
    target: Target, chains: int, warmup: int, length: int, acceptance: float, seed: int, progress: Progress
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """`[chains, length, free values]` of noise, and the sampler's statistics under ArviZ's names."""
    starts = np.random.default_rng(seed).normal(size=(chains, len(target.unknowns.free)))
    keys = jax.random.split(jax.random.key(seed), chains)
    states = _first_nuts_states(warmup, acceptance, keys, starts.astype(float_dtype()))
    stretches = []
    for done in range(0, warmup + length, STRETCH):
        states, stretch = _nuts_stretch(warmup, acceptance, target, states)
        noise, statistics = jax.device_get(stretch)
        stretches.append((noise, statistics))
        progress(done + STRETCH, -float(statistics["lp"].mean()))
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1)[:, warmup : warmup + length], *stretches)


def _kernel(warmup: int, acceptance: float, loss: Loss, key: Array, start: Array) -> tuple[NUTS, HMCState]:
    kernel = NUTS(
        potential_fn=loss,
        step_size=FIRST_STEP_SIZE,
        target_accept_prob=acceptance,
        max_tree_depth=DEEPEST_TREE,
    )
    return kernel, kernel.init(key, warmup, start, (), {})


@compiled(static=2)
def _first_nuts_states(warmup: int, acceptance: float, keys: Array, starts: Array) -> HMCState:
    # A high, flat stand-in saves compiling the real loss here. Any first step then leaves the start.
    def stand_in(noise: Array) -> Array:
        return 1e9 + 0 * noise.sum()

    return jax.vmap(lambda key, start: _kernel(warmup, acceptance, stand_in, key, start)[1])(keys, starts)


@compiled(static=2)
def _nuts_stretch(
    warmup: int, acceptance: float, target: Target, states: HMCState
) -> tuple[HMCState, Stretch]:
    def of_chain(state: HMCState) -> tuple[HMCState, Stretch]:
        kernel, _ = _kernel(warmup, acceptance, target.loss, state.rng_key, state.z)

        def step(state: HMCState, _: None) -> tuple[HMCState, Stretch]:
            state = kernel.sample(state, (), {})
            statistics = {
                "diverging": state.diverging,
                "energy": state.energy,
                "lp": -state.potential_energy,
                "n_steps": state.num_steps,
                "acceptance_rate": state.accept_prob,
            }
            return state, (state.z, statistics)

        return jax.lax.scan(step, state, length=STRETCH)

    return jax.vmap(of_chain)(states)


def svi(
    target: Target, steps: int, draws: int, seed: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """`[1, draws, free values]` of noise, and the negative ELBO at each step, up to a constant."""
    size = len(target.unknowns.free)
    fit_key, draw_key = jax.random.split(jax.random.key(seed))
    state = _first_svi_state(steps, size, fit_key)
    losses = []
    for done in range(0, steps, STRETCH):
        state, stretch = _svi_stretch(steps, target, state)
        losses.append(np.asarray(stretch))
        require_finite(losses[-1], "the ELBO", f"by step {done + STRETCH}")
        progress(done + STRETCH, float(losses[-1].mean()))
    noise = _guide_draws(steps, draws, size, state, draw_key)
    return np.asarray(noise)[None], np.concatenate(losses)


def _inference(steps: int, size: int, key: Array) -> tuple[SVI, SVIState]:
    def model(loss: Loss) -> None:
        noise = numpyro.sample("noise", ImproperUniform(constraints.real, (), (size,)))
        numpyro.factor("posterior", -loss(noise))

    def learning_rate(step: Array) -> Array:
        return FIRST_RATE * (LAST_RATE / FIRST_RATE) ** (step / steps)

    # Even the diagonal guide has the Laplace approximation's correlations, which the coordinates hold.
    kind = autoguide.AutoMultivariateNormal if size <= MOST_CORRELATED else autoguide.AutoDiagonalNormal
    guide = kind(model, init_loc_fn=init_to_value(values={"noise": jnp.zeros(size)}), init_scale=FIRST_SCALE)
    inference = SVI(model, guide, numpyro.optim.ClippedAdam(learning_rate), Trace_ELBO(PARTICLES))
    # The first state does not depend on the loss, so a sum stands in for it.
    return inference, inference.init(key, jnp.sum)


@compiled(static=2)
def _first_svi_state(steps: int, size: int, key: Array) -> SVIState:
    return _inference(steps, size, key)[1]


@compiled()
def _svi_stretch(steps: int, target: Target, state: SVIState) -> tuple[SVIState, Array]:
    inference, _ = _inference(steps, len(target.unknowns.free), state.rng_key)
    return jax.lax.scan(lambda state, _: inference.update(state, target.loss), state, length=STRETCH)


@compiled(static=3)
def _guide_draws(steps: int, draws: int, size: int, state: SVIState, key: Array) -> Array:
    inference, _ = _inference(steps, size, key)
    return inference.guide.get_posterior(inference.get_params(state)).sample(key, (draws,))
