"""Simulated students, with the true states behind their answers."""

from jaxkt.simulation.cdm import CDM
from jaxkt.simulation.result import Simulation

SIMULATORS = {"cdm": CDM}

__all__ = ["CDM", "SIMULATORS", "Simulation"]
