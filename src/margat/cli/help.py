"""The example that ends each command's `--help`."""

_QUESTION = '--time placed --for-each customer --predict "count(*) = 0" --within 30d'
EXAMPLES = {
    "demo": "--out shop",
    "inspect": "payments.csv --label fraud --link card --time ts",
    "train": f"orders.csv {_QUESTION} --out churn",
    "tune": "cora --trials 20 --out run",
    "backtest": f"orders.csv {_QUESTION}",
    "predict": "run --out predictions.csv",
    "recommend": "run --top 5 --reasons --out next.csv",
    "review": "run --top 50 --out queue.csv",
    "evaluate": "run --recall 0.9",
    "explain": "run --node a5",
    "audit": "run --out suspect-links.csv",
    "report": "run --out report.html",
    "embed": "run --out vectors.parquet",
    "inputs": "churn --out inputs.parquet",
    "serve": "run --port 8000",
    "convert": f"orders.parquet {_QUESTION} --out store",
    "reproduce": "classification --out results",
}
