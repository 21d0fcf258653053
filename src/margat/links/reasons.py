"""Why a pair scores as it does: a sentence for each topic that raises its score, the strongest first."""

import numpy as np

from margat.database import Examples
from margat.links import inputs as topics
from margat.links.graph import LinkGraph, Views
from margat.links.inputs import Inputs
from margat.links.scorer import Scorer
from margat.links.walks import HUB

_LEAST_EFFECT, _MOST_REASONS = 0.05, 3  # in the logit
_ALIKE = 0.3  # a cosine from which two cells are called alike
_CHUNK = 20_000


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"


def _among(graph: LinkGraph, nodes: np.ndarray) -> str:
    named = " and ".join(name[:80] for name in graph.names(nodes[:2]).cast(str))
    return f", among them {named}" if len(nodes) > 2 else f": {named}"


def _neighbours(graph: LinkGraph, view: Views) -> np.ndarray:
    others = graph.index.earlier(view.nodes, view.times).others
    return np.unique(others[others != view.hidden[0]])


def shared_neighbours(graph: LinkGraph, source: Views, target: Views) -> str | None:
    shared = np.intersect1d(_neighbours(graph, source), _neighbours(graph, target))
    rarest = shared[np.argsort(graph.index.count_before(shared, np.full(len(shared), source.times[0])), kind="stable")]
    return f"shares {counted(len(shared), 'neighbour')}{_among(graph, rarest)}" if len(shared) else None


def _own_past(graph: LinkGraph, source: Views, target: Views) -> str | None:
    assert graph.events is not None and graph.events.times is not None
    found, asked, sentences = graph.event_index.earlier(source.nodes, source.times), graph.asked, []
    rows = np.unique(found.rows[found.others == target.nodes[0]])
    is_sent = (graph.events.ends[0, rows] == source.nodes[0]) | (not graph.links.oriented)
    for verb, chosen in (("linked to it", rows[is_sent]), ("had a link from it", rows[~is_sent])):
        if len(chosen):
            often = f"on {counted(len(chosen), 'day')}" if asked.burst == asked.day else counted(len(chosen), "time")
            age = asked.length_text(source.times[0] - graph.events.times.at[chosen].max(), rounded=True)
            sentences.append(f"{verb} {often}, last {age} ago")
    return ", and ".join(sentences) or None


def _longer_paths(graph: LinkGraph, source: Views, target: Views, distance: float) -> str | None:
    theirs = _neighbours(graph, target)
    theirs = theirs[theirs != source.nodes[0]][-4 * HUB :]
    found = graph.index.earlier(theirs, np.full(len(theirs), source.times[0]))
    is_shared = np.isin(found.others, _neighbours(graph, source)) & (found.others != target.nodes[0])
    counts = np.bincount(found.owners[is_shared], minlength=len(theirs))
    similar = theirs[np.argsort(-counts / np.sqrt(np.diff(found.pointer)), kind="stable")[: np.count_nonzero(counts)]]
    if len(similar):
        return f"is linked to {counted(len(similar), 'other')} with links in common{_among(graph, similar)}"
    return f"is {distance:.0f} steps away" if distance > 2 else None


def _alike(values: dict[str, float]) -> str | None:
    cosines = {name.removeprefix("like in "): value for name, value in values.items() if name.startswith("like in ")}
    if alike := sorted((name for name in cosines if cosines[name] > _ALIKE), key=lambda name: -cosines[name]):
        named = [name for name in alike if name != "all columns"]
        return f"is alike in {' and '.join(named[:2])}" if named else "has similar columns"
    if values["near and own"] > _ALIKE:
        return "has columns like those of the source's other links"
    return "is linked to others with columns like the source's" if values["links of alike nodes"] > 0 else None


def _popular(graph: LinkGraph, span: float, values: dict[str, float], usual: dict[str, float]) -> str | None:
    name, when = "links", ""
    if graph.dated:
        name = f"events {len(graph.indexes_by_way) - 1} in span 1"
        when = f" in the last {graph.asked.length_text(span, rounded=True)}"
    if values[name] <= usual[name]:
        return None
    return f"has {counted(values[name], 'link')}{when} (usually {usual[name]:,.0f})"


def _effects(scorer: Scorer, inputs: Inputs) -> dict[str, np.ndarray]:
    """By topic: how far its inputs alone raise the logit above that of a random pair of the same source."""
    of_topic = np.array([topic for topic, _ in inputs.names])

    def with_only(topic: str) -> np.ndarray:
        kept = (of_topic == topic) | (of_topic == topics.SOURCE)
        return scorer.of_inputs(inputs._replace(x=np.where(kept, inputs.x, scorer.ranker.usual)))

    plain = with_only(topics.SOURCE)
    return {topic: with_only(topic) - plain for topic in dict.fromkeys(of_topic.tolist()) if topic != topics.SOURCE}


def _of_pair(scorer: Scorer, topic: str, source: Views, target: Views, inputs: Inputs, pair: int) -> str | None:
    graph = scorer.graph
    places = {name: place for place, (each, name) in enumerate(inputs.names) if each == topic}
    values, usual = (
        {name: float(row[place]) for name, place in places.items()} for row in (inputs.x[pair], scorer.ranker.usual)
    )
    if topic == topics.PAST:
        return _own_past(graph, source, target)
    if (is_loop := source.nodes[0] == target.nodes[0]) or topic == topics.ITSELF:
        return "is the source itself" if is_loop and topic == topics.ITSELF else None
    if topic == topics.SHARED:
        return shared_neighbours(graph, source, target)
    if topic == topics.SIMILAR:
        return _longer_paths(graph, source, target, values["distance"])
    return _alike(values) if topic == topics.ALIKE else _popular(graph, scorer.reader.spans[1], values, usual)


def reasons_for(scorer: Scorer, pairs: Examples) -> list[str]:
    reasons = []
    for start in range(0, len(pairs), _CHUNK):
        some = pairs[np.arange(start, min(len(pairs), start + _CHUNK))]
        inputs, views = scorer.reader.inputs(some), scorer.graph.views(some)
        effects = _effects(scorer, inputs)
        for pair in range(len(some)):
            source, target = (each.take(slice(pair, pair + 1)) for each in views)
            ranked = sorted(((effect[pair], topic) for topic, effect in effects.items()), reverse=True)
            found = [
                _of_pair(scorer, topic, source, target, inputs, pair)
                for effect, topic in ranked
                if effect > _LEAST_EFFECT
            ]
            reasons.append("; ".join(list(filter(None, found))[:_MOST_REASONS]) or "nothing speaks for it")
    return reasons
