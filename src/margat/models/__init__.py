"""The predictors, and the blend that weighs them."""
