"""Everything that was decided while reading. A run applies its own schema to new tables."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from margat.tables.formats import ColumnFormat, DecimalMark


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class LabelFormat(_Frozen):
    type: Literal["category", "labels", "number"]
    separator: str | None = None  # between the several labels of one cell
    decimal: DecimalMark | None = None
    missing: list[str] | None = None  # the spellings of "unlabelled", in lower case; None for the usual ones


class TableSchema(_Frozen):
    id: str | None = None
    label: list[str] = []
    split: str | None = None
    masks: list[str] = []  # columns such as `train_mask`
    graph_id: str | None = None
    links: dict[str, str] = {}  # each link column, and the table whose ids it holds; a source before its target
    columns: dict[str, ColumnFormat] = {}  # all the others

    @property
    def features(self) -> dict[str, ColumnFormat]:
        return {name: form for name, form in self.columns.items() if form.type != "ignore"}


class Schema(_Frozen):
    tables: dict[str, TableSchema]  # the one to predict comes first
    label_format: LabelFormat | None = None
    directed: bool = False
    drop_unknown_edges: bool = False
    decimal: DecimalMark | None = None  # the user's own choice, which overrules the columns'
    encoding: str | None = None
    missing_label: list[str] = []

    @property
    def main(self) -> str:
        """The name of the table to predict."""
        return next(iter(self.tables))

    def describe(self) -> dict[str, dict]:
        """The roles and types of the columns, as `inspect` reports them."""
        main, *others = self.tables.values()
        source, target = others[0].links if others and others[0].links else (None, None)
        roles = {"id": main.id, "source": source, "target": target, "graph_id": main.graph_id}
        ignored = {
            name if table is main else f"{name} ({table_name})": form.reason
            for table_name, table in self.tables.items()
            for name, form in table.columns.items()
            if form.type == "ignore"
        }
        return {
            "roles": roles | {"label": main.label, "split": main.split or main.masks or None},
            "columns": {name: form.type for name, form in main.features.items()},
            "edge_columns": {name: form.type for table in others for name, form in table.features.items()},
            "ignored": ignored,
        }
