"""NumPyro's NUTS and SVI on a `Target`. They run in short stretches, to show progress and be stoppable."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import ImproperUniform, constraints
from numpyro.infer import NUTS, SVI, Trace_ELBO, autoguide, init_to_value

from jaxkt.batching.jit import compiled
from jaxkt.fitting.result import Progress, require_finite
from jaxkt.posteriors.target import Target

STRETCH = 25
PARTICLES, MOST_CORRELATED = 4, 32
FIRST_RATE, LAST_RATE = 0.05, 0.002
DEEPEST_TREE = 8  # in these coordinates, a longer path means that something is wrong


def nuts(
    target: Target, chains: int, warmup: int, length: int, acceptance: float, seed: int, progress: Progress
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """`[chains, length, free values]` of noise, and the sampler's statistics under ArviZ's names."""
    starts = np.random.default_rng(seed).normal(size=(chains, len(target.unknowns.free))).astype(np.float32)
    settings = warmup, acceptance
    state, kept = _begun(*settings, jax.random.split(jax.random.key(seed), chains), starts), []
    for done in range(0, warmup + length, STRETCH):
        state, stretch = _walked(*settings, target, state)
        kept.append(jax.device_get(stretch))
        progress(done + STRETCH, -float(kept[-1][1]["lp"].mean()))
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1)[:, warmup : warmup + length], *kept)


def _kernel(warmup: int, acceptance: float, loss: Any, key: Any, start: Any) -> tuple[NUTS, Any]:
    kernel = NUTS(
        potential_fn=loss, step_size=0.3, target_accept_prob=acceptance, max_tree_depth=DEEPEST_TREE
    )
    return kernel, kernel.init(key, warmup, start, (), {})


@compiled(static=2)
def _begun(warmup: int, acceptance: float, keys: Any, starts: Any) -> Any:
    """From a high, flat stand-in for the loss, which the first step leaves. That saves one compilation."""
    return jax.vmap(lambda *own: _kernel(warmup, acceptance, lambda noise: 1e9 + 0 * noise.sum(), *own)[1])(
        keys, starts
    )


@compiled(static=2)
def _walked(warmup: int, acceptance: float, target: Target, states: Any) -> Any:
    def chain(state: Any) -> Any:
        kernel, _ = _kernel(warmup, acceptance, target.loss, state.rng_key, state.z)

        def step(state: Any, _: None) -> Any:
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

    return jax.vmap(chain)(states)


def svi(
    target: Target, steps: int, draws: int, seed: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """`[1, draws, free values]` of noise, and the negative ELBO at each step, up to a constant."""
    size, (first, second) = len(target.unknowns.free), jax.random.split(jax.random.key(seed))
    state, losses = _started(steps, size, first), []
    for done in range(0, steps, STRETCH):
        state, stretch = _descended(steps, target, state)
        losses.append(np.asarray(stretch))
        require_finite(losses[-1], "the ELBO", f"by step {done + STRETCH}")
        progress(done + STRETCH, float(losses[-1].mean()))
    return np.asarray(_drawn(steps, draws, size, state, second))[None], np.concatenate(losses)


def _inference(steps: int, size: int, key: Any) -> tuple[SVI, Any]:
    def model(loss: Any) -> None:
        noise = numpyro.sample("noise", ImproperUniform(constraints.real, (), (size,)))
        numpyro.factor("posterior", -loss(noise))

    # Even the diagonal guide has the Laplace approximation's correlations, which the coordinates hold.
    kind = autoguide.AutoMultivariateNormal if size <= MOST_CORRELATED else autoguide.AutoDiagonalNormal
    guide = kind(model, init_loc_fn=init_to_value(values={"noise": jnp.zeros(size)}), init_scale=0.7)
    optimiser = numpyro.optim.ClippedAdam(
        lambda step: FIRST_RATE * (LAST_RATE / FIRST_RATE) ** (step / steps)
    )
    inference = SVI(model, guide, optimiser, Trace_ELBO(PARTICLES))
    return inference, inference.init(key, jnp.sum)  # which needs no real loss


@compiled(static=2)
def _started(steps: int, size: int, key: Any) -> Any:
    return _inference(steps, size, key)[1]


@compiled()
def _descended(steps: int, target: Target, state: Any) -> Any:
    inference, _ = _inference(steps, len(target.unknowns.free), state.rng_key)
    return jax.lax.scan(lambda state, _: inference.update(state, target.loss), state, length=STRETCH)


@compiled(static=3)
def _drawn(steps: int, draws: int, size: int, state: Any, key: Any) -> Any:
    inference, _ = _inference(steps, size, key)
    return inference.guide.get_posterior(inference.get_params(state)).sample(key, (draws,))
