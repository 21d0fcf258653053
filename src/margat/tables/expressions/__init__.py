"""The user's SQL expressions: sqlglot checks them against a list of node types, and DuckDB works them out."""
