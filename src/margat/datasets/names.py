"""The public data sets' names, which the command checks before it loads anything heavy."""

NAMES = ("cora", "citeseer", "pubmed", "ppi", "amazon-photo", "minesweeper", "actor", "chameleon-filtered")
