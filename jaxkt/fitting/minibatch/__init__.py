"""Stochastic training on short windows of many histories."""
