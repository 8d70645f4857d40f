"""Units of time, and what the size of a time says about its kind. Times are in seconds."""

import numpy as np

HOUR = 3_600
DAY = 24 * HOUR
EARLIEST_DATE = 6e8  # Smaller times count from some other start than 1970.


def tells_seconds(times: np.ndarray) -> bool:
    """Whether times are finer than dates, and no small count of occasions."""
    return bool(((times > HOUR) & (times % HOUR > 0)).any())
