"""The standard neural baselines, in Flax."""
