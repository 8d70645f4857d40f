"""`jax.jit` for functions of a filter, with options that suit a scan of many small operations."""

from collections.abc import Callable
from typing import Any

import jax

# On a CPU these halve the time to compile, and the code runs as fast.
QUICK_COMPILE: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):  # later releases refuse the option
    QUICK_COMPILE["xla_cpu_use_fusion_emitters"] = False


def compiled(static: int = 1, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Jit a function whose first `static` arguments, the filter among them, are part of the program."""
    return lambda function: jax.jit(
        function, static_argnums=tuple(range(static)), compiler_options=QUICK_COMPILE, **options
    )
