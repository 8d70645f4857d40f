"""Filters as pure JAX functions."""
