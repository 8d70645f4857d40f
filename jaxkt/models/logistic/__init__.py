"""Logistic regressions on counts of earlier answers."""
