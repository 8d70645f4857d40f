"""Where batches run. Lanes, and so students, are split across devices, and all else is copied to each."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxkt.core.driver.lookup import Events
from jaxkt.data.responses import BLANK
from jaxkt.errors import InputError

AXIS = "students"
# A step of a scan launches the same kernels however many lanes it has, so an accelerator needs many more.
ACCELERATOR_WIDTH = 32


@dataclass(frozen=True)
class Devices:
    members: tuple[Any, ...]

    @classmethod
    def everywhere(cls) -> Self:
        """Those of all processes, which a fit uses."""
        return cls._among(jax.devices())

    @classmethod
    def local(cls) -> Self:
        """Those of this process, which predictions use. So no process waits for another to predict."""
        return cls._among(jax.local_devices())

    @classmethod
    def _among(cls, devices: Any) -> Self:
        chosen = jax.default_device.value
        if isinstance(chosen, str):
            return cls(tuple(jax.local_devices(backend=chosen)[:1]))
        return cls(tuple(devices) if chosen is None else (chosen,))

    def __str__(self) -> str:
        kind, count = self.members[0].device_kind, len(self.members)
        hosts = f" in {self.processes} processes" if self.processes > 1 else ""
        return f"{count} {kind.replace('cpu', 'CPU')} device{'s' if count > 1 else ''}{hosts}"

    @cached_property
    def processes(self) -> int:
        return len({device.process_index for device in self.members})

    @property
    def width(self) -> int:
        """How many times wider than on a CPU each device's batches should be."""
        return 1 if self.members[0].platform == "cpu" else ACCELERATOR_WIDTH

    def copied(self, tree: Any) -> Any:
        return self._put(tree, PartitionSpec())

    def split(self, tree: Any, lanes: int) -> Any:
        """The first `lanes` of each array, and as many more as `padded` adds to a batch."""
        wanted = range(lanes + -lanes % len(self.members))
        return self._put(
            jax.tree.map(lambda array: array.take(wanted, axis=0, mode="clip"), tree), PartitionSpec(AXIS)
        )

    def padded(self, events: Events) -> Events:
        """`[steps, lanes]` events, followed by as many blank lanes as give each device the same number."""
        lanes = events.item.shape[1]
        if not (more := -lanes % len(self.members)):
            return events
        wider = jax.tree.map(lambda column: column.take(range(lanes + more), axis=1, mode="clip"), events)
        wider.correct[:, lanes:] = BLANK
        return wider

    def spread(self, events: Events) -> Events:
        return self._put(self.padded(events), PartitionSpec(None, AXIS))

    def abreast(self, batches: Iterable[Events]) -> Iterator[Events]:
        """Batches of one shape side by side, a whole one for each device, with blank ones to fill up.

        Each is then summed as it is on one device, so that the number of devices changes no rounding.
        """
        if (count := len(self.members)) == 1:
            yield from batches
            return
        for _, alike in itertools.groupby(batches, lambda events: events.item.shape):
            while group := list(itertools.islice(alike, count)):
                blank = group[0]._replace(correct=np.full_like(group[0].correct, BLANK))
                group += [blank] * (count - len(group))
                yield jax.tree.map(lambda *columns: np.concatenate(columns, axis=1), *group)

    def added_up(self, sums: np.ndarray) -> np.ndarray:
        """The total over the processes of flat float64 `sums`, which travel as integers to keep digits."""
        if self.processes == 1:
            return sums
        return np.ascontiguousarray(_of_each_process(sums.view(np.uint32))).view(np.float64).sum(axis=0)

    def agreed(self, value: float) -> float:
        """The first process's `value`, so that all processes take the same decision."""
        return value if self.processes == 1 else float(_of_each_process(np.float32(value))[0])

    def require_same(self, token: str, remedy: str) -> None:
        """Raise in every process unless all give the same `token`, of the same length."""
        if self.processes > 1:
            tokens = _of_each_process(np.frombuffer(token.encode(), np.uint8))
            if (tokens != tokens[0]).any():
                raise InputError(f"The processes of this fit differ. {remedy}")

    @cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.members), (AXIS,))

    def _put(self, tree: Any, axes: PartitionSpec) -> Any:
        if len(self.members) == 1:
            return jax.device_put(tree)
        sharding = NamedSharding(self._mesh, axes)
        if self.processes == 1:
            return jax.device_put(tree, sharding)
        # Each process holds the whole batch, and hands its devices their own lanes.
        return jax.tree.map(
            lambda leaf: jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__),
            jax.tree.map(np.asarray, tree),
        )


def on_each_device(function: Callable[..., Any], common: Any, events: Events, by_lane: Any) -> Any:
    """`function(common, events, by_lane)` in compiled code, with its results joined on their first axis.

    Each device works alone, and takes any gradient itself. So they exchange nothing at the steps of a scan.
    """
    if (mesh := jax.typeof(events.item).sharding.mesh).size <= 1:
        return function(common, events, by_lane)
    inputs = common, events, by_lane
    axes = PartitionSpec(), PartitionSpec(None, AXIS), PartitionSpec(AXIS)
    forms: Any = None

    # JAX 0.11's compiler crashes on empty arrays that cross a `shard_map`, so each side makes its own.
    def on_one(*shares: list[Any]) -> list[Any]:
        nonlocal forms
        results = function(
            *(
                _with_empty(tree, share, NamedSharding(mesh, spec).shard_shape)
                for tree, share, spec in zip(inputs, shares, axes, strict=True)
            )
        )
        forms = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), results)
        return _filled(results)

    apart = jax.shard_map(on_one, mesh=mesh, in_specs=axes, out_specs=axes[-1], check_vma=False)
    joined = apart(*map(_filled, inputs))
    return _with_empty(forms, joined, lambda shape: (shape[0] * mesh.size, *shape[1:]))


def _filled(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if leaf.size]


def _with_empty(like: Any, filled: list[Any], resized: Callable[[Any], Any]) -> Any:
    """The tree `like`, from the leaves that `_filled` keeps."""
    leaves = iter(filled)
    return jax.tree.map(
        lambda leaf: next(leaves) if leaf.size else jax.numpy.zeros(resized(leaf.shape), leaf.dtype), like
    )


def fetched(tree: Any) -> Any:
    """As NumPy arrays. For what is split between processes, all of them must ask."""

    def whole(leaf: Any) -> np.ndarray:
        if isinstance(leaf, jax.Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated):
            return _of_each_process(leaf, tiled=True)
        return np.asarray(leaf)

    return jax.tree.map(whole, tree)


def local_sum(split: jax.Array) -> np.ndarray:
    """The float64 sum over the first axis of what this process's devices hold."""
    return np.concatenate([shard.data for shard in split.addressable_shards]).sum(axis=0, dtype=np.float64)


def _of_each_process(value: Any, tiled: bool = False) -> np.ndarray:
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(value, tiled)
