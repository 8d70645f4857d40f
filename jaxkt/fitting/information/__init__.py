"""Derivatives by the parameters, the information matrix, and standard errors."""
