"""Links on published splits, beside a peer: scores, and CPU seconds on one thread. And the audit of `geo-matches`.

pip install implicit
python benchmarks/links.py [DATA,...]
"""

import sys
import time
import warnings
from typing import Any

import link_peers
import polars as pl
import torch
from harness import publish
from link_data import CASES, Lists, score_of
from linked_data import TABLES
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits
from trials import finished, mean_text, once

import margat

SEEDS = {"uci": 3, "lastfm": 3, "retail": 3}  # the others have 5
PUBLISHED = {
    "usair": "96.6, SEAL",
    "pb": "94.7, SEAL",
    "power": "87.6, SEAL",
    "cora": "89.7, NCNC",
    "citeseer": "93.5, NCNC",
    "pubmed": "81.3, NCNC",
    "uci": "95.8, DyGFormer",
    "lastfm": "26.2, LightGCN++",
}


def measure(data: str, model: str, seed: int) -> dict[str, Any]:
    case, start = CASES[data](seed), time.process_time()
    if model == "peer":
        result = (link_peers.least_squares if isinstance(case, Lists) else link_peers.encoder_scores)(case, seed)
        return {"measure": case.measure, "seconds": time.process_time() - start, "score": case.score(result)}
    fitted = margat.LinkPredictor(seed=seed).fit(case.graph)
    return {"measure": case.measure, "seconds": time.process_time() - start, "score": score_of(fitted, case)}


def audit(seed: int) -> dict[str, float]:
    folder = TABLES / "geo-matches"
    graph = margat.read_graph(folder / "nodes.parquet", folder / "edges.parquet", predict_links=True)
    truth = pl.read_parquet(folder / "verdicts.parquet").cast({"source": str, "target": str})
    start = time.process_time()
    model = margat.LinkPredictor(seed=seed).fit(graph)
    scores = {"CPU seconds": time.process_time() - start}
    for name, reviewed in (("no verdicts", None), ("100 verdicts", truth.sample(100, seed=seed))):
        rest = model.audit(graph, reviewed).filter(pl.col("false").is_null()).join(truth, on=["source", "target"])
        scores[name] = 100 * roc_auc_score(rest["false_right"], rest["suspicion"])
    return scores


if __name__ == "__main__":
    torch.set_num_threads(1)
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    margat.LinkPredictor(epochs=1).fit(CASES["cora"](0).graph)  # compile the kernels first
    for data in sys.argv[1].split(",") if len(sys.argv) > 1 else CASES:
        for model in ("default", "peer") if data != "uci" else ("default",):
            for seed in range(SEEDS.get(data, 5)):
                once("links", measure, data=data, model=model, seed=seed)
    for seed in range(5):
        once("link-audit", audit, seed=seed)
    rows, table = finished("links"), []
    for data in (data for data in CASES if data in rows["data"]):
        ours, theirs = (rows.filter(data=data, model=model) for model in ("default", "peer"))
        table.append(
            {
                "data": data,
                "measure": ours["measure"][0],
                "margat": mean_text(ours["score"], 1),
                "peer": mean_text(theirs["score"], 1),
                "published": PUBLISHED.get(data, ""),
            }
        )
    publish("links", table)
    audits = finished("link-audit").drop("seed")
    publish("link-audit", [{name: mean_text(audits[name], 1) for name in audits.columns}])
