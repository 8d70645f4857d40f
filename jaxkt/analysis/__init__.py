"""Tables made from a fitted model: mastery, parameters, psychometrics and predictive checks."""
