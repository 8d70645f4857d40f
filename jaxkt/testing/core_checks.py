"""Checks of a filter under the functions of `jaxkt.core`, and under JAX's transformations of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.testing import assert_allclose

from jaxkt.api.encode import encode
from jaxkt.batching.jit import compiled
from jaxkt.core.functions import histories
from jaxkt.core.functions.batch import Batch
from jaxkt.core.interface import Filter, Params
from jaxkt.core.params.layout import path_name
from jaxkt.data.responses import BLANK
from jaxkt.testing.case import Case, assert_same, simulated_columns, table_of

FINITE_STEP = 1e-5


def core_filter_equals_predict(case: Case) -> None:
    """Also where the students' answers are interleaved, and some are blank."""
    fitted = case.fitted_filter
    columns = case.rows(np.argsort(case.data.position, kind="stable"))
    blank = np.arange(len(case.data)) % 7 == 3
    columns["correct"] = np.where(blank, BLANK, columns["correct"])
    batch = encode(fitted, table_of(columns))
    logits, log_likelihoods = jax.device_get(_filtered(fitted.filter, fitted.params, batch))
    logits = logits.astype(np.float64)
    assert_same(1 / (1 + np.exp(-logits)), case.predict(columns), "By core.filter, a student")

    of_answers = np.where(blank, 0, -np.logaddexp(0, np.where(columns["correct"] == 1, -logits, logits)))
    expected = np.bincount(batch.student, of_answers)
    assert_allclose(
        log_likelihoods, expected, rtol=1e-4, err_msg="The log-likelihood is not that of the logits."
    )


def stacked_gradients_equal_a_loop(case: Case) -> None:
    """`jit(vmap(grad(log_likelihood)))` over stacked parameters gives what each gives alone."""
    fitted = case.fitted_filter
    batch, each = encode(fitted, case.data), _two_sets_of_params(case)
    together = _stacked_gradients(fitted.filter, _stacked(each), batch)
    in_a_loop = _stacked([_gradient(fitted.filter, params, batch) for params in each])
    for (path, found), expected in zip(
        jax.tree.leaves_with_path(together), jax.tree.leaves(in_a_loop), strict=True
    ):
        message = f"Under vmap, the gradient by {path_name(path)} differs."
        tolerance = 1e-4 * (1 + np.abs(expected).max(initial=0))
        assert_allclose(found, expected, rtol=0, atol=tolerance, equal_nan=False, err_msg=message)


def gradients_by_answers_are_right(case: Case) -> None:
    """In float64, a prediction's gradient by earlier answers is a finite difference, and by later ones 0."""
    fitted, data = case.fitted_filter, case.data
    with _in_float64():
        batch = encode(fitted, data)
        target = int(np.flatnonzero(data.position == 12)[0])
        earlier = (data.student == data.student[target]) & (data.position < 12)

        def logit_and_gradient(correct: np.ndarray) -> Any:
            return jax.device_get(_logit_and_gradient(fitted.filter, correct, fitted.params, batch, target))

        # Away from 0 and 1, where a filter that tests `correct > 0` would jump.
        correct = 0.1 + 0.8 * np.asarray(batch.correct)
        _, gradient = logit_and_gradient(correct)
        assert gradient.dtype == np.float64, "With float64 switched on, the gradient is not float64."
        assert not gradient[~earlier].any(), "A prediction has a gradient by an answer that it has not seen."
        for row in np.flatnonzero(earlier):
            change = FINITE_STEP * (np.arange(len(correct)) == row)
            difference = logit_and_gradient(correct + change)[0] - logit_and_gradient(correct - change)[0]
            message = "The gradient by an earlier answer is not that of a finite difference."
            assert_allclose(
                gradient[row], difference / (2 * FINITE_STEP), rtol=1e-4, atol=1e-7, err_msg=message
            )


def lowers_for_accelerators(case: Case) -> None:
    """`jax.export` lowers filtering, the stacked gradients and that by the answers for CUDA and for TPU."""
    fitted = case.fitted_filter
    tracer, batch = fitted.filter, encode(fitted, case.data)

    def everything(params: Params, stacked: Params, batch: Batch) -> Any:
        return (
            histories.filter(tracer, params, batch),
            _stacked_gradients.__wrapped__(tracer, stacked, batch),
            _logit_and_gradient.__wrapped__(tracer, batch.correct, params, batch, 0),
        )

    export = jax.export.export(jax.jit(everything), platforms=["cuda", "tpu"])
    exported = export(fitted.params, _stacked([fitted.params] * 2), batch)
    assert exported.platforms == ("cuda", "tpu")


def long_histories_stay_right(case: Case) -> None:
    """Long runs of right and then wrong answers give the same predictions in float32 as in float64."""
    fitted = case.fitted_filter
    columns = simulated_columns([6000], fitted.model.needed_columns, seed=3)
    columns["correct"][:2000], columns["correct"][2000:4000] = 1, 0
    with _in_float64():
        logits = np.asarray(_logits(fitted.filter, fitted.params, encode(fitted, table_of(columns))))
    exact = 0.5 + 0.5 * np.tanh(logits / 2)
    message = "Over a long history, float32 drifts from float64."
    assert_allclose(case.predict(columns), exact, atol=2e-3, equal_nan=False, err_msg=message)


@contextmanager
def _in_float64() -> Iterator[None]:
    """JAX remembers the type that it gave a filter's NumPy constants, so it must forget it at each switch."""
    jax.clear_caches()
    try:
        with jax.enable_x64():
            yield
    finally:
        jax.clear_caches()


def _two_sets_of_params(case: Case) -> list[Params]:
    """The fitted ones, and those halfway back to the declared start, which every constraint allows."""
    fitted = case.fitted_filter
    start = fitted.coding.space().start.tree()
    return [
        fitted.params,
        jax.tree.map(lambda end, begin: (np.asarray(end) + begin) / 2, fitted.params, start),
    ]


def _stacked(trees: list[Params]) -> Params:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


_logits = compiled()(histories.logits)


@compiled()
def _filtered(tracer: Filter, params: Params, batch: Batch) -> tuple[Array, Array]:
    return histories.filter(tracer, params, batch).logits, histories.log_likelihood(tracer, params, batch)


@compiled()
def _gradient(tracer: Filter, params: Params, batch: Batch) -> Params:
    return jax.grad(lambda params: jnp.sum(histories.log_likelihood(tracer, params, batch)))(params)


@compiled()
def _stacked_gradients(tracer: Filter, stacked: Params, batch: Batch) -> Params:
    return jax.vmap(_gradient.__wrapped__, in_axes=(None, 0, None))(tracer, stacked, batch)


@compiled()
def _logit_and_gradient(
    tracer: Filter, correct: Array, params: Params, batch: Batch, target: int
) -> tuple[Array, Array]:
    def logit(correct: Array) -> Array:
        return histories.logits(tracer, params, batch.replace(correct=correct))[target]

    return jax.value_and_grad(logit)(correct)
