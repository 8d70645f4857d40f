"""LENS's equations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.gaussian import Gaussian, mean_logit
from jaxkt.core.interface import Beliefs, Filter, Logit, Params, Query, Scalar, SkillState, log_loss
from jaxkt.core.parts import ParameterColumns
from jaxkt.models.irt.item_curves import with_guess_and_slip
from jaxkt.models.lens.forecasts import FORECASTS, Memory, Network, bounded, fixed_noise
from jaxkt.models.lens.settings import DEFAULT_BETA, LENSSettings
from jaxkt.models.shared.difficulty import content_offset, difficulty, without_difficulty
from jaxkt.models.shared.pauses import pause, steps_missed

if TYPE_CHECKING:
    from jaxtyping import Float

DRAWS = 32  # from the belief, over which a decoder network's prediction is averaged

# Before training, each dimension keeps from 73% to 99.8% of its mean in a step, and a skill's 88% to 98%.
SHARED_MEMORY = (1.0, 6.0)
SKILL_MEMORY = (2.0, 4.0)
GAP_SCALE = 0.5  # the forecast network tells gaps apart up to about 16 steps or days

# Before training, the shared dimensions give an item's log-odds this sd, and its skill's the second.
SHARED_SPREAD = 1.0
SKILL_SPREAD = 0.7

# The encoder's corrections to the Laplace guess.
SHIFT_SCALE = 0.3  # an answer's own shift, `correct - p`, is of about this size
LOG_PRECISION_RANGE = (-8.0, 4.0)  # within which float32 keeps the digits of the product of Gaussians

HIGHEST_LIMIT = 0.5  # of a guess or a slip, so that the curve never falls
FIRST_LIMIT = -5.0  # guesses and slips start near 0, or they would cut intervals short where there are none


@dataclass(frozen=True)
class LENS(LENSSettings, Filter, ParameterColumns):
    """A diagonal Gaussian belief over a learned latent space, which starts as N(0, I).

    With `e` the item's embedding, which the encoder and decoder share:

        update    belief <- belief * N(encoder(e, correct))      a product of Gaussians
        forecast  belief <- forecast(belief, controls)           between steps
        predict   P(correct) = E sigmoid(decoder(x, e)), with x drawn from the belief

    Besides the dimensions that every answer informs, each skill has a few of its own, which are forecast
    when next needed. The decoder is `loadings(e) . x - difficulty`, kept between the item's guess and
    slip. With `decoder_width`, a network is added to it instead.

    Args:
        preset: `"paper"` uses item ids alone, a decoder network and the ELBO. A preset fills in the sizes,
            `objective` and `item_vector_sd` where they are None.
        latent_size, skill_size: shared dimensions, and dimensions for each skill.
        embedding_size, item_size: an item's embedding joins its skills' mean vector of the first size, a
            vector of its own of the second, and its difficulty. Any item features add to the last two.
        width: hidden units of the encoder and the forecast.
        decoder_width: hidden units of the decoder. With 0, predictions need no sampling.
        objective: `"predictive"` scores each answer from the belief before it. `"elbo"` reconstructs a step's
            answers from that step's posterior. Both add `beta` times the KL from posterior to prior.
        beta: by default 0.001 for `"predictive"` and 1 for `"elbo"`.
        forecast_from: the forecast network sees the belief's `"moments"`, or `"draws"` from it.
        controls: numeric columns for the forecast, on a scale near 1. They must be known before the answer.
        uses_time: give the forecast the elapsed time too; by default, if the training data has times.
        source: a column such as homework or test. Each of its values gets a weight, the power to which the
            factors of its answers are raised.
        reliability: weights to hold, by source. The others are fitted.
        curriculum: train on histories cut to this length at first, and double it each epoch.
        item_sd, item_vector_sd: where the fit starts the prior sds of an item's difficulty and vector.
    """

    def prior(self, params: Params, student: Mapping[str, Array]) -> SkillState:
        return SkillState(Gaussian.standard(self.form.latent_size), Gaussian.standard(self.form.skill_size))

    def forecast(self, params: Params, state: SkillState, query: Query) -> SkillState:
        if not self.dynamic:
            return state
        # The shared dimensions take part in every step, so they miss none.
        gaps = jnp.stack([0.0, pause(query.elapsed)])
        moved = self._moved(params["forecast"], state.shared, query.controls, gaps, SHARED_MEMORY)
        return state._replace(shared=_faded(moved, gaps, params["forecast_fading"]))

    def recall(self, params: Params, skills: Gaussian, query: Query) -> Gaussian:
        if not self.forecasts_skills:
            return skills
        gaps = jnp.stack([steps_missed(query.skill_steps), pause(query.skill_elapsed)], axis=1)
        control = jnp.tile(self._skill_vector(params), (len(query.skills), 1))
        moved = self._moved(params["recall"], skills, control, gaps, SKILL_MEMORY)
        return _faded(moved, gaps, params["recall_fading"])

    def predict(self, params: Params, state: SkillState, query: Query) -> Logit:
        if self.has_decoder_network:
            return mean_logit(self._drawn_logits(params, state, query), np.full(DRAWS, 1 / DRAWS))
        return self._limited(params, query, self._linear_logit(params, state, query).logit())

    def update(self, params: Params, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        precision, shift = self.encode(params, query, correct)
        shared = self.form.latent_size
        return SkillState(
            state.shared.times(precision[:shared], shift[:shared]),
            state.skills.times(precision[None, shared:], shift[None, shared:]),
        )

    def quantile(self, params: Params, state: SkillState, query: Query, level: Scalar) -> Logit:
        if self.has_decoder_network:
            return jnp.quantile(self._drawn_logits(params, state, query), level)
        return self._limited(params, query, self._linear_logit(params, state, query).quantile(level))

    def loss(self, params: Params, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        before, after = beliefs.before, beliefs.after
        if self.form.objective == "predictive":
            logit = beliefs.logit
            shared_kl = after.shared.divergence_from(before.shared).sum()
        else:
            noise = jax.random.normal(query.key, (1, self.latent_width))
            logit = self.decode(params, self.latent_belief(beliefs.settled, query), query, noise)[0]
            # A step has one posterior, so only its first answer pays for it.
            shared_kl = beliefs.opens_step * beliefs.settled.shared.divergence_from(before.shared).sum()
        skill_kl = jnp.where(query.weights > 0, after.skills.divergence_from(before.skills).sum(axis=1), 0)
        beta = DEFAULT_BETA[self.form.objective] if self.beta is None else self.beta
        return log_loss(logit, correct) + beta * (shared_kl + skill_kl.sum())

    def difficulty(self, params: Params, query: Query) -> Scalar:
        return difficulty(params, by_skill=self.embeds_skills) + content_offset(params, query)

    def embedding(self, params: Params, query: Query) -> Float[Array, " embedding"]:
        item_vector = params["item_vector"]
        if len(query.features):
            item_vector += query.features @ params["feature_vector"]
        return jnp.concatenate(
            [self._skill_vector(params), item_vector, self.difficulty(params, query)[None]]
        )

    def loadings(self, params: Params, query: Query) -> Float[Array, " latent"]:
        shared, by_skill = self.form.latent_size, self.form.skill_size
        start = np.concatenate(
            [_even_loadings(SHARED_SPREAD, shared), _even_loadings(SKILL_SPREAD, by_skill)]
        )
        return start + self.embedding(params, query) @ params["loadings"]

    def encode(
        self, params: Params, query: Query, correct: Scalar
    ) -> tuple[Float[Array, " latent"], Float[Array, " latent"]]:
        """An answer's factor, as precision and precision times mean.

        The network corrects a Laplace guess, which is made where the latent state is 0.
        """
        inputs = jnp.append(self.embedding(params, query), 2 * correct - 1)
        extra_shift, log_precision = jnp.split(params["encoder"](inputs), 2)
        p = jax.nn.sigmoid(-self.difficulty(params, query))
        precision = p * (1 - p) * jnp.exp(jnp.clip(log_precision, *LOG_PRECISION_RANGE))
        shift = self.loadings(params, query) * (correct - p) + SHIFT_SCALE * extra_shift
        power = 1.0 if self.source is None else params["reliability"]
        return power * precision, power * shift

    def decode(
        self, params: Params, belief: Gaussian, query: Query, noise: Float[Array, "draws latent"]
    ) -> Float[Array, " draws"]:
        """The log-odds of a right answer at a draw from `belief` for each row of standard normal `noise`."""
        draws = belief.mean[None] + jnp.sqrt(belief.variance)[None] * noise
        logits = draws @ self.loadings(params, query) - self.difficulty(params, query)
        if not self.has_decoder_network:
            return self._limited(params, query, logits)
        embeddings = jnp.tile(self.embedding(params, query), (len(draws), 1))
        return logits + params["decoder"](jnp.concatenate([draws, embeddings], axis=1))[:, 0]

    def latent_belief(self, state: SkillState, query: Query) -> Gaussian:
        """The shared dimensions, followed by the mean of those of the item's skills."""
        skill_mean = query.mean(state.skills.mean)
        skill_variance = query.mean(query.weights[:, None] * state.skills.variance)
        return Gaussian(
            jnp.concatenate([state.shared.mean, skill_mean]),
            jnp.concatenate([state.shared.variance, skill_variance]),
        )

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        return without_difficulty(values)

    def item_values(self, params: Params, query: Query) -> dict[str, Scalar]:
        return {"difficulty": self.difficulty(params, query)}

    def _skill_vector(self, params: Params) -> Float[Array, " embedding_size"]:
        return params["skill_vector"] if self.embeds_skills else jnp.zeros(0)

    def _moved(
        self,
        network: Network,
        belief: Gaussian,
        control: Float[Array, "*skills controls"],
        gaps: Float[Array, "*skills 2"],
        memory: Memory,
    ) -> Gaussian:
        """`gaps` has the square roots of the steps missed, and of the days."""
        control = jnp.concatenate([control, bounded(GAP_SCALE * gaps)], axis=-1)
        return FORECASTS[self.forecast_from](network, belief, control, memory)

    def _limited(
        self, params: Params, query: Query, logits: Float[Array, " *draws"]
    ) -> Float[Array, " *draws"]:
        inputs = jnp.append(self.embedding(params, query), 1.0)
        guess, slip = HIGHEST_LIMIT * jax.nn.sigmoid(inputs @ params["limits"] + FIRST_LIMIT)
        return with_guess_and_slip(logits, guess, slip)

    def _linear_logit(self, params: Params, state: SkillState, query: Query) -> Gaussian:
        belief = self.latent_belief(state, query)
        return belief.along(self.loadings(params, query)).plus(-self.difficulty(params, query))

    def _drawn_logits(self, params: Params, state: SkillState, query: Query) -> Float[Array, " draws"]:
        noise = jnp.asarray(fixed_noise(DRAWS, self.latent_width))
        return self.decode(params, self.latent_belief(state, query), query, noise)


@dataclass(frozen=True)
class StaticLENS(LENS):
    """LENS with a student's answers taken as one step: no forecast, and their order does not matter."""

    dynamic: ClassVar[bool] = False


def _faded(belief: Gaussian, gaps: Float[Array, "*skills 2"], rates: Float[Array, "2 latent"]) -> Gaussian:
    """A network cannot be trusted with a gap longer than any in training. This makes it end at the prior."""
    return belief.faded(jnp.exp(-gaps @ rates), Gaussian.standard())


def _even_loadings(spread: float, size: int) -> Float[np.ndarray, " size"]:
    """Equal loadings on standard normal variables, whose sum has the sd `spread`."""
    return np.full(size, spread / np.sqrt(max(size, 1)))
