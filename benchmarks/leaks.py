"""Trains the trees on public tables with and without their leaks, and shows which columns the warning names."""

import re
import warnings
from functools import partial

from harness import publish
from linked_data import flights, oulad

import margat

LATE = {"dep_delay": "3h"}
CASES = {
    "flights: `arr_delay`": flights,
    "the same, with `dep_delay` known after 3 hours": partial(flights, known_at=LATE),
    "the same, with no links": partial(flights, known_at=LATE, links=False),
    "oulad: `final_result`": oulad,
    "the same, with `--keep date_unregistration`": partial(oulad, keep="date_unregistration"),
}


def measure(case: str) -> dict[str, object]:
    graph = CASES[case]()
    estimator, metric = (margat.NodeClassifier, "accuracy") if graph.classes else (margat.NodeRegressor, "rmse")
    with warnings.catch_warnings(record=True, action="always") as caught:
        scores = estimator("trees").fit(graph).evaluate(graph)
    giveaways = " ".join(text.partition(" all but")[0] for each in caught if " all but" in (text := str(each.message)))
    return {
        "data": case,
        "metric": metric.replace("rmse", "RMSE"),
        "validation": scores["val"][metric],
        "test": scores["test"][metric],
        "named as a leak": ", ".join(f"`{name}`" for name in re.findall(r"'([^']+)'", giveaways)),
    }


if __name__ == "__main__":
    publish("leaks", list(map(measure, CASES)))
