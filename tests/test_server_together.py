"""Requests that are scored together, against the same requests one at a time."""

import asyncio
import datetime
import threading

import numpy as np
import polars as pl
import pytest
from helpers import frames, schema_of, shop
from polars.testing import assert_frame_equal
from test_server import NEW, timed

from margat import NodeClassifier, NodeRegressor, read_graph
from margat.database import parts
from margat.datasets.example import orders
from margat.errors import MargatError, warn
from margat.server import scorer
from margat.server.batches import Batches
from margat.server.new_rows import RowReader
from margat.server.scorer import Asked, Scorer

pytestmark = pytest.mark.filterwarnings("ignore::margat.MargatWarning")
QUICK = {"epochs": 3, "calibrate": False}
TIMES = ["2025-01-09T00:00:00", "2025-01-09T08:30:00", "2025-03-01T10:00:00"]
ODD_NUMBERS = [None, 7, 1.125, 3e14, "1,250", "2,5", "unknown", [1.0]]


def pick(random, options):
    return options[random.integers(len(options))]


def seldom(random, usual, odd):
    return pick(random, odd) if random.random() < 0.12 else usual


def a_time(random, day):
    usual = (day + datetime.timedelta(seconds=int(random.integers(1, 9 * 86_400)))).isoformat()
    return seldom(random, usual, [day.isoformat(), day.date().isoformat(), usual + "Z", f"{day:%d/%m/%Y}", "soon"])


def plain_graph(**options):
    """Every request links to n0, and many add edges between served nodes, which the run's trust judges."""
    graph = read_graph(*frames(), **options)
    model = NodeClassifier(epochs=20, calibrate=False, label_inputs=True, layers=2).fit(graph)
    assert model._run.trust.known is not None

    def request(random):
        names = [f"n{number}" for number in random.integers(12, size=8)]
        own = pick(random, ["new", "new", "other", "Total"])
        node = NEW | {"id": own, "size": seldom(random, random.normal(), ODD_NUMBERS), "age": pick(random, [31, 40.5])}
        ends = [(own, "n0"), (seldom(random, names[0], ["other", "nobody"]), own)]
        ends += zip(names[: random.integers(4)], names[4:], strict=False)
        edges = [{"source": source, "target": target} for source, target in ends]
        tables = {"nodes": [node], "edges": seldom(random, edges, [[], [{"source": own, "target": "other"}]])}
        return Asked(names[: pick(random, [0, 0, 2])], seldom(random, tables, [{}]))

    return model, graph, request


def linked_tables():
    graph = read_graph(schema_of(shop(120)))

    def request(random):
        day, ids = datetime.datetime(2026, 1, 9), ["new", "other"][: random.integers(1, 3)]
        accounts = [
            {"account_id": each, "age": int(random.integers(18, 80)), "opened": a_time(random, day)} for each in ids
        ]
        payment = {"sender_id": "new", "receiver_id": "a0", "ts": a_time(random, day)}
        size = pick(random, [1, 1, 4000])  # which draws a warning
        payments = [payment | {"amount": size * 20 * random.random()} for _ in range(pick(random, [1, 2, 20]))]
        logins = [{"account_id": each, "device_id": pick(random, ["d-1", "fresh", "fresher"])} for each in ids]
        return Asked([], {"accounts": accounts, "payments": payments, "logins": logins})

    return NodeClassifier(**QUICK).fit(graph), graph, request


def dated_rows():
    """They have no ids, and some are alike in all that an id is made of."""
    tables, _, read = timed()

    def row(random):
        cells = {"t": int(random.integers(140, 160)), "card": pick(random, [3, 77, 78]), "shop": pick(random, [5, 99])}
        return cells | {"amount": seldom(random, random.random(), ODD_NUMBERS)}

    def request(random):
        return Asked([], {"nodes": [row(random) for _ in range(random.integers(1, 3))]})

    return NodeRegressor(**QUICK).fit(graph := read(tables)), graph, request


def question(*, lists_customers):
    rows, day = orders(120).with_row_index("order"), datetime.datetime(2024, 12, 31)
    tables = {"orders": {"file": rows, "id": "order", "time": "placed", "links": {"customer": "customers"}}}
    if lists_customers:
        customers = rows.group_by("customer", maintain_order=True).agg(age=pl.len() % 50)
        tables["customers"] = {"file": customers, "id": "customer"}
    asked = {"for_each": "customer", "predict": "sum(amount)", "within": "30d"}
    graph, known = read_graph({"tables": tables}, **asked), rows["customer"].tail(3).to_list()

    def request(random):
        ids = [pick(random, [*known, "stranger"]) for _ in range(random.integers(1, 3))]
        new = [
            {
                "order": seldom(random, f"o{number}-{random.integers(30)}", ["12.0"]),
                "customer": pick(random, ids),
                "placed": a_time(random, day),
                "amount": seldom(random, pick(random, [50 * random.random()] * 4 + [9e14]), ODD_NUMBERS),
                "delivery": pick(random, ["late", "on time", None]),
            }
            for number in range(pick(random, [0, 1, 1, 1, 2]))
        ]
        tables = {"orders": new}
        if lists_customers and "stranger" in ids and random.random() < 0.7:
            tables["customers"] = [{"customer": "stranger", "age": int(random.integers(50))}]
        return Asked(ids, tables, pick(random, [None, None, "2025-01-05", "2025-02-01T12:00", "2025-01-05"]))

    return NodeRegressor(**QUICK).fit(graph), graph, request


def assert_same(together, alone):
    """But for the rounding of a network's products, which are taken in another order for more rows."""
    if isinstance(alone, BaseException):
        assert isinstance(alone, MargatError), alone
        assert repr(together) == repr(alone) and vars(together) == vars(alone)
        return
    assert together.warnings == alone.warnings
    assert_frame_equal(pl.DataFrame(together.rows), pl.DataFrame(alone.rows), rel_tol=2e-5, abs_tol=1e-6)


@pytest.fixture
def reads(monkeypatch):
    """How many requests were in each reading that succeeded."""
    counts, read = [], RowReader.read

    def counted(reader, requests):
        result = read(reader, requests)
        counts.append(len(requests))
        return result

    monkeypatch.setattr(RowReader, "read", counted)
    return counts


@pytest.mark.parametrize(
    "case",
    [
        plain_graph,
        lambda: plain_graph(drop_unknown_edges=True, directed=True),
        linked_tables,
        dated_rows,
        lambda: question(lists_customers=False),
        lambda: question(lists_customers=True),
    ],
    ids=["plain", "loose ends", "linked", "dated", "question", "question with entities"],
)
def test_each_of_a_batch_gets_what_it_would_alone(monkeypatch, reads, case):
    monkeypatch.setattr(scorer, "_SMALL", 0)
    model, graph, request = case()
    server, random = Scorer(model._run, graph), np.random.default_rng(0)
    requests = [request(random) for _ in range(32)]
    alone = [server.replies([each])[0] for each in requests]
    sound = [number for number, each in enumerate(alone) if not isinstance(each, BaseException)]
    for batch in (range(len(requests)), sound):  # a bad request has its group halved, which might hide a fault
        for number, together in zip(batch, server.replies([requests[number] for number in batch]), strict=True):
            assert_same(together, alone[number])
    assert max(reads) >= 3 and len({str(alone[number].rows) for number in sound}) >= 16


def test_midnight_is_read_as_it_is_alone_and_each_question_has_its_own_time():
    graph = read_graph(orders(120), time="placed", for_each="customer", predict="sum(amount)", within="30d")
    server = Scorer(NodeRegressor("trees").fit(graph)._run, graph)
    rows = [{"customer": "c0001", "placed": placed, "amount": 9.5, "delivery": "late"} for placed in TIMES]
    requests = [Asked(["c0001"], {"events": [row]}, as_of) for row in rows for as_of in (None, "2025-01-09T12:00")]
    alone = [server.predict(*each) for each in requests]
    assert server.replies(requests) == alone and len(set(map(str, alone))) >= 4


def test_one_keys_huge_number_takes_no_digits_from_the_totals_of_the_next():
    tables, _, read = timed()
    links = read(tables).dataset.database.links
    link = next(each for each in links.indexes if each.is_history)
    found, values = link.all_rows(np.array(link.keys)), np.full(links.starts[-1], 0.25)
    values[found.others[0]] = 1e20
    before, after = link.running_totals(values)[:, found.pointer[1] :]
    assert len(after) > 100 and (after - before == 0.25).all()


@pytest.fixture(scope="module")
def server(trained):
    return Scorer(trained[0]._run, trained[1])


def linked_to(*targets):
    return [Asked([], {"nodes": [NEW], "edges": [{"source": "new", "target": each}]}) for each in targets]


def test_requests_with_one_new_id_are_read_in_one_pass(server, reads):
    server.replies(linked_to(*["n1"] * 16))
    assert reads == [16]


def test_copies_that_would_be_too_large_together_are_made_apart(server, monkeypatch):
    requests, sizes = linked_to("n1", "n2", "n3"), []
    expected = server.replies(requests)
    monkeypatch.setattr(parts, "_MOST_COPIED", 1)
    monkeypatch.setattr(
        scorer, "with_rows", lambda *given, call=scorer.with_rows: sizes.append(given[1]) or call(*given)
    )
    for pair in zip(server.replies(requests), expected, strict=True):
        assert_same(*pair)
    assert [each.copies.max() for each in sizes] == [0, 0, 0]


def test_a_warning_or_a_failure_of_margats_own_reaches_only_its_request(server, monkeypatch):
    read = RowReader.read

    def touchy(reader, requests):
        targets = [each.new["edges"][0]["target"] for each in requests]
        if "n2" in targets:
            warn("About n2.")
        if "n4" in targets:
            raise RuntimeError
        return read(reader, requests)

    monkeypatch.setattr(RowReader, "read", touchy)
    *answered, failed = server.replies(linked_to("n0", "n1", "n2", "n3", "n4"))
    assert [each.warnings for each in answered] == [[], [], ["About n2."], []] and isinstance(failed, RuntimeError)


def test_those_that_come_during_a_batch_are_the_next_and_one_that_leaves_harms_none():
    batches, has_begun, may_end = [], threading.Event(), threading.Event()

    def doubled(items):
        batches.append(items)
        has_begun.set()
        may_end.wait(60)
        return [2 * each for each in items]

    async def ask():
        queue = Batches(doubled)
        first = asyncio.ensure_future(queue.result(1))
        await asyncio.to_thread(has_begun.wait, 60)
        leaves, *others = (asyncio.ensure_future(queue.result(each)) for each in (2, 3, 4))
        await asyncio.sleep(0)
        leaves.cancel()
        may_end.set()
        return await asyncio.gather(first, *others)

    assert asyncio.run(ask()) == [2, 6, 8] and batches == [[1], [2, 3, 4]]
