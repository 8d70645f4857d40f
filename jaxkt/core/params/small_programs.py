"""`jax.jit` for the constraints' maps where the host needs them, outside any larger program."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

# These programs run for microseconds, so optimising them only costs: on a CPU, four fifths of compiling.
_UNOPTIMISED: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):  # later releases refuse some of the options
    _UNOPTIMISED["xla_cpu_use_fusion_emitters"] = False
    _UNOPTIMISED["xla_cpu_parallel_codegen_split_count"] = 1


def small_program(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function whose first argument is static. It takes and gives NumPy arrays.

    It runs at once even while a user's function is being traced, which may declare a space.
    """

    @wraps(function)
    def inlined(*arguments: Any) -> Any:
        # Each function of jax.numpy is jitted itself. Tracing through them takes a third less time.
        with jax.disable_jit():
            return function(*arguments)

    # Asking for the back end starts it, which must wait for any `jax.distributed.initialize`.
    @cache
    def program() -> Callable[..., Any]:
        options = _UNOPTIMISED if jax.default_backend() == "cpu" else None
        return jax.jit(inlined, static_argnums=0, compiler_options=options)

    @wraps(function)
    def run(*arguments: Any) -> Any:
        with jax.core.eval_context():
            return jax.device_get(program()(*arguments))

    return run
