"""The rows that a link leads to, as a step of a query."""

from collections.abc import Callable

from margat.features.cells import Cell
from margat.inputs.query import readings
from margat.inputs.query.cells import cell_of, label_of
from margat.inputs.query.clock import NO_TIMES, latest
from margat.inputs.query.groups import Reached
from margat.inputs.query.steps import column
from margat.inputs.query.tables import Row, Tables
from margat.inputs.query.terms import TRUE, NotInSqlError, Term, aggregate, coalesce, double, term, when
from margat.inputs.schema_links import Link


def cells_of(other: Row, edge: Row | None = None) -> Callable[[Cell], Term]:
    def cell(wanted: Cell) -> Term:
        if wanted.part in ("label", "labelled"):
            return label_of(other, wanted)
        return cell_of(edge if edge is not None and wanted.table == edge.table else other, wanted)

    return cell


def refers_to(tables: Tables, link: Link) -> str | None:
    """The column by which the link's rows name their owner, if that is not its id."""
    roles = tables.schema.tables[link.table]
    return tables.schema.tables[roles.late_of or link.table].refers_to.get(link.to_owner or "")


def _is_of_type(edge: Row, link: Link) -> Term:
    roles = edge.roles
    if link.edge_type is None or roles.edge_type is None or link.step.merged:
        return TRUE
    kind = edge.read(edge.tables.trained.spelled(edge.table, roles.edge_type), readings.key_text)
    if link.edge_type < len(roles.edge_types):
        return kind.eq(roles.edge_types[link.edge_type])
    return ~coalesce(kind.isin(*roles.edge_types), False) if roles.edge_types else TRUE


def _both_ways(edge: Row, ends: tuple[Term, Term]) -> tuple[Term, Term]:
    """Each row comes twice, with its ends swapped the second time."""
    if edge.roles.refers_to:
        raise NotInSqlError(f"the undirected links of {edge.table} by another column than the id")
    statement = edge.step.statement
    sides = [statement.step(hint, None) for hint in ("as given", "swapped")]
    for side in sides:
        side.put("is_swapped", term(side is sides[1]))
    is_swapped = column("is_swapped", edge.step.join(statement.union("both ways", sides)))
    return when(is_swapped, ends[1], ends[0]), when(is_swapped, ends[0], ends[1])


def _distinct_edges(link: Link, edge: Row, ends: tuple[Term, Term], hint: str) -> Reached:
    """A plain graph's: repeats are one edge with the means of their cells, and no node is its own neighbour."""
    pairs, tables = edge.step, edge.tables
    pairs.where(ends[0].neq(ends[1]))
    key, other_key = pairs.group_by(ends[0], "owner key"), pairs.group_by(ends[1], "other key")
    other = tables.named(tables.statement.step(hint, pairs), link.other, other_key, None, link.other)
    other.step.where(other.exists)

    def cell(wanted: Cell) -> Term:
        if wanted.table != edge.table:
            return cells_of(other)(wanted)
        return pairs.add(double(aggregate("AVG", cell_of(edge, wanted))), str(wanted))

    return Reached(key, other, NO_TIMES, cell)


def reached_by(tables: Tables, link: Link, hint: str, *, in_time: bool) -> Reached:
    """Of a link that may lead to many. `in_time`, a row is as late as the row at its other end."""
    assert link.to_owner is not None
    row = tables.rows(link.table, hint)
    if link.to_other is None:
        if link.step.merged:
            row.step.where(row.link(link.to_owner).neq(row.key()))
        return Reached(row.link(link.to_owner), row, row.times, cells_of(row))
    row.step.where(_is_of_type(row, link))
    ends = row.link(link.to_owner), row.link(link.to_other)
    if link.step.direction == "both":
        ends = _both_ways(row, ends)
    if link.step.merged:
        return _distinct_edges(link, row, ends, hint)
    other = tables.named(row.step, link.other, ends[1], row.roles.refers_to.get(link.to_other), link.other)
    row.step.where(other.exists)
    times = row.times if row.roles.time else NO_TIMES
    if in_time or times.are_lacking:
        times = latest(times, other.times)
    return Reached(ends[0], other, times, cells_of(other, row))
