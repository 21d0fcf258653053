"""The sentence about what a network draws from an example's linked rows, beyond all summaries of them."""

import numpy as np

from margat.analysis.peers import Peers
from margat.analysis.wording import Told, Wording
from margat.database import Database, Examples
from margat.database.index import Found
from margat.inputs.book import Row
from margat.inputs.facts import MOST_CITED
from margat.inputs.label_words import of_class
from margat.inputs.reach import distinct_ends, first_rows
from margat.inputs.words import Sentence, figure, with_usual
from margat.tasks import Numbers

_MOST_LINKED = 100_000  # rows, whose predictions are worked out for a sentence about them
_TOPIC = "links"
_VAGUE = Told(Sentence("what the network reads in its linked rows, taken together"), _TOPIC, [])


def neighbours_of(database: Database, examples: Examples) -> Found:
    """The rows to predict that each is linked to, and may see."""
    links = [link for link in database.links.indexes_from(0) if link.other_type == 0]
    found, none = [first_rows(link, examples) for link in links], np.empty(0, np.int64)
    owners = np.concatenate([none, *(each.owners for each in found)])
    others = np.concatenate([none, *(each.others for each in found)])
    order = np.argsort(owners, kind="stable")
    joined = Found(np.searchsorted(owners[order], np.arange(len(examples) + 1)), order, others[order])
    return distinct_ends(joined.only(joined.others != examples.rows[joined.owners]))


def _decided(wording: Wording, rows: np.ndarray) -> np.ndarray:
    """`[rows, classes]`, or a column of numbers."""
    task, known = wording.task, wording.predictions
    decided = task.decide(wording.run.predict(wording.encoded, rows) if known is None else known[rows])
    return decided[:, None] if isinstance(task, Numbers) else task.label_memberships(decided).astype(float)


def _of_neighbours(
    wording: Wording, nodes: np.ndarray, values: np.ndarray, usual: float, toward: int, effect: float
) -> Told | None:
    """`values` are their predicted numbers, or whether each is predicted to be of the class."""
    if not len(nodes) or (values.mean() - usual) * effect <= 0:
        return None
    noun, counts = wording.neighbour_noun, (int(values.sum()), len(nodes))
    if isinstance(wording.task, Numbers):
        mean = figure(float(values.mean()))
        sentence = with_usual(f"the mean prediction for {noun.all} is {mean}", mean, figure(usual))
    else:
        sentence = of_class(wording.case, toward, noun, counts, usual, words="predicted to be")
    order = np.argsort(-values * effect, kind="stable")
    cited = nodes[order[(values[order] - usual) * effect > 0][:MOST_CITED]]
    return sentence and Told(sentence, _TOPIC, [Row(node) for node in cited.tolist()])


def of_links(
    wording: Wording, examples: Examples, toward: np.ndarray, effects: np.ndarray, peers: Peers
) -> list[Told | None]:
    """It tells of the neighbours' predictions, if those point the way of the effect."""
    database, told = wording.database, list[Told | None]()
    counts = (np.diff(first_rows(link, examples).pointer) for link in database.links.indexes_from(0))
    vague = [_VAGUE if count else None for count in sum(counts, np.zeros(len(examples)))]
    found = neighbours_of(database, examples)
    nodes, places = found.distinct_others
    if not 0 < len(nodes) <= _MOST_LINKED:
        return vague
    decided, usual = _decided(wording, nodes)[places], _decided(wording, peers.examples.rows).mean(0).tolist()
    for place, (number, effect) in enumerate(zip(toward.tolist(), effects.tolist(), strict=True)):
        span = slice(found.pointer[place], found.pointer[place + 1])
        plain = _of_neighbours(wording, found.others[span], decided[span, number], usual[number], number, effect)
        told.append(plain or vague[place])
    return told
