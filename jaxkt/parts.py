"""The optional parts of a model, for filters of your own. A model need not inherit from them."""

from jaxkt.core.parts import LatentTraits, ParameterColumns, StateColumns, Training

__all__ = ["LatentTraits", "ParameterColumns", "StateColumns", "Training"]
