"""EM on the marginal likelihood, for static models."""
