"""Draws from the posterior of a filter's parameters."""
