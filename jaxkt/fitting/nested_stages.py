"""Nested parameters are fitted in two stages: first one value for each skill, and then those of the ids.

The skills' values from the first stage are the centres of the ids' priors in the second.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxkt.batching.host_space import host_params
from jaxkt.batching.ids.nested import parent_skills
from jaxkt.core.params.declaration import SKILL, is_nested
from jaxkt.core.params.space import Space
from jaxkt.core.precision import as_floats
from jaxkt.fitting.setup.problem import Problem


def skills_only(problem: Problem) -> Problem:
    """The first stage: each nested table keeps only its last rows, for the skills and for unseen ids."""
    space = problem.space
    skill_rows = slice(-problem.coding.sizes[SKILL] - 1, None)

    def of_skills(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        return tuple(array[skill_rows] if spec.nested else array for spec, array in space.each(arrays))

    start = space.start.with_values(of_skills(space.start.values))
    return replace(
        problem,
        coding=problem.coding.with_nested_ids({}),
        space=Space(start, of_skills(space.fixed), of_skills(space.centre), of_skills(space.precision)),
        given=of_skills(problem.given),
        counts={
            table: rows[skill_rows] if is_nested(table) else rows for table, rows in problem.counts.items()
        },
        options=replace(problem.options, standard_errors=False),
    )


def centred_on_skills(problem: Problem, first_stage: Sequence[np.ndarray]) -> Problem:
    """The second stage. It starts where the first ended, unless the user gave a start."""
    space = problem.space
    raw = with_rows_for_ids(problem, first_stage)
    centres = [point if spec.nested else centre for spec, point, centre in space.each(raw, space.centre)]
    start = space.start if problem.options.start else host_params(space, raw)
    return replace(problem, space=replace(space, start=start, centre=as_floats(centres)))


def with_rows_for_ids(problem: Problem, first_stage: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The first stage's arrays as whole tables, in which each nested id has its skills' mean value."""
    tables = []
    for spec, array in problem.space.each(first_stage):
        if spec.nested:
            skills, weights = parent_skills(problem.coding, spec.table)
            array = np.concatenate([np.einsum("is,is...->i...", weights, array[skills]), array])
        tables.append(array)
    return tables
