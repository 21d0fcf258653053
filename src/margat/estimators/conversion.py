"""`convert`."""

from pathlib import Path
from typing import Any

from margat.errors import MargatError
from margat.estimators.base import FilePath
from margat.estimators.estimator import NodeEstimator
from margat.reading import sources, store, table_stores
from margat.reading.dataset import Dataset
from margat.reading.graph import Graph, ReadGraph
from margat.run.run import Run
from margat.tables.schemas.options import Options


def convert(
    nodes: Any = None,
    edges: Any = None,
    *,
    out: FilePath,
    like: NodeEstimator | None = None,
    append: bool = False,
    **options: Any,
) -> Graph:
    """Write a store to the folder `out`, and return its graph.

    Give a `Graph`, or the arguments of `read_graph`, whose node features then need not fit the memory.
    `like` is the trained model that is to predict the store. For a question, the store holds the tables themselves.
    With `append`, `nodes` are new rows for such a store: a table, or a dictionary or a folder of them.
    """
    if append:
        table_stores.append(Path(out), nodes, options.get("encoding"))
        return ReadGraph(sources.infer({"store": out}, Options(), 0))
    store.check_free(Path(out))
    run = None if like is None else like._run
    if isinstance(nodes, Graph):
        if edges is not None or options:
            raise MargatError("A Graph has been read already, so the arguments of read_graph don't apply to it.")
        return ReadGraph(write_store(nodes.dataset, Path(out), run))
    named = sources.sources_of(nodes, edges, options.pop("features", None), options.pop("labels", None))
    seed = options.pop("seed", 0)
    chosen = Options.of(**options)
    if run is not None and run.schema is not None:
        run.target.check_can("encoded store")
        return ReadGraph(write_store(sources.load(named, chosen, seed, run.schema, chunked=True), Path(out), run))
    if table_stores.is_for_tables(named, chosen):
        table_stores.build(Path(out), named, chosen)
        return ReadGraph(sources.infer({"store": out}, Options(), seed))
    return ReadGraph(write_store(sources.infer(named, chosen, seed, chunked=True), Path(out), run))


def write_store(dataset: Dataset, path: Path, run: Run | None) -> Dataset:
    sources.write_store(dataset, path, *(() if run is None else (run.schema, run.encoder)))
    del dataset  # before the store is read in its turn
    return sources.infer({"store": path}, Options(), 0)
