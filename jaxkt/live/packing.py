"""A carry as rows of 32-bit words.

A compiled call costs microseconds for each array that it returns, whatever the size, and a cohort misses the
processor's cache once for each array of a student. Live use is made of little else, so it packs the leaves.
`ravel_pytree` cannot do that, as it would round a carry's integers to floats.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.driver.carry import Carry

Words = np.ndarray | Array
WORD = np.dtype(np.int32)


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def stored_dtype(self) -> np.dtype:
        """A type that is narrower than a word is widened to one."""
        if self.dtype.itemsize >= WORD.itemsize:
            return self.dtype
        return WORD if self.dtype.kind in "biu" else np.dtype(np.float32)

    @property
    def words(self) -> int:
        return math.prod(self.shape) * self.stored_dtype.itemsize // WORD.itemsize


class Packing(NamedTuple):
    """Lays the leaves of a pytree side by side in a row of words. They may share any leading axes.

    NumPy's arrays give NumPy's, and JAX's give JAX's.
    """

    tree: jax.tree_util.PyTreeDef
    leaves: tuple[ArrayType, ...]

    @classmethod
    def like(cls, example: Any) -> Self:
        leaves, tree = jax.tree.flatten(example)
        return cls(tree, tuple(ArrayType(leaf.shape, leaf.dtype) for leaf in leaves))

    @property
    def words(self) -> int:
        return sum(leaf.words for leaf in self.leaves)

    def pack(self, tree: Any) -> Words:
        values = jax.tree.leaves(tree)
        xp: Any = jnp if any(isinstance(value, Array) for value in values) else np
        parts = []
        for value, leaf in zip(values, self.leaves, strict=True):
            leading = np.shape(value)[: np.ndim(value) - len(leaf.shape)]
            flat = xp.array(value, leaf.stored_dtype).reshape(*leading, math.prod(leaf.shape))
            parts.append(flat.view(WORD))
        return xp.concatenate(parts, axis=-1)

    def unpack(self, words: Words) -> Any:
        values = []
        start = 0
        for leaf in self.leaves:
            flat = words[..., start : start + leaf.words].view(leaf.stored_dtype)
            values.append(flat.astype(leaf.dtype, copy=False).reshape((*words.shape[:-1], *leaf.shape)))
            start += leaf.words
        return jax.tree.unflatten(self.tree, values)


class PackedCarry(NamedTuple):
    """Attributes:
    student: `[words]`, the fields of a carry that do not belong to a skill.
    skills: `[skills, words]`, the fields that do: for all skills, or only for those of one answer.
    """

    student: Any
    skills: Any


class CarryPacking(NamedTuple):
    """Turns a `Carry` into a `PackedCarry`, and back."""

    student: Packing
    skill: Packing

    @classmethod
    def like(cls, example: Carry) -> Self:
        one_skill = jax.tree.map(
            lambda rows: jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype), example.skill_arrays()
        )
        return cls(Packing.like(_without_skills(example)), Packing.like(one_skill))

    def pack(self, carry: Carry) -> PackedCarry:
        return PackedCarry(self.student.pack(_without_skills(carry)), self.skill.pack(carry.skill_arrays()))

    def unpack(self, packed: PackedCarry) -> Carry:
        return self.student.unpack(packed.student)._replace(**self.skill.unpack(packed.skills))


def _without_skills(carry: Carry) -> Carry:
    return carry._replace(**dict.fromkeys(carry.skill_arrays()))
