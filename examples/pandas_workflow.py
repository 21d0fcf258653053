"""From two pandas frames to predictions, reasons and suspect links. The data is synthetic."""

import numpy as np
import pandas as pd

import margat

random = np.random.default_rng(0)
team = random.integers(3, size=600)
people = pd.DataFrame(
    {
        "id": [f"p{number}" for number in range(600)],
        "hours": random.normal(38 + 3 * team, 4),
        "office": random.choice(["north", "south"], 600),
        "team": np.array(["design", "sales", "support"])[team],
    }
)
people.loc[400:, "team"] = None  # the ones to predict
pairs = random.integers(600, size=(7000, 2))
pairs = pairs[(team[pairs[:, 0]] == team[pairs[:, 1]]) | (random.random(7000) < 0.05)]
emails = pd.DataFrame(people["id"].to_numpy()[pairs], columns=["source", "target"])

graph = margat.read_graph(people, emails, label="team")
model = margat.NodeClassifier().fit(graph)

people["predicted"] = np.array(model.classes)[model.predict(graph)]
print(people.tail())
print(f"Test accuracy: {model.evaluate(graph)['test']['accuracy']:.3f}")
print(model.explain(graph, "p599").select("neighbour", "prediction", "effect", "weight"))
print(pd.DataFrame(model.audit(graph).head().to_dicts())[["source", "target", "suspicion"]])
