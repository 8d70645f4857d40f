"""Answers and results as Polars tables and files."""
