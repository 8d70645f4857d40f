"""`jax.jit` for functions of a filter, with options that suit the device."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

# Options for XLA on a CPU. These halve the time to compile, and the code runs as fast.
QUICK_COMPILE: dict[str, Any] = {"xla_backend_optimization_level": 1}
# These are for programs that run for microseconds, where optimising costs far more than it saves.
UNOPTIMISED: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):  # Later releases refuse these options.
    QUICK_COMPILE["xla_cpu_use_fusion_emitters"] = UNOPTIMISED["xla_cpu_use_fusion_emitters"] = False
    UNOPTIMISED["xla_cpu_parallel_codegen_split_count"] = 1
if jax.__version_info__ == (0, 10, 2):
    # This release gets some fused sums wrong. jaxkt excludes it, but an environment may hold it all the same.
    for _options in (QUICK_COMPILE, UNOPTIMISED):
        _options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"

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
    """`compiled(static=0)`, but without optimising where the `size` of a call's work is small."""

    def decorate(function: Callable[..., Any]) -> Any:
        optimised = compiled(static=0)(function)
        unoptimised = compiled(static=0, on_cpu=UNOPTIMISED)(function)
        return wraps(function)(
            lambda *inputs: (unoptimised if size(*inputs) <= SMALL_WORK else optimised)(*inputs)
        )

    return decorate


def small_program(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function whose first argument is static. It takes and gives NumPy arrays.

    It runs at once even while a user's function is being traced, which may declare a space.
    """
    program = compiled(on_cpu=UNOPTIMISED)(function)

    @wraps(function)
    def run(*arguments: Any) -> Any:
        with jax.core.eval_context():
            return jax.device_get(program(*arguments))

    return run


def jitted(function: Callable[..., Any], on_cpu: dict[str, Any] = QUICK_COMPILE, **options: Any) -> Any:
    if jax.default_backend() == "cpu":
        return jax.jit(function, compiler_options=on_cpu, **options)
    # By default a GPU multiplies matrices to three digits, and results would depend on the batch.
    return jax.jit(jax.default_matmul_precision("highest")(function), **options)
