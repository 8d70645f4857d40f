"""What is worked out before any fitter runs: the ids, the space, the counts and the batches."""
