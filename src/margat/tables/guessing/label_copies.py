"""Columns that are the label in disguise. A model that rests on one scores well, and is of no use on new rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from margat._arrays import labelled
from margat.errors import MargatError, choices
from margat.tables.columns.parsing import Parser
from margat.tables.columns.types import ColumnFormat
from margat.tables.names import find
from margat.tables.schemas.matched import MatchedTables

_MOST_ROWS = 20_000
_FEWEST_ROWS = 10  # that must agree, beyond those that would by chance
_FEW_VALUES = 20  # as a status or a rating has
_SLIPS = 0.03  # the share of a class in which a copy may differ, as where some labels were corrected later
_SAME_ORDER = 0.999  # a rank correlation
_MOST_LABELS = 32  # of several per row, that are compared
_MOST_NOTES = 20
_FILLED_WITH_LABEL = "it is filled only where the label is"


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two flags are all but the same, or opposite."""
    rarer = min(first.sum(), (~first).sum())
    differences = min((first != second).sum(), (first == second).sum())
    return bool(2 * rarer >= _FEWEST_ROWS and differences < _SLIPS * rarer and len(first) > _FEWEST_ROWS)


def _is_recoding(codes: np.ndarray, classes: np.ndarray) -> bool:
    """Whether a few values tell every class, or two values tell one class, as a column of a one-hot label does."""
    values, sizes = codes.max() + 1, np.bincount(classes)
    most = max(3 * len(sizes) + 1, min(_FEW_VALUES, len(codes) // _FEWEST_ROWS))
    if not 1 < values <= min(most, len(codes) - _FEWEST_ROWS):
        return False
    counts = np.bincount(codes * len(sizes) + classes, minlength=values * len(sizes)).reshape(values, -1)
    if len(codes) - counts.max(1).sum() < _SLIPS * (len(codes) - sizes.max()):
        return len(codes) - sizes.max() >= _FEWEST_ROWS / 2
    return values == 2 and any(_agree(classes == each, codes == 0) for each in counts.argmax(1))


def _marks_a_class(filled: np.ndarray, classes: np.ndarray) -> bool:
    """Whether the filled cells are of one class that is no majority, and are at least half of it."""
    counts, sizes = np.bincount(classes[filled], minlength=1), np.bincount(classes)
    hits, size = counts.max(), sizes[counts.argmax()]
    is_pure = filled.sum() - hits < _SLIPS * hits
    return bool(is_pure and hits >= max(_FEWEST_ROWS, size / 2) and size <= 0.6 * len(classes))


def _filling_tells(filled: np.ndarray, classes: np.ndarray) -> bool:
    return _marks_a_class(filled, classes) or _is_recoding(filled.astype(np.int64), classes)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Centred on 0. Equal values share the middle of theirs."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts + len(values)) / 2)[places]


def _follows_number(cells: np.ndarray, y: np.ndarray) -> bool:
    filled = ~np.isnan(cells)
    cells, y = cells[filled], y[filled]
    counts = np.unique(y, return_counts=True)[1]
    if len(counts) < 2 or len(y) <= max(_FEWEST_ROWS, len(filled) / 2):
        return False
    if (cells != y).sum() < _SLIPS * (len(y) - counts.max()):
        return True
    ours, theirs = _ranks(cells), _ranks(y)
    return bool(abs(ours @ theirs) > _SAME_ORDER * np.sqrt((ours @ ours) * (theirs @ theirs)))


def _how_it_tells(cells: np.ndarray, form: ColumnFormat, y: np.ndarray, train: np.ndarray) -> str | None:
    """`cells` has one for each label."""
    filled, has_label = ~np.isnan(cells), labelled(y)
    if _agree(has_label, filled) and filled[has_label].any():
        return _FILLED_WITH_LABEL
    cells, filled, y = cells[train], filled[train], y[train]
    codes = np.unique(np.where(filled, cells, -np.inf), return_inverse=True)[1]
    if y.dtype.kind == "f":
        values, places = np.unique(y, return_inverse=True)
        is_recoded = len(values) <= _FEW_VALUES and _is_recoding(codes, places)
        is_copy = is_recoded or (form.type == "number" and _follows_number(cells, y))
        return "it is a copy of the label" if is_copy else None
    is_usual = codes == np.bincount(codes).argmax()
    for classes in y.T[:_MOST_LABELS] if y.ndim == 2 else [y]:
        classes = np.unique(classes, return_inverse=True)[1]
        if _is_recoding(codes, classes):
            return "it is a copy of the label"
        if _filling_tells(filled, classes):
            return "whether it is filled tells the label"
        if _is_recoding(is_usual.astype(np.int64), classes):  # as a loss of 0 stands for none
            return "whether it has its usual value tells the label"
    return None


def _tables_beside(tables: MatchedTables) -> Iterator[tuple[str, np.ndarray]]:
    """Each table with at most one row per labelled row, always in sight; and which row that is, or -1."""
    schema, main, count = tables.schema, tables.schema.main, len(tables.loaded)
    yield main, np.arange(count)
    for name, roles in schema.tables.items():
        if name == main or not roles.is_given or name in schema.edge_tables or name in schema.hides_later_rows:
            continue
        for column in (column for column, to in schema.tables[main].links.items() if to == name):
            yield name, tables.links[main][column]
        for column in (column for column, to in roles.links.items() if to == main):
            owners = tables.links[name][column]
            if np.bincount(owners[owners >= 0], minlength=1).max() == 1:
                rows = np.full(count, -1)
                rows[owners[owners >= 0]] = np.flatnonzero(owners >= 0)
                yield name, rows


def _cells(tables: MatchedTables, name: str, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray, ColumnFormat]]:
    """Of each feature, with NaN for a row of -1 and for a word that means "missing". A text is its rank."""
    named, places = np.unique(rows[rows >= 0], return_inverse=True)
    parser = Parser(tables.tables[name].only(named))
    for column, form in tables.schema.tables[name].features.items():
        if parser.table.values(column).dtype.is_nested() or form.type == "embedding":
            continue
        if form.type == "number":
            numbers = parser.numbers(column, form.decimal)
        elif form.type == "boolean" and (flags := parser.table.plain_numbers(column)) is not None:
            numbers = flags
        else:
            numbers = parser.text(column).rank("dense").cast(float).to_numpy()
        cells = np.full(len(rows), np.nan)
        cells[rows >= 0] = numbers[places]
        yield column, cells, form


def with_kept_columns(tables: MatchedTables) -> MatchedTables:
    """`--keep` joins each table's own `keep`."""
    roles, asked = tables.schema.tables, tables.given.options.keep
    names = [column for each in roles.values() for column in (*each.columns, *each.links)]
    for column in (*asked, *(column for each in roles.values() for column in each.keep)):
        if not find(names, column):
            raise MargatError(f"No table has a feature {column!r} (--keep). {choices(column, names)}")
    kept = {}
    for name, each in roles.items():
        found = (find([*each.columns, *each.links], column) for column in (*each.keep, *asked))
        kept[name] = each.model_copy(update={"keep": sorted(set(filter(None, found)))})
    schema = tables.schema.model_copy(update={"tables": kept})
    return replace(tables, known=schema, schema=schema)


def without_label_copies(tables: MatchedTables, y: np.ndarray, train: np.ndarray) -> MatchedTables:
    """Only the labels that `train` are compared."""
    sample = np.sort(np.random.default_rng(0).permutation(len(tables.loaded))[:_MOST_ROWS])
    y = y[tables.loaded[sample]]
    train = train[tables.loaded[sample]] & labelled(y)
    roles, notes = dict(tables.schema.tables), []
    for name, rows in _tables_beside(tables) if train.any() else ():
        features = _cells(tables, name, rows[sample])
        reasons = {column: _how_it_tells(cells, form, y, train) for column, cells, form in features}
        # Where most columns are so, the unlabelled rows are simply those of which nothing is known.
        are_bare = 2 * list(reasons.values()).count(_FILLED_WITH_LABEL) > len(reasons)
        for column, reason in reasons.items():
            if (
                not reason
                or column in (*roles[name].keep, roles[name].time)
                or (are_bare and reason == _FILLED_WITH_LABEL)
            ):
                continue
            columns = roles[name].columns | {column: ColumnFormat(type="ignore", reason=reason)}
            roles[name] = roles[name].model_copy(update={"columns": columns})
            shown = column if name == tables.schema.main else f"{column} ({name})"
            notes.append(f"Column {shown!r} is left out: {reason}. If it is known beforehand, pass --keep '{column}'.")
    schema = tables.schema.model_copy(update={"tables": roles})
    return replace(tables, known=schema, schema=schema, notes=[*notes[:_MOST_NOTES], *tables.notes])


def telling_links(tables: MatchedTables, y: np.ndarray, train: np.ndarray) -> list[str]:
    """The link columns of the table to predict that are filled for one class alone, as that of a fraud's case is."""
    main, train = tables.schema.main, train & labelled(y)
    if y.ndim > 1 or y.dtype.kind == "f" or not train.any():
        return []
    classes = np.unique(y[train], return_inverse=True)[1]
    links = {
        name: rows for name, rows in tables.links.get(main, {}).items() if name not in tables.schema.tables[main].keep
    }
    return [name for name, rows in links.items() if _filling_tells(rows[train] >= 0, classes)]
