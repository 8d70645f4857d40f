"""`jax.jit` for functions of a filter, with options that suit the device."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

from jaxkt.core.compiler_options import QUICK_COMPILE

# Work on so few numbers takes microseconds, while optimising it takes most of the time to compile.
SMALL_WORK = 20_000


def compiled(static: int = 1, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Jit a function whose first `static` arguments, the filter among them, are part of the program."""

    def decorate(function: Callable[..., Any]) -> Any:
        # Asking for the back end starts it, which must wait for any `jax.distributed.initialize`.
        @cache
        def program(debugging: bool) -> Any:
            # To find a NaN, JAX runs the function again, on inputs that must not have been donated.
            chosen = {**options, "donate_argnums": ()} if debugging else options
            return jitted(function, static_argnums=tuple(range(static)), **chosen)

        return wraps(function)(lambda *inputs: program(jax.debug_nans.value or jax.debug_infs.value)(*inputs))

    return decorate


def compiled_for_size(size: Callable[..., int]) -> Callable[[Callable[..., Any]], Any]:
    """`compiled(static=0)`, without optimising on a CPU where the `size` of a call's work is small."""

    def decorate(function: Callable[..., Any]) -> Any:
        optimised = compiled(static=0)(function)
        hasty = jax.jit(function, compiler_options=QUICK_COMPILE | {"xla_backend_optimization_level": 0})

        @wraps(function)
        def run(*inputs: Any) -> Any:
            is_small = size(*inputs) <= SMALL_WORK and jax.default_backend() == "cpu"
            return (hasty if is_small else optimised)(*inputs)

        return run

    return decorate


def jitted(function: Callable[..., Any], fusion_emitters: bool = False, **options: Any) -> Any:
    """With `fusion_emitters`, a CPU takes about 40% longer to compile, and some loops run twice as fast."""
    if jax.default_backend() == "cpu":
        compiler_options = dict(QUICK_COMPILE)
        if fusion_emitters:
            compiler_options.pop("xla_cpu_use_fusion_emitters", None)
        return jax.jit(function, compiler_options=compiler_options, **options)
    # By default a GPU multiplies matrices to three digits, and results would depend on the batch.
    return jax.jit(jax.default_matmul_precision("highest")(function), **options)
