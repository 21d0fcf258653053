"""What a node's neighbours are like, by their columns."""

from typing import Any

import numpy as np

from margat._jit import jit
from margat._threads import in_threads
from margat.database.index import visible_end
from margat.links.graph import LinkGraph, Views
from margat.links.nearest import dot_of_rows, unit_rows
from margat.links.walks import last_links, walker_for

PARTS = ("own", "near", "far", "all")  # a node's vector, its neighbours', theirs, and the sum of the three
_NEAR, _FAR = 64, 12  # links that are followed from a node, for each


def profiles(graph: LinkGraph, vectors: np.ndarray, views: Views) -> np.ndarray:
    """`[views, PARTS, width]`, each of unit length or 0."""
    sums = np.zeros((len(views.nodes), len(PARTS), vectors.shape[1]), np.float32)
    sums[:, 0] = vectors[views.nodes]
    in_threads(_add_neighbours, len(views.nodes), graph.arrays[0], vectors, views, sums, per_thread=500)
    sums[:, 3] = unit_rows(sums[:, :3]).sum(1)
    return unit_rows(sums)


def cosines(
    sources: np.ndarray, targets: np.ndarray, source_places: np.ndarray, target_places: np.ndarray
) -> np.ndarray:
    """`[pairs, PARTS, PARTS]`, between the profiles at these places."""
    out = np.empty((len(source_places), len(PARTS), len(PARTS)), np.float32)
    flat = (each.reshape(-1, each.shape[2]) for each in (sources, targets))
    in_threads(_cosines, len(out), *flat, source_places, target_places, out)
    return out


def neighbours(graph: LinkGraph, views: Views, count: int) -> np.ndarray:
    """`[views, 1 + count]`: each node, its last few neighbours, and then -1."""
    out = np.full((len(views.nodes), 1 + count), -1, np.int32)
    out[:, 0] = views.nodes
    if count:
        in_threads(_neighbours, len(out), graph.arrays[0], views, out)
    return out


@jit
def _neighbours(first: int, last: int, links: Any, views: Any, out: Any) -> None:
    for view in range(first, last):
        walker = walker_for(links, views.nodes[view], views.times[view], views.hidden[view])
        end, slot = visible_end(links.pointer, links.known, walker.source, walker.time), 1
        start, skipped, _ = last_links(links, walker, walker.source, end, out.shape[1] - 1)
        for node in links.others[start:end]:
            if node != skipped:
                out[view, slot], slot = node, slot + 1


@jit
def _add_neighbours(first: int, last: int, links: Any, vectors: Any, views: Any, sums: Any) -> None:
    for view in range(first, last):
        walker = walker_for(links, views.nodes[view], views.times[view], views.hidden[view])
        end = visible_end(links.pointer, links.known, walker.source, walker.time)
        (start, skipped, _), followed = last_links(links, walker, walker.source, end, _NEAR), 0
        for place in range(end - 1, start - 1, -1):
            node = links.others[place]
            if node == skipped:
                continue
            stop = visible_end(links.pointer, links.known, node, walker.time)
            begin, _, degree = last_links(links, walker, node, stop, _FAR)
            weight, followed = np.float32(1 / np.sqrt(degree)), followed + 1
            for column in range(vectors.shape[1]):
                sums[view, 1, column] += weight * vectors[node, column]
            for far in range(begin, stop if followed <= _FAR else begin):
                other, share = links.others[far], weight / np.float32(stop - begin)
                for column in range(vectors.shape[1] * (other != walker.source)):
                    sums[view, 2, column] += share * vectors[other, column]


@jit
def _cosines(
    first: int, last: int, sources: Any, targets: Any, source_places: Any, target_places: Any, out: Any
) -> None:
    parts = out.shape[1]
    for pair in range(first, last):
        for ours in range(parts):
            for theirs in range(parts):
                row, other = source_places[pair] * parts + ours, target_places[pair] * parts + theirs
                out[pair, ours, theirs] = dot_of_rows(sources, row, targets, other)
