"""SQLite and DuckDB; and the servers that `MARGAT_TEST_POSTGRES` and `MARGAT_TEST_MARIADB` name, which are filled."""

import contextlib
import datetime
import os
import socket
import tomllib
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pytest
import sqlalchemy as sql
from helpers import command, require, schema_of, shop
from polars.testing import assert_frame_equal

from margat import MargatError, NodeClassifier, read_graph
from margat.datasets.example import orders
from margat.tables.databases import alchemy, urls
from margat.tables.databases.sql import SqlDatabase, Wanted

TABLES = shop(100)
ODD = 'pay"ments; DROP TABLE accounts'  # a name that only quoting lets through


def fill(url):
    schema, account = sql.MetaData(), "accounts.account_id"
    columns = {
        "accounts": [
            sql.Column("account_id", sql.String(20), primary_key=True),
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
        "devices": [sql.Column("device_id", sql.String(20), primary_key=True)],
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
    if url.startswith("duckdb"):
        with duckdb.connect(url.removeprefix("duckdb:///")) as connection:
            for table in schema.sorted_tables:
                connection.execute(str(sql.schema.CreateTable(table)))
                if table.name in rows:
                    name = table.name.replace('"', '""')
                    connection.register("given", rows[table.name]).execute(f'INSERT INTO "{name}" BY NAME FROM given')
        return url
    engine = sql.create_engine(urls.parsed(url, Path()))
    with engine.begin() as connection:
        schema.drop_all(connection)
        schema.create_all(connection)
        for name, frame in rows.items():
            connection.execute(tables[name].insert(), frame.to_dicts())
    engine.dispose()
    return url


def server(engine):
    require(os.environ.get(name := f"MARGAT_TEST_{engine.upper()}"), f"{name} names no server")
    return os.environ[name]


def execute(url, script):
    if url.startswith("duckdb"):
        with duckdb.connect(url.removeprefix("duckdb:///")) as connection:
            connection.execute(script)
        return url
    engine = sql.create_engine(urls.parsed(url, Path()), isolation_level="AUTOCOMMIT", poolclass=sql.NullPool)
    with engine.connect() as connection:
        for statement in filter(str.strip, script.split(";")):
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
    return url


def empty(engine, folder):
    """The URL of a database with no tables."""
    if engine in ("sqlite", "duckdb"):
        return f"{engine}:///{folder / 'shop.db'}"
    name = f"d{abs(hash(folder))}"
    return execute(server(engine), f"CREATE DATABASE {name}").rpartition("/")[0] + f"/{name}"


def read(url, name, *wanted):
    with contextlib.closing(SqlDatabase(url, Path(), [name])) as database:
        return next(database.read({name: Wanted(*wanted)}, []))[1]


def links(url, table):
    with contextlib.closing(SqlDatabase(url, Path(), [table])) as database:
        return {name: entry["links"] for name, entry in database.entries(table, None, None, []).items()}


ENGINES = ["sqlite", "duckdb", "postgres", "mariadb"]


@pytest.fixture(scope="module", params=ENGINES)
def url(request, tmp_path_factory):
    return fill(empty(request.param, tmp_path_factory.mktemp("a shop")))


def test_foreign_keys_give_the_graph_that_the_files_give(monkeypatch, url):
    monkeypatch.setattr(alchemy, "_CHUNK_ROWS", 64)
    graph, files = read_graph(url, table="accounts", label="is_fraud", time=False), read_graph(schema_of(TABLES))
    assert (graph.num_edges, graph.merged_edges) == (files.num_edges, files.merged_edges)
    order = [graph.ids.tolist().index(name) for name in files.ids]
    np.testing.assert_allclose(graph.x[order][:, :6].toarray(), files.x[:100][:, :6].toarray(), atol=1e-5)
    np.testing.assert_allclose(np.sort(graph.edge_attr, 0), np.sort(files.edge_attr, 0), atol=1e-5)
    assert "No foreign key joins unrelated" in " ".join(graph.notes)


def test_from_a_database_to_predictions_with_no_password_kept(monkeypatch, url, tmp_path):
    password = sql.make_url(url).password
    options = ("--table", "accounts", "--label", "is_fraud", "--time", "false")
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
        if url.startswith("mariadb"):
            return
        monkeypatch.setenv("PGPASSWORD", password)
    scores = command("evaluate", tmp_path / "run", "--json").json["metrics"]
    model = NodeClassifier("trees").fit(graph := read_graph(tmp_path / "schema.toml"))
    assert model.evaluate(graph)["test"] == scores["test"]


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
        "postgres://ann@{}/shop?access_token=hunter2",
        "postgresql://ann@{}/shop?client_secret=hunter2&passphrase=hunter2",
        "postgresql://ann@{}/shop?conninfo=password%3Dhunter2",
        "postgresql://ann@{}/shop?channel_binding=hunter2",  # the driver's message repeats a value that it refuses
        "postgresql://ann:x@y/hunter2@{}/shop",
        "mariadb://ann@{}/shop?passwd=hunter2",
    ],
)
def test_an_unreachable_database_is_named_without_its_password(form):
    with socket.socket() as closed:  # bound, so that the port is ours, but not listening
        closed.bind(("127.0.0.1", 0))
        status, out, err = command("inspect", form.format(f"127.0.0.1:{closed.getsockname()[1]}"))
    assert (status, out, err.count("Error:")) == (2, "", 1) and "hunter2" not in err


def test_every_engine_predicts_as_the_files_do(url, tmp_path):
    roles = {
        "accounts": {"id": "account_id", "label": "is_fraud", "time": False},
        ODD: {"time": "ts", "links": {"sender_id": "accounts", "receiver_id": "accounts"}},
        "logins": {"links": {"account_id": "accounts", "device_id": "device"}},
    }
    model = NodeClassifier("trees").fit(graph := read_graph({"database": url, "tables": roles}))
    expected = model.predict_table(graph).sort("id")
    for suffix in ("csv", "parquet"):
        files = {name: tmp_path / f"{place}.{suffix}" for place, name in enumerate(roles)}
        for name, path in files.items():
            getattr(TABLES.get(name, TABLES["payments"]), f"write_{suffix}")(path)
        assert_frame_equal(model.predict_table(read_graph(schema_of(files, roles))).sort("id"), expected, abs_tol=1e-6)


DAY, NOON = datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 12)
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
SHARED = [
    ("smallint", "1", "NULL", [1, None]),
    ("bigint", "9007199254740993", "-1", [9007199254740993, -1]),
    ("double precision", "0.1", "1e300", [0.1, 1e300]),
    ("varchar(9)", "'007'", "'grün'", ["007", "grün"]),
    ("decimal(9,2)", "1250000.50", "0.01", [Decimal("1250000.5"), Decimal("0.01")]),
]
TYPED = [
    ("date", "'2024-03-01'", "NULL", [DAY, None]),
    ("decimal(30,0)", "123456789012345678901234567891", "2", [123456789012345678901234567891, 2]),
    ("time", "'12:00:00'", "NULL", [NOON.time(), None]),
]
RICH = [
    ("boolean", "true", "NULL", [True, None]),
    ("timestamp", "'2024-03-01 12:00'", "'infinity'", [NOON, None]),
    ("timestamptz", "'2024-03-01 17:30:00+05:30'", "'-infinity'", [NOON, None]),
    ("interval", "'1 day'", "'90 seconds'", [datetime.timedelta(1), datetime.timedelta(seconds=90)]),
    ("uuid", f"'{UUID}'", "NULL", [UUID, None]),
    ("real", "'NaN'", "'Infinity'", [None, None]),
    ("json", """'{"a": 1}'""", "NULL", ['{"a": 1}', None]),
    ("uuid[]", f"ARRAY['{UUID}'::uuid]", "NULL", [[UUID], None]),
    ("integer[]", "ARRAY[1, 2]", "NULL", [[1, 2], None]),
]
TYPES = {
    "sqlite": [*SHARED, ("numeric", "1", "2.5", [1, 2.5]), ("", "1", "'one'", ["1", "one"])],
    "duckdb": [*SHARED, *TYPED, *RICH, ("hugeint", "1", "2", [1, 2]), ("enum('a', 'b')", "'b'", "NULL", ["b", None])],
    "postgres": [
        *SHARED,
        *TYPED,
        *RICH,
        ("numeric", "5.55e-17", "1250000.50", [Decimal("5.55e-17"), 1250000.5]),
        ("numeric", "'NaN'", "1.5", [None, 1.5]),
        ("numeric", "'Infinity'", "2", [None, 2]),
        ("numeric(65,30)", "1e34 + 0.5", "0.25", [Decimal(f"{10**34}.5"), 0.25]),
        ("money", "12.34", "NULL", [Decimal("12.34"), None]),
        ("inet", "'10.0.0.1'", "'10.0.0.0/8'", ["10.0.0.1", "10.0.0.0/8"]),
        ("char(4)", "'ab'", "NULL", ["ab", None]),
        ("int4range", "'[1,3)'", "NULL", ["[1,3)", None]),
        ("point", "'(1,2)'", "NULL", ["(1,2)", None]),
        ("bit(3)", "'101'", "NULL", ["101", None]),
    ],
    "mariadb": [
        *SHARED,
        *TYPED[:2],
        ("decimal(65,30)", "1e34", "0.25", [10**34, 0.25]),
        ("bigint unsigned", "18446744073709551615", "1", [18446744073709551615, 1]),
        ("datetime", "'2024-03-01 12:00'", "'0000-00-00'", [NOON, None]),
        ("enum('a', 'b')", "'b'", "NULL", ["b", None]),
        ("year", "2024", "NULL", [2024, None]),
        ("uuid", f"'{UUID}'", "NULL", [UUID, None]),
        ("json", """'{"a": 1}'""", "NULL", ['{"a": 1}', None]),
    ],
}


@pytest.mark.parametrize("engine", ENGINES)
def test_every_type_is_read_alike_from_a_table_a_view_and_a_query(engine, tmp_path):
    kinds, first, second, expected = zip(*TYPES[engine], strict=True)
    url = execute(
        empty(engine, tmp_path),
        f"""CREATE TABLE t (id integer PRIMARY KEY, {", ".join(f"c{n} {kind}" for n, kind in enumerate(kinds))});
        INSERT INTO t VALUES (1, {", ".join(first)}), (2, {", ".join(second)});
        CREATE VIEW v AS SELECT * FROM t""",
    )
    url += "?timezone=UTC"
    frame = read(url, "t")
    assert list(zip(kinds, (each.to_list() for each in frame.drop("id")), strict=True)) == list(
        zip(kinds, expected, strict=True)
    )
    assert_frame_equal(read(url, "v"), frame)
    assert_frame_equal(read(url, "any", "SELECT * FROM t -- all of it"), frame)
    assert read_graph(url, table="v").num_nodes == 2


def test_postgres_keys_are_followed_to_partitions_other_schemas_and_unique_columns(tmp_path):
    url = execute(
        empty("postgres", tmp_path),
        r"""CREATE EXTENSION citext; CREATE SCHEMA crm;
        CREATE TABLE crm.people (id bytea PRIMARY KEY, email citext UNIQUE, host inet UNIQUE, label text);
        CREATE TABLE orders (id int PRIMARY KEY, buyer bytea REFERENCES crm.people) PARTITION BY RANGE (id);
        CREATE TABLE early PARTITION OF orders FOR VALUES FROM (0) TO (10);
        CREATE TABLE late PARTITION OF orders FOR VALUES FROM (10) TO (99);
        CREATE TABLE calls (
            sale int REFERENCES orders, email citext REFERENCES crm.people (email),
            host inet REFERENCES crm.people (host));
        INSERT INTO crm.people VALUES ('\xff00', 'Ann@x.test', '10.0.0.1', 'a'), ('\xff01', 'bo@x.test', '::1', 'b');
        INSERT INTO orders VALUES (1, '\xff01'), (11, '\xff00');
        INSERT INTO calls VALUES (11, 'ANN@X.TEST', '::1'), (1, 'bo@x.test', '10.0.0.1');
        CREATE MATERIALIZED VIEW kept AS SELECT email AS id, label FROM crm.people""",
    ).replace("postgresql+psycopg", "postgres")
    assert links(url, "crm.people") == {
        "crm.people": {},
        "orders": {"buyer": "crm.people"},
        "calls": {"sale": "orders", "email": "crm.people", "host": "crm.people"},
    }
    found = read_graph(url, table="crm.people").dataset.tables.links
    assert {name: list(rows) for name, rows in found["calls"].items()} == {
        "sale": [1, 0],
        "email": [0, 1],
        "host": [1, 0],
    }
    assert list(found["orders"]["buyer"]) == [1, 0] and read_graph(url, table="kept").num_nodes == 2


@pytest.mark.parametrize(("engine", "text"), [("sqlite", "text COLLATE NOCASE"), ("mariadb", "varchar(9)")])
def test_keys_are_compared_as_the_database_compares_them(engine, text, tmp_path):
    named = "Accounts(ID)" if engine == "sqlite" else "accounts(ID)"
    url = execute(
        empty(engine, tmp_path),
        f"""CREATE TABLE accounts (id {text} PRIMARY KEY, label integer);
        CREATE TABLE logins (account {text}, FOREIGN KEY (account) REFERENCES {named});
        INSERT INTO accounts VALUES ('Ann', 0), ('bo', 1); INSERT INTO logins VALUES ('BO'), ('ann')""",
    )
    assert sorted(read_graph(url, table="accounts").dataset.tables.links["logins"]["account"]) == [0, 1]


@pytest.mark.parametrize("engine", ["sqlite", "postgres", "mariadb"])
def test_all_tables_come_from_one_snapshot(engine, tmp_path):
    url = execute(
        empty(engine, tmp_path),
        "PRAGMA journal_mode = WAL;" * (engine == "sqlite")
        + "CREATE TABLE a (x integer); CREATE TABLE b (x integer); INSERT INTO b VALUES (1)",
    )
    with contextlib.closing(SqlDatabase(url, Path(), [])) as database:
        tables = database.read({"a": Wanted(), "b": Wanted()}, [])
        next(tables)
        execute(url, "INSERT INTO b VALUES (2)")
        assert len(next(tables)[1]) == 1
    assert len(read(url, "b")) == 2


def test_only_the_columns_and_the_times_in_use_are_asked_for(monkeypatch, tmp_path):
    url, rows = empty("duckdb", tmp_path), orders(200)
    with duckdb.connect(tmp_path / "shop.db") as connection:
        connection.register("given", rows).execute("CREATE TABLE orders AS SELECT *, 'long' AS place FROM given")
    frames, original = [], SqlDatabase._rows
    monkeypatch.setattr(SqlDatabase, "_rows", lambda *given: frames.append(original(*given)) or frames[-1])
    ask = {"time": "placed", "for_each": "customer", "predict": "count(*) = 0", "within": "30d"}
    model = NodeClassifier("trees").fit(read_graph(url, ignore="place", as_of="2024-06-01", **ask))
    answers = model.predict_table(url, as_of="2024-06-01")
    assert all("place" not in frame.columns for frame in frames)  # though "placed" is in use
    assert frames[-1]["placed"].max() < datetime.datetime(2024, 6, 3) < rows["placed"].max()
    whole = read_graph({"tables": {"orders": {"file": rows}}}, as_of="2024-06-01", **ask)
    assert_frame_equal(answers, model.predict_table(whole, as_of="2024-06-01"))


def test_of_a_urls_settings_only_the_harmless_are_kept():
    url = urls.parsed("duckdb:///md:shop?motherduck_token=hunter2&schema=crm", Path())
    assert "hunter2" not in urls.public_name(url) and urls.public_name(url).endswith("?schema=crm")
