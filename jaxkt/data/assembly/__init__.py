"""From coded rows to `Responses`, with NumPy alone."""
