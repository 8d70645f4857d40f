"""Small tables and quiet fits for tests."""

import warnings
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxkt
from jaxkt.data.building import from_arrays

CASES = Path(__file__).parent / "cases"  # small made-up files, each with a fault of a common kind


def table(rows, **more):
    """From `(student, item, skill, correct)` rows."""
    student, item, skill, correct = map(np.array, zip(*rows, strict=True))
    return from_arrays(student=student, item=item, skill=skill, correct=correct, **more)


def fit(model, data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxkt.FitWarning)
        return jaxkt.fit(model, data, progress=False, **options)


def learners(students=60, answers=30, seed=0, skills=("A", "B", "A~~B", "C"), **more):
    rng = np.random.default_rng(seed)
    student = np.repeat(np.arange(students), answers)
    item = rng.integers(12, size=len(student))
    logit = rng.normal(size=students)[student] + np.tile(np.linspace(0, 1.5, answers), students) - item / 6
    return from_arrays(
        student=student,
        item=np.char.add("q", item.astype(str)),
        skill=np.array(skills)[item % len(skills)],
        correct=rng.logistic(size=len(student)) < logit,
        **more,
    )


def raw_parameters(fitted):
    """The stored arrays by name, in float64."""
    named = zip(fitted.flat_params.layout.names, fitted.flat_params.values, strict=True)
    return {name: np.asarray(value, np.float64) for name, value in named}


def with_parameters(fitted, **values):
    named = raw_parameters(fitted)
    changed = [
        np.broadcast_to(values.get(name, old), old.shape).astype(np.float32) for name, old in named.items()
    ]
    return replace(fitted, flat_params=fitted.flat_params.with_values(changed))


def answers_of(fitted, data):
    """Each student's answers as `(item row, skill rows, correct, step)`, looked up by id."""
    items, skills = (fitted.coding.axes[axis].texts for axis in ("item", "skill"))
    for start, length in zip(data.starts, data.lengths, strict=True):
        yield [
            (
                items.index(data.bank.items.texts[data.item[row]]),
                [
                    skills.index(data.bank.skills.texts[skill])
                    for skill in data.bank.combination_skills[data.combination[row]]
                    if skill >= 0
                ],
                int(data.correct[row]),
                int(data.step[row]),
            )
            for row in range(start, start + length)
        ]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def irt_hessian(model, data):
    """Of an IRT fit's negative marginal log-likelihood, in float64: by slopes, intercepts and any guesses."""
    items = model.parameters("item")
    names = [name for name in ("discrimination", "intercept", "guess") if name in items.columns]
    counts = np.zeros((2, data.n_students, len(items)))
    np.add.at(counts, (data.correct, np.unique(data.student, return_inverse=True)[1], data.item), 1)
    nodes, weights = np.polynomial.hermite_e.hermegauss(61)

    def loss(values):
        slope, intercept, *guess = values.reshape(len(names), -1, 1)
        wrong = (1 - sum(guess)) * jax.nn.sigmoid(-slope * nodes[None] - intercept)
        right = sum(guess) + (1 - sum(guess)) * jax.nn.sigmoid(slope * nodes[None] + intercept)
        joint = counts[0] @ jnp.log(wrong) + counts[1] @ jnp.log(right) + np.log(weights)[None]
        return -jax.nn.logsumexp(joint, axis=1).sum()

    with jax.enable_x64():
        return np.asarray(jax.jit(jax.hessian(loss))(np.concatenate([items[name] for name in names])))
