"""Dynamic LENS (Christie, Cook and Rafferty 2024), and static LENS as its case without a forecast."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkt.data.bank import ItemBank
from jaxkt.filtering.gaussian import Gaussian, mean_logit
from jaxkt.filtering.interface import Beliefs, Filter, Logit, Query, Scalar, SkillState, log_loss
from jaxkt.filtering.parametric import Minibatches
from jaxkt.filtering.params import Param
from jaxkt.models.difficulty import difficulty, difficulty_params, without_difficulty
from jaxkt.models.networks import FeedForward, Network
from jaxkt.settings import require_at_least, require_choice, require_count, require_positive

DEFAULT_BETA = {"predictive": 0.02, "elbo": 1.0}
DRAWS = 32


@dataclass(frozen=True)
class LENS(Filter):
    """A diagonal Gaussian belief over a learned latent space, which starts as N(0, I).

    With `e` the item's embedding, which the encoder and decoder share:

        update    belief <- belief * N(encoder(e, correct))      a product of Gaussians
        forecast  belief <- forecast(belief, controls)           between steps
        predict   P(correct) = E sigmoid(decoder(x, e)), with x drawn from the belief

    Besides the dimensions that every answer informs, each skill has a few of its own, which are forecast
    when next needed. The decoder is `loadings(e) . x - difficulty`, plus a network if `decoder_width` is set.

    Args:
        latent_size, skill_size: shared dimensions, and dimensions for each skill.
        embedding_size, item_size: an item's embedding joins its skills' mean vector of the first size, a
            vector of its own of the second, and its difficulty.
        width: hidden units of the encoder and the forecast.
        decoder_width: hidden units of the decoder. With 0, predictions need no sampling.
        objective: `"predictive"` scores each answer from the belief before it. `"elbo"` reconstructs a step's
            answers from that step's posterior. Both add `beta` times the KL from posterior to prior.
        beta: by default 0.02 for `"predictive"` and 1 for `"elbo"`.
        controls: numeric columns for the forecast, on a scale near 1. They must be known before the answer.
        uses_time: give the forecast the elapsed time too.
        item_sd, item_vector_sd: prior sds of an item's difficulty around its skills', and of its vector.
    """

    latent_size: int = 16
    skill_size: int = 2
    embedding_size: int = 16
    item_size: int = 4
    width: int = 32
    decoder_width: int = 0
    objective: str = "predictive"
    beta: float | None = None
    controls: tuple[str, ...] = ()
    uses_time: bool = False
    item_sd: float = 0.6
    item_vector_sd: float = 0.15
    learning_rate: float = 0.02
    max_epochs: int = 100

    dynamic: ClassVar[bool] = True
    search_space = MappingProxyType(
        {
            "latent_size": (8, 16, 32),
            "width": (16, 32, 64),
            "item_sd": (0.4, 0.6, 0.9),
            "learning_rate": (0.01, 0.02, 0.04),
        }
    )

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "controls", (self.controls,) if isinstance(self.controls, str) else tuple(self.controls)
        )
        require_choice(self, "objective", list(DEFAULT_BETA))
        require_count(self, 1, "latent_size", "embedding_size", "item_size", "width", "max_epochs")
        require_count(self, 0, "skill_size", "decoder_width")
        require_at_least(self, 0, *(() if self.beta is None else ("beta",)))
        require_positive(self, "item_sd", "item_vector_sd", "learning_rate")

    @property
    def minibatches(self) -> Minibatches:
        # The ELBO treats a step as a whole, so its windows are long enough to hold a test.
        return Minibatches(self.learning_rate, self.max_epochs, 64 if self.objective == "elbo" else 32)

    @property
    def networks(self) -> dict[str, Network]:
        item, latent = self.embedding_size + self.item_size + 1, self.latent_size + self.skill_size
        networks = {"encoder": Network(FeedForward, (item + 1, self.width, 2 * latent))}
        if self.dynamic:
            inputs = 2 * self.latent_size + len(self.controls) + self.uses_time
            networks["forecast"] = Network(FeedForward, (inputs, self.width, 3 * self.latent_size))
        if self.dynamic and self.skill_size:
            inputs = 2 * self.skill_size + 1 + self.uses_time
            networks["recall"] = Network(FeedForward, (inputs, -(-self.width // 2), 3 * self.skill_size))
        if self.decoder_width:
            networks["decoder"] = Network(FeedForward, (item + latent, self.decoder_width, 1))
        return networks

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Any]:
        shape = self.embedding_size + self.item_size + 1, self.latent_size + self.skill_size
        return {
            **difficulty_params(self.item_sd),
            "skill_vector": Param(np.zeros(self.embedding_size), prior_sd=0.5, axis="skill", jitter=0.2),
            "item_vector": Param(
                np.zeros(self.item_size), prior_sd=self.item_vector_sd, axis="item", jitter=0.01
            ),
            "loadings": Param(np.zeros(shape), jitter=0.1),
            **{
                name: network.declare(0.3 if name == "encoder" else 0.05)
                for name, network in self.networks.items()
            },
        }

    def prior(self, params: Any, student: Any) -> SkillState:
        shared, skill = (
            Gaussian(jnp.zeros(size), jnp.ones(size)) for size in (self.latent_size, self.skill_size)
        )
        return SkillState(shared, skill)

    def forecast(self, params: Any, state: SkillState, query: Query) -> SkillState:
        if not self.dynamic:
            return state
        control = jnp.concatenate([query.controls, *self._time_input(query.elapsed)])
        return state._replace(shared=self._moved("forecast", params, state.shared, control, (1, 6)))

    def recall(self, params: Any, skills: Gaussian, query: Query) -> Gaussian:
        if "recall" not in self.networks:
            return skills
        gaps = [0.5 * jnp.log1p(query.skill_steps)[:, None], *self._time_input(query.skill_elapsed)]
        return self._moved("recall", params, skills, jnp.concatenate(gaps, axis=-1), (2, 4))

    def _time_input(self, seconds: Array) -> list[Array]:
        return [0.2 * jnp.log1p(jnp.maximum(seconds, 0) / 60)[..., None]] if self.uses_time else []

    def _moved(self, network: str, params: Any, belief: Gaussian, control: Array, memory: Any) -> Gaussian:
        """Each dimension moves part of the way to a learned target."""
        # Bounded inputs keep a history longer than any in training from running away.
        inputs = jnp.concatenate([2 * jnp.tanh(belief.mean / 2), belief.variance - 1, control], axis=-1)
        mean, gate, variance = jnp.split(self.networks[network](params[network], inputs), 3, axis=-1)
        # Dimensions start out forgetting at different rates.
        rates = np.linspace(memory[0], memory[1], gate.shape[-1], dtype=np.float32)
        kept = jax.nn.sigmoid(gate + np.broadcast_to(rates, gate.shape))
        return Gaussian(
            kept * belief.mean + (1 - kept) * mean,
            kept**2 * belief.variance + (1 - kept**2) * jax.nn.sigmoid(variance + 1) + 1e-6,
        )

    def embedding(self, params: Any) -> Array:
        return jnp.concatenate([params["skill_vector"], params["item_vector"], difficulty(params)[None]])

    def loadings(self, params: Any) -> Array:
        sizes = self.latent_size, self.skill_size
        start = np.repeat(np.array([1, 0.7] / np.sqrt(np.maximum(sizes, 1)), np.float32), sizes)
        return start + self.embedding(params) @ params["loadings"]

    def encode(self, params: Any, correct: Scalar) -> tuple[Array, Array]:
        """An answer's factor, as precision and precision times mean. The network corrects a Laplace guess."""
        inputs = jnp.append(self.embedding(params), 2 * correct - 1)
        shift, log_precision = jnp.split(self.networks["encoder"](params["encoder"], inputs), 2)
        usual = jax.nn.sigmoid(-difficulty(params))
        precision = usual * (1 - usual) * jnp.exp(jnp.clip(log_precision, -8, 4))
        return precision, self.loadings(params) * (correct - usual) + 0.3 * shift

    def update(self, params: Any, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        (precision, shift), split = self.encode(params, correct), self.latent_size
        return SkillState(
            state.shared.times(precision[:split], shift[:split]),
            state.skills.times(precision[None, split:], shift[None, split:]),
        )

    def latent_belief(self, state: SkillState, query: Query) -> Gaussian:
        """The shared dimensions, followed by the mean of those of the item's skills."""
        skills = query.mean(state.skills.mean), query.mean(query.weights[:, None] * state.skills.variance)
        return Gaussian(*map(jnp.concatenate, zip(state.shared, skills, strict=True)))

    def decode(self, params: Any, belief: Gaussian, noise: Any) -> Array:
        """The log-odds of a right answer at a draw from `belief` for each row of standard normal `noise`."""
        draws = belief.mean[None] + jnp.sqrt(belief.variance)[None] * noise
        logits = draws @ self.loadings(params) - difficulty(params)
        if not self.decoder_width:
            return logits
        inputs = jnp.concatenate([draws, jnp.tile(self.embedding(params), (len(draws), 1))], axis=1)
        return logits + self.networks["decoder"](params["decoder"], inputs)[:, 0]

    def _linear_logit(self, params: Any, state: SkillState, query: Query) -> Gaussian:
        belief, loadings = self.latent_belief(state, query), self.loadings(params)
        return Gaussian(
            (loadings * belief.mean).sum() - difficulty(params), (loadings**2 * belief.variance).sum()
        )

    def _drawn_logits(self, params: Any, state: SkillState, query: Query) -> Array:
        # The same draws every time, so that a prediction depends on the belief alone.
        half = np.random.default_rng(0).standard_normal((DRAWS // 2, self.latent_size + self.skill_size))
        noise = np.concatenate([half, -half]) / np.sqrt((half**2).mean(axis=0))
        return self.decode(params, self.latent_belief(state, query), noise.astype(np.float32))

    def predict(self, params: Any, state: SkillState, query: Query) -> Logit:
        if self.decoder_width:
            return mean_logit(self._drawn_logits(params, state, query), np.full(DRAWS, 1 / DRAWS, np.float32))
        logit = self._linear_logit(params, state, query)
        return logit.mean * jax.lax.rsqrt(1 + np.pi / 8 * logit.variance)  # the probit approximation

    def quantile(self, params: Any, state: SkillState, query: Query, level: Scalar) -> Logit:
        if self.decoder_width:
            return jnp.quantile(self._drawn_logits(params, state, query), level)
        return self._linear_logit(params, state, query).quantile(level)

    def loss(self, params: Any, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        before, after = beliefs.before, beliefs.after
        if self.objective == "predictive":
            surprise = log_loss(beliefs.logit, correct)
            shared = after.shared.divergence_from(before.shared).sum()
        else:
            noise = jax.random.normal(query.key, (1, self.latent_size + self.skill_size))
            surprise = log_loss(
                self.decode(params, self.latent_belief(beliefs.settled, query), noise)[0], correct
            )
            shared = beliefs.opens_step * beliefs.settled.shared.divergence_from(before.shared).sum()
        skills = jnp.where(
            query.weights > 0, after.skills.divergence_from(before.skills).sum(axis=1), 0
        ).sum()
        return surprise + (DEFAULT_BETA[self.objective] if self.beta is None else self.beta) * (
            shared + skills
        )

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        return without_difficulty(values)

    def item_values(self, params: Any, query: Query) -> dict[str, Scalar]:
        return {"difficulty": difficulty(params)}


@dataclass(frozen=True)
class StaticLENS(LENS):
    """LENS with a student's answers taken as one step: no forecast, and their order does not matter."""

    dynamic: ClassVar[bool] = False
