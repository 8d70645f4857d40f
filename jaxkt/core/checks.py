"""Calls to a filter's methods, with their results checked against what the driver expects.

Without this, a wrong shape would surface many frames deep inside JAX's scan, far from the method at fault.
The checks see only shapes and types, so they run while JAX traces, and cost nothing in compiled code.
"""

import numbers
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.interface import Beliefs, Filter, Logit, Params, Query, Scalar, SkillState, State
from jaxkt.errors import InputError

_NOTE = "This happened in"


class Call(NamedTuple):
    """One call of a filter's method.

    Attributes:
        inputs: the arguments, by name.
        outer: the method that the driver called. Within a combinator, that may be another than `method`.
    """

    filter: Filter
    method: str
    inputs: Mapping[str, Any]
    output: Any
    outer: str

    @property
    def name(self) -> str:
        return f"{type(self.filter).__name__}.{self.method}"


_recorded: ContextVar[list[Call] | None] = ContextVar("recorded calls", default=None)
_outer: ContextVar[str | None] = ContextVar("outer method", default=None)


@contextmanager
def recording(calls: list[Call] | None) -> Iterator[None]:
    """Append each checked call to `calls` as it returns; with None, record nothing."""
    token = _recorded.set(calls)
    try:
        yield
    finally:
        _recorded.reset(token)


def in_order_of_use(calls: list[Call]) -> list[Call]:
    """The calls of one answer. The driver updates before it predicts, but the equations go the other way."""
    order = ("prior", "recall", "forecast", "predict", "update", "loss")
    return sorted(calls, key=lambda call: order.index(call.outer))


class Checked(NamedTuple):
    """The methods of `filter`, which raise an `InputError` that names the method if its result is wrong."""

    filter: Filter

    def prior(self, params: Params, student: Mapping[str, Array]) -> State:
        state = self._call("prior", params=params, student=student)
        self._require_arrays("prior", state)
        return state

    def forecast(self, params: Params, state: State, query: Query) -> State:
        moved = self._call("forecast", params=params, state=state, query=query)
        return self._like_state("forecast", moved, state)

    def recall(self, params: Params, skills: State, query: Query) -> State:
        moved = self._call("recall", params=params, skills=skills, query=query)
        return self._like("recall", moved, skills, "skills", by_skill=True)

    def predict(self, params: Params, state: State, query: Query) -> Logit:
        logit = self._call("predict", params=params, state=state, query=query)
        return self._number("predict", logit, "the log-odds of a right answer")

    def update(self, params: Params, state: State, query: Query, correct: Scalar) -> State:
        updated = self._call("update", params=params, state=state, query=query, correct=correct)
        try:
            return self._like_state("update", updated, state)
        except InputError:
            # An update often builds on its own prediction. If that is wrong too, it is the first fault.
            self.predict(params, state, query)
            raise

    def quantile(self, params: Params, state: State, query: Query, level: Scalar) -> Logit | None:
        logit = self._call("quantile", params=params, state=state, query=query, level=level)
        return None if logit is None else self._number("quantile", logit, "a quantile of the log-odds")

    def loss(self, params: Params, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        loss = self._call("loss", params=params, beliefs=beliefs, query=query, correct=correct)
        return self._number("loss", loss, "the answer's loss")

    def _call(self, method: str, **inputs: Any) -> Any:
        outer = _outer.get() or method
        token = _outer.set(outer)
        try:
            output = getattr(self.filter, method)(*inputs.values())
        except Exception as error:
            if not any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ())):
                shown = [f"{name} = {shapes_of(value)}" for name, value in inputs.items() if name != "query"]
                error.add_note(f"{_NOTE} {self._name(method)}, which was given {'; '.join(shown)}.")
            raise
        finally:
            _outer.reset(token)
        if (calls := _recorded.get()) is not None:
            calls.append(Call(self.filter, method, inputs, output, outer))
        return output

    def _name(self, method: str) -> str:
        return f"{type(self.filter).__name__}.{method}"

    def _number(self, method: str, value: Any, meaning: str) -> Scalar:
        if not _is_array(value) or np.ndim(value) or jnp.issubdtype(jnp.result_type(value), bool):
            raise InputError(
                f"{self._name(method)} returned {shapes_of(value)}. "
                f"Expected one float, of shape (): {meaning}."
            )
        return jnp.asarray(value, jnp.result_type(value, float))

    def _require_arrays(self, method: str, state: State) -> None:
        for path, leaf in jax.tree.leaves_with_path(state):
            if not _is_array(leaf):
                raise InputError(
                    f"{self._name(method)} returned a state{jax.tree_util.keystr(path)} of type "
                    f"{shapes_of(leaf)}. Expected numbers or arrays, alone or in tuples and dictionaries."
                )

    def _like_state(self, method: str, new: State, old: State) -> State:
        if isinstance(old, SkillState) and isinstance(new, SkillState):
            shared = self._like(method, new.shared, old.shared, "state.shared")
            return SkillState(
                shared, self._like(method, new.skills, old.skills, "state.skills", by_skill=True)
            )
        return self._like(method, new, old, "state")

    def _like(self, method: str, new: State, old: State, name: str, by_skill: bool = False) -> State:
        """`new`, with the structure and shapes of `old`. One row may stand for each of an item's skills."""
        structure: object = jax.tree.structure(old)
        if structure != jax.tree.structure(new):
            raise InputError(
                f"{self._name(method)} returned {shapes_of(new)} as its {name}. "
                f"Expected the structure that it was given, {shapes_of(old)}."
            )
        self._require_arrays(method, new)

        def fitted(path: Any, new_leaf: Any, old_leaf: Any) -> Any:
            found, expected = np.shape(new_leaf), np.shape(old_leaf)
            if found == expected:
                return new_leaf
            if by_skill and found in (expected[1:], (1, *expected[1:])):
                return jnp.broadcast_to(new_leaf, expected)
            raise InputError(
                f"{self._name(method)} returned a {name}{jax.tree_util.keystr(path)} of shape {found}. "
                f"Expected shape {expected}, as it was given: a state keeps the shapes that `prior` gives it."
            )

        return jax.tree.map_with_path(fitted, new, old)


class _Shown(str):
    """Text that a container prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def shown(tree: Any, show_leaf: Any) -> str:
    """A pytree as it prints, with each leaf replaced by the text that `show_leaf` makes of it."""
    if not jax.tree.leaves(tree):
        return repr(tree)
    if isinstance(tree, Mapping):
        return "{" + ", ".join(f"{name!r}: {shown(part, show_leaf)}" for name, part in tree.items()) + "}"
    if isinstance(tree, tuple | list) or jax.tree_util.treedef_is_leaf(jax.tree.structure(tree)):
        return repr(jax.tree.map(lambda leaf: _Shown(show_leaf(leaf)), tree))
    return f"{type(tree).__name__}({', '.join(map(show_leaf, jax.tree.leaves(tree)))})"


def shapes_of(tree: Any) -> str:
    """Such as `Gaussian(mean=float32 of shape (2,), variance=float32 of shape (2,))`."""

    def shape_of(leaf: Any) -> str:
        if isinstance(leaf, Array | np.ndarray | np.generic):
            return f"{leaf.dtype} of shape {leaf.shape}"
        return type(leaf).__name__

    return shown(tree, shape_of)


def _is_array(value: Any) -> bool:
    if isinstance(value, Array | np.ndarray | np.generic):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        return is_key or value.dtype.kind in "biufV"
    return isinstance(value, numbers.Real)
