"""Options for XLA's compiler on a CPU."""

from typing import Any

import jax

# These halve the time to compile, and the code runs as fast.
QUICK_COMPILE: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):  # later releases refuse the option
    QUICK_COMPILE["xla_cpu_use_fusion_emitters"] = False
    # YNNPACK may take the products only. Its fused sums are wrong where an operand is broadcast along a
    # leading axis, as when several sets of parameters share the weights of an item's skills.
    QUICK_COMPILE["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"

# These are for programs that run for microseconds, where optimising costs far more than it saves.
UNOPTIMISED = QUICK_COMPILE | {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    UNOPTIMISED["xla_cpu_parallel_codegen_split_count"] = 1
