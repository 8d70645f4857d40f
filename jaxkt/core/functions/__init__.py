"""The functions that `jaxkt.core` offers to users, and the batch that they take."""
