"""Fitters. Each consumes packed batches, and is chosen by the structure that a filter declares."""
