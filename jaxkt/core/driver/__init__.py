"""The one driver, which takes every filter through its answers."""
