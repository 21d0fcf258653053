"""Predicting links. A pair is an example: candidates come from cheap sources, and a ranker scores them."""
