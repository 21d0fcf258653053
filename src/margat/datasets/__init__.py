"""The public data sets, and the synthetic example."""
