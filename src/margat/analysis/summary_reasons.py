"""A summary of an example's surroundings as a sentence, with the rows behind it.

Rows come from the `LinkIndex`, as of the example's time, so that a reason cites only what the example could see.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from margat.analysis.rows import Row, RowBook, table_name
from margat.analysis.words import count_text, counted, duration, rounded, share, shown, with_usual
from margat.database import Examples
from margat.database.ids import node_names
from margat.database.index import Found, LinkIndex
from margat.features.columns import original_numbers
from margat.features.meanings import Meaning
from margat.models.readings import Reading
from margat.tables.columns.dates import as_iso
from margat.tasks import Numbers, Task

MOST_CITED = 5
_STATISTICS = {"mean": "mean", "least": "lowest", "greatest": "highest", "sum": "total", "latest": "latest"}


def rows_along(way: tuple[LinkIndex, ...], example: Examples, window: float = np.inf) -> tuple[np.ndarray, Found]:
    """The keys of the way's last link, and their rows."""
    found = way[0].visible(example.rows, example.time)
    if len(way) == 1:
        return example.rows, found
    keys, link = np.unique(found.others), way[1]
    if not link.timed or example.time is None:
        return keys, link.all_rows(keys)
    found = link.earlier(keys, np.full(len(keys), example.time[0]))
    return keys, found.only(link.times(found).known >= example.time[0] - window)


def _noun(link: LinkIndex, *, of_ends: bool) -> str:
    """What a link's rows are called, or else the nodes at their other end."""
    relation, other = link.relation, table_name(link.tables[link.other_type].name)
    if link.is_to_one:
        return relation.roles[1]
    if relation.table == link.tables[link.other_type].name:  # rows that link to it by a column
        is_clear = link.tables[0].asked or link.owner_type != link.other_type
        return other if is_clear else f"{other} that have it as {relation.roles[1]}"
    if relation.name == "edges":
        way = ("outgoing ", "incoming ")[link.sides[0]] if len(link.sides) == 1 else ""
        return way + ("neighbours" if of_ends else "links")
    if not of_ends:
        return link.name
    return other if link.owner_type != link.other_type else f"neighbours in {link.name}"


@dataclass(frozen=True)
class SummaryReason:
    book: RowBook
    task: Task
    labels: np.ndarray  # of all rows to predict
    example: Examples
    reading: Reading

    @property
    def meaning(self) -> Meaning:
        return self.reading.meaning

    @property
    def _link(self) -> LinkIndex:
        return self.meaning.way[-1]

    @property
    def _is_about_ends(self) -> bool:
        """Whether it reads the nodes at the rows' other ends, and not the rows."""
        return self.meaning.statistic == "labels" or self.meaning.table == self._link.tables[self._link.other_type].name

    @cached_property
    def _keys_and_rows(self) -> tuple[np.ndarray, Found]:
        keys, found = rows_along(self.meaning.way, self.example, self.meaning.window)
        measures = self.book.database.measures
        if self.meaning.counts and measures is not None:
            return keys, found.only(~np.isnan(measures[found.others, 0]))
        return keys, found.only(found.others != self.example.rows[0]) if self.meaning.statistic == "labels" else found

    def _named(self, link: LinkIndex, nodes: np.ndarray) -> str:
        """The nodes that a first link leads to, by their ids if they are few."""
        kind = link.relation.roles[1] if link.is_to_one else table_name(link.tables[link.other_type].name)
        if link.other_type == 0:
            kind = "neighbour"
        names = [shown(name) for name in node_names(self.book.database, nodes[:3])]
        return f"{kind} {' or '.join(names)}" if 0 < len(names) < 3 else f"its {_noun(link, of_ends=True)}"

    @cached_property
    def noun(self) -> str:
        """Of the rows, without "its" or "the"."""
        (first, *_), last, question = self.meaning.way, self._link, self.book.database.question
        noun = _noun(last, of_ends=self._is_about_ends)
        if question is not None and first is last:
            return table_name(question.entities)
        if question is not None:
            return f"{noun} where {question.condition}" if self.meaning.counts else noun
        if len(self.meaning.way) == 1:
            return noun
        if first.other_type == 0 and last.other_type == 0 and self._is_about_ends and not last.timed:
            return (
                f"{_noun(first, of_ends=True)}' neighbours"
                if first.relation.name == "edges"
                else f"neighbours' neighbours in {first.name}"
                + (f" and {last.name}" if last.name != first.name else "")
            )
        if last.other_type == 0 and self._is_about_ends:
            noun = last.tables[0].name.replace("nodes", "rows")
        order = "earlier " if last.timed and not last.is_to_one else "other " * (self.meaning.statistic == "labels")
        named = self._named(first, self._keys_and_rows[0])
        return f"{order}{noun.replace('nodes', 'rows')} {'of' if last.is_to_one else 'with'} {named}"

    @property
    def _article(self) -> str:
        return "the" if " with " in self.noun or " of " in self.noun else "its"

    @property
    def _rows(self) -> str:
        return f"{self._article} {self.noun}{self._span}"

    def _duration(self, length: float) -> str:
        return duration(length, *self.book.clock_of(self._link))

    @property
    def _span(self) -> str:
        return "" if np.isinf(self.meaning.window) else f" in the last {self._duration(self.meaning.window)}"

    def _of_count(self) -> str:
        (meaning, value, usual, _), (keys, found) = self.reading, self._keys_and_rows
        counts, question = np.diff(found.pointer), self.book.database.question
        if meaning.statistic == "fading":
            return f"{'more' if value > usual else 'fewer'} {self.noun} lately than usual"
        if meaning.statistic == "busiest":
            named = self._named(meaning.way[0], keys[[counts.argmax()]])
            rows = _noun(self._link, of_ends=False)
            is_table_of_edges = rows == self._link.name
            sentence = f"{named} has {counted(value, f'rows in {rows}' if is_table_of_edges else rows)}"
        elif meaning.statistic == "active" and question is not None:
            unit = "days" if question.burst == question.day else "occasions"
            value = float(len(np.unique(np.floor(self._link.times(found).at / question.burst))))
            sentence = f"{self.noun} on {counted(value, unit)}{self._span}"
        elif meaning.statistic == "different":
            sentence = f"{shown(value)} different {meaning.column} in {self._rows}"
        else:
            value = float(counts.mean())
            sentence = counted(value, self.noun) + self._span
        return with_usual(sentence, count_text(value), count_text(usual))

    def _of_time(self) -> str:
        meaning, value, usual, _ = self.reading
        length, usual_length = (self._duration(each * meaning.unit) for each in (value, usual))
        side, usual_side = ("earlier" if each >= 0 else "later" for each in (value, usual))
        if self._link.is_to_one and meaning.statistic.startswith("since"):
            sentence = (
                f"its row in {table_name(self._link.tables[self._link.other_type].name)} dates from {length} {side}"
            )
        elif meaning.statistic == "since last" and value > max(usual, 0) and self._link.timed:
            sentence = f"no {self.noun} for {length}"
        elif meaning.statistic.startswith("since"):
            sentence = f"the {meaning.statistic.removeprefix('since ')} of {self._rows} came {length} {side}"
        else:
            sentence = f"{self._rows} {'come every' if meaning.statistic == 'gap' else 'span'} {length}"
        return with_usual(sentence, length, usual_length if side == usual_side else f"{usual_length} {usual_side}")

    def _of_quantity(self) -> str:
        (meaning, value, usual, _), question = self.reading, self.book.database.question
        assert question is not None
        each = f" per {self._duration(question.window)}" if meaning.statistic == "quantity per window" else ""
        return with_usual(f"the {question.quantity}{self._span} is {shown(value)}{each}", shown(value), shown(usual))

    def _of_flag(self, name: str, kind: str) -> str:
        (meaning, value, usual, _), column = self.reading, self.meaning.column
        choice = name.removeprefix(f"{column}: ")
        if kind == "text":
            word = shown(choice.replace("…", ""))
            return f"{self._rows} have {word!r} in {column} {'more' if value > usual else 'less'} than usual"
        has = (
            f"no {column}"
            if name.endswith(" is missing")
            else f"{column} {shown(choice)!r}"
            if kind == "category"
            else column
        )
        if self.book.schema is not None and column == self.book.schema.tables[meaning.table].id:
            if self._link.is_to_one and value in (0, 1):
                return f"{self._rows} is {'' if value else 'not '}{shown(choice)!r}"
            return with_usual(f"{shown(choice)!r} is {share(value)} of {self._rows}", share(value), share(usual))
        if self._link.is_to_one and value in (0, 1):
            return f"{self._rows} {'has' if value else 'does not have'} {has}"
        if meaning.statistic == "sum":
            return with_usual(
                f"{shown(value)} of {self._rows} {'has' if value == 1 else 'have'} {has}", shown(value), shown(usual)
            )
        return with_usual(f"{share(value)} of {self._rows} have {has}", share(value), share(usual))

    def _of_column(self) -> str:
        (meaning, value, usual, _), feature = self.reading, self.meaning.feature
        assert feature is not None
        column, kind = meaning.column, feature.column["type"] if feature.column else "number"
        if meaning.table not in (self._link.relation.table, self._link.tables[self._link.other_type].name):
            column = f"{meaning.table}.{column}"
        if not self.book.quotes(meaning.table, meaning.column):
            return f"the {column} of {self._rows}"
        if np.isnan(value):
            return f"no {column} is given in {self._rows}"
        if kind in ("text", "category", "boolean") or feature.name.endswith(" is missing"):
            return self._of_flag(feature.name, kind)
        if feature.column and "source" in feature.column:
            return f"what the {column} of {self._rows} says"
        texts = [shown(value), shown(usual)]
        if meaning.statistic in ("least", "greatest") and kind == "number":  # the input itself is clipped far out
            texts[0] = next((rounded(self.book.cells(row).get(column)) for row in self._cited()), None) or texts[0]
        if (
            kind == "date"
            and feature.column is not None
            and feature.is_number
            and meaning.statistic not in ("sum", "above mean")
        ):
            days = original_numbers(np.array([value, usual]), feature.column)
            is_age = feature.column.get("trend") == "age"
            texts = (
                [f"{duration(each, 1, '')} before its row" for each in days]
                if is_age
                else as_iso(np.round(days)).to_list()
            )
        elif kind != "number":
            cycle = next((each for each in ("year", "week", "day") if f" within the {each} " in feature.name), None)
            return f"the {f'time of the {cycle} in ' if cycle else ''}{column} of {self._rows}"
        if meaning.statistic == "above mean":
            gap, usual_gap = (f"{shown(abs(each))} {'above' if each >= 0 else 'below'}" for each in (value, usual))
            return with_usual(f"its {column} is {gap} the mean of {self._rows}", gap, usual_gap)
        statistic = "" if self._link.is_to_one else f"{_STATISTICS[meaning.statistic]} "
        return with_usual(f"the {statistic}{column} of {self._rows} is {texts[0]}", *texts)

    def _of_labels(self) -> tuple[str, list[Row]]:
        summaries, nodes = self.meaning.labels, np.unique(self._keys_and_rows[1].others)
        known, all_known = nodes[summaries.read_by(self.example, nodes)], self.labels[summaries.labels.shown]
        rows = f"{self._article} {len(nodes):,} {self.noun}" if len(nodes) > 1 else self._rows
        if not len(known):
            return f"no label is known among {rows}", [Row(node) for node in nodes[:MOST_CITED].tolist()]
        labels = self.labels[known]
        if isinstance(self.task, Numbers):
            mean, usual = shown(labels.mean()), shown(np.median(all_known))
            name = self.book.schema.tables[self.book.schema.main].label[0] if self.book.schema else "label"
            sentence = with_usual(
                f"the {'known ' * (len(known) < len(nodes))}{name} of {rows} is {mean} on average", mean, usual
            )
            order = np.argsort(labels if labels.mean() < np.median(all_known) else -labels, kind="stable")
            return sentence, [Row(node) for node in known[order[:MOST_CITED]].tolist()]
        members, rates = self.task.label_memberships(labels), self.task.label_memberships(all_known[:100_000]).mean(0)
        chosen = self.task.class_of_interest(None)
        chosen = int((members.mean(0) - rates).argmax()) if chosen is None else chosen
        count, unknown = int(members[:, chosen].sum()), len(nodes) - len(known)
        name = self.book.class_name(self.task, chosen)
        sentence = f"{count or 'none'} of {rows} {'are' if count > 1 else 'is'} labelled {name}"
        sentence += f", and {unknown:,} {'are' if unknown > 1 else 'is'} unknown" if unknown else ""
        cited = known[members[:, chosen]] if count / len(known) > rates[chosen] else known[~members[:, chosen]]
        return f"{sentence} (usually {share(rates[chosen])})", [Row(node) for node in cited[:MOST_CITED].tolist()]

    def _encoded(self, found: Found) -> np.ndarray | None:
        """The rows' values of the column, in the order of their true ones."""
        feature, relation = self.meaning.feature, self._link.relation
        if feature is not None and self._is_about_ends:
            values = self.book.database.x[found.others][:, [feature.place]]
            return (values.toarray() if sparse.issparse(values) else values)[:, 0]
        if feature is not None and self.meaning.table == relation.table and relation.table in self.book.links.values:
            return (
                self.book.links.values[relation.table][relation.rows[found.rows], feature.place]
                if self._link.topology is None
                else None
            )
        return None

    def _cited(self) -> list[Row]:
        (meaning, value, usual, _), (keys, found) = self.reading, self._keys_and_rows
        if meaning.statistic == "busiest":
            busiest = np.diff(found.pointer).argmax()
            others = found.others[(found.owners == busiest) & (found.others != self.example.rows[0])]
            return [
                self.book.node(node) for node in dict.fromkeys([int(keys[busiest]), *others[: MOST_CITED - 1].tolist()])
            ]
        order = np.argsort(self._link.times(found).at, kind="stable")[
            :: 1 if meaning.statistic == "since first" else -1
        ]
        if meaning.statistic != "latest" and (values := self._encoded(found)) is not None:
            wants_high = {"greatest": True, "least": False, "above mean": value < usual}.get(
                meaning.statistic, value > usual
            )
            order = order[np.argsort(-values[order] if wants_high else values[order], kind="stable")]
        is_one = meaning.statistic in ("greatest", "least", "latest", "since first", "since last")
        order = order[: 1 if is_one else 4 * MOST_CITED]
        chosen = Found(np.array([0, len(order)]), found.rows[order], found.others[order])
        rows = (
            [self.book.node(node) for node in chosen.others.tolist()]
            if self._is_about_ends
            else self.book.rows_of(self._link, chosen)
        )
        return [row for row in dict.fromkeys(rows) if row != Row(int(self.example.rows[0]))][:MOST_CITED]

    def in_words(self) -> tuple[str, list[Row]]:
        meaning, (keys, found) = self.meaning, self._keys_and_rows
        if len(meaning.way) > 1 and not len(keys):
            return f"no {_noun(meaning.way[0], of_ends=False)}", []
        earlier = replace(self, reading=self.reading._replace(meaning=meaning._replace(window=np.inf)))
        if not len(found.rows) and self.example.time is not None and len((ever := earlier._keys_and_rows[1]).rows):
            length = self._duration(self.example.time[0] - self._link.times(ever).at.max())
            return f"no {self.noun} for {length}", self.book.rows_of(self._link, ever)[-1:]
        if not len(found.rows):
            usual = f" (usually {count_text(self.reading.usual)})" if meaning.statistic == "count" else ""
            return f"no {self.noun}{self._span}{usual}", []
        if meaning.statistic == "labels":
            return self._of_labels()
        if not meaning.statistic:
            what = (
                f"the {meaning.column}"
                if meaning.column
                else "the number"
                if meaning.topic.startswith("count")
                else "the timing"
            )
            return f"{'the amounts' if meaning.topic.startswith('quantity') else what} of {self._rows}", self._cited()
        if meaning.feature is not None:
            return self._of_column(), self._cited()
        if np.isnan(self.reading.value):
            return f"too few {self.noun}{self._span} to show a rhythm", self._cited()
        if meaning.statistic.startswith("quantity"):
            return self._of_quantity(), self._cited()
        is_time = meaning.statistic in ("since last", "since first", "gap", "span")
        return self._of_time() if is_time else self._of_count(), self._cited()
