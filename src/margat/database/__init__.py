"""Linked tables, the index that says which rows an example may see, and the examples themselves."""

from margat.database.database import Database
from margat.database.examples import Examples

__all__ = ["Database", "Examples"]
