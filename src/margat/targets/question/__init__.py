"""Questions about the future, which make their own examples and labels from the tables."""
