"""Likelihoods, losses, smoothing and sampling, for answers that are packed into lanes."""
