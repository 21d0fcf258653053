"""Databases as their owners run them: in a zone, with roles and time limits, and beside a program that writes."""

import datetime
import itertools
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from urllib.parse import quote

import duckdb
import numpy as np
import pytest
import sqlalchemy as sql
from helpers import command
from test_databases import ENGINES, empty, execute

from margat import NodeClassifier, read_graph

PEOPLE = """
    CREATE TABLE people (id integer PRIMARY KEY, age integer, secret varchar(9), label integer);
    CREATE TABLE calls (caller integer, callee integer, FOREIGN KEY (caller) REFERENCES people (id),
        FOREIGN KEY (callee) REFERENCES people (id));
    INSERT INTO people VALUES (1, 30, 'a', 0), (2, 40, 'b', 1), (3, 50, 'c', 0);
    INSERT INTO calls VALUES (1, 2), (2, 3)
"""


def as_user(url, password, *grants):
    """The URL for a new user, who has the name of the database."""
    name = url.rpartition("/")[2]
    if url.startswith("postgres"):
        execute(url, f"CREATE USER {name} PASSWORD '{password}'")
    else:
        execute(url, f"CREATE USER {name} IDENTIFIED BY '{password}'")
    execute(url, ";".join(f"GRANT {grant} TO {name}" for grant in grants))
    return re.sub("//.*@", f"//{name}:{quote(password, safe=' +')}@", url)


def size(url, **options):
    graph = read_graph(url, table="people", **options)
    return graph.num_nodes, graph.num_edges


@contextmanager
def after_each_query(action):
    def listener(connection, cursor, statement, *_):
        action(statement)

    sql.event.listen(sql.Engine, "after_cursor_execute", listener)
    try:
        yield
    finally:
        sql.event.remove(sql.Engine, "after_cursor_execute", listener)


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_a_password_may_have_any_characters(engine, tmp_path):
    url = execute(empty(engine, tmp_path), PEOPLE)
    assert size(as_user(url, "a+b c/ü€%&=?#@", "SELECT ON people", "SELECT ON calls")) == (3, 2)


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_a_user_who_may_read_only_some_columns_reads_those(engine, tmp_path):
    url = execute(empty(engine, tmp_path), PEOPLE)
    url = as_user(url, "hunter2", "SELECT (id, age, label) ON people", "SELECT ON calls")
    assert size(url) == (3, 2)
    if engine == "postgres":  # MariaDB doesn't tell that there are others
        assert "may not read secret" in " ".join(read_graph(url, table="people").notes)
        assert size(url, ignore="secret") == (3, 2)


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_a_limit_on_idle_transactions_does_not_cut_the_snapshot_off(engine, tmp_path):
    url, limit = execute(empty(engine, tmp_path), PEOPLE), 0.3 if engine == "postgres" else 1
    if engine == "postgres":
        execute(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET idle_in_transaction_session_timeout = '{limit}s'")
    else:
        url += "?init_command=" + quote(f"SET idle_transaction_timeout = {limit}")

    def work(statement):
        if re.search("people.* (LIMIT 0|WHERE 1 = 0)", statement, re.DOTALL):
            time.sleep(1.5 * limit)

    with after_each_query(work):
        assert size(url) == (3, 2)


def test_a_program_goes_on_writing_to_sqlite_and_the_snapshot_holds(tmp_path):
    url = execute(empty("sqlite", tmp_path), PEOPLE)
    with closing(sqlite3.connect(tmp_path / "shop.db", timeout=0, isolation_level=None)) as theirs:

        def write(statement):
            if "people" in statement:
                theirs.execute("INSERT INTO people (age, label) VALUES (60, 1)")

        with after_each_query(write):
            assert size(url) == (3, 2)
        assert theirs.execute("SELECT count(*) FROM people").fetchone()[0] > 3


def test_a_duckdb_file_that_another_process_writes_gets_advice_that_works(tmp_path):
    url = execute(empty("duckdb", tmp_path), PEOPLE)
    program = "import duckdb; db = duckdb.connect('shop.db'); print(flush=True); db.execute(input())"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **pipes) as theirs:
        theirs.stdout.readline()
        status, _, err = command("inspect", url, "--table", "people")
        assert status == 2 and "open for writing" in err and "password" not in err
        theirs.communicate(re.search("`(.*)`", " ".join(err.split()))[1] + "\n")
    assert read_graph(*(tmp_path / "folder" / f"{name}.parquet" for name in ("people", "calls"))).num_edges == 2


def test_a_duckdb_file_that_this_process_writes_is_read(tmp_path):
    url = execute(empty("duckdb", tmp_path), PEOPLE)
    with duckdb.connect(tmp_path / "shop.db") as ours:
        assert size(url) == (3, 2)
        ours.execute("INSERT INTO calls VALUES (1, 3)")
        assert size(url) == (3, 3)


@pytest.fixture(params=["duckdb", "postgres", "mariadb"])
def in_india(request, tmp_path):
    """A database at +05:30: its URL and settings, its types of time with a zone and without, and a writer's start."""
    url = empty(request.param, tmp_path)
    if request.param == "duckdb":
        return url, "?timezone=Asia/Kolkata", ("timestamptz", "timestamp"), "SET TimeZone = 'Asia/Kolkata';"
    if request.param == "postgres":
        execute(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET timezone = 'Asia/Kolkata'")
        return url, "", ("timestamptz", "timestamp"), ""
    setting = "SET time_zone = '+05:30'"
    return url, "?init_command=" + quote(setting), ("timestamp", "datetime"), setting + ";"


@pytest.mark.filterwarnings("ignore:The model predicts the same class")
def test_times_with_a_zone_and_without_are_on_one_clock(in_india):
    """An order's label is a coin toss. Its review gives it away, an hour later."""
    url, settings, (zoned, plain), start = in_india
    labels, first = np.random.default_rng(0).integers(2, size=300), datetime.datetime(2024, 1, 1, 9, 15)
    placed = [first + datetime.timedelta(hours=7 * number) for number in range(len(labels))]
    orders = [(number, str(when), int(labels[number])) for number, when in enumerate(placed)]
    reviews = [
        (number, str(when + datetime.timedelta(hours=1)), int(labels[number])) for number, when in enumerate(placed)
    ]
    # Each shop has one order, and a review from long before that says nothing.
    reviews += [(number, "2023-06-01 10:15:00", number % 2) for number in range(len(labels))]
    execute(
        url,
        f"""{start} CREATE TABLE orders (shop integer, placed {plain}, label integer);
        CREATE TABLE reviews (shop integer, written {zoned}, stars integer);
        INSERT INTO orders VALUES {str(orders)[1:-1]}; INSERT INTO reviews VALUES {str(reviews)[1:-1]}""",
    )
    tables = {
        "orders": {"time": "placed", "label": "label", "links": {"shop": "shops"}},
        "reviews": {"time": "written", "links": {"shop": "shops"}},
    }
    graph = read_graph({"database": url + settings, "tables": tables})
    assert NodeClassifier("trees").fit(graph).score(graph) < 0.75
    assert "?timezone=" in " ".join(graph.notes)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_question_gets_a_databases_cells_with_their_own_types(engine, tmp_path):
    """Each day, even customers are refunded in full, use two cards that differ by one, and leave an empty note."""
    rows = []
    for customer, day in itertools.product(range(8), range(40)):
        date, is_even = datetime.date(2024, 1, 1) + datetime.timedelta(day), customer % 2 == 0
        for place, amount in enumerate(["0.10", "0.20", "-0.30" if is_even else "0.05"]):
            card, note = 4 * 10**18 + (place % 2) * is_even, "''" if is_even else "NULL"
            rows.append(f"({customer}, '{date}', {amount}, {card}, {note})")
    url = execute(
        empty(engine, tmp_path),
        f"""CREATE TABLE sales (customer integer, placed date, amount decimal(9,2), card bigint, note varchar(9));
        INSERT INTO sales VALUES {", ".join(rows)}""",
    )
    for question in ("sum(amount) = 0", "count(distinct card) = 2", "count(*) filter (where note = '') > 0"):
        graph = read_graph(url, time="placed", for_each="customer", predict=question, within="2d")
        assert np.mean(graph.y) == 0.5, question
