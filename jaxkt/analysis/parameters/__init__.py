"""Parameters as tables under the user's own ids, out and in."""
