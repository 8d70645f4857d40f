"""Simulated students, with the true states behind their answers."""

from jaxkt.simulation.arithmetic import Arithmetic
from jaxkt.simulation.cdm import CDM
from jaxkt.simulation.result import Simulation

SIMULATORS = {"cdm": CDM, "arithmetic": Arithmetic}

__all__ = ["CDM", "SIMULATORS", "Arithmetic", "Simulation"]
