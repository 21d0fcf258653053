"""Why a node got its prediction: which links, which of its own columns, and which summaries of its surroundings."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from margat._progress import step
from margat.analysis.effects import Removal, outputs_without
from margat.analysis.wording import Wording, title_of, topic_of
from margat.features.cells import Feature
from margat.features.text import is_piece, letters_of
from margat.graph.topology import Topology
from margat.inputs.book import Row
from margat.inputs.facts import Case
from margat.models.predictor import EdgeWeights, LocalView
from margat.models.readings import Reading
from margat.run.local import LocalModel
from margat.run.run import Prepared, Run
from margat.tasks import Numbers

_WORK = 3_000_000  # for one node's explanation
_NODE_COST = 2000  # the work of finding a node's surroundings, however small
_FEWEST_REMOVED, _MOST_REMOVED = 4, 200
_MOST_FEATURES, _MOST_REASONS, _MOST_LINKS = 10, 8, 3
_SLIGHT = 0.02  # of the largest effect

Margin = Callable[[np.ndarray], float]


class Reason(NamedTuple):
    text: str
    effect: float
    topic: str  # the column, summary or kind of link that it is about
    rows: list[Row]  # that it cites


@dataclass
class Explanation:
    node: int
    outputs: np.ndarray
    margin: Margin  # the number whose changes are the effects
    edges: EdgeWeights
    read: np.ndarray  # flags the neighbours whose labels the model read
    effects: np.ndarray  # of each edge; NaN for the loop, and where it was not measured
    features: list[tuple[Feature, float]] = field(default_factory=list)  # the first of a column or word, and its effect
    readings: list[Reading] = field(default_factory=list)
    own: float = 0.0  # the Shapley value of the node's features
    others: float = 1.0  # and that of all other nodes'


def _whole_word(piece: Feature, present: list[Feature]) -> Feature:
    """The word that a piece of a word was cut from, if that is `present`. Any other feature stands for itself."""
    if piece.cell.part != "word" or not is_piece(term := str(piece.cell.value)):
        return piece
    for other in present:
        is_word = other.cell.part == "word" and other.cell.column == piece.cell.column
        if is_word and not is_piece(word := str(other.cell.value)) and letters_of(term) in word:
            return other
    return piece


def _own_features(effects: np.ndarray, features: list[Feature]) -> list[tuple[Feature, float]]:
    """Summed by column or word."""
    present = [features[place] for place in np.flatnonzero(effects[: len(features)])]
    totals, firsts = defaultdict[str, float](float), dict[str, Feature]()
    for feature in present:
        credited = _whole_word(feature, present)
        totals[title_of(credited)] += float(effects[feature.place])
        firsts.setdefault(title_of(credited), credited)
    ranked = sorted(totals.items(), key=lambda item: -abs(item[1]))
    return [(firsts[title], effect) for title, effect in ranked[:_MOST_FEATURES]]


def _shares(view: LocalView, margin: Margin) -> tuple[float, float]:
    """The Shapley values of two players: the node's features, and everyone else's."""
    players = ((True, True), (True, False), (False, True), (False, False))
    both, alone, absent, neither = (margin(view.outputs(*present)) for present in players)
    return (both - absent + alone - neither) / 2, (both - alone + absent - neither) / 2


def _mean_weights(topology: Topology, node: int, attention: np.ndarray | None = None) -> EdgeWeights:
    """From the `attention` of a whole prediction. Without any, all edges weigh the same."""
    pointer, sources = topology.neighbours.arrays()
    row = slice(pointer[node], pointer[node + 1])
    count = row.stop - row.start
    weights = (np.full(count, 1 / count, np.float32) if attention is None else attention[row])[None, :, None]
    notes = ["Trees have no attention: they read summaries, in which all neighbours weigh the same."]
    kept = np.ones(weights.shape, bool)
    return EdgeWeights(sources[row], weights, kept, topology.edge_ids[row], notes if attention is None else [])


class Explainer:
    """Work is counted in nodes and rows, over all the copies of a node's surroundings that are predicted."""

    def __init__(self, run: Run, prepared: Prepared, quoted: set[tuple[str, str]] | None = None) -> None:
        """See `RowBook` for `quoted`."""
        encoded = prepared.encoded
        self.run, self.encoded, self.task, self.topology = run, encoded, run.task, encoded.topology
        self.model, self.wording = LocalModel(run, encoded), Wording(prepared, run.task, quoted)

    def _begun(self, node: int, outputs: np.ndarray, toward: int | None, edges: EdgeWeights) -> Explanation:
        @cache
        def prediction() -> np.ndarray:
            return self.task.predictions(outputs[None])[0]

        def margin(varied: np.ndarray) -> float:
            return self.task.margin(varied, prediction(), toward)

        count = len(edges.sources)
        return Explanation(node, outputs, margin, edges, np.zeros(count, bool), np.full(count, np.nan))

    def outline(self, node: int, outputs: np.ndarray, attention: np.ndarray | None) -> Explanation:
        """With only the edges' weights, from a prediction of the whole graph. The node may be of any table."""
        edges = _mean_weights(self.topology, node, attention)
        return self._begun(node, outputs[min(node, len(outputs) - 1)], None, edges)

    def _viewed(self, node: int, outputs: np.ndarray, toward: int | None, work: int, *, shares: bool) -> Explanation:
        """With all but the edges' effects."""
        view = self.run.blend_for(self.encoded.examples(np.array([node]))).local_view(self.encoded, node, work)
        found = self._begun(node, outputs, toward, view.edge_weights() or _mean_weights(self.topology, node))
        direction = self.task.margin_slopes(outputs, self.task.predictions(outputs[None])[0], toward)
        predicted = (found.edges.sources < self.encoded.database.num_nodes) & (found.edges.sources != node)
        found.read[predicted] = view.reads_labels_of(found.edges.sources[predicted])
        found.readings = view.readings(direction)
        if not self.wording.features:
            found.edges.notes.append("The nodes have no features of their own.")
            return found
        found.features = _own_features(view.feature_effects(direction), self.wording.features)
        if shares:
            found.own, found.others = _shares(view, found.margin)
        return found

    def _removals(self, found: Explanation, work: int, fewest: int) -> list[Removal]:
        """Of the neighbours that weigh most, as many as `work` allows."""
        node, edges, topology = found.node, found.edges, self.topology
        around = self.model.around(np.array([node]))
        heaviest = np.argsort(-edges.weights.mean((0, 2)), kind="stable")
        direct: dict[int, bool] = {}
        for place in heaviest[edges.sources[heaviest] != node]:
            kind = None if topology.edge_type is None else topology.kinds[topology.edge_type[edges.edge_ids[place]]]
            neighbour = int(edges.sources[place])
            direct[neighbour] = direct.get(neighbour, False) or kind is None or not kind.shortcut
        count = int(np.clip(work // around.size, fewest, _MOST_REMOVED))
        return [Removal(node, around, other, not is_direct) for other, is_direct in list(direct.items())[:count]]

    def _measure(self, planned: list[tuple[Explanation, list[Removal]]]) -> None:
        after = iter(outputs_without(self.model, [removal for _, removals in planned for removal in removals]))
        for found, removals in planned:
            for removal in removals:
                effect = found.margin(found.outputs) - found.margin(next(after))
                found.effects[found.edges.sources == removal.neighbour] = effect

    def measure_in_full(self, explanations: list[Explanation], work: int) -> None:
        """The edges' effects as one node's explanation has them, from the first node on, until `work` is spent."""
        planned = []
        for found in explanations:
            if work <= 0:
                break
            if found.node < self.encoded.database.num_nodes:
                planned.append((found, self._removals(found, _WORK, _FEWEST_REMOVED)))
                work -= _NODE_COST + sum(removal.around.size for removal in planned[-1][1])
        self._measure(planned)

    def explain(
        self, nodes: np.ndarray, outputs: np.ndarray, *, toward: int | None = None, work: int | None = None
    ) -> list[Explanation]:
        """`outputs` are the nodes' own. Effects are `toward` a class, or else toward what each node is predicted to be.

        `work` bounds what each node may cost, and then the Shapley values are left out.
        """
        pairs = zip(nodes.tolist(), outputs, strict=True)
        explanations = []
        with step("Finding reasons", len(nodes)) as progress:
            for node, each in pairs:
                explanations.append(self._viewed(node, each, toward, work or _WORK, shares=work is None))
                progress.done += 1
        for found in explanations if work is None else ():
            self.measure_in_full([found], _WORK)
        self._measure([(found, self._removals(found, work, 0)) for found in explanations] if work else [])
        return explanations

    def _of_links(self, explanation: Explanation) -> list[Reason]:
        edges, effects, book = explanation.edges, explanation.effects, self.wording.book
        measured = np.flatnonzero(~np.isnan(effects))
        measured = measured[np.unique(edges.sources[measured], return_index=True)[1]]  # one for all its kinds
        if explanation.readings and not self.run.target.names_links:
            return []
        if explanation.readings:  # which say what it is about a shop or a device that counts; its link says nothing
            measured = measured[~np.isin(edges.sources[measured], book.parents_of(explanation.node))]
        measured = measured[np.argsort(-np.abs(effects[measured]))[:_MOST_LINKS]]
        texts = self.wording.links(edges.edge_ids[measured], edges.sources[measured], explanation.read[measured])
        kinds = self.encoded.database.edges.origins(edges.edge_ids[measured]).get("link", ["edges"] * len(texts))
        return [
            Reason(
                text,
                float(effects[place]),
                "links" if kind == "edges" else f"links in {kind}",
                [book.node(int(edges.sources[place]))],
            )
            for text, place, kind in zip(texts, measured, kinds, strict=True)
        ]

    def _of_columns(self, explanation: Explanation) -> list[Reason]:
        topics: dict[str, tuple[Feature, float]] = {}
        for feature, effect in explanation.features:
            first, total = topics.get(topic_of(feature), (feature, 0.0))
            topics[topic_of(feature)] = first, total + effect
        reasons: dict[str, Reason] = {}  # the words of a column that is not quoted all read the same, and are one
        for feature, effect in topics.values():
            if feature.cell.part == "meaning":
                text, rows = self.wording.similar_rows(explanation.node, feature)
            else:
                text, rows = str(self.wording.feature(explanation.node, feature)), []
            earlier = reasons[text].effect if text in reasons else 0
            reasons[text] = Reason(text, effect + earlier, feature.cell.title, rows)
        return list(reasons.values())

    def _of_summaries(self, explanation: Explanation) -> list[Reason]:
        """Those that come to the same words, as all do where there are no rows, are one."""
        example, reasons = self.encoded.examples(np.array([explanation.node])), dict[str, Reason]()
        case = Case(self.wording.book, self.task, self.encoded.known_labels, example)
        strongest = sorted(explanation.readings, key=lambda each: -abs(each.effect))[: _MOST_REASONS + 4]
        for input, topic, value, usual, effect in strongest:
            fact = input.about(case, value, usual)
            sentence = input.sentence(fact)
            earlier = reasons.get(sentence.fact) or Reason("", 0, topic, input.rows(fact))
            text = max(str(sentence), earlier.text, key=len)
            reasons[sentence.fact] = earlier._replace(text=text, effect=earlier.effect + effect)
        return list(reasons.values())

    def reasons(self, explanation: Explanation) -> list[Reason]:
        """The strongest first, whether for or against."""
        reasons = self._of_links(explanation) + self._of_columns(explanation) + self._of_summaries(explanation)
        reasons.sort(key=lambda reason: -abs(reason.effect))
        return [each for each in reasons[:_MOST_REASONS] if abs(each.effect) > _SLIGHT * abs(reasons[0].effect)]


def neighbour_order(run: Run, explanation: Explanation) -> np.ndarray:
    """The edges that most support the prediction, then those that were not measured, by weight, and the loop last."""
    edges = explanation.edges
    # For a number, a pull down matters as much as a pull up.
    influence = np.abs(explanation.effects) if isinstance(run.task, Numbers) else explanation.effects
    keys = (-edges.weights.mean((0, 2)), -np.nan_to_num(influence, nan=-np.inf), edges.sources == explanation.node)
    return np.lexsort(keys)
