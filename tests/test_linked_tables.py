"""Several tables, kinds of edge, shared values and repeats."""

import numpy as np
import polars as pl
import pytest
import torch
from helpers import (
    SHOP,
    assert_same_graph,
    command,
    communities,
    frames,
    schema_of,
    shop,
    trainer_for,
    write_schema,
    write_tables,
)

import margat
from margat import MargatError, NodeClassifier, NodeRegressor, read_graph

pytestmark = pytest.mark.filterwarnings("ignore:The model predicts the same class")
TABLES = shop()
NETWORK = {"trees": False, "own_path": False}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    result = command("train", write_schema(folder, TABLES), "--set", "epochs=10", "--out", folder / "run", "--json")
    assert result.json["metrics"]["test"]["roc_auc"] > 0.95
    assert [member["kind"] for member in result.json["members"]] == ["network", "own", "trees"]
    return folder / "run"


def test_only_the_labelled_table_is_predicted_in_python_as_by_the_command(run, tmp_path):
    assert command("predict", run, "--out", tmp_path / "out.parquet").status == 0
    table, model = pl.read_parquet(tmp_path / "out.parquet"), NodeClassifier.load(run)
    assert table["id"].to_list() == TABLES["accounts"]["account_id"].to_list()
    backwards = read_graph(schema_of({name: frame.reverse() for name, frame in TABLES.items()}))
    assert backwards.num_nodes == len(backwards.y) == 300
    np.testing.assert_allclose(model.predict_proba(backwards)[::-1, 1], table["p_1"], atol=1e-4)
    write_schema(tmp_path / "new", shop(50, seed=1)).unlink()  # a folder of the run's tables needs no schema
    assert command("predict", run, tmp_path / "new", "--out", tmp_path / "new.csv", "--json").json["nodes"] == 50
    assert "own files" in command("predict", run, "--out", run.parent / "logins.csv").err


def test_a_store_holds_linked_tables(run, tmp_path):
    store = margat.convert(run.parent / "schema.toml", out=tmp_path / "store")
    model = NodeClassifier.load(run)
    expected = model.predict_proba(read_graph(run.parent / "schema.toml"))
    np.testing.assert_array_equal(model.predict_proba(store), expected)
    np.testing.assert_allclose(NodeClassifier(epochs=10).fit(store).predict_proba(store), expected, atol=1e-5)
    assert "payments" in model.explain(store, "a5")["table"]


def test_explanations_and_audits_name_the_users_tables_and_rows(run, tmp_path):
    neighbours = command("explain", run, "--node", "a5", "--json").json["neighbours"][:-1]
    assert {each["table"] for each in neighbours} == {"payments", "logins"}
    for each in neighbours:  # the header is row 1
        assert {"a5", each["neighbour"]} <= set(TABLES[each["table"]].row(each["row"] - 2))
    assert sum(each["rows"] for each in neighbours) == sum(
        row[:2].count("a5") == 1 for name in ("payments", "logins") for row in TABLES[name].rows()
    )
    assert "logins" in command("explain", run, "--node", "a5").out

    assert command("audit", run, "--out", tmp_path / "audit.csv").status == 0
    audit = pl.read_csv(tmp_path / "audit.csv")
    for each in audit.iter_rows(named=True):
        assert TABLES[each["table"]].row(each["row"] - 2)[:2] == (each["source"], each["target"])
    assert audit.filter(table="payments")["suspicion"].max() <= 0.5  # they all join random accounts
    assert command("report", run, "--out", tmp_path / "report.html").status == 0


def test_inspect_shows_the_links_and_writes_a_schema_that_reads_the_same(run, tmp_path):
    summary = command("inspect", run.parent / "schema.toml", "--schema-out", tmp_path / "again.toml", "--json").json
    tables = {each["table"]: each for each in summary["tables"]}
    assert tables["device"]["rows"] == TABLES["logins"]["device_id"].n_unique() and tables["payments"]["as"] == "edges"
    assert tables["logins"]["links"][1] == {"column": "device_id", "to": "device", "matched": 600}
    assert "sender_id → accounts: 1,500 matched" in command("inspect", tmp_path / "again.toml").out
    assert (read_graph(tmp_path / "again.toml").x != read_graph(run.parent / "schema.toml").x).nnz == 0


@pytest.mark.parametrize("settings", [{"model": "trees"}, {"epochs": 3, **NETWORK}])
@pytest.mark.parametrize("plain", [False, True])
def test_copies_of_a_payment_change_the_score(settings, plain):
    def graph_with(copies):
        heavy = TABLES["payments"].filter(pl.col("sender_id").str.contains("[05]$"))
        payments = pl.concat(
            [TABLES["payments"], heavy, heavy, *[TABLES["payments"].filter(sender_id="a1").head(1)] * copies]
        ).drop("amount")
        if plain:
            return read_graph(TABLES["accounts"], payments.drop("ts"), id="account_id", label="is_fraud")
        return read_graph(
            schema_of(
                {"accounts": TABLES["accounts"], "payments": payments},
                {name: SHOP[name] for name in ("accounts", "payments")},
            )
        )

    model = NodeClassifier(**settings).fit(graph_with(0))
    before, after = (model.predict_proba(graph_with(copies))[1, 1] for copies in (0, 500))
    assert after > before + 0.2 if "model" in settings else abs(after - before) > 1e-4


def test_a_list_with_each_edge_in_both_directions_repeats_nothing():
    nodes, edges = frames(60)
    once = edges.filter(pl.col("source") < pl.col("target")).unique(maintain_order=True)
    both = pl.concat([once, once.select(source="target", target="source")])
    first, second = (
        NodeClassifier(epochs=2).fit(graph := read_graph(nodes, each)).predict_proba(graph) for each in (once, both)
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("form", ["files", "column", "direction"])
def test_the_network_tells_kinds_and_directions_apart(form):
    """A node's class is the sign of one neighbour's number. Its other neighbour has a number too."""
    random, count = np.random.default_rng(0), 600
    nodes = pl.DataFrame(
        {"id": np.arange(count), "number": random.choice([-1.0, 1.0], count) + 0.1 * random.normal(size=count)}
    )
    telling, other = random.permutation(count), random.permutation(count)
    nodes = nodes.with_columns(label=(nodes["number"].to_numpy()[telling] > 0).astype(int))
    kinds = [pl.DataFrame({"source": each, "target": nodes["id"]}) for each in (telling, other)]
    graph = {
        "files": lambda: read_graph(nodes, kinds, directed=True),
        "column": lambda: read_graph(
            nodes,
            pl.concat([kinds[0].with_columns(how=pl.lit("a")), kinds[1].with_columns(how=pl.lit("b"))]),
            edge_type="how",
            directed=True,
        ),
        "direction": lambda: read_graph(
            {
                "tables": {
                    "people": {"file": nodes, "label": "label"},
                    "calls": {"file": kinds[0], "links": {"source": "people", "target": "people"}},
                }
            }
        ),
    }[form]()
    settings = {"epochs": 50, "learning_rate": 0.03, **NETWORK}
    assert NodeClassifier(**settings).fit(graph).score(graph) > 0.93
    assert NodeClassifier(relations=False, **settings).fit(graph).score(graph) < 0.88


def library(authors=240):
    """Authors meet only through papers, and a venue has no columns."""
    field, papers = np.arange(authors) % 3, np.arange(2 * authors)
    tables = {
        "authors": pl.DataFrame({"id": np.arange(authors), "field": field}),
        "papers": pl.DataFrame({"id": papers, "venue": [f"v{paper % 6}" for paper in papers]}),
        "writes": pl.DataFrame(
            {
                "author": np.r_[papers % authors, (papers + 3 - papers % 10 // 9) % authors],
                "paper": np.r_[papers, papers],
            }
        ),
    }
    roles = {
        "authors": {"label": "field"},
        "papers": {"links": {"venue": "venue"}},
        "writes": {"links": {"author": "authors", "paper": "papers"}},
    }
    return tables, roles


@pytest.mark.parametrize("settings", [{}, {"batch_size": 64, "decoys": 0.5}])
def test_depth_follows_the_schema_and_a_node_without_columns_carries_information(settings):
    tables, roles = library()
    tables |= {
        "papers": tables["papers"].rename({"venue": "issue"}),
        "issues": pl.DataFrame({"id": [f"v{n}" for n in range(6)], "shelf": list("abcabc"), "pages": 1.0}),
    }
    roles |= {"papers": {"links": {"issue": "issues"}}, "issues": {"links": {"shelf": "shelf"}}}
    assert trainer_for(read_graph(schema_of(tables, roles))).settings.layers == 3
    graph = read_graph(schema_of(*library()))
    model = NodeClassifier(epochs=25, label_inputs=False, **NETWORK, **settings).fit(graph)
    assert model.settings["layers"] == 2 and model.score(graph) > 0.9


@pytest.mark.parametrize("batch_size", [0, 50])
def test_constraints_and_negatives_respect_kinds(batch_size):
    graph = read_graph(schema_of(*library()))
    batch = trainer_for(graph, batch_size=batch_size, fanout=-1).batches.batch(0, 0)
    block, (relations, pool) = batch.blocks[0], batch.constraints[0]
    types = graph.dataset.encoded.topology.node_type[pool.nodes]
    sources, targets = block.adjacency.sources.numpy(), block.adjacency.targets.numpy()
    pairs, found, edge = pool.draw(torch.rand(block.adjacency.num_sources), block.adjacency.num_targets, 5)
    assert found.float().mean() > 0.7 and edge.shape[1] == block.edge.shape[1]
    for target in range(block.adjacency.num_targets):
        compared = torch.cat([each.edges[each.pointer[target] : each.pointer[target + 1]] for each in relations[1:3]])
        drawn = pairs.sources[(pairs.targets == target) & found.bool()].numpy()
        assert len(set(block.kinds[compared].tolist())) == 1
        assert set(types[drawn]) <= set(types[sources[compared.numpy()]]) and not set(drawn) & set(
            sources[targets == target]
        )

    # A paper counts as its other author's class.
    writes, nodes = library()[0]["writes"], pool.nodes
    assert len(relations.different.edges)
    for entry in relations.different.edges.tolist():
        authors = writes.filter(paper=nodes[sources[entry]] - 240)["author"].to_numpy()
        assert graph.train_mask[authors].all() and len(set(graph.y[authors])) == 2


def test_shared_values_cost_one_edge_a_row_and_empty_cells_link_nothing():
    rows = 30_000
    table = pl.DataFrame(
        {"id": np.arange(rows), "phone": ["555"] * (rows - 3) + [None, "", "NA"], "fax": ["555"] + [None] * (rows - 1)}
    )
    graph = read_graph(table, link="phone,fax")
    assert (graph.num_edges, graph.dataset.encoded.topology.num_nodes) == (rows - 3 + 1, rows + 1)
    assert read_graph(table, link=["phone", "fax"]).dataset.encoded.topology.num_nodes == rows + 2


def test_one_table_with_links_and_no_ids_trains_from_the_command_line(tmp_path):
    x, _, y = communities(300)
    table = pl.DataFrame(
        {"noise": x[:, 5], "phone": [f"p{number % 60}" for number in range(300)], "price": y * 10.5 + x[:, 6]}
    )
    table.write_csv(tmp_path / "one.csv")
    train = (
        "train",
        "--nodes",
        tmp_path / "one.csv",
        "--link",
        "phone",
        "--label",
        "price",
        "--set",
        "epochs=5",
        "--json",
    )
    metrics = command(*train, "--out", tmp_path / "run").json["metrics"]
    assert metrics["test"]["r2"] > 0.9
    assert command("predict", tmp_path / "run", "--out", tmp_path / "out.csv").status == 0
    assert pl.read_csv(tmp_path / "out.csv")["phone"].equals(table["phone"])
    again = NodeRegressor.load(tmp_path / "run").evaluate(read_graph(pl.read_csv(tmp_path / "one.csv").reverse()))
    assert again["test"]["nodes"] == metrics["test"]["nodes"]


def test_the_pair_is_the_schema_with_two_tables(tmp_path):
    write_tables(tmp_path, frames(60))
    assert command("inspect", tmp_path, "--schema-out", tmp_path / "schema.toml").status == 0
    graphs = (read_graph(tmp_path), read_graph(tmp_path / "schema.toml"))
    assert_same_graph(*graphs)
    models = [NodeClassifier(epochs=20, calibrate=False).fit(each) for each in graphs]
    first, second = (model.predict_proba(graph) for model, graph in zip(models, graphs, strict=True))
    np.testing.assert_array_equal(first, second)
    assert (first.argmax(1) == graphs[0].y).mean() > 0.8  # and not two models that have learned nothing


def changed_shop(table, **columns):
    return TABLES | {table: TABLES[table].with_columns(**columns)}


def first_is(value, column):
    return pl.when(pl.int_range(pl.len()) == 0).then(pl.lit(value)).otherwise(pl.col(column).cast(pl.String))


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (schema_of(TABLES, logins={"links": {"account_id": "acounts"}}), "no such table. Did you mean 'accounts'"),
        (schema_of(TABLES, logins={"links": {"acount": "accounts"}}), "no column is named 'acount'"),
        (
            schema_of(changed_shop("logins", account_id=first_is("zz", "account_id"))),
            "'zz', row 1.*--drop-unknown-edges",
        ),
        (schema_of(changed_shop("accounts", account_id=first_is("a1", "account_id"))), "rows 1 and 2 both have the id"),
        (schema_of(changed_shop("payments", ts=first_is("soon", "ts"))), "row 1, column 'ts': 'soon' is not a time"),
        (schema_of(TABLES, payments={"time": "device_id.seen"}), "no column is named 'device_id.seen'"),
        (schema_of(TABLES, logins={"time": "device_id.seen"}), "links to 'device', and there is no such table"),
        (schema_of(TABLES, payments={"label": "amount"}), "exactly one table must have a label"),
        (schema_of(TABLES, payments={"link": {}}), "Did you mean 'links'"),
        (schema_of(TABLES, accounts={"id": None}), "needs an `id`"),
        (schema_of(TABLES, logins={"file": None}), "no `file`"),
        (schema_of(TABLES) | {"label_delay": "3d"}, "needs --time"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_schema_gets_one_clear_error(schema, message):
    with pytest.raises(MargatError, match=message):
        read_graph(schema)


def test_links_to_missing_rows_can_be_dropped():
    schema = schema_of(changed_shop("logins", account_id=first_is("zz", "account_id")))
    graph = read_graph(schema, drop_unknown_edges=True)
    assert graph.num_edges == read_graph(schema_of(TABLES)).num_edges - 1 and "were dropped" in " ".join(graph.notes)
