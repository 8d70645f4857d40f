"""The best that any model can do on simulated students."""

from contextlib import suppress

import numpy as np

from jaxkt.data.responses import Responses
from jaxkt.errors import InputError
from jaxkt.evaluation.protocols import Protocol
from jaxkt.simulation import SIMULATORS


def ceiling_predictions(data: Responses, history: Responses | None, protocol: Protocol) -> np.ndarray | None:
    """The exact Bayes predictions, if a simulator with a `ceiling` knows `data` for its own."""
    for simulator in SIMULATORS.values():
        predictor = simulator.ceiling(data) if hasattr(simulator, "ceiling") else None
        if predictor is not None:
            # One answer that the simulator cannot have given shows that the data is not its own after all.
            with suppress(InputError):
                return protocol.predict(predictor, data, history)
    return None
