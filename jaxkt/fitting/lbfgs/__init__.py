"""Full-batch L-BFGS."""
