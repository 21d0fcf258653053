"""SQLite, and a real PostgreSQL where `MARGAT_TEST_POSTGRES` gives the URL of one that the tests may fill."""

import os
import shlex
import socket
import tomllib

import numpy as np
import pytest
import sqlalchemy as sql
from helpers import ROOT, command, require, schema_of, shop

from margat import MargatError, NodeClassifier, read_graph
from margat.tables.databases import sql as database

TABLES = shop(100)
ODD = 'pay"ments; DROP TABLE accounts'  # a name that only quoting lets through


def fill(url):
    schema, account = sql.MetaData(), "accounts.account_id"
    columns = {
        "accounts": [
            sql.Column("account_id", sql.Text, primary_key=True),
            sql.Column("age", sql.Integer),
            sql.Column("opened", sql.DateTime),
            sql.Column("is_fraud", sql.Integer),
            sql.Column("split", sql.Text),
        ],
        ODD: [
            sql.Column("sender_id", sql.ForeignKey(account)),
            sql.Column("receiver_id", sql.ForeignKey(account)),
            sql.Column("amount", sql.Numeric(9, 2)),
            sql.Column("ts", sql.DateTime),
        ],
        "devices": [sql.Column("device_id", sql.Text, primary_key=True)],
        "logins": [
            sql.Column("account_id", sql.ForeignKey(account)),
            sql.Column("device_id", sql.ForeignKey("devices.device_id")),
        ],
        "unrelated": [sql.Column("note", sql.Text)],
    }
    tables = {name: sql.Table(name, schema, *each) for name, each in columns.items()}
    rows = {
        "accounts": TABLES["accounts"],
        ODD: TABLES["payments"],
        "devices": TABLES["logins"].select("device_id").unique(),
        "logins": TABLES["logins"],
    }
    engine = sql.create_engine(url)
    with engine.begin() as connection:
        schema.drop_all(connection)
        schema.create_all(connection)
        for name, frame in rows.items():
            connection.execute(tables[name].insert(), frame.to_dicts())
    engine.dispose()
    return url


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def url(request, tmp_path_factory):
    if request.param == "sqlite":
        return fill(f"sqlite:///{tmp_path_factory.mktemp('a shop') / 'shop.db'}")
    require(os.environ.get("MARGAT_TEST_POSTGRES"), "MARGAT_TEST_POSTGRES names no PostgreSQL server")
    return fill(os.environ["MARGAT_TEST_POSTGRES"])


def test_foreign_keys_give_the_graph_that_the_files_give(monkeypatch, url):
    monkeypatch.setattr(database, "_CHUNK_ROWS", 64)
    graph, files = read_graph(url, table="accounts", label="is_fraud"), read_graph(schema_of(TABLES))
    assert (graph.num_edges, graph.merged_edges) == (files.num_edges, files.merged_edges)
    order = [graph.ids.tolist().index(name) for name in files.ids]
    np.testing.assert_allclose(graph.x[order][:, :6].toarray(), files.x[:100][:, :6].toarray(), atol=1e-5)
    np.testing.assert_allclose(np.sort(graph.edge_attr, 0), np.sort(files.edge_attr, 0), atol=1e-5)
    assert "No foreign key joins unrelated" in " ".join(graph.notes)


def test_from_a_database_to_predictions_with_no_password_kept(monkeypatch, url, tmp_path):
    password = sql.make_url(url).password
    options = ("--table", "accounts", "--label", "is_fraud")
    results = [
        command("inspect", url, *options, "--schema-out", tmp_path / "schema.toml"),
        command("train", url, *options, "--model", "trees", "--out", tmp_path / "run"),
        command("convert", url, *options, "--out", tmp_path / "store"),
        command("predict", tmp_path / "run", url, "--out", tmp_path / "out.csv"),
    ]
    assert [result.status for result in results] == [0] * 4, results
    assert tomllib.loads((tmp_path / "schema.toml").read_text())["tables"]["logins"]["links"]["device_id"] == "devices"
    if password:
        assert not [result for result in results if password in result.out + result.err]
        assert not [path for path in tmp_path.rglob("*") if path.is_file() and password.encode() in path.read_bytes()]
        assert "keeps no password" in command("evaluate", tmp_path / "run").err
        monkeypatch.setenv("PGPASSWORD", password)
    scores = command("evaluate", tmp_path / "run", "--json").json["metrics"]
    assert NodeClassifier("trees").fit(graph := read_graph(tmp_path / "schema.toml")).evaluate(graph) == scores


def test_a_query_can_read_but_not_write(url):
    def graph(query):
        return read_graph(
            {"database": url, "tables": {"adults": {"query": query, "id": "account_id", "label": "is_fraud"}}}
        )

    adults = graph("SELECT * FROM accounts WHERE age > 40 AND split NOT LIKE '%:x'")
    assert adults.num_nodes == (TABLES["accounts"]["age"] > 40).sum()
    with pytest.raises(MargatError, match="can't read 'adults'"):
        graph("UPDATE accounts SET age = 0 RETURNING *")
    assert graph("SELECT * FROM accounts WHERE age > 40").num_nodes == adults.num_nodes


def test_a_missing_table_or_database_gets_one_clear_error(url, tmp_path):
    assert "Did you mean 'accounts'" in command("inspect", url, "--table", "acounts").err
    assert "name the table to predict" in command("inspect", url).err
    status, _, err = command("inspect", f"sqlite:///{tmp_path / 'absent.db'}")
    assert status == 2 and "can't connect" in err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "form",
    [
        "postgresql+psycopg://ann:hunter2@{}/shop",
        "postgresql+psycopg://ann@{}/shop?password=hunter2",
        "postgresql+psycopg://ann:x@hunter2@{}/shop",
        "nosuchdb://ann:hunter2@{}/shop",
    ],
)
def test_an_unreachable_database_is_named_without_its_password(form):
    with socket.socket() as closed:  # bound, so that the port is ours, but not listening
        closed.bind(("127.0.0.1", 0))
        status, out, err = command("inspect", form.format(f"127.0.0.1:{closed.getsockname()[1]}"))
    assert (status, out, err.count("Error:")) == (2, "", 1) and "hunter2" not in err


def test_the_manuals_walk_through_runs_as_written(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    fill("sqlite:///shop.db")
    lines = (ROOT / "docs" / "linked-tables.md").read_text(encoding="utf-8").splitlines()
    quick = {"train": ["--set", "epochs=2"]}
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("margat ") and "--" in line]
    assert [command(*each, *quick.get(each[0], [])).status for each in commands] == [0] * 4
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 1 + len(TABLES["accounts"])
