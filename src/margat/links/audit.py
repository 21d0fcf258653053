"""Ranks the existing links by how likely they are to be false, with no labels, or with a person's verdicts on a few.

Each kind of evidence becomes a normal score. True links tend to stand high on all kinds at once, and false ones low, so
the kinds are weighed by how well they agree with the rest.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit, ndtri
from scipy.stats import rankdata

from margat._progress import step
from margat.database import Examples
from margat.links import inputs as topics
from margat.links.columns import ALL_COLUMNS
from margat.links.scorer import Scorer

_CHUNK = 60_000
_DOUBTED_FROM, _STEEPNESS = 1.5, 2.5  # deviations below the usual link, at which the suspicion is one half
_TELLING = 0.75  # deviations, from which a kind of evidence is given as a reason
_FOR_TREES = 30  # verdicts, from which the trees have half their say
_FOLDS = 5


class Evidence(NamedTuple):
    values: np.ndarray  # NaN where there is none
    low: str  # in words
    high: str | None = None  # given only where it is open which way is suspect


def _of_structure(scorer: Scorer, pairs: Examples) -> list[Evidence]:
    """Each link is hidden in turn. An end with no other link says nothing, nor does a loop."""
    graph = scorer.graph.only(np.ones(len(pairs), bool))
    reader, parts = replace(scorer.reader, graph=graph), []
    wanted = (topics.SIMILAR, "items") if graph.has_two_tables else (topics.SHARED, "jaccard")
    for chunk in np.array_split(np.arange(len(pairs)), 1 + len(pairs) // _CHUNK):
        found = reader.of_structure(replace(pairs[chunk], time=None))
        is_alone = found[topics.SOURCE, "links"] + found[topics.POPULAR, "links"] == 0
        parts.append(np.where(is_alone | graph.is_loop[chunk], np.nan, found[wanted]))
    words = "few similar sources have this target" if graph.has_two_tables else "its ends share few of their neighbours"
    return [Evidence(np.concatenate(parts), words)]


def _of_columns(scorer: Scorer, pairs: Examples) -> list[Evidence]:
    likeness = scorer.reader.columns.likeness(*pairs.ends)
    if 1 < len(likeness) <= 8:  # each column is there by itself
        del likeness[ALL_COLUMNS]
    return [
        Evidence(values, f"its ends differ in {name.replace(ALL_COLUMNS, 'their columns')}")
        for name, values in likeness.items()
    ]


def _of_own_columns(scorer: Scorer, *, quoting: bool) -> list[Evidence]:
    """Each is the mean over a link's rows."""
    graph, database = scorer.graph, scorer.graph.database
    rows = database.links.relations[0]
    if (values := database.links.values.get(rows.table)) is None:
        return []
    places = graph.places_of(*rows.ends)
    linked, places = rows.rows[places >= 0], places[places >= 0]
    values = values[linked]
    words = [(f"its feature {number} is low", f"its feature {number} is high") for number in range(values.shape[1])]
    for feature in database.encoder.features[rows.table] if database.encoder else ():
        if feature.cell.part in ("category", "word"):
            name = str(feature.cell) if quoting else f"{feature.cell.column}: a certain value"
            words[feature.place] = f"it lacks {name}", f"it has {name}"
        else:
            words[feature.place] = f"its {feature.cell} is low", f"its {feature.cell} is high"
        if feature.cell.part == "cell" and feature.kind == "number":
            values[np.isnan(database.links.cells[rows.table][linked, feature.cell_place]), feature.place] = np.nan
    with np.errstate(invalid="ignore"):
        means = [np.bincount(places, np.nan_to_num(each)) / np.bincount(places, ~np.isnan(each)) for each in values.T]
    return [Evidence(mean, *each) for mean, each in zip(means, words, strict=True)]


def _normal_scores(values: np.ndarray) -> np.ndarray:
    scores, present = np.zeros(len(values)), ~np.isnan(values)
    scores[present] = ndtri((rankdata(values[present]) - 0.5) / present.sum())
    return scores - scores.mean() * present


def _weights(scores: np.ndarray, has_a_way: np.ndarray) -> np.ndarray:
    """The loadings on one common factor. Evidence that has a way may not count against it."""
    spreads = scores.std(0).clip(1e-9)
    agreement = scores.T @ scores / len(scores) / np.outer(spreads, spreads)
    np.fill_diagonal(agreement, 0)
    weights = has_a_way.astype(float)
    for _ in range(50):
        pulled = weights + agreement @ weights
        weights = np.where(has_a_way, pulled.clip(0), pulled) / np.abs(pulled).max()
    return weights


def _mostly_false_from(logits: np.ndarray, is_false: np.ndarray) -> float:
    """The least of these reviewed links' logits from which most are false, even if one more were true; or infinity."""
    order = np.lexsort((~is_false, logits))
    fit = isotonic_regression(is_false[order].astype(float))
    starts = fit.blocks[:-1]
    is_mostly_false = fit.x[starts] * fit.weights / (fit.weights + 1) > 0.5
    return float(logits[order][starts[is_mostly_false]].min(initial=np.inf))


@dataclass(frozen=True)
class LinkAudit:
    """Of each of the graph's distinct links."""

    evidence: list[Evidence]
    scores: np.ndarray  # [links, evidence]
    weights: np.ndarray

    @classmethod
    def of(cls, scorer: Scorer, *, quoting: bool) -> "LinkAudit":
        links = scorer.graph.links
        pairs = Examples.of_pairs(links.ends[0], links.ends[1], None if links.times is None else links.times.at)
        with step("Weighing the links"):
            evidence = [Evidence(scorer.logits(pairs), "the model would not expect it")]
            evidence += _of_structure(scorer, pairs) + _of_columns(scorer, pairs)
            evidence += _of_own_columns(scorer, quoting=quoting)
        scores = np.column_stack([_normal_scores(each.values) for each in evidence])
        return cls(evidence, scores, _weights(scores, np.array([each.high is None for each in evidence])))

    def _learned(
        self, prior: np.ndarray, places: np.ndarray, is_false: np.ndarray, asked: np.ndarray, seed: int
    ) -> np.ndarray:
        """The logits of the links that are `asked`, from verdicts on those at `places`."""
        from sklearn.ensemble import ExtraTreesClassifier
        from sklearn.linear_model import LogisticRegression

        raw = np.column_stack([each.values for each in self.evidence])
        x = np.column_stack([prior, self.scores, np.isnan(raw), np.nan_to_num(raw)])
        few = x[:, : 1 + len(self.evidence)]
        # Two made-up verdicts say what the evidence alone does, so that a few of one kind can't reverse it.
        ends = few[[prior.argmax(), prior.argmin()]]
        linear = LogisticRegression().fit(np.vstack([few[places], ends]), np.r_[is_false, True, False])
        if is_false.all() or not is_false.any():
            return linear.decision_function(few[asked])
        trees = ExtraTreesClassifier(200, random_state=seed % 2**31).fit(x[places], is_false)
        say = 0.5 * len(places) / (len(places) + _FOR_TREES)
        by_trees = logit(trees.predict_proba(x[asked])[:, 1].clip(0.005, 0.995))
        return (1 - say) * linear.decision_function(few[asked]) + say * by_trees

    def suspicion(self, places: np.ndarray, is_false: np.ndarray, seed: int) -> np.ndarray:
        """With verdicts on the links at `places`, it is above one half only where most links like it proved false.

        People review the top of the list, and a model of those verdicts alone would take most of the rest for false.
        """
        total = self.scores @ self.weights
        prior = _STEEPNESS * (-total / max(total.std(), 1e-9) - _DOUBTED_FROM)
        if not len(places):
            return expit(prior)
        held_out, folds = np.empty(len(places)), np.arange(len(places)) % _FOLDS
        for fold in np.unique(folds):
            held = folds == fold
            held_out[held] = self._learned(prior, places[~held], is_false[~held], places[held], seed)
        logits = self._learned(prior, places, is_false, np.arange(len(prior)), seed)
        even_odds = min(_mostly_false_from(held_out, is_false), logits.max())
        suspicion = expit(logits - max(0, even_odds))
        suspicion[places] = is_false
        return suspicion

    def reasons(self) -> pl.Series:
        """The two kinds of evidence that tell most against each link."""
        against = np.where(-self.scores * np.sign(self.weights) > _TELLING, -self.scores * self.weights, 0)
        words = pl.Series(
            [each.low if weight >= 0 else each.high for each, weight in zip(self.evidence, self.weights, strict=True)]
        )
        ranked = np.argsort(-against, 1, kind="stable")[:, :2].T
        parts = {
            str(rank): words.gather(kinds).set(pl.Series(against[np.arange(len(kinds)), kinds] == 0), None)
            for rank, kinds in enumerate(ranked)
        }
        joined = pl.DataFrame(parts).select(pl.concat_str(pl.all(), separator="; ", ignore_nulls=True))
        return joined.to_series().replace("", "nothing speaks against it")
