"""Options for XLA's compiler on a CPU."""

from typing import Any

import jax

# These halve the time to compile, and the code runs as fast.
QUICK_COMPILE: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):  # later releases refuse the option
    QUICK_COMPILE["xla_cpu_use_fusion_emitters"] = False

# In jaxlib 0.10, YNNPACK's fused sums can be wrong where the first factor is broadcast along a leading axis.
# These options leave it only the matrix products. They are not the default, as they slow attention.
SAFE_SUMS: dict[str, Any] = {}
if jax.__version_info__ < (0, 11):
    SAFE_SUMS["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"

# These are for programs that run for microseconds, where optimising costs far more than it saves.
UNOPTIMISED = QUICK_COMPILE | SAFE_SUMS | {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    UNOPTIMISED["xla_cpu_parallel_codegen_split_count"] = 1
