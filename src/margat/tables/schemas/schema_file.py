"""The schema as a user writes it, in TOML or as a dictionary: where each table is, and its columns' roles."""

import difflib
import tomllib
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from margat.errors import MargatError, choices
from margat.tables.columns.types import DecimalMark
from margat.tables.schemas.options import Options
from margat.tables.schemas.schema import KNOWN_LATER, MAKES_THE_LABEL, Schema, TableSchema

Name = Annotated[str | None, Field(description="the name of a column, in quotes")]
Names = Annotated[
    list[str],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(description="a name in quotes, or a list of them"),
]


class TableEntry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    file: Any = None  # a path or a data frame
    query: str | None = None
    where: str | None = Field(default=None, description="a condition in SQL, in quotes")
    id: Names | None = Field(default=None, description="the name of a column, or a list of them")
    label: Names = []
    split: Name = None
    split_by: Name = None
    time: str | Literal[False] | None = Field(default=None, description="the name of a column, in quotes, or false")
    known_at: dict[str, str | float] = Field(
        default={}, description='columns and their times, as in { refund = "refunded_at", delay = "3h" }'
    )
    known_ahead: Names = []
    links: dict[str, str] = Field(default={}, description='columns and their tables, as in { buyer = "customers" }')
    refers_to: dict[str, str] = Field(
        default={}, description='links and the columns that they name, as in { buyer = "email" }'
    )
    edge_type: Name = None
    directed: bool = True
    ignore: Names = []
    keep: Names = []
    types: dict[str, str] = Field(default={}, description='columns and their types, as in { zip = "category" }')

    def roles(self) -> TableSchema:
        return TableSchema(
            **self.model_dump(exclude={"file", "ignore", "types", "id", "time", "known_at"}),
            id=",".join(self.id) if self.id else None,
            time=self.time or None,
            undated=self.time is False,
            known_at={column: str(when) for column, when in self.known_at.items()},
        )


class QuestionEntry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    for_each: str | list[str] | None = None
    predict: str | None = None
    within: str | float | timedelta | None = None
    after: str | float | timedelta | None = None
    every: str | float | timedelta | None = None
    where: str | None = None
    active_within: str | float | timedelta | None = None
    as_of: str | float | datetime | date | None = None


class SchemaFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    question: QuestionEntry = QuestionEntry()
    tables: dict[str, TableEntry] = {}  # the one to predict comes first, once the file is checked
    database: str | None = None
    label_delay: str | float | None = None
    missing_label: Names = []
    decimal: DecimalMark | None = None
    encoding: str | None = None
    directed: bool = False
    drop_unknown_edges: bool = False
    predict_links: bool = False

    @property
    def main(self) -> TableEntry:
        return next(iter(self.tables.values()))

    @property
    def files(self) -> dict[str, Any]:
        return {name: entry.file for name, entry in self.tables.items()}

    def options(self) -> Options:
        """Those that apply to every table."""
        shared = self.model_dump(exclude={"tables", "database"})
        return Options.of(**shared.pop("question"), **shared)


def _check_links(name: str, schema: SchemaFile) -> None:
    """A link to no table makes a node of each value. That must not happen to a misspelled table."""
    for table, entry in schema.tables.items():
        for column, target in entry.links.items():
            close = difflib.get_close_matches(target.lower(), [each.lower() for each in schema.tables], 1, 0.85)
            meant = next((each for each in schema.tables if [each.lower()] == close), None)
            if target not in schema.tables and meant is not None and schema.tables[meant].id:
                raise MargatError(
                    f"{name}: {table}.{column} links to {target!r}, and there is no such table. Did you mean "
                    f"{meant!r}? To make a node of each value instead, choose a name unlike any table's."
                )


def checked(content: Mapping[str, Any], name: str, main: str | None = None) -> SchemaFile:
    """`main` names the table to predict, if no label does."""
    try:
        schema = SchemaFile.model_validate(dict(content))
    except ValidationError as error:
        first = error.errors()[0]
        in_table = first["loc"][0] == "tables" and len(first["loc"]) > 2
        path, keys = (
            (first["loc"][:3], TableEntry.model_fields) if in_table else (first["loc"], SchemaFile.model_fields)
        )
        if first["loc"][0] == "question":
            path, keys = first["loc"][:2], QuestionEntry.model_fields
        place, key, cause = ".".join(map(str, path)), str(path[-1]), f"{first['msg']}."
        if first["type"] == "extra_forbidden":
            cause = f"There is no such key. {choices(key, keys)}"
        elif key in keys and keys[key].description:
            cause = f"It takes {keys[key].description}."
        raise MargatError(f"{name}: {place}: {cause}") from None
    if schema.database is not None and not schema.tables:  # its foreign keys tell them
        return schema
    labelled = [table for table, entry in schema.tables.items() if entry.label]
    if len(labelled) > 1 or not schema.tables:
        found = " and ".join(labelled) + " each have one" if labelled else "there is no table"
        raise MargatError(f"{name}: exactly one table must have a label, and {found}.")
    main = main or (labelled or list(schema.tables))[0]
    if main not in schema.tables:
        raise MargatError(f"{name}: has no table {main!r}. {choices(main, schema.tables)}")
    for table, entry in schema.tables.items():
        if entry.file is None and schema.database is None:
            raise MargatError(f"{name}: table {table!r} has no `file`, and the schema names no `database`. Give one.")
        Options(types=entry.types)
    _check_links(name, schema)
    return schema.model_copy(update={"tables": {main: schema.tables[main], **schema.tables}})


def read_schema_file(path: Path, main: str | None = None) -> SchemaFile:
    """Its files lie beside it."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise MargatError(f"{path}: can't be read as TOML ({getattr(error, 'strerror', None) or error}).") from None
    schema = checked(content, str(path), main)
    for entry in schema.tables.values():
        if entry.file is not None:
            entry.file = str(path.parent / Path(str(entry.file)).expanduser())
    return schema


def schema_content(schema: Schema, files: Mapping[str, str], database: str | None) -> dict[str, Any]:
    """Of a schema file that reads the same graph, with every guess written out."""
    tables = {}
    for name, table in schema.tables.items():
        if name not in schema.given_tables:
            continue
        entry: dict[str, Any] = {"file": files[name]} if name in files else {}
        entry |= table.model_dump(include=set(TableEntry.model_fields) - {"directed"}, exclude_defaults=True)
        if name == schema.main and name not in schema.hides_later_rows and schema.links is None:
            entry.pop("time", None)
        if table.undated:
            entry["time"] = False
        if table.id in table.keys:
            entry["id"] = table.keys[table.id]
        if name in schema.edge_tables and len(set(table.links.values())) == 1 and not table.directed:
            entry["directed"] = False
        if ignored := [
            column for column, form in table.columns.items() if form.reason not in (None, KNOWN_LATER, MAKES_THE_LABEL)
        ]:
            entry["ignore"] = ignored
        late = [each.features for each in schema.tables.values() if each.late_of == name]
        features = {column: form for each in (*late, table.features) for column, form in each.items()}
        types = {column: form.spelled for column, form in features.items()}
        if schema.label_format is not None and len(table.label) == 1 and schema.label_format.type == "number":
            types[table.label[0]] = "number"
        tables[name] = entry | ({"types": types} if types else {})
    shared = schema.model_dump(include=set(SchemaFile.model_fields) - {"tables", "question"}, exclude_defaults=True)
    if schema.asking is not None:
        shared["question"] = schema.asking.model_dump(include=set(QuestionEntry.model_fields), exclude_none=True)
        shared |= {} if "predict" in shared["question"] else {"predict_links": True}
    return {**({"database": database} if database else {}), **shared, "tables": tables}
