"""What the library raises and warns about."""

from typing import Any


class InputError(ValueError):
    """Data, an option or a saved file cannot be used. The message gives the cause and the remedy."""


class FitError(RuntimeError):
    """A fit diverged. The message says where.

    Attributes:
        params: for a fit that turned non-finite, the parameters at which it did, as `replay` takes them.
        posterior: for chains that were refused, their draws, to be looked into with ArviZ.
    """

    params: Any = None
    posterior: object = None


class FitWarning(UserWarning):
    """A fit finished, but its result should be read with care."""
