"""False edges of several kinds, from which the audit learns what a false edge looks like."""

import numpy as np

from margat.analysis.graph_analysis import GraphAnalysis
from margat.database.noise import random_partners

KINDS = ("random", "crossing", "look-alike")
_CANDIDATES = 20


def draw_decoys(
    analysis: GraphAnalysis, originals: np.ndarray, kinds: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """`[2, decoys]`: for each of the `originals` a pair from its tables, of one of `KINDS`.

    A random one joins any two nodes. A crossing one leads from a busy node to one that seems of another class. A
    look-alike joins a node to the most similar of several such.
    """
    database = analysis.given
    ends = database.edge_index[:, originals]
    ends = ends if database.directed else np.where(random.random(len(originals)) < 0.5, ends, ends[::-1])
    first = np.where(kinds == KINDS.index("crossing"), ends[0], random_partners(database, ends[0], random))
    # In a collection, the second end must come from the first one's graph. Both stay in the original's.
    candidates = random_partners(database, np.repeat(ends[1], _CANDIDATES), random).reshape(len(first), _CANDIDATES)
    classes = analysis.beliefs.argmax(1)
    merit = np.where((kinds != KINDS.index("random"))[:, None], 4.0 * (classes[candidates] != classes[first, None]), 0)
    rows = np.flatnonzero(kinds == KINDS.index("look-alike"))
    merit[rows] += np.einsum("ik,ijk->ij", analysis.topics[first[rows]], analysis.topics[candidates[rows]])
    pairs = np.stack([first, candidates[np.arange(len(first)), merit.argmax(1)]])
    return np.where((ends == database.edge_index[:, originals]).all(0), pairs, pairs[::-1])
