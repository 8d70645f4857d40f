"""The Kalman tracer: a Gaussian filter whose every parameter has a meaning."""
