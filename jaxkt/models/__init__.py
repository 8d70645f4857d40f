"""One file a model: its parameters and equations, and nothing else."""
