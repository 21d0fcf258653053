"""Writes inputs as one SELECT over the user's own tables. It states the rules of `LinkIndex` and the kernels anew.

Only the code that writes a query imports this package, since it loads sqlglot.
"""
