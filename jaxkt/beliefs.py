"""Ready beliefs and constraints, for filters of your own."""

from jaxkt.core.beliefs.discrete import Binary, Discrete
from jaxkt.core.beliefs.gaussian import Evidence, Gaussian, JointGaussian
from jaxkt.core.beliefs.grid import GridFilter
from jaxkt.core.params.constraints import Interval, Positive, Real

__all__ = [
    "Binary",
    "Discrete",
    "Evidence",
    "Gaussian",
    "GridFilter",
    "Interval",
    "JointGaussian",
    "Positive",
    "Real",
]
