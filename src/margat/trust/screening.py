"""Looks for a plain graph's false edges before training, on evidence that edges which cross by nature can't give."""

from functools import partial

import numpy as np

from margat.features.encoded import EncodedDatabase
from margat.features.evidence import PairClues
from margat.features.topics import topics
from margat.trust.aside import SetAside
from margat.trust.witness import Witness, own_opinions

_MOST_MESSAGES = 30_000_000  # edges times classes; a larger graph is not screened
_SAMPLED_MESSAGES = 100_000  # likewise, for the first look
_TOPICS = 128
_FEWEST = 20  # nodes or edges on each side of a comparison
_SIGNIFICANT = 2.8  # standard errors
_CLEAR = 0.25  # a difference in the share of edges that stay within a class
_DOUBTFUL = 0.4  # an edge's chance of staying within a class
_TRUSTED = 0.9  # the same, for one at a training node once those are in doubt
_PLENTY = 8  # neighbours of the mean node. Without its training nodes' edges, Polblogs has 24, and Cora has 4.


def _is_clearly_less(first: np.ndarray, second: np.ndarray) -> bool:
    if min(len(first), len(second)) < _FEWEST:
        return False
    error = np.sqrt(first.var() / len(first) + second.var() / len(second))
    return bool(second.mean() - first.mean() > _SIGNIFICANT * error)


def _aimed_at_training(encoded: EncodedDatabase, witness: Witness) -> str | None:
    """Training and validation nodes are alike but for the split, so their edges should suit their labels alike."""
    receivers, heard = witness.receivers, ~witness.train[witness.senders]
    labels = witness.y[receivers]
    support = witness.beliefs(witness.train)[np.arange(len(labels)), labels]
    counts = np.bincount(receivers, heard, len(witness.y))
    means = np.bincount(receivers, support * heard, len(counts)) / counts.clip(1)
    train, val = (means[mask & (counts > 0)] for mask in (witness.train, witness.val))
    if not _is_clearly_less(train, val) or val.mean() < witness.shares @ witness.shares + _CLEAR:
        return None
    # Wrong training labels would explain that too, but not edges that look false whatever the labels.
    clues = PairClues.of(encoded, witness.senders.reshape(2, -1))
    signs = [clues.shared > 0, clues.paths > 0, *([clues.cosine] if encoded.database.x.shape[1] else [])]
    if not any(_is_clearly_less(each[witness.at_training], each[~witness.at_training]) for each in signs):
        return None
    return (
        f"Neighbours support a training node's label by {train.mean():.0%}, and a validation node's by "
        f"{val.mean():.0%}, so edges at training nodes look tampered with."
    )


def _spread_everywhere(encoded: EncodedDatabase, ends: np.ndarray, y: np.ndarray) -> str | None:
    """A forged edge seldom closes a triangle. Where classes mix by nature, they do so in triangles too."""
    ends = ends[:, (y[ends] >= 0).all(0)]
    within, closes = y[ends[0]] == y[ends[1]], PairClues.of(encoded, ends).shared > 0
    if not _is_clearly_less(within[~closes], within[closes]) or within[closes].mean() < within.mean() + _CLEAR:
        return None
    return (
        f"{within[closes].mean():.0%} of the edges in triangles stay within a class, and only "
        f"{within[~closes].mean():.0%} of the others, so many of those look false."
    )


def _clues(encoded: EncodedDatabase, ends: np.ndarray) -> np.ndarray:
    clues = PairClues.of(encoded, ends)
    columns = [np.ones(ends.shape[1]), *clues.of_structure()]
    if encoded.database.x.shape[1]:  # features made from the structure would vouch for any edge
        standard = (clues.cosine - clues.cosine.mean()) / (clues.cosine.std() + 1e-9)
        columns += [standard.clip(-3, 3), clues.cosine <= 0]
    return np.stack(columns, 1, dtype=np.float64)


def _unsupported_at_training(witness: Witness, clues: np.ndarray) -> np.ndarray:
    """Flags the edges at training nodes that it doesn't support. A clue may mean something else at those."""
    clues = np.c_[clues, clues * witness.at_training[:, None]]
    return witness.at_training & (witness.verdicts(clues, aimed=True) < _TRUSTED)


def screen(encoded: EncodedDatabase, y: np.ndarray, val: np.ndarray) -> SetAside | None:
    """`y` has the classes of the training nodes, and of those that `val` flags."""
    database, train = encoded.database, encoded.known_labels.shown
    classes = y[train].max() + 1
    y = np.where(y < classes, y, -1)
    proper = np.flatnonzero(database.edge_index[0] != database.edge_index[1])
    if not _FEWEST <= len(proper) <= _MOST_MESSAGES / classes:
        return None
    ends, val = database.edge_index[:, proper], val & ~train & (y >= 0)
    sample = ends[:, np.random.default_rng(0).permutation(len(proper))[: _SAMPLED_MESSAGES // classes]]
    x = topics(encoded, _TOPICS) if database.x.shape[1] else np.zeros((len(y), 1))
    witness_of = partial(Witness, opinions=own_opinions(x, y, train), y=y, train=train, val=val)
    isolates = False
    if evidence := _aimed_at_training(encoded, witness_of(sample)):
        at_training = train[ends].any(0)
        # An attacker can forge an edge's support too, so all of these go if the others are enough.
        isolates = bool(2 * np.count_nonzero(~at_training) >= _PLENTY * np.count_nonzero(~train))
        doubtful = at_training if isolates else _unsupported_at_training(witness_of(ends), _clues(encoded, ends))
    elif evidence := _spread_everywhere(encoded, sample, y):
        doubtful = witness_of(ends).verdicts(_clues(encoded, ends), aimed=False) < _DOUBTFUL
    else:
        return None
    flags = np.zeros(database.num_edges, bool)
    flags[proper[doubtful]] = True
    return SetAside.of(database, flags, evidence, isolates_training=isolates) if doubtful.any() else None
