"""`jax.jit` for the constraints' maps where the host needs them, outside any larger program."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax
import numpy as np

from jaxkt.core.compiler_options import UNOPTIMISED


def small_program(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function whose first argument is static. It gives NumPy arrays.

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
        options = UNOPTIMISED if jax.default_backend() == "cpu" else None
        return jax.jit(inlined, static_argnums=0, compiler_options=options)

    @wraps(function)
    def run(*arguments: Any) -> Any:
        with jax.core.eval_context():
            return jax.tree.map(np.asarray, program()(*arguments))

    return run
