"""Audits the edges of a database by the doubt in the rows that they were made of. It reads no label and no model."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from margat import _workers
from margat.database import Database
from margat.database.merging import rows_by_kind
from margat.targets.choice import target_of
from margat.trust.judge import NO_SIGN, LinkJudge

_CHUNK = 1 << 18  # rows
_WORTH_A_REASON = 0.1  # a doubt


class Verdict(NamedTuple):
    """On the edges of one kind."""

    edges: np.ndarray
    suspicion: np.ndarray
    share: float  # that look like decoys
    is_telling: bool  # whether those can be called false
    reasons: pl.Series | None = None


def is_judged_by_rows(database: Database, edges: np.ndarray) -> np.ndarray:
    """Flags all but the edges that join two undated rows to predict, of which the model knows more."""
    are_dated = target_of(database.schema).asked_at(database.examples()) is not None
    return are_dated | (database.edge_index[:, edges].max(0) >= database.num_nodes)


def _chunks(values: np.ndarray) -> list[np.ndarray]:
    return np.split(values, range(_CHUNK, len(values), _CHUNK)) if len(values) else []


def _doubts(database: Database, judge: LinkJudge, rows: np.ndarray) -> list[np.ndarray]:
    return [judge.doubt(database, rows)]


def _judged(database: Database, judge: LinkJudge, rows: np.ndarray, edges: np.ndarray) -> Verdict:
    """An edge is false only if all of its rows are, so the least doubted speaks for it."""
    parts = _workers.in_turns(_chunks(rows), partial(_doubts, database, judge))
    doubts = np.concatenate([part for (part,) in parts])
    order = np.lexsort((doubts, edges))
    speakers = order[np.diff(edges[order], prepend=-1) != 0]
    rows, doubts = rows[speakers], doubts[speakers]
    reasons = pl.repeat(NO_SIGN, len(rows), eager=True)
    for part in _chunks(np.flatnonzero(doubts > _WORTH_A_REASON)):
        reasons = reasons.scatter(part, pl.Series(judge.reasons(database, rows[part]), dtype=pl.String))
    return Verdict(edges[speakers], doubts, judge.share, judge.is_telling, reasons)


def judged_by_rows(database: Database, edges: np.ndarray, told: dict[str, LinkJudge], seed: int) -> dict[int, Verdict]:
    """These edges by their kinds, less the kinds that have too few rows.

    A link whose doubts the model is `told` shows those. Its share is measured anew, since it may have been mended.
    """
    if not len(edges):
        return {}
    chosen = np.zeros(database.num_edges, bool)
    chosen[edges] = True
    judges, result = dict[str, LinkJudge | None](), dict[int, Verdict]()
    for kind, (relation, rows, of_rows) in enumerate(rows_by_kind(database.links, database.topology)):
        if not (kept := chosen[of_rows]).any():
            continue
        if relation.name not in judges:
            link = next(each for each in database.links.indexes if each.relation is relation)
            judges[relation.name] = LinkJudge.fit(database, link, seed)
        if (judge := judges[relation.name]) is not None:
            verdict = _judged(database, told.get(relation.name, judge), rows[kept], of_rows[kept])
            result[kind] = verdict._replace(share=judge.share, is_telling=judge.is_telling)
    return result
