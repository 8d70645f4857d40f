"""How parameters are declared and constrained, and the unconstrained space that fitters search."""
