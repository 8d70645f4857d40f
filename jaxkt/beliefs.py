"""Ready beliefs and constraints, for filters of your own."""

from jaxkt.core.beliefs.discrete import Binary, Discrete
from jaxkt.core.beliefs.gaussian import Evidence, Gaussian, JointGaussian
from jaxkt.core.beliefs.grid import GridFilter
from jaxkt.core.params.constraints import Interval, Positive, Real, Simplex
from jaxkt.core.params.supports import Covariance

__all__ = [
    "Binary",
    "Covariance",
    "Discrete",
    "Evidence",
    "Gaussian",
    "GridFilter",
    "Interval",
    "JointGaussian",
    "Positive",
    "Real",
    "Simplex",
]
