"""Saving and loading models, and telling whether a saved result still holds."""
