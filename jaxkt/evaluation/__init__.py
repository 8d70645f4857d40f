"""The `Predictor` interface, protocols, metrics and comparisons. Nothing here depends on JAX."""
