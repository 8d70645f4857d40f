"""Many live students, who take batches of answers."""
