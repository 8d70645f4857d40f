"""Answers laid out in arrays of a few fixed shapes."""
