"""Filters as pure functions on pytrees, for use under your own `jit`, `vmap` and `grad`, and in NumPyro.

`encode` turns a table of answers into a `Batch`, on the host. Every other function is pure.
"""

from jaxkt.lazy import lazy_attributes

_HOMES = {
    # These two read tables and ids, so they live outside this package of pure JAX.
    "encode": "jaxkt.api.encode",
    "student_ids": "jaxkt.api.encode",
    "Batch": "jaxkt.core.batch",
    "init": "jaxkt.core.initial_params",
    "filter": "jaxkt.core.histories",
    "Filtered": "jaxkt.core.histories",
    "logits": "jaxkt.core.histories",
    "log_likelihood": "jaxkt.core.histories",
    "smooth": "jaxkt.core.histories",
    "sample": "jaxkt.core.histories",
    "start": "jaxkt.core.steps",
    "step": "jaxkt.core.steps",
    "predict": "jaxkt.core.steps",
    "state_of": "jaxkt.core.steps",
    "unconstrain": "jaxkt.core.params.unconstrained",
    "constrain": "jaxkt.core.params.unconstrained",
    "log_prior": "jaxkt.core.params.unconstrained",
    "sample_params": "jaxkt.core.params.numpyro_sites",
    "numpyro_model": "jaxkt.core.params.numpyro_sites",
}
__all__ = list(_HOMES)
__getattr__ = lazy_attributes(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
