"""Times whole processes beside their floors, with the kernels' cache warm, and the first use with it empty."""

import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import publish, timed
from question_data import RETAIL

FIRST_USE = """
import time, torch
from margat import nn
conv = nn.{layer}(64, 8, 8)
margin, start = nn.MarginLoss(conv), time.perf_counter()
out = conv(torch.randn(3000, 64), torch.randint(3000, (2, 10000))).sum()
(out + margin(torch.arange(3000) % 7) if "{layer}" == "CGATConv" else out).backward()
print(time.perf_counter() - start)
"""

MARGAT = [sys.executable, "-m", "margat"]
QUESTION = ("--time", "InvoiceDate", "--for-each", "CustomerID", "--predict", "count(*) = 0", "--within", "60d")


def python(script: str) -> list[object]:
    return [sys.executable, "-c", script]


def warm(folder: Path) -> dict[str, float]:
    """Each is the median of three rounds, in which the commands take turns."""
    timed([*MARGAT, "train", RETAIL, *QUESTION, "--model", "trees", "--out", folder / "trees"])
    commands = {
        "`--help`": [*MARGAT, "--help"],
        "Polars' start and read of `retail`": python(f"import polars; polars.read_parquet({str(RETAIL)!r})"),
        "importing the libraries of `inspect`": python("import numba, polars, pydantic, scipy.sparse, sqlglot, typer"),
        "`inspect` of a question on `retail`": [*MARGAT, "inspect", RETAIL, *QUESTION],
        "`predict` of it, by trees alone": [*MARGAT, "predict", folder / "trees", "--out", folder / "out.csv"],
        "importing PyTorch": python("import torch"),
        "`predict` on Cora": [*MARGAT, "predict", folder / "run", "--out", folder / "out.csv"],
    }
    rounds = [{name: timed(command).seconds for name, command in commands.items()} for _ in range(3)]
    return {name: median(each[name] for each in rounds) for name in commands}


def cold(folder: Path) -> dict[str, float]:
    train = [*MARGAT, "train", "cora", "--set", "epochs=2", "--overwrite", "--out", folder / "run"]
    first, second = (timed(train, {"NUMBA_CACHE_DIR": str(folder / "cache")}).seconds for _ in range(2))
    rows = {"compiling all that the default trains with on Cora": first - second}
    for layer in ("GATConv", "CGATConv"):
        process = timed(python(FIRST_USE.format(layer=layer)), {"NUMBA_CACHE_DIR": str(folder / layer)})
        rows[f"the first call of `{layer}`, with an empty cache"] = float(process.output)
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compiling = cold(Path(scratch))
        rows = warm(Path(scratch)) | compiling
    publish("startup", [{"work": name, "seconds": seconds} for name, seconds in rows.items()])
