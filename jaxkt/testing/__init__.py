"""The contract that every model keeps, as checks to run on your own.

`check_model(MyFilter())` runs them all. Under pytest, parametrise over `CHECKS` and share one `Case`.
A check that does not apply to a model raises `unittest.SkipTest`, which pytest reports as a skip.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest import SkipTest

from jaxkt.errors import FitError
from jaxkt.testing.case import Case, table_of, training_columns
from jaxkt.testing.core_checks import (
    core_filter_equals_predict,
    gradients_by_answers_are_right,
    long_histories_stay_right,
    lowers_for_accelerators,
    stacked_gradients_equal_a_loop,
)
from jaxkt.testing.model_checks import (
    any_gap_in_time_is_borne,
    batch_mates_change_nothing,
    blanks_leave_no_mark,
    cohort_equals_batch,
    gradients_are_finite,
    history_equals_one_table,
    live_equals_batch,
    new_ids_are_mapped_rightly,
    new_values_do_not_recompile,
    no_look_ahead,
    saving_changes_nothing,
)

CHECKS: tuple[Callable[[Case], None], ...] = (
    no_look_ahead,
    batch_mates_change_nothing,
    blanks_leave_no_mark,
    history_equals_one_table,
    saving_changes_nothing,
    new_ids_are_mapped_rightly,
    live_equals_batch,
    cohort_equals_batch,
    gradients_are_finite,
    any_gap_in_time_is_borne,
    new_values_do_not_recompile,
    core_filter_equals_predict,
    stacked_gradients_equal_a_loop,
    lowers_for_accelerators,
    long_histories_stay_right,
    gradients_by_answers_are_right,
)

__all__ = [
    "CHECKS",
    "Case",
    "any_gap_in_time_is_borne",
    "batch_mates_change_nothing",
    "blanks_leave_no_mark",
    "check_model",
    "cohort_equals_batch",
    "core_filter_equals_predict",
    "gradients_are_finite",
    "gradients_by_answers_are_right",
    "history_equals_one_table",
    "live_equals_batch",
    "long_histories_stay_right",
    "lowers_for_accelerators",
    "new_ids_are_mapped_rightly",
    "new_values_do_not_recompile",
    "no_look_ahead",
    "saving_changes_nothing",
    "stacked_gradients_equal_a_loop",
    "table_of",
    "training_columns",
]


def check_model(model: Any) -> None:
    """Run all `CHECKS`. The first that fails raises `AssertionError`."""
    try:
        case = Case.of(model)
    except FitError as error:
        raise AssertionError(
            f"The model cannot be fitted to plain simulated answers. {error} Note that `query.elapsed` is 0 "
            "on a first answer, and between answers of the same time."
        ) from error
    for check in CHECKS:
        with suppress(SkipTest):
            check(case)
