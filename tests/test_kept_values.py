"""Training works each input out once, predicting only those that it needs, and neither changes a value."""

from collections import Counter

import numpy as np
import pytest
from helpers import small_graph

from margat import NodeClassifier, read_graph
from margat.datasets.example import orders
from margat.inputs import compute, evaluation
from margat.inputs.kept import keeping_values

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")

ORDERS = orders(120)
ASK = {"time": "placed", "for_each": "customer", "predict": "count(*) = 0", "within": "30d"}


@pytest.fixture
def worked_out(monkeypatch):
    """The database, the inputs and the rows of each chunk."""
    chunks, of_chunk = [], evaluation._Evaluation.of_chunk

    def spy(self, inputs, examples):
        chunks.append((self.database, inputs, examples.rows))
        return of_chunk(self, inputs, examples)

    monkeypatch.setattr(evaluation._Evaluation, "of_chunk", spy)
    return chunks


def test_training_works_out_no_value_twice_and_gives_the_model_that_it_would_without_keeping(worked_out, monkeypatch):
    def most_repeats():
        counts = Counter((db, each, row) for db, inputs, rows in worked_out for each in inputs for row in rows[::20])
        return max(counts.values())

    graph = read_graph(ORDERS, **ASK)
    model = NodeClassifier().fit(graph)
    assert most_repeats() == 1
    worked_out.clear()
    monkeypatch.setattr("margat.inputs.kept._MOST_VALUES", 0)
    other = NodeClassifier().fit(graph)
    assert most_repeats() > 1
    np.testing.assert_allclose(model.predict_table(ORDERS)["p_true"], other.predict_table(ORDERS)["p_true"], 1e-6)


def test_a_label_that_is_hidden_later_is_in_no_kept_value():
    graph = small_graph()
    run = NodeClassifier("trees").fit(graph)._run
    (encoded, examples), inputs = run.read(graph), run.blend.offered_inputs
    fewer = encoded.known_labels.hiding(examples.rows[::2])
    with keeping_values():
        before = compute(inputs, encoded.database, examples, encoded.known_labels)
        after = compute(inputs, encoded.database, examples, fewer)
    np.testing.assert_array_equal(after, compute(inputs, encoded.database, examples, fewer))
    assert not np.array_equal(before, after, equal_nan=True)


def test_a_questions_chunks_share_out_the_entities_and_give_the_values_of_one_pass(worked_out, monkeypatch):
    graph = read_graph(ORDERS, **ASK)
    run = NodeClassifier().fit(graph)._run
    (encoded, examples), inputs = run.read(graph, scoring=True), run.blend.offered_inputs
    whole = compute(inputs, encoded.database, examples)
    worked_out.clear()
    monkeypatch.setattr(evaluation, "_CHUNK", len(examples) // 5)
    np.testing.assert_array_equal(compute(inputs, encoded.database, examples), whole)
    entities = run.target.entities_of(encoded.database, examples)
    assert len(worked_out) >= 5
    assert sum(len(set(entities[rows])) for *_, rows in worked_out) < len(set(entities)) + len(worked_out)


def test_the_network_has_only_the_inputs_that_it_reads_worked_out(worked_out, monkeypatch):
    monkeypatch.setattr("margat.models.history._SUMMARIES", 3)
    model = NodeClassifier("cgat", epochs=1).fit(read_graph(ORDERS, **ASK))
    network, (encoded, examples) = model._run.blend.members[0].copies[0], model._run.read(ORDERS)
    reader = network.reader
    expected = reader.cells(compute(reader.inputs, encoded.database, examples))
    worked_out.clear()
    for ours, theirs in zip(reader.all_cells(encoded, examples), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    ((_, inputs, _),) = worked_out
    assert len(inputs) <= 4 + len(reader.own.places) < len(reader.inputs)  # with the rule that it begins from
