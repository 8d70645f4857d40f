"""Answers and questions in words, and the prompts that are made of them."""
