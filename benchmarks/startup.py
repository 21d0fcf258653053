"""Times whole processes: `margat predict` with a warm cache, and the first use with an empty one."""

import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import publish, timed

FIRST_USE = """
import time, torch
from margat import nn
conv = nn.{layer}(64, 8, 8)
margin, start = nn.MarginLoss(conv), time.perf_counter()
out = conv(torch.randn(3000, 64), torch.randint(3000, (2, 10000))).sum()
(out + margin(torch.arange(3000) % 7) if "{layer}" == "CGATConv" else out).backward()
print(time.perf_counter() - start)
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder, margat = Path(scratch), [sys.executable, "-m", "margat"]
        train, cold = (
            [*margat, "train", "cora", "--overwrite", "--out", folder / "run"],
            {"NUMBA_CACHE_DIR": str(folder / "cache")},
        )
        first, warm = (timed([*train, "--set", "epochs=2"], cold).seconds for _ in range(2))
        predict = [*margat, "predict", folder / "run", "--out", folder / "out.csv"]
        pairs = [
            (timed(predict, cold).seconds, timed([sys.executable, "-c", "import torch"]).seconds) for _ in range(5)
        ]
        ours, bare = map(median, zip(*pairs, strict=True))
        rows = {"import torch": bare, "margat predict on Cora": ours, "predict, beyond import torch": ours - bare}
        rows["compiling all that the default preset trains with"] = first - warm
        for layer in ("GATConv", "CGATConv"):
            script = [sys.executable, "-c", FIRST_USE.format(layer=layer)]
            rows[f"first call of {layer}, with an empty cache"] = float(
                timed(script, {"NUMBA_CACHE_DIR": str(folder / layer)}).output
            )
        rows["margat train cora, whole process"] = timed(train, cold).seconds
        pubmed = [*margat, "train", "pubmed", "--out", folder / "pubmed"]
        rows["margat train pubmed, whole process"] = timed(pubmed, cold).seconds
    publish("startup", [{"measure": name, "seconds": seconds} for name, seconds in rows.items()])
