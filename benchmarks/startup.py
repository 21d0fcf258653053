"""Times whole commands, with the kernels' cache warm, beside Polars' start and read of the same file."""

import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import publish, timed
from question_data import RETAIL

MARGAT = [sys.executable, "-m", "margat"]
QUESTION = ("--time", "InvoiceDate", "--for-each", "CustomerID", "--predict", "count(*) = 0", "--within", "60d")
LABEL = ("--label", "Quantity", "--type", "Quantity=number", "--time", "InvoiceDate", "--link", "CustomerID")
PEER = "Polars' start and read of `retail`"

# What `inspect` can't do without: the libraries, and for a question's answers and rules, DuckDB and a first kernel.
READ = f"import polars; polars.read_parquet({str(RETAIL)!r})"
LIBRARIES = f"{READ}; import joblib, numba, rich.console, scipy.sparse, typer; from pydantic import BaseModel"
ENGINES = """
import duckdb, pyarrow, sqlglot.dialects.duckdb
from numba.core.registry import cpu_target
duckdb.connect()
cpu_target.target_context.refresh()
"""


def python(script: str) -> list[object]:
    return [sys.executable, "-c", f"import gc; gc.disable()\n{script}\ngc.freeze()"]


def measure(folder: Path) -> dict[str, float]:
    """Each is the median of three rounds, in which the commands take turns."""
    timed([*MARGAT, "train", RETAIL, *QUESTION, "--out", folder / "question"])
    timed([*MARGAT, "train", "cora", "--set", "epochs=2", "--out", folder / "cora"])
    commands = {
        "`--help`": [*MARGAT, "--help"],
        PEER: [sys.executable, "-c", READ],
        "The same, importing the libraries of `inspect`": python(LIBRARIES),
        "`inspect` of a label on `retail`, with `--time` and `--link`": [*MARGAT, "inspect", RETAIL, *LABEL],
        "Those libraries, and starting DuckDB and Numba": python(LIBRARIES + ENGINES),
        "`inspect` of a question on `retail`": [*MARGAT, "inspect", RETAIL, *QUESTION],
        "`predict` of it": [*MARGAT, "predict", folder / "question", "--out", folder / "out.csv"],
        "Importing PyTorch": [sys.executable, "-c", "import torch"],
        "`predict` on Cora": [*MARGAT, "predict", folder / "cora", "--out", folder / "out.csv"],
    }
    rounds = [{name: timed(command).seconds for name, command in commands.items()} for _ in range(3)]
    return {name: median(each[name] for each in rounds) for name in commands}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        times = measure(Path(scratch))
    rows = [{"work": name, "seconds": each, "times Polars'": each / times[PEER]} for name, each in times.items()]
    publish("startup", rows)
