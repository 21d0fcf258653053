"""Matches any number of linked tables, and finds their schema."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from margat._arrays import labelled
from margat.errors import MargatError
from margat.tables.columns.ids import check_distinct, id_text
from margat.tables.columns.inference import infer_format
from margat.tables.columns.labels import Labels
from margat.tables.columns.links import made_up_ids, rows_named, shared_values
from margat.tables.columns.parsing import Parser, as_text
from margat.tables.columns.types import ColumnFormat
from margat.tables.formats.lines import ROW
from margat.tables.formats.matrix import read_matrix
from margat.tables.names import USUAL_NAMES, find
from margat.tables.schemas.label_table import labels_by_node
from margat.tables.schemas.matched import GivenTables, MatchedTables
from margat.tables.schemas.options import Options
from margat.tables.schemas.pair import chosen_types, inferred_formats, remembered_formats, supervision
from margat.tables.schemas.schema import Schema, TableSchema
from margat.tables.schemas.times import duration, read_times, split_in_time, time_format
from margat.tables.split_names import SPLITS
from margat.tables.table import Table

_MOST_EDGE_TYPES = 16  # the rest are one kind
_SPLIT = "\0split"  # a column that is no user's


class _Matcher:
    """Each step fills in more of `roles`, with the columns' names as the tables spell them."""

    def __init__(self, given: GivenTables, known: Schema | None) -> None:
        self.given, self.known, self.notes = given, known, list(given.notes)
        if known is None:
            assert given.draft is not None
            self.roles = {name: entry.roles() for name, entry in given.draft.tables.items()}
            self.options, self.timed = given.options.over(given.draft.options()), given.draft.main.time is not None
        else:
            self.roles = {name: table for name, table in known.tables.items() if not table.values}
            shared = Options.of(
                **known.model_dump(include={"decimal", "directed", "drop_unknown_edges", "encoding", "missing_label"})
            )
            self.options, self.timed = given.options.over(shared), known.timed
        self.main, self.tables = next(iter(self.roles)), self._tables()
        self.types = {name: self._chosen_types(name) for name in self.tables}
        self.ids: dict[str, pl.Series] = {}
        self.links: dict[str, dict[str, np.ndarray]] = {name: {} for name in self.roles}
        self.times: dict[str, np.ndarray] = {}

    def _update(self, name: str, **changes: Any) -> None:
        self.roles[name] = self.roles[name].model_copy(update=changes)

    def _column(self, name: str, column: str, role: str) -> str:
        return self.tables[name].column(column, f"the {role} of {name}")

    def _tables(self) -> dict[str, Table]:
        """A run's tables are found by name. Files of edges may have other names, if they come in the same order."""
        given = self.given.tables
        if missing := [name for name in self.roles if name not in given]:
            if self.main != "nodes" or len(given) != len(self.roles):
                raise MargatError(
                    f"The model was trained with a table {missing[0]!r}, and there is none. Give it, even if empty."
                )
            return dict(zip(self.roles, given.values(), strict=True))
        return {name: given[name] for name in self.roles}

    def _chosen_types(self, name: str) -> dict[str, str]:
        table, required = self.tables[name], self.known is None
        chosen = chosen_types(self.options, list(self.tables.values()), required=required)
        if self.given.draft is not None and (entry := self.given.draft.tables.get(name)):
            chosen = chosen_types(Options(ignore=entry.ignore, types=entry.types), [table], required=required) | chosen
        return chosen

    def match_ids(self) -> None:
        linked_to = {target for table in self.roles.values() for target in table.links.values()}
        for name, table in self.tables.items():
            column = self.roles[name].id
            if column is None and (name in linked_to or (name == self.main and self.known is None)):
                column = find(table.columns, *USUAL_NAMES["id"])
            if column is None and name in linked_to:
                raise MargatError(
                    f"{table.name}: other tables link to {name!r}, so it needs an `id`. Name that column."
                )
            if column is not None:
                self._update(name, id=(column := self._column(name, column, "id")))
                self.ids[name] = id_text(table, column)
                check_distinct(table, column, self.ids[name])

    def match_links(self) -> None:
        shared: dict[str, list[tuple[str, str]]] = {}
        for name, table in self.tables.items():
            self._update(
                name, links={self._column(name, column, "link"): to for column, to in self.roles[name].links.items()}
            )
            for column, target in self.roles[name].links.items():
                if target in self.tables:
                    self.links[name][column] = rows_named(
                        table,
                        column,
                        self.tables[target],
                        self.ids[target],
                        drop=self.options.drop_unknown_edges,
                        notes=self.notes,
                    )
                else:
                    shared.setdefault(target, []).append((name, column))
        for target, columns in shared.items():
            self.tables[target], rows = shared_values(target, [(self.tables[name], column) for name, column in columns])
            self.roles[target], self.ids[target] = TableSchema(id="id", values=True), self.tables[target].values("id")
            for (name, column), each in zip(columns, rows, strict=True):
                self.links[name][column] = each

    def _only_date(self, name: str) -> str | None:
        """The one date column of a table that names no time."""
        table, roles = self.tables[name], self.roles[name]
        sample = Parser(table.holding(table.frame.head(1000)), self.options.decimal)
        free = [column for column in table.columns if column not in (roles.id, *roles.label, *roles.links)]
        dates = [column for column in free if infer_format(sample, column, self.types[name].get(column)).type == "date"]
        if self.timed and len(dates) > 1:
            raise MargatError(
                f"{table.name}: has the dates {', '.join(dates)}, and rows from the future must be told apart. "
                "Name its `time` in a schema, or ignore the other dates."
            )
        if len(dates) == 1 and name != self.main:
            self.notes.append(f"{table.name}: its rows are dated by column {dates[0]!r}.")
        return dates[0] if len(dates) == 1 else None

    def _time_source(self, name: str, time: str) -> tuple[str | None, str, str]:
        """The link to follow, if any, and the table and column that hold the time."""
        link, _, column = time.partition(".")
        link_column = find(list(self.roles[name].links), link)
        if find(self.tables[name].columns, time) or not column or link_column is None:
            return None, name, self._column(name, time, "time")
        target = self.roles[name].links[link_column]
        if self.roles[target].values:
            raise MargatError(
                f"The time of {name} is {time!r}, but {link!r} links to {target!r}, and there is no such table."
            )
        return link_column, target, self._column(target, column, "time")

    def read_times(self) -> None:
        for name, roles in list(self.roles.items()):
            time = roles.time or roles.split_by
            if time is None and self.known is None and (roles.links or name == self.main):
                time = self._only_date(name)
            if time is None:
                continue
            link, source, column = self._time_source(name, time)
            parser = Parser(self.tables[source], self.options.decimal)
            chosen = self.types[source].get(column)
            form = roles.time_format if roles.time_format and not chosen else time_format(parser, column, chosen)
            required = self.timed or (roles.split_by is not None and self.known is None)
            times = read_times(parser, column, form, required=required)
            if link is not None:
                if required and (empty := self.links[name][link] < 0).any():
                    raise Parser(self.tables[name]).refuse(
                        link, empty, "links to no row, so it has no time", "Fill it in."
                    )
                times = np.r_[times, -np.inf][self.links[name][link]]
            self.times[name] = times
            self._update(name, time=column if link is None else f"{link}.{column}", time_format=form)
        forms = {roles.time_format.type: name for name, roles in self.roles.items() if roles.time_format}
        if len(forms) > 1 and self.timed:
            raise MargatError(
                f"The times of {forms['date']} are dates and those of {forms['number']} are numbers. Make them alike."
            )

    def _split_times(self, column: str) -> np.ndarray:
        if find([self.roles[self.main].time or ""], column):
            return self.times[self.main]
        parser, column = (
            Parser(self.tables[self.main], self.options.decimal),
            self._column(self.main, column, "split_by"),
        )
        return read_times(parser, column, time_format(parser, column, self.types[self.main].get(column)), required=True)

    def read_labels(self) -> tuple[Labels | None, dict[str, np.ndarray], bool]:
        """The labels, the masks, and whether those were drawn by time."""
        table, roles, types = self.tables[self.main], self.roles[self.main], self.types[self.main]
        options = self.options.over(Options(label=roles.label, split=roles.split))
        notes, label_table = list[str](), self.given.labels
        if self.given.draft is None and label_table is None:  # read as a plain pair
            label_table = self.given.tables.get("labels")
        if label_table is not None:
            if self.main not in self.ids:
                raise MargatError(f"--labels is matched by id, and {table.name} has none. Pass --id.")
            label_table = labels_by_node(label_table, roles, self.ids[self.main], False, notes)
        found, labels, masks = supervision(table, roles, options, types, self.known, notes, label_table)
        if label_table is not None and (own := find(table.columns, *found.label, "label")):
            types[own] = "ignore"
        by_time = roles.split_by or (roles.time if self.timed and not masks else None)
        drawn = by_time is not None and labels is not None and self.known is None
        if roles.split_by and found.split and self.known is None:
            notes.append(f"Column {found.split!r} is not used, since the split follows {roles.split_by!r}.")
            types[found.split] = "ignore"
        if roles.split_by:
            found, masks = found.model_copy(update={"split": None}), {}
        if drawn and labels is not None and by_time is not None:
            masks = split_in_time(self._split_times(by_time), labelled(labels.y), f"{table.name}: column {by_time!r}")
            # Again, since the classes are those of the training rows.
            names = np.select(list(masks.values()), list(SPLITS), "unknown")
            split = replace(table, frame=table.frame.with_columns(pl.Series(_SPLIT, names)))
            labels = supervision(
                split, roles, replace(options, label=found.label, split=_SPLIT), types, None, [], label_table
            )[1]
        self.notes += notes
        self.roles[self.main] = found
        return labels, masks, drawn

    def rows_before(self, horizon: float) -> dict[str, np.ndarray]:
        """A flag per row of each table: neither it nor a row that it links to is later than this."""
        early = {name: np.ones(table.frame.height, bool) for name, table in self.tables.items()}
        early |= {name: times <= horizon for name, times in self.times.items()}
        for _ in self.tables:  # as often as a chain of links can be long
            for name, links in self.links.items():
                for column, rows in links.items() if name not in self.times else ():
                    early[name] &= np.r_[early[self.roles[name].links[column]], True][rows]
        return early

    def find_formats(self, horizon: float, edge_tables: list[str]) -> None:
        early = self.rows_before(horizon)
        for name, roles in list(self.roles.items()):
            if self.known is not None or roles.values:
                self._update(name, columns=remembered_formats(roles, self.options))
                continue
            table, types = self.tables[name], dict(self.types[name])
            if not early[name].all():
                table = table.holding(table.frame.filter(early[name]))
            if roles.edge_type is not None:
                self._find_edge_types(name, table, edge_tables)
                types[self.roles[name].edge_type or ""] = "ignore"
            if roles.time is not None and roles.time_format is not None:
                # A counter says only how late a row is. A date also has its place in the week and the day.
                is_date = roles.time_format.type == "date"
                types.setdefault(
                    roles.time, "-".join(filter(None, ("date", roles.time_format.date_order))) if is_date else "ignore"
                )
            parser = Parser(table, self.options.decimal, self.notes)
            columns = inferred_formats(parser, roles, types, on_edges=name in edge_tables)
            for column, role in ((roles.time, "time"), (self.roles[name].edge_type, "kind of edge")):
                if column in columns and columns[column].type == "ignore":
                    columns[column] = ColumnFormat(type="ignore", reason=f"it is the {role}")
            self._update(name, columns=columns)

    def _find_edge_types(self, name: str, table: Table, edge_tables: list[str]) -> None:
        if name not in edge_tables:
            raise MargatError(f"{table.name}: only a table of edges, with exactly two links, can have an `edge_type`.")
        column = self._column(name, self.roles[name].edge_type or "", "edge type")
        counts = (
            as_text(table.values(column)).drop_nulls().value_counts().sort("count", "value", descending=[True, False])
        )
        if len(counts) > _MOST_EDGE_TYPES:
            self.notes.append(
                f"{table.name}: all but the {_MOST_EDGE_TYPES} commonest values of {column!r} are one kind of edge."
            )
        self._update(name, edge_type=column, edge_types=sorted(counts["value"][:_MOST_EDGE_TYPES]))

    def edge_types(self) -> dict[str, np.ndarray]:
        codes = {}
        for name, roles in self.roles.items():
            if roles.edge_type is not None:
                values = as_text(self.tables[name].values(self._column(name, roles.edge_type, "edge type")))
                numbers = {value: code for code, value in enumerate(roles.edge_types)}
                codes[name] = (
                    values.replace_strict(numbers, default=len(numbers), return_dtype=pl.Int16)
                    .fill_null(len(numbers))
                    .to_numpy()
                )
        return codes

    def main_ids(self) -> pl.Series:
        if self.main in self.ids:
            return self.ids[self.main]
        table, roles, moments = self.tables[self.main], self.roles[self.main], None
        if self.timed and roles.time_format is not None:
            moments = as_text(pl.Series(self.times[self.main]))
            if roles.time_format.type == "date":
                stamps = pl.from_epoch(pl.Series(np.round(self.times[self.main] * 86_400_000)).cast(pl.Int64), "ms")
                moments = stamps.dt.strftime("%Y-%m-%dT%H:%M:%S%.f").str.strip_suffix("T00:00:00")
        features = [column for name in roles.features if (column := find(table.columns, name))]
        return made_up_ids(table, list(roles.links), moments, features)

    def label_delay(self) -> float | None:
        form, asked = self.roles[self.main].time_format, self.options.label_delay
        if self.known is not None or asked is None:
            return None if self.known is None else self.known.label_delay
        if not self.timed or form is None:
            raise MargatError("--label-delay needs --time, or a `time` on the table to predict.")
        return duration(asked, form)


def match_linked(given: GivenTables, known: Schema | None = None) -> MatchedTables:
    """With a trained run's `known` schema, nothing that it holds is guessed, and the labels may be absent."""
    matcher = _Matcher(given, known)
    main, options = matcher.main, matcher.options
    if matcher.tables[main].frame.is_empty():
        raise MargatError(f"{matcher.tables[main].name}: has a header but no rows.")
    matcher.match_ids()
    matcher.match_links()
    matcher.read_times()
    labels, masks, drawn = matcher.read_labels()
    horizon = np.inf
    if matcher.timed and masks and labels is not None:
        learned = (masks["train_mask"] | masks["val_mask"]) & labelled(labels.y)
        horizon = matcher.times[main][learned].max() if learned.any() else np.inf
    matcher.find_formats(horizon, Schema(tables=matcher.roles, timed=matcher.timed).edge_tables)
    schema = Schema(
        tables=matcher.roles,
        label_format=None if labels is None else labels.format,
        timed=matcher.timed,
        label_delay=matcher.label_delay(),
        **{
            name: getattr(options, name)
            for name in ("directed", "drop_unknown_edges", "decimal", "encoding", "missing_label")
        },
    )
    ids = matcher.main_ids()
    return MatchedTables(
        given=given,
        known=known,
        schema=schema,
        tables=matcher.tables,
        links=matcher.links,
        ids=ids,
        graphs=None,
        labels=labels,
        masks=masks,
        matrix=None if given.features is None else read_matrix(given.features, ids, matcher.notes),
        loaded=np.arange(len(ids)),
        notes=matcher.notes,
        masks_drawn=drawn,
        other_ids={
            name: matcher.ids.get(name, table.frame[ROW]) for name, table in matcher.tables.items() if name != main
        },
        times=matcher.times,
        edge_types=matcher.edge_types(),
    )
