"""Gives the columns their roles, matches the links, and works out when each row was known."""
