"""Trains the default preset on the linked data sets of `linked_data.py`. Name some of them to renew only those."""

import json
import sys

from harness import HERE, publish
from linked_data import LINKED

import margat

RESULTS = HERE / "results" / "linked-tables.json"


def measure(name: str) -> dict[str, object]:
    read, metric = LINKED[name]
    graph = read()
    scores = margat.NodeClassifier(seed=0).fit(graph).evaluate(graph)
    return {
        "data": name,
        "metric": {"roc_auc": "ROC AUC", "pr_auc": "PR AUC"}.get(metric, metric),
        "validation, %": 100 * scores["val"][metric],
        "test, %": 100 * scores["test"][metric],
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or LINKED:
        row = measure(name)
        stored = json.loads(RESULTS.read_text())["rows"] if RESULTS.exists() else []
        rows = {each["data"]: each for each in [*stored, row]}
        publish("linked-tables", [rows[each] for each in LINKED if each in rows])
