"""The user says whether a label such as `unknown` or -1 is one."""

import numpy as np
import polars as pl
import pytest
from helpers import command

from margat import MargatError, NodeClassifier, NodeRegressor, read_graph

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")


def labelled(labels):
    return pl.DataFrame({"id": range(10 * len(labels)), "label": labels * 10, "size": range(10 * len(labels))})


@pytest.mark.parametrize(
    "labels", [["unknown", "fraud", "fine"], ["Not_Labeled", "a", "b", "c"], [-1, 0, 1], [-999, 1, 2], [99, 1, 2]]
)
def test_a_class_that_may_mean_unlabelled_is_settled_either_way(labels):
    rows, word = labelled(labels), str(labels[0])
    with pytest.raises(MargatError, match=f"--missing-label '{word}'.*--type 'label=category'"):
        NodeClassifier().fit(read_graph(rows))
    assert (read_graph(rows, missing_label=word).y < 0).tolist() == (rows["label"] == labels[0]).to_list()
    model = NodeClassifier("trees").fit(read_graph(rows, types={"label": "category"}))
    assert set(model.classes) == set(map(str, labels)) and len(model.predict(read_graph(rows))) == len(rows)


def test_only_a_label_that_stands_apart_is_asked_about(tmp_path):
    for labels in ([-1, 1], [-2, -1, 0, 1, 2], ["fraud", "unknown"], ["none", "mild", "severe"], [97, 98, 99]):
        assert len(NodeClassifier("trees").fit(read_graph(labelled(labels))).classes) == len(labels)
    labelled([-1, 0, 1]).write_csv(tmp_path / "rows.csv")
    result = command("train", "--nodes", tmp_path / "rows.csv", "--model", "trees", "--out", tmp_path / "run")
    assert result.status == 2 and "--missing-label" in result.err


def test_a_mark_among_numbers_to_predict_is_asked_about():
    rows = pl.DataFrame({"id": range(60), "label": np.r_[np.arange(50) * 1.37, [-999] * 10]})
    with pytest.raises(MargatError, match=r"--missing-label '-999'.*--type 'label=number'"):
        NodeRegressor().fit(read_graph(rows))
    assert np.isnan(read_graph(rows, missing_label="-999").y).sum() == 10


def test_rows_of_zeros_among_single_labels_are_asked_about():
    rows = pl.DataFrame({"id": range(30), "cat": [1, 0, 0] * 10, "dog": [0, 1, 0] * 10})
    with pytest.raises(MargatError, match="10 have only zeros"):
        NodeClassifier().fit(read_graph(rows, label=["cat", "dog"]))
    assert read_graph(rows, label=["cat", "dog"], types={"cat": "labels"}).y[2].tolist() == [0, 0]
