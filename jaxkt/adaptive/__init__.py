"""Choosing the next item."""
