"""A run's inputs, taken away: as a table, as a query that gives that table, and predictions from the table alone."""
