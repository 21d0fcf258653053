"""How one column is read. A run remembers this for each column, so that new rows are read alike."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]

# What `--type` accepts for a feature.
TYPES = ("number", "boolean", "category", "date", "date-dmy", "date-mdy", "date-ymd", "text", "embedding", "ignore")


class Strays(BaseModel):
    """The cells among numbers or dates that can't be read, and yet count as missing."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    words: tuple[str, ...] = ()  # that recurred in training, in lower case. Any number of cells may hold these.
    most: float = 0.4  # of the filled cells, the share that may hold anything else


class ColumnFormat(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    type: Literal["number", "boolean", "category", "date", "text", "embedding", "ignore"]
    decimal: DecimalMark | None = None  # None if the values didn't show it
    date_order: DateOrder | None = None  # likewise
    strays: Strays = Strays()
    reason: str | None = None  # why the column is ignored

    @property
    def spelled(self) -> str:
        """As `--type` takes it."""
        return self.type if self.date_order is None else f"{self.type}-{self.date_order}"


class LabelFormat(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    type: Literal["category", "labels", "number"]
    separator: str | None = None  # between the several labels of one cell
    decimal: DecimalMark | None = None
    missing: list[str] | None = None  # the spellings of "unlabelled", in lower case; None for the usual ones
