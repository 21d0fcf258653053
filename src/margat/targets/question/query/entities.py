"""Which entities a query asks about: those that exist by its time, and that `--active-within` and `--where` keep."""

from sqlglot import exp

from margat.inputs.query import terms
from margat.inputs.query.clock import Times, latest
from margat.inputs.query.groups import Totals
from margat.inputs.query.steps import column, seen_as
from margat.inputs.query.tables import Row
from margat.inputs.query.terms import Term, aggregate, all_of, call, coalesce, descending, is_filled, over
from margat.tables.names import find
from margat.tables.schemas.asking import Aggregate
from margat.targets.question import sql
from margat.targets.question.query.cells import KeyOfEntity, PastCells
from margat.targets.question.query.present import QuestionTables


def _existing(tables: QuestionTables, hint: str) -> Row:
    name = tables.question.entities
    if not tables.schema.tables[name].values:
        row = tables.rows(name, hint)
        if row.roles.time:
            row.step.where(row.times.known < tables.now(row.step))
        return row
    uses = tables.first_uses(name, "known", as_given=True)
    assert uses is not None
    step = tables.statement.step(hint, uses)
    step.where(column("first_use", uses.name) < tables.now(step))
    return KeyOfEntity(name, step, uses.name, tables=tables, value=column("used_key", uses.name))


def _past_rows(tables: QuestionTables, counted: Aggregate, entity: Row) -> tuple[Row, Term, Term]:
    """An aggregate's rows that were known by then, the key of their entity, and the entity's own such key."""
    row = near = tables.rows(counted.table, f"past {counted.table}")
    times: list[Times] = [row.times]
    for link in counted.path[:-1]:
        near = near.linked(link)
        times.append(near.times)
    link = find(list(near.roles.links), counted.path[-1]) or ""
    row.step.where(all_of(latest(*times).known < tables.now(row.step), is_filled(near.given_link(link))))
    return row, near.given_link(link), entity.key(near.roles.refers_to.get(link))


def _is_active(tables: QuestionTables, entity: Row) -> Term:
    question, found = tables.question, []
    for counted in question.active_in:
        row, key, own_key = _past_rows(tables, counted, entity)
        row.step.where(row.times.at >= tables.span_before(row.step, question.active_span, "activity"))
        active = row.step.group_by(key, "active key")
        alias = entity.step.join(row.step, lambda alias: seen_as(active, alias).eq(own_key))  # noqa: B023
        found.append(is_filled(seen_as(active, alias)))
    return terms.any_of(*found)


def _picked(function: str, row: Row, key: Term, value: Term, entity: Row, own_key: Term) -> Term:
    """Ties fall by value, so that the order of the rows changes nothing."""
    step = row.step
    key, value = step.add(key, "entity key"), step.add(value, "picked value")
    if function == "mode":
        order = [descending(step.add(over(aggregate("COUNT", value), [key, value]), "times seen")), value]
    else:
        order = [row.times.at, value] if function == "first" else [descending(row.times.at), descending(value)]
    rank = step.add(over(call("ROW_NUMBER"), [key], order), "pick order")
    alias = entity.step.join(step, lambda alias: all_of(seen_as(key, alias).eq(own_key), seen_as(rank, alias).eq(1)))
    return seen_as(value, alias)


def _past_aggregate(tables: QuestionTables, counted: Aggregate, call_: sql.Call, entity: Row) -> Term:
    row, key, own_key = _past_rows(tables, counted, entity)
    cells = PastCells(tables, row)
    row.step.where(cells.of(call_.condition))
    if counted.picks:
        return _picked(counted.function, row, key, cells.of(call_.value), entity, own_key)
    totals = Totals(row.step, row.step.add(key, "entity key"), entity.step, own_key, f"{row.step.name} totals")
    value = None if call_.value is None else row.step.add(cells.of(call_.value), "its value")
    if counted.function == "distinct":
        total = aggregate("COUNT", exp.Distinct(expressions=[value]))
    else:
        total = aggregate(counted.function.upper(), value)
    total = totals.of(total, f"{counted.function} so far")
    return coalesce(total, 0) if counted.adds_up else total


def entities_asked(tables: QuestionTables, hint: str) -> Row:
    question, entity = tables.question, _existing(tables, hint)
    if question.active_within is not None:
        entity.step.where(_is_active(tables, entity))
    if question.where is not None:
        parsed = sql.parse_where(question.where)
        pairs = zip(question.where_aggregates, parsed.calls, strict=True)
        totals = [_past_aggregate(tables, counted, call_, entity) for counted, call_ in pairs]
        entity.step.where(PastCells(tables, entity).of(parsed.whole, lambda node: totals[parsed.place_of(node)]))
    return entity
