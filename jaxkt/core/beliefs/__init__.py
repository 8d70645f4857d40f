"""States that know their own updates."""
