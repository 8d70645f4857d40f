"""LENS's equations."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.gaussian import Gaussian, mean_logit
from jaxkt.core.interface import Beliefs, Filter, Logit, Query, Scalar, SkillState, log_loss
from jaxkt.models.irt.item_curves import curve
from jaxkt.models.lens.forecasts import FORECASTS, fixed_noise
from jaxkt.models.lens.settings import DEFAULT_BETA, Settings
from jaxkt.models.shared.difficulty import difficulty, without_difficulty
from jaxkt.models.shared.pauses import pause

DRAWS = 32
FIRST_LIMIT = -5.0  # guesses and slips start near 0, or they would cut intervals short where there are none


@dataclass(frozen=True)
class LENS(Settings, Filter):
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

    def prior(self, params: Any, student: Any) -> SkillState:
        sizes = self.form.latent_size, self.form.skill_size
        return SkillState(*(Gaussian(jnp.zeros(size), jnp.ones(size)) for size in sizes))

    def forecast(self, params: Any, state: SkillState, query: Query) -> SkillState:
        gaps = jnp.stack([0.0, pause(query.elapsed)])
        return state._replace(
            shared=self._moved("forecast", params, state.shared, query.controls, gaps, (1, 6))
        )

    def recall(self, params: Any, skills: Gaussian, query: Query) -> Gaussian:
        which = jnp.tile(params.get("skill_vector", jnp.zeros(0)), (len(query.weights), 1))
        gaps = jnp.stack(
            [jnp.sqrt(jnp.maximum(query.skill_steps - 1, 0)), pause(query.skill_elapsed)], axis=1
        )
        return self._moved("recall", params, skills, which, gaps, (2, 4))

    def _moved(
        self, name: str, params: Any, belief: Gaussian, control: Array, gaps: Array, memory: Any
    ) -> Gaussian:
        """`gaps` has the square roots of the steps missed, and of the days."""
        if name not in self.networks:
            return belief
        control = jnp.concatenate([control, 2 * jnp.tanh(gaps / 4)], axis=-1)
        moved = FORECASTS[self.forecast_from](
            partial(self.networks[name], params[name]), belief, control, memory
        )
        # A network cannot be trusted with a gap longer than any in training; this makes it end at the prior.
        return moved.faded(jnp.exp(-gaps @ params[f"{name}_fading"]), Gaussian(jnp.zeros(()), jnp.ones(())))

    def embedding(self, params: Any, query: Query) -> Array:
        own = params["item_vector"]
        if "feature_vector" in params:
            own += query.features @ params["feature_vector"]
        return jnp.concatenate([params.get("skill_vector", own[:0]), own, difficulty(params, query)[None]])

    def loadings(self, params: Any, query: Query) -> Array:
        sizes = self.form.latent_size, self.form.skill_size
        start = np.repeat([1, 0.7] / np.sqrt(np.maximum(sizes, 1)), sizes)
        return start + self.embedding(params, query) @ params["loadings"]

    def encode(self, params: Any, query: Query, correct: Scalar) -> tuple[Array, Array]:
        """An answer's factor, as precision and precision times mean. The network corrects a Laplace guess."""
        inputs = jnp.append(self.embedding(params, query), 2 * correct - 1)
        shift, log_precision = jnp.split(self.networks["encoder"](params["encoder"], inputs), 2)
        usual, weight = jax.nn.sigmoid(-difficulty(params, query)), params.get("reliability", 1.0)
        precision = usual * (1 - usual) * jnp.exp(jnp.clip(log_precision, -8, 4))
        return weight * precision, weight * (self.loadings(params, query) * (correct - usual) + 0.3 * shift)

    def update(self, params: Any, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        (precision, shift), split = self.encode(params, query, correct), self.form.latent_size
        return SkillState(
            state.shared.times(precision[:split], shift[:split]),
            state.skills.times(precision[None, split:], shift[None, split:]),
        )

    def latent_belief(self, state: SkillState, query: Query) -> Gaussian:
        """The shared dimensions, followed by the mean of those of the item's skills."""
        skills = query.mean(state.skills.mean), query.mean(query.weights[:, None] * state.skills.variance)
        return Gaussian(*map(jnp.concatenate, zip(state.shared, skills, strict=True)))

    def decode(self, params: Any, belief: Gaussian, query: Query, noise: Any) -> Array:
        """The log-odds of a right answer at a draw from `belief` for each row of standard normal `noise`."""
        draws = belief.mean[None] + jnp.sqrt(belief.variance)[None] * noise
        logits = draws @ self.loadings(params, query) - difficulty(params, query)
        if self.form.decoder_width:
            inputs = jnp.concatenate(
                [draws, jnp.tile(self.embedding(params, query), (len(draws), 1))], axis=1
            )
            logits += self.networks["decoder"](params["decoder"], inputs)[:, 0]
        return self._limited(params, query, logits)

    def _limited(self, params: Any, query: Query, logits: Array) -> Array:
        if "limits" not in params:
            return logits
        guess, slip = 0.5 * jax.nn.sigmoid(
            jnp.append(self.embedding(params, query), 1.0) @ params["limits"] + FIRST_LIMIT
        )
        return curve({"guess": guess, "slip": slip}, logits)

    def _linear_logit(self, params: Any, state: SkillState, query: Query) -> Gaussian:
        belief = self.latent_belief(state, query)
        return belief.along(self.loadings(params, query)).plus(-difficulty(params, query))

    def _drawn_logits(self, params: Any, state: SkillState, query: Query) -> Array:
        return self.decode(params, self.latent_belief(state, query), query, fixed_noise(DRAWS, self.sizes[1]))

    def predict(self, params: Any, state: SkillState, query: Query) -> Logit:
        if self.form.decoder_width:
            return mean_logit(self._drawn_logits(params, state, query), np.full(DRAWS, 1 / DRAWS))
        return self._limited(params, query, self._linear_logit(params, state, query).logit())

    def quantile(self, params: Any, state: SkillState, query: Query, level: Scalar) -> Logit:
        if self.form.decoder_width:
            return jnp.quantile(self._drawn_logits(params, state, query), level)
        return self._limited(params, query, self._linear_logit(params, state, query).quantile(level))

    def loss(self, params: Any, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        before, after, objective = beliefs.before, beliefs.after, self.form.objective
        if objective == "predictive":
            logit, shared = beliefs.logit, after.shared.divergence_from(before.shared).sum()
        else:
            noise = jax.random.normal(query.key, (1, self.sizes[1]))
            logit = self.decode(params, self.latent_belief(beliefs.settled, query), query, noise)[0]
            shared = beliefs.opens_step * beliefs.settled.shared.divergence_from(before.shared).sum()
        skills = jnp.where(query.weights > 0, after.skills.divergence_from(before.skills).sum(axis=1), 0)
        beta = DEFAULT_BETA[objective] if self.beta is None else self.beta
        return log_loss(logit, correct) + beta * (shared + skills.sum())

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        return without_difficulty(values)

    def item_values(self, params: Any, query: Query) -> dict[str, Scalar]:
        return {"difficulty": difficulty(params, query)}


@dataclass(frozen=True)
class StaticLENS(LENS):
    """LENS with a student's answers taken as one step: no forecast, and their order does not matter."""

    dynamic: ClassVar[bool] = False
