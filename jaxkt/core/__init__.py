"""Filters as pure functions on pytrees, for use under your own `jit`, `vmap` and `grad`, and in NumPyro.

`encode` turns a table of answers into a `Batch`, on the host. Every other function is pure.
"""

from jaxkt.lazy import lazy_attributes

_HOMES = {
    # These two read tables and ids, so they live outside this package of pure JAX.
    "encode": "jaxkt.api.encode",
    "student_ids": "jaxkt.api.encode",
    "Batch": "jaxkt.core.functions.batch",
    "init": "jaxkt.core.functions.initial_params",
    "filter": "jaxkt.core.functions.histories",
    "Filtered": "jaxkt.core.functions.histories",
    "logits": "jaxkt.core.functions.histories",
    "log_likelihood": "jaxkt.core.functions.histories",
    "smooth": "jaxkt.core.functions.histories",
    "sample": "jaxkt.core.functions.histories",
    "start": "jaxkt.core.functions.steps",
    "step": "jaxkt.core.functions.steps",
    "predict": "jaxkt.core.functions.steps",
    "state_of": "jaxkt.core.functions.steps",
    "unconstrain": "jaxkt.core.functions.unconstrained",
    "constrain": "jaxkt.core.functions.unconstrained",
    "log_prior": "jaxkt.core.functions.unconstrained",
    "sample_params": "jaxkt.core.functions.numpyro_sites",
    "numpyro_model": "jaxkt.core.functions.numpyro_sites",
}
__all__ = list(_HOMES)
__getattr__ = lazy_attributes(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
