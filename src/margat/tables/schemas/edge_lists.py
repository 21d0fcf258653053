"""Lists of edges. Programs name their columns freely, so they are looked for in each file, by any saved name first."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from margat.tables.columns.ids import check_no_total, id_text, ids_of_matrix_rows, match_edges
from margat.tables.columns.labels import Labels
from margat.tables.names import END_NAMES, USUAL_NAMES, find, key
from margat.tables.schemas import chunks
from margat.tables.schemas.draft import Draft
from margat.tables.schemas.options import Options
from margat.tables.schemas.roles import end_columns, id_column, says_directed
from margat.tables.schemas.schema import TableSchema
from margat.tables.table import Table


def role_options(roles: Mapping[str, TableSchema], edge_list: str) -> Options:
    """The options that name these roles."""
    nodes = next(iter(roles.values()))
    source, target = [end or None for end in roles[edge_list].links] or (None, None)
    return Options(
        id=nodes.id, label=nodes.label, split=nodes.split, source=source, target=target, graph_id=nodes.graph_id
    )


def _allowing_usual_names(options: Options, nodes: Table, edges: Table) -> Options:
    """A role that training found under a usual name may now come under another, as `class` for `label`."""
    sources, targets = zip(*END_NAMES, strict=True)
    usual = {**USUAL_NAMES, "source": sources, "target": targets}
    for role, names in usual.items():
        table = edges if role in ("source", "target") else nodes
        value = getattr(options, role)
        name = value[0] if role == "label" and len(value) == 1 else value
        if isinstance(name, str) and key(name) in names and find(table.columns, name) is None:
            options = replace(options, **{role: getattr(Options(), role)})
    return options


def name_ends(draft: Draft, name: str) -> None:
    """Find the columns of the ends, of the ids that those name, and of the graphs."""
    options, edges = draft.options, draft.tables[name]
    if draft.given.chunked:
        draft.every_row = chunks.role_columns(draft.tables[draft.main], options)
    nodes = draft.all_rows(draft.main)
    ends = end_columns(edges, options, nodes, draft.notes)
    some_ends = pl.concat([id_text(edges, end).head(50_000) for end in ends])
    graph_id = find(nodes.columns, options.graph_id) if options.graph_id else None
    draft.update(draft.main, id=id_column(nodes, options, some_ends, draft.notes), graph_id=graph_id)
    draft.update(name, links=dict.fromkeys(ends, draft.main), graph_id=graph_id and find(edges.columns, graph_id))


def rename_roles(draft: Draft, name: str) -> None:
    """The saved roles become options, so that the user's own overrule them."""
    saved = _allowing_usual_names(role_options(draft.roles, name), draft.tables[draft.main], draft.tables[name])
    draft.options = draft.options.over(saved)
    draft.update(draft.main, label=[], split=None)
    name_ends(draft, name)


def match_edge_list(draft: Draft, name: str) -> None:
    """An edge to an unknown id is refused, or dropped whole."""
    edges, ends, notes = draft.tables[name], list(draft.roles[name].links), draft.notes
    keys = draft.ids[draft.main] if draft.graph_keys is None else draft.graph_keys
    within = None if draft.graph_keys is None else draft.roles[name].graph_id
    end_keys = [id_text(edges, end, within) for end in ends]
    if edges.matrix_rows and (row_ids := ids_of_matrix_rows(edges, keys, notes)) is not None:
        end_keys = [row_ids.gather(edges.values(end) - 1) for end in ends]
    if says_directed(edges) and not draft.options.directed:
        notes.append(f"{edges.name} calls its edges directed, but they go both ways unless you pass --directed.")
    nodes, column = draft.all_rows(draft.main), draft.roles[draft.main].id or ""
    pairs, kept = match_edges(nodes, column, keys, edges, end_keys, draft.options.drop_unknown_edges, notes)
    if not kept.all():
        edges = edges.holding(edges.frame.filter(kept))
    if draft.given.chunked:  # nothing reads the ends' ids again, and they are a third of all that is held
        edges = replace(edges, frame=edges.frame.drop(pl.selectors.by_name(ends)))
        draft.given = replace(draft.given, tables=draft.given.tables | {name: edges})
    draft.tables[name] = draft.whole[name] = edges
    draft.links[name] = dict(zip(ends, pairs, strict=True))


def check_no_row_of_sums(draft: Draft, labels: Labels | None) -> None:
    for name in (name for name, roles in draft.roles.items() if roles.edge_list):
        ends = draft.links[name].values()
        check_no_total(draft.all_rows(draft.main), draft.ids[draft.main], ends, labels.y if labels else None)
