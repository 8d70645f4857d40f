"""Filters made from other filters."""
