"""One reader for each layout of answers."""
