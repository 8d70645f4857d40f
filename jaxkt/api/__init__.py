"""What users call: fit, compare, the fitted model, the live student, and the registry of models."""
