"""Ready beliefs and constraints, for filters of your own."""

from jaxkt.filtering.constraints import Interval, Positive, Real
from jaxkt.filtering.discrete import Binary, Discrete
from jaxkt.filtering.gaussian import Evidence, Gaussian, JointGaussian
from jaxkt.filtering.grid import GridFilter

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
