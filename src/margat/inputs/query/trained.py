"""What a query is written from."""

from dataclasses import dataclass

from margat.features.encoder import Encoder
from margat.features.storage import Storage, Stored
from margat.inputs.query.dialects import Dialect
from margat.tables.names import find
from margat.tables.schemas.schema import Schema
from margat.tasks import Task


@dataclass(frozen=True)
class Trained:
    schema: Schema
    encoder: Encoder
    task: Task
    storage: Storage
    names: dict[str, str]  # by table: its name in the query
    dialect: Dialect

    def spelled(self, table: str, column: str) -> str:
        """As the table spells it."""
        roles = self.schema.tables[table]
        return find([*roles.columns, *roles.links, *self.storage.get(table, ())], column) or column

    def stored(self, table: str, column: str) -> Stored:
        return self.storage.get(table, {}).get(column) or Stored()
