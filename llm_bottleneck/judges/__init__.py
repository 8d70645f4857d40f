"""How well a summary matches what is true of a simulated student."""
