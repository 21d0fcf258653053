"""What the user said about their tables: the table options of the command, and the keywords of `read_graph`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from typing import Any, Literal

from margat.errors import MargatError, choices
from margat.tables.columns.types import TYPES, DecimalMark
from margat.tables.names import END_NAMES, USUAL_NAMES, key

# Those that apply to every table, and that a run keeps.
SHARED_OPTIONS = {"decimal", "directed", "drop_unknown_edges", "encoding", "missing_label"}
# Those that say what to predict, where that is no column.
QUESTION_OPTIONS = ("for_each", "predict", "within", "after", "every", "where", "active_within")
ASKING_OPTIONS = (*QUESTION_OPTIONS, "predict_links")


def time_text(given: object) -> str:
    """A time or a duration, as the command would be given it."""
    if isinstance(given, timedelta):
        return f"{given.days}d" if given == timedelta(given.days) else f"{given.total_seconds():f}s"
    return str(given)


def is_like_sql(label: str) -> bool:
    """Whether a label that is no column's name may be an expression."""
    return re.search(r"""[(<>=+*/'"]| - |\s(is|in|like|ilike|between|and|or|then)\s|^not\s""", label, re.I) is not None


def words_in(*expressions: str | None) -> list[str]:
    """Those of some SQL that may name a column."""
    words = (re.findall(r"""'[^']*'|"([^"]+)"|(\w+)""", text or "") for text in expressions)
    return [quoted or bare for found in words for quoted, bare in found if quoted or bare]


@dataclass(frozen=True)
class Options:
    """What is left empty comes from a trained run's schema, or else is found from the tables."""

    id: str | None = None
    label: list[str] = field(default_factory=list)
    split: str | None = None
    source: str | None = None
    target: str | None = None
    graph_id: str | None = None
    ignore: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    decimal: DecimalMark | None = None
    directed: bool = False
    drop_unknown_edges: bool = False
    encoding: str | None = None
    missing_label: list[str] = field(default_factory=list)
    link: list[str] = field(default_factory=list)  # each is a column, or several joined by commas
    edge_type: str | None = None
    split_by: str | None = None
    time: str | Literal[False] | None = None  # False for a snapshot
    label_delay: str | None = None
    table: str | None = None
    for_each: str | None = None
    predict: str | None = None
    within: str | None = None
    after: str | None = None
    every: str | None = None
    where: str | None = None
    active_within: str | None = None
    as_of: str | None = None
    predict_links: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise MargatError(f"--decimal is {self.decimal!r}. Make it . or ,")
        for name, kind in self.types.items():
            if kind not in (known := (*TYPES, "labels")):
                raise MargatError(f"--type gives column {name!r} the type {kind!r}. {choices(kind, known)}")

    @classmethod
    def of(cls, **keywords: Any) -> "Options":
        """From the keywords of `read_graph`, where one name may stand for a list of them."""
        given = {name: value for name, value in keywords.items() if value is not None}
        for name in {"label", "ignore", "keep", "missing_label"} & set(given):
            several = isinstance(given[name], Iterable) and not isinstance(given[name], str)
            given[name] = list(map(str, given[name])) if several else [str(given[name])]
        if "link" in given:
            groups = [given["link"]] if isinstance(given["link"], str) else given["link"]
            given["link"] = [group if isinstance(group, str) else ",".join(group) for group in groups]
        if not isinstance(given.get("for_each", ""), str):
            given["for_each"] = ",".join(given["for_each"])
        for name in {"label_delay", "within", "after", "every", "active_within", "as_of"} & set(given):
            given[name] = time_text(given[name])
        if str(given.get("time")).lower() == "false":
            given["time"] = False
        return cls(**given)

    @property
    def needs_a_schema(self) -> bool:
        """Whether these options say more than a node table and one edge table can."""
        of_tables = (self.link, self.edge_type, self.split_by, self.time, self.label_delay)
        return any(of_tables) or any(getattr(self, name) for name in ASKING_OPTIONS)

    @property
    def named_columns(self) -> list[str]:
        """Those that these options give a role or a type. Any word of their SQL may be one."""
        single = (self.id, self.split, self.source, self.target, self.graph_id, self.edge_type, self.split_by)
        words = words_in(self.predict, self.where, *self.label)
        lists = (*self.label, *self.keep, *self.types, *self.link, *words)
        return [name for name in (*single, self.time, self.for_each, *lists) if name]

    @property
    def label_columns(self) -> list[str]:
        """Those that the first label may name: itself, or any word of it if it is an expression."""
        return [*self.label[:1], *(words_in(self.label[0]) if self.label and is_like_sql(self.label[0]) else ())]

    def given(self) -> dict[str, Any]:
        """The options that are not empty."""
        given = {each.name: value for each in fields(self) if (value := getattr(self, each.name))}
        return given | {"time": False} if self.time is False else given

    def over(self, others: "Options") -> "Options":
        """These options, with `others` filling the gaps."""
        return replace(others, **self.given())

    def header_keys(self, role: str) -> set[str]:
        """Names that mark a row of the "nodes" or the "edges" table as its header."""
        if role == "edges":
            names = [self.source, self.target, *(name for pair in END_NAMES for name in pair if len(name) > 1)]
        else:
            names = [self.id, *self.label, self.split, *USUAL_NAMES["id"], "label", "split"]
        return {key(name) for name in names if name and not name.isdecimal()}
