"""The schema that a database's keys give."""

from typing import Any

from margat.errors import MargatError, choices
from margat.tables.databases.engine import Catalogue, ForeignKey
from margat.tables.names import find


def table_named(catalogue: Catalogue, name: str) -> str | None:
    return find(list(catalogue.columns), name, name.removeprefix(f"{catalogue.default_schema}."))


def main_table(catalogue: Catalogue, database: str, asked: str | None, labels: list[str], for_each: str | None) -> str:
    tables = {name: columns for name, columns in catalogue.columns.items() if name not in catalogue.unasked}
    if not catalogue.columns:
        raise MargatError(f"{database}: has no tables. Check the URL.")
    if asked is not None:
        if (found := table_named(catalogue, asked)) is None:
            raise MargatError(f"{database}: has no table {asked!r} (--table). {choices(asked, catalogue.columns)}")
        return found
    if for_each is not None:  # a table, or a column of any
        owners = (table for table, columns in tables.items() if find(columns, for_each, for_each.partition(",")[0]))
        named = table_named(catalogue, for_each) or table_named(catalogue, for_each.rpartition(".")[0])
        if (found := named or next(owners, None)) is None:
            raise MargatError(
                f"{database}: has no table or column {for_each!r} (--for-each). {choices(for_each, tables)}"
            )
        return found
    labelled = [table for table, columns in tables.items() if find(columns, *labels or ["label"])]
    if len(labelled) != 1 and len(tables) != 1:
        raise MargatError(f"{database}: name the table to predict with --table. {choices('', catalogue.columns)}")
    return (labelled or list(tables))[0]


def _spelled(catalogue: Catalogue, key: ForeignKey) -> ForeignKey | None:
    """SQLite keeps a reference as it was written, in any case."""
    if (target := find(list(catalogue.columns), key.target)) is None:
        return None
    referred = [
        find(catalogue.columns[target], each) or "" for each in key.referred or catalogue.primary.get(target, [])
    ]
    columns = [find(catalogue.columns[key.table], each) or "" for each in key.columns]
    is_whole = all(columns + referred) and len(referred) == len(columns)
    return ForeignKey(key.table, columns, target, referred) if is_whole else None


def entries_from(catalogue: Catalogue, main: str, notes: list[str]) -> dict[str, dict[str, Any]]:
    """The `id` and `links` of the table to predict, and then of each that foreign keys join to it."""
    tables: dict[str, dict[str, Any]] = {name: {"links": {}, "refers_to": {}} for name in catalogue.columns}
    spelled = [(key, _spelled(catalogue, key)) for key in catalogue.foreign]
    keys = [key for _, key in spelled if key is not None]
    # A table's id is its primary key, unless that has several columns and no link names it.
    for name in tables:
        primary = catalogue.readable_primary(name)
        if len(primary) == 1 or any(key.target == name and set(key.referred) == set(primary) for key in keys):
            tables[name]["id"] = primary
    for given, key in spelled:
        own = key and tables[key.target].setdefault("id", key.referred)
        if key is not None and own and set(own) == set(key.referred):
            tables[key.table]["links"][",".join(key.columns[key.referred.index(each)] for each in own)] = key.target
        elif key is not None:
            tables[key.table]["links"][",".join(key.columns)] = key.target
            tables[key.table]["refers_to"][",".join(key.columns)] = ",".join(key.referred)
        else:
            notes.append(
                f"The foreign key {given.table}({', '.join(given.columns)}) is not followed: {given.target} has no "
                "such key, or you may not read it."
            )
    reached = [main]
    for name in reached:  # which grows as it is walked
        joined = [*tables[name]["links"].values(), *(each for each in tables if name in tables[each]["links"].values())]
        reached += [each for each in dict.fromkeys(joined) if each not in reached]
    if left := [name for name in tables if name not in (*reached, *catalogue.unasked)]:
        notes.append(f"No foreign key joins {', '.join(left[:10])} to {main}. To use them, link them in a schema.")
    return {name: tables[name] for name in reached}
