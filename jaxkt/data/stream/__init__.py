"""Answers that stay on disk."""
