"""What a fit gives: fitted models, posteriors, live students and cohorts."""
