"""`jax.jit` for functions of a filter, with options that suit the device."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

from jaxkt.core.compiler_options import QUICK_COMPILE, SAFE_SUMS, UNOPTIMISED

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
    """`compiled(static=0)`. On a CPU it has `SAFE_SUMS`, and is not optimised where `size` is small."""

    def decorate(function: Callable[..., Any]) -> Any:
        on_accelerator = compiled(static=0)(function)
        optimised = jax.jit(function, compiler_options=QUICK_COMPILE | SAFE_SUMS)
        hasty = jax.jit(function, compiler_options=UNOPTIMISED)

        @wraps(function)
        def run(*inputs: Any) -> Any:
            if jax.default_backend() != "cpu":
                return on_accelerator(*inputs)
            return (hasty if size(*inputs) <= SMALL_WORK else optimised)(*inputs)

        return run

    return decorate


def jitted(function: Callable[..., Any], **options: Any) -> Any:
    if jax.default_backend() == "cpu":
        return jax.jit(function, compiler_options=QUICK_COMPILE, **options)
    # By default a GPU multiplies matrices to three digits, and results would depend on the batch.
    return jax.jit(jax.default_matmul_precision("highest")(function), **options)
