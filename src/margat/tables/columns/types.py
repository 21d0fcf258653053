"""How one column is read. A run remembers this for each column, so that new rows are read alike."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]

# What `--type` accepts for a feature.
TYPES = ("number", "boolean", "category", "date", "date-dmy", "date-mdy", "text", "embedding", "ignore")


class ColumnFormat(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    type: Literal["number", "boolean", "category", "date", "text", "embedding", "ignore"]
    decimal: DecimalMark | None = None  # None if the values didn't show it
    date_order: DateOrder | None = None  # likewise
    reason: str | None = None  # why the column is ignored

    @property
    def spelled(self) -> str:
        """As `--type` takes it."""
        return self.type if self.date_order is None else f"{self.type}-{self.date_order}"
