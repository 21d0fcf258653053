"""The inputs of a run of format 2 or 3, which kept only the places of its features and links.

Its columns were in the order in which today's offers list them, but for the statistics that have been added since.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from margat._arrays import under
from margat.database.from_tables import links_among
from margat.database.links import Links
from margat.database.rows import NodeTable, Relation, Times
from margat.features.cells import Feature, array_features
from margat.features.encoder import Encoder
from margat.features.recent_rows import RowsRead
from margat.graph.topology import Topology
from margat.inputs.input import Input, as_json
from margat.inputs.offers import Offers, Path
from margat.tables.schemas.schema import Schema
from margat.targets.choice import target_of

_MOST_COLUMNS = 600
_STATISTICS = (
    "mean, least, greatest, sum, latest, at the last moment, recent mean, long mean, above mean, above latest, "
    "count, mean count, least count, greatest count, share of rows, different ends, active days, "
    "share of active days, rows per active day, different, span, gap, since first, since mean, since last, "
    "since 5th last, since 20th last, days since last, days since first, mean days between, spread of days between, "
    "days between last two, gaps since last, fading count, answer, answer so far, fading answer, answer before last, "
    "answer before last two, trend of answers, share of windows with rows, answer a year ago, answer among, "
    "share, recent share, number known"
)


def _links_of(schema: Schema) -> Links:
    """With no rows."""
    none, types = np.empty(0, np.int32), {name: place for place, name in enumerate(schema.node_tables)}
    no_rows: dict[str, Any] = {"ends": np.stack([none, none]), "rows": none, "lines": none}
    tables, relations = [], []
    for name, table in schema.tables.items():
        if name in types:
            dating = "first use" if table.values else "own" if table.time else "linked"
            tables.append(NodeTable(name, pl.Series(none), dating, table.asked))  # type: ignore[arg-type]
            for column, to in table.links.items():
                relations.append(
                    Relation(f"{name}.{column}", name, ("row", column), (types[name], types[to]), True, **no_rows)
                )
            continue
        first, second = table.links
        ends = types[table.links[first]], types[table.links[second]]
        oriented, times = table.directed or schema.directed or ends[0] != ends[1], Times.always(0)
        whole = Relation(name, name, (first, second), ends, oriented, **no_rows, times=times if table.time else None)
        kinds = [*table.edge_types, "any other" if "other" in table.edge_types else "other"]
        relations += [replace(whole, name=f"{name} ({kind})") for kind in kinds] if table.edge_type else [whole]
    return links_among(schema, tables, relations)


def _read_as_it_was(features: list[Feature], places: np.ndarray, *, skips_empty: bool) -> list[Feature]:
    chosen = []
    for feature in (features[place] for place in places):
        if feature.cell_place is not None:
            cell = replace(feature.cell, read="encoded" if skips_empty and feature.is_number else "imputed")
            feature = feature._replace(cell=cell)
        chosen.append(feature)
    return chosen


def _offers(
    state: dict[str, Any], schema: Schema | None, features: dict[str, list[Feature]], label_width: int
) -> Offers:
    reads_labels, in_order, plain, directed = state["manner"].tolist()
    if plain or schema is None:
        links = Links.of_plain_graph(Topology.of(np.empty((2, 0), np.int32), 1, directed=directed))
    else:
        links = _links_of(schema)
    own, *others = (state[f"chosen.{number}"] for number in range(len(under("chosen.", state))))
    summarised = {
        table: _read_as_it_was(each, places, skips_empty="paths" in state)  # format 2 took the median
        for (table, each), places in zip(features.items(), others, strict=False)
    }
    offers = target_of(schema).offers(links)
    label_filter = offers.filter_for_labels(have_times=True, in_order=in_order) if reads_labels else ""
    own_features = _read_as_it_was(next(iter(features.values())), own, skips_empty=False)
    return replace(offers, own=own_features, summarised=summarised, label_filter=label_filter, label_width=label_width)


def _of_their_time(inputs: list[Input]) -> list[Input]:
    statistics = _STATISTICS.split(", ")
    return [each for each in inputs if each.statistic in statistics]


def _paths(state: dict[str, Any], offers: Offers) -> list[Path]:
    indexes = offers.links.indexes
    if "paths" in state:
        return [(indexes[first], indexes[second]) for first, second in state["paths"].tolist()]
    paths: list[Path] = []  # format 2 took them in the schema's order, until the columns so far were too many
    for path in offers.paths():
        firsts = [link for link in indexes[: indexes.index(path[0]) + 1] if link.owner_type == 0]
        taken = [*map(offers.of_link, firsts), *map(offers.of_path, paths)]
        if sum(len(_of_their_time(each)) for each in taken) < _MOST_COLUMNS:
            paths.append(path)
    return paths


def _possible_features(state: dict[str, Any], encoder: Encoder | None) -> list[dict[str, list[Feature]]]:
    """Whether an array's features were numbers depended on its being dense, which was not saved."""
    if encoder is not None:
        return [encoder.features]
    width = 1 + max(int(places.max(initial=0)) for places in under("chosen.", state).values())
    edges = array_features("edges", width, are_numbers=True)
    return [{"nodes": array_features("nodes", width, are_numbers=dense), "edges": edges} for dense in (True, False)]


def with_inputs(
    state: dict[str, Any], schema: Schema | None, encoder: Encoder | None, label_width: int
) -> dict[str, Any]:
    """A predictor's state in today's form."""
    if "manner" not in state:  # it reads no inputs
        return state
    for features in _possible_features(state, encoder):
        offers = _offers(state, schema, features, label_width)
        paths = _paths(state, offers)
        inputs = _of_their_time(offers.core() if "core_only" in state else offers.inputs(paths))
        if "widths" in state and len(state["typical"]) == len(offers.own):  # a network that had no trees
            inputs = offers.of_own_row()
        if len(inputs) == len(state["typical"]):
            return state | _descriptions(state, inputs, offers, paths)
    raise ValueError("its inputs don't suit its tables")


def _descriptions(state: dict[str, Any], inputs: list[Input], offers: Offers, paths: list[Path]) -> dict[str, Any]:
    added: dict[str, Any] = {"inputs": as_json(inputs)}
    if "widths" in state:
        return added | {"rows": as_json(offers.rows_read(paths), RowsRead)}
    if "core_only" in state:  # it was kept as a forest of no trees
        return added | {"base": state["forest.base"]}
    return added
