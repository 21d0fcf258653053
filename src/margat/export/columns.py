"""Names each input as a column, and says what it holds."""

import json
import re
import zlib
from collections import Counter
from math import inf
from typing import NamedTuple

from margat.database.ids import naming_columns
from margat.features.cells import Cell
from margat.inputs import Input
from margat.inputs.input import STATISTICS, as_json
from margat.inputs.schema_links import Link, link_of
from margat.run.run import Run
from margat.tables.schemas.schema import Schema

AS_OF = "as_of"  # the column with each row's time, if it is predicted as of one
_LONGEST = 63  # bytes, as PostgreSQL allows a name
_UNITS = {"month": "mo", "day": "d", "hour": "h", "minute": "min"}


class InputColumn(NamedTuple):
    name: str
    sentence: str
    input: Input


def key_names(schema: Schema | None) -> list[str]:
    """The columns that may tell a row in an output."""
    others = [] if schema is None else naming_columns(schema.tables[schema.main])
    return list(dict.fromkeys(["id", "graph", *others]))


def _noun(schema: Schema, link: Link) -> str:
    if link.is_to_one:
        return link.other.removesuffix(" (values)") if schema.tables[link.table].asked else link.to_other or ""
    noun = link.table if link.edge_type is None else link.step.link
    noun = "rows" if noun == "nodes" else noun
    has_twin = list(schema.tables[link.table].links.values()).count(link.owner) > 1
    return f"{noun} as {link.to_owner}" if has_twin and link.step.direction != "both" else noun


class _Words:
    """Of one input."""

    def __init__(self, run: Run, input: Input) -> None:
        self.run, self.input, schema = run, input, run.schema
        self.links = [] if schema is None else [link_of(schema, step) for step in input.way]
        self.nouns = [str(step) for step in input.way]
        if schema is not None:
            is_of_an_entity = len(self.links) > 1 and schema.tables[schema.main].asked
            self.nouns = [_noun(schema, link) for link in self.links[is_of_an_entity:]]

    @property
    def _is_one_cell(self) -> bool:
        is_one_row = len(self.links) == len(self.input.way) and all(link.is_to_one for link in self.links)
        return is_one_row and self.input.statistic == "mean"

    def _cell(self, cell: Cell) -> str:
        if cell.part == "label":
            classes = getattr(self.run.task, "classes", None)
            return f"label {classes[int(cell.value)]}" if classes else ("label", "known labels")[int(cell.value)]
        if cell.part == "picked":
            return f"{cell.column}: {self.run.target.aggregates[self.input.aggregate].common[int(cell.value)]}"
        if cell.via is not None and self.run.schema is not None:
            return f"{link_of(self.run.schema, cell.via).to_other}.{cell}"
        return str(cell)

    @property
    def _column(self) -> str:
        return "" if self.input.column is None else self._cell(self.input.column)

    @property
    def _window(self) -> str:
        asking = None if self.run.schema is None else self.run.schema.asking
        return "" if asking is None or self.input.window == inf else asking.length_text(self.input.window)

    def name(self) -> str:
        input = self.input
        window = re.sub(r" (month|day|hour|minute)s?$", lambda unit: _UNITS[unit[1]], self._window)
        words = [*self.nouns, "" if self._is_one_cell else input.statistic, self._column, window]
        if input.where or input.aggregate:
            words.append(f"agg{input.aggregate + 1}")
        return "_".join(re.findall(r"[^\W_]+", " ".join(words).lower()))

    def _rows(self) -> str:
        input, (first, *others) = self.input, self.nouns
        rows = f"the {others[0]} of its {first}" if others else f"its {first}"
        rows += f" where {input.where}" if input.where else ""
        if not self._window:
            return rows
        return (
            f"{rows}, which fade over {self._window}"
            if STATISTICS[input.statistic].fades
            else f"{rows} in the last {self._window}"
        )

    def sentence(self) -> str:
        input, aggregates = self.input, self.run.target.aggregates
        column = repr(self._column) if " " in self._column and not input.reads_labels else self._column
        if not input.way:
            return f"its own {column}"
        if self._is_one_cell:
            return f"the {column} of {self._rows()}"
        aggregate = aggregates[input.aggregate] if aggregates else None
        answer = "" if aggregate is None else f"{aggregate.function}({aggregate.value or '*'})"
        words = STATISTICS[input.statistic].words or f"the {input.statistic} of {{rows}}"
        return words.format(column=column, rows=self._rows(), answer=answer)


def _with_checksum(name: str, input: Input) -> str:
    checksum = zlib.crc32(json.dumps(as_json(input, Input), sort_keys=True).encode())
    return f"{name.encode()[: _LONGEST - 9].decode(errors='ignore').rstrip('_')}_{checksum:08x}"


def input_columns(run: Run) -> list[InputColumn]:
    """Of the inputs that the model uses. A name depends on its input alone, unless another on offer would share it."""
    offered = dict.fromkeys(each for blend in run.blends for each in blend.offered_inputs)
    words = {each: _Words(run, each) for each in offered}
    names = {each: said.name() for each, said in words.items()}
    counts = Counter([*names.values(), "", AS_OF, *map(str.lower, key_names(run.schema))])
    columns = []
    for each in run.used_inputs:
        is_fit = counts[names[each]] == 1 and len(names[each].encode()) <= _LONGEST
        name = names[each] if is_fit else _with_checksum(names[each], each)
        columns.append(InputColumn(name, words[each].sentence(), each))
    return columns
