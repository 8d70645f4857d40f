"""From the user's ids and columns to the rows of a model's parameters."""
