"""The server: its answers against `predict` on the joined tables, and a real process on loopback."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import jsonschema
import numpy as np
import polars as pl
import pytest
from helpers import command, frames, schema_of, shop

from margat import NodeClassifier, NodeRegressor, read_graph
from margat.server import app, scorer
from margat.server.scorer import Scorer

pytestmark = pytest.mark.filterwarnings("ignore:The model predicts the same class")
NEW = {"id": "new", "size": 3.5, "age": 31, "colour": "red", "title": "court w3 today"}
QUESTION = {"tables": {"nodes": [NEW], "edges": [{"source": "new", "target": "n1"}, {"source": "n4", "target": "new"}]}}


def records(frame):
    return json.loads(frame.write_json())


def assert_rows(rows, expected):
    actual = pl.DataFrame(rows)
    assert actual.columns == expected.columns and actual["id"].equals(expected["id"])
    numbers = pl.selectors.float()
    np.testing.assert_allclose(actual.select(numbers), expected.select(numbers), atol=1e-4)


def split_off(tables, is_new):
    """The served tables, and the request's rows."""
    served = {name: frame.filter(~is_new[name]) for name, frame in tables.items()}
    return served, {name: frame.filter(is_new[name]) for name, frame in tables.items()}


def pair(columns=None, **options):
    nodes, edges = frames()
    tables = {
        "nodes": nodes.select(columns or pl.all()),
        "edges": edges.with_columns(weight=pl.int_range(pl.len()) % 7),
    }
    new = ["n238", "n239"]
    is_new = {"nodes": pl.col("id").is_in(new), "edges": pl.col("source").is_in(new) | pl.col("target").is_in(new)}
    return tables, is_new, lambda each: read_graph(*each.values(), **options)


def linked():
    tables, new = shop(150), ["a148", "a149"]
    own, ends = pl.col("account_id").is_in(new), pl.any_horizontal(pl.col("sender_id", "receiver_id").is_in(new))
    return tables, {"accounts": own, "payments": ends, "logins": own}, lambda each: read_graph(schema_of(each))


def timed():
    random = np.random.default_rng(0)
    columns = {"t": np.arange(300) // 2, "card": random.integers(40, size=300), "shop": random.integers(60, size=300)}
    rows = pl.DataFrame(columns | {"amount": random.random(300)}).with_columns(
        label=pl.col("card") % 2 + pl.col("amount")
    )
    options = {"link": ["card", "shop"], "time": "t", "label_delay": 3}
    return {"nodes": rows}, {"nodes": pl.col("t") >= 148}, lambda each: read_graph(each["nodes"], **options)


@pytest.mark.parametrize(
    ("case", "estimator"),
    [
        (pair, NodeClassifier(epochs=8, calibrate=False, label_inputs=True, layers=2)),
        (lambda: pair(directed=True), NodeClassifier(epochs=8, calibrate=False, layers=2)),
        (lambda: pair(["id", "label", "split"]), NodeClassifier(epochs=4, calibrate=False)),
        (linked, NodeClassifier(epochs=8, calibrate=False)),
        (timed, NodeRegressor(epochs=4, calibrate=False, layers=1)),
    ],
    ids=["pair", "directed", "featureless", "linked", "timed"],
)
def test_new_rows_score_as_in_the_joined_tables_and_are_not_kept(monkeypatch, case, estimator):
    monkeypatch.setattr(scorer, "_SMALL", 0)
    tables, is_new, read = case()
    served, new = split_off(tables, is_new)
    model = estimator.fit(graph := read(served))
    server, main = Scorer(model._run, graph), next(iter(tables))
    new[main] = new[main].drop("label", "is_fraud", "split", strict=False)
    joined = read({name: pl.concat([served[name], new[name]], how="diagonal") for name in tables})
    expected, known = model.predict_table(joined), graph.ids[[5, 200 % graph.num_nodes]].tolist()
    rows = {name: records(frame) for name, frame in new.items()}
    assert_rows(server.predict([], rows)[0], expected[graph.num_nodes :])
    assert_rows(server.predict(known[:1], rows)[0], pl.concat([expected[5], expected[graph.num_nodes :]]))
    assert_rows(server.predict(known, {})[0], model.predict_table(graph, known))


@pytest.mark.parametrize("kind", ["cgat", "gcn"])
def test_the_links_that_are_left_out_beyond_crowded_nodes_change_no_score(monkeypatch, kind):
    """Around 32 neighbours, those that two nodes share go from being counted to being sampled."""
    monkeypatch.setattr(scorer, "_SMALL", 0)
    nodes, random = frames(600)[0], np.random.default_rng(0)
    first = np.r_[np.repeat(np.arange(24), np.arange(18, 42)), random.integers(24, 600, size=900)]
    ends = np.c_[np.stack([first, random.integers(24, 600, size=len(first))]), random.integers(24, size=(2, 70))]
    ends = np.unique(np.sort(ends[:, ends[0] != ends[1]], 0), axis=1)
    edges = pl.DataFrame({"source": nodes["id"].gather(ends[0]), "target": nodes["id"].gather(ends[1])})
    settings = {"epochs": 5, "layers": 2, "calibrate": False, "trees": False, "screening": False}
    model = NodeClassifier(kind, **settings).fit(graph := read_graph(nodes, edges))
    server, ids = Scorer(model._run, graph), [f"n{number}" for number in range(24)]
    expected = model.predict_proba(graph).max(1)
    actual = [server.predict([each], {}).rows[0]["confidence"] for each in ids]
    np.testing.assert_allclose(actual, expected[:24], atol=2e-6)

    new = pl.DataFrame([NEW | {"id": f"new{number}"} for number in range(6)])
    links = pl.DataFrame([{"source": each, "target": target} for each in new["id"] for target in ids[4:12]])
    joined = read_graph(pl.concat([nodes, new], how="diagonal"), pl.concat([edges, links]))
    rows = server.predict([], {"nodes": records(new), "edges": records(links)}).rows
    np.testing.assert_allclose(pl.DataFrame(rows)["confidence"], model.predict_proba(joined).max(1)[600:], atol=2e-6)


@pytest.mark.parametrize(("served", "asked"), [("12", "12.0"), ("12.0", 12), ("Zo\u00eb", "Zoe\u0308"), ("'=a", "=a")])
def test_a_link_may_spell_an_id_in_any_way_that_a_file_may(served, asked):
    renamed = (frame.with_columns(pl.col(pl.String).replace("n1", served)) for frame in frames())
    graph = read_graph(*renamed, drop_unknown_edges=True)
    server = Scorer(NodeClassifier(epochs=2, calibrate=False, trees=False).fit(graph)._run, graph)

    def linked_to(name):
        edges = [{"source": "new", "target": target} for target in ("n4", name)]
        return server.predict([], {"nodes": [NEW], "edges": edges})[0]

    assert linked_to(asked) == linked_to(served) != linked_to("absent")


@contextmanager
def serving(run, program=("-m", "margat"), **env):
    arguments = [sys.executable, *program, "serve", run, "--port", "0", "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=os.environ | env) as process:
        try:
            with httpx.Client(
                base_url=json.loads(process.stdout.readline())["url"], timeout=120, trust_env=False
            ) as client:
                yield process, client
        finally:
            process.kill()


@pytest.fixture(scope="module")
def client(trained):
    with serving(trained[2]) as (_, client):
        yield client


def answer(client, method, route, url=None, **request):
    """The status and the body, which must be as the server's own description has it."""
    response, description = client.request(method, url or route, **request), client.get("/openapi.json").json()
    promised = description["paths"][route][method]["responses"][str(response.status_code)]
    schema = promised["content"]["application/json"]["schema"] | {"components": description["components"]}
    jsonschema.validate(response.json(), schema)
    return response.status_code, response.json()


def test_each_route_answers_as_the_commands_do(client, trained):
    model, graph, run = trained
    assert answer(client, "get", "/health") == (200, {"status": "ok"}) and client.get("/docs").status_code == 200
    rows = answer(client, "post", "/predict", json={"ids": ["n7", "n3"]})[1]["predictions"]
    assert_rows(rows, model.predict_table(graph, ["n7", "n3"]))
    status, about = answer(client, "get", "/explain/{id}", "/explain/n7")
    expected = command("explain", run, "--node", "n7", "--json").json
    assert status == 200 and about.keys() == expected.keys()
    assert [row["neighbour"] for row in about["neighbours"]] == [row["neighbour"] for row in expected["neighbours"]]
    assert answer(client, "get", "/explain/{id}", "/explain/nobody")[0] == 404


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "ids"),
        ({"ids": "n1"}, "ids"),
        ({"ids": ["n1", "nobody"]}, "'ids', 1"),
        ({"ids": ["n1"] * 1001}, "ids"),
        ({"ids": [10**30]}, "ids"),
        ({"ids": ["\ud800"]}, "ids"),
        ({"idz": []}, "idz"),
        ({"tables": {"notes": [NEW]}}, "notes"),
        ({"tables": {"nodes": [{"id": "new"}]}}, "age"),
        ({"tables": {"nodes": [NEW | {"agee": 1}]}}, "agee"),
        ({"tables": {"nodes": [NEW | {"age": "old"}]}}, "age"),
        ({"tables": {"nodes": [NEW | {"age": [1.0, 2.0]}]}}, "age"),
        ({"tables": {"nodes": [NEW | {"age": {"years": 1}}]}}, "age"),
        ({"tables": {"nodes": [NEW | {"age": float("nan")}]}}, "age"),
        ({"tables": {"nodes": [NEW | {"id": "n1"}]}}, "'id'"),
        ({"tables": {"nodes": [NEW | {"id": None}]}}, "id"),
        ({"tables": {"nodes": [NEW, NEW]}}, "'new'"),
        ({"tables": {"nodes": [NEW], "edges": [{"source": "new", "target": "nobody"}]}}, "target"),
        ({"tables": {"edges": [{"source": "n1", "target": "n2"}]}}, "nodes"),
        ({"tables": {"nodes": [{}] * 10_001}}, "10,000"),
    ],
)
def test_a_bad_request_names_its_field(client, body, field):
    headers = {"Content-Type": "application/json"}
    status, refusal = answer(client, "post", "/predict", content=json.dumps(body), headers=headers)
    assert status == 422 and field in str(refusal["detail"][0]["loc"]) + refusal["detail"][0]["msg"]


def test_bodies_that_are_too_large_or_no_json_and_foreign_host_names_are_refused(client):
    headers = {"Content-Type": "application/json"}
    assert answer(client, "post", "/predict", content=iter([b" " * 2_100_000] * 2), headers=headers)[0] == 413
    assert answer(client, "post", "/predict", content=b"{", headers=headers)[0] == 422
    assert answer(client, "post", "/predict", json={"ids": []}, headers={"Host": "shop.example"})[0] == 400


def test_a_node_with_no_links_is_scored_and_rows_unlike_the_training_data_are_named(client):
    rows = [NEW | {"id": f"new{number}", "age": 4000 + number} for number in range(20)]
    body = answer(client, "post", "/predict", json={"tables": {"nodes": rows}})[1]
    assert len(body["predictions"]) == 20 and ["'age'" in each for each in body["warnings"]] == [True]


def test_concurrent_requests_do_not_affect_each_other(client):
    questions = [{"tables": {"nodes": [NEW], "edges": [{"source": "new", "target": f"n{n}"}]}} for n in range(12)]
    alone = [client.post("/predict", json=each).json() for each in questions]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda each: client.post("/predict", json=each).json(), questions)) == alone
    assert len({each["predictions"][0]["p_art"] for each in alone}) == 12


def test_another_address_needs_a_token(monkeypatch, trained):
    monkeypatch.delenv("MARGAT_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it went on to listen"))
    status, _, err = command("serve", trained[2], "--host", "0.0.0.0")
    assert status == 2 and "MARGAT_TOKEN" in err


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_the_token_guards_and_sigterm_lets_a_request_finish(trained):
    with serving(trained[2], MARGAT_TOKEN="s3cret") as (process, client):
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert answer(client, "post", "/predict", json=QUESTION, headers=headers)[0] == 401
            assert answer(client, "get", "/explain/{id}", "/explain/n1", headers=headers)[0] == 401

        def slowly():
            yield (body := json.dumps(QUESTION).encode())[:10]
            time.sleep(0.5)
            process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            yield body[10:]

        headers = {"Authorization": "Bearer s3cret", "Content-Type": "application/json"}
        assert client.post("/predict", content=slowly(), headers=headers).json()["predictions"][0]["id"] == "new"
        assert process.wait(60) == 0


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"age": float("nan")}, "nan is no number"),
        ({"age": {"years": 3}}, "no object"),
        ({"title": "a" * 2_000_000}, "2,000,000 characters"),
        ({"title": ["a", 1]}, "only numbers, or only texts"),
        ({"age": True}, "is a number, and can't be true or false"),
        ({"colour": ["red"]}, "is a category, and can't be a list"),
    ],
)
def test_a_bad_cell_is_refused_with_its_field_and_its_cause(client, cells, cause):
    body, headers = json.dumps({"tables": {"nodes": [NEW | cells]}}), {"content-type": "application/json"}
    status, refusal = answer(client, "post", "/predict", content=body, headers=headers)
    assert status == 422 and cause in refusal["detail"][0]["msg"]
    assert refusal["detail"][0]["loc"] == ["body", "tables", "nodes", 0, *cells]


def test_a_list_of_texts_is_scored_as_in_a_table():
    nodes, edges = frames()
    nodes = nodes.with_columns(pl.col("title").str.split(" "))
    edges = edges.filter((pl.col("source") != "n239") & (pl.col("target") != "n239"))
    model = NodeClassifier(epochs=4, calibrate=False).fit(graph := read_graph(nodes[:-1], edges))
    question = app.Question(tables={"nodes": records(nodes[-1:].drop("label", "split"))})
    rows, _ = Scorer(model._run, graph).predict([], question.tables)
    unlabelled = nodes.with_columns(pl.when(pl.col("id") != "n239").then(pl.col("label", "split")).name.keep())
    assert_rows(rows, model.predict_table(read_graph(unlabelled, edges), ["n239"]))


def test_past_the_queue_requests_get_503_and_the_rest_are_answered(monkeypatch, trained):
    monkeypatch.setattr(app, "MOST_WAITING", 3)
    server = Scorer(trained[0]._run, trained[1])

    async def ask():
        transport = httpx.ASGITransport(app.new_app(server, None))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            with server._lock:
                asked = [asyncio.ensure_future(client.post("/predict", json=QUESTION)) for _ in range(4)]
                (refused,), _ = await asyncio.wait(asked, return_when=asyncio.FIRST_COMPLETED, timeout=60)
                assert refused.result().headers["retry-after"] and (await client.get("/health")).is_success
            answers = [*await asyncio.gather(*asked), await client.post("/predict", json=QUESTION)]
            return sorted(each.status_code for each in answers)

    assert asyncio.run(ask()) == [200, 200, 200, 200, 503]


def test_a_stalled_upload_does_not_keep_the_server_from_ending(trained):
    impatient = "from margat import cli; from margat.server import app; app.GRACE = 1; cli.main()"
    with (
        serving(trained[2], ("-c", impatient)) as (process, client),
        socket.create_connection(("127.0.0.1", client.base_url.port)) as slow,
    ):
        slow.sendall(b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 99\r\n\r\n{")
        assert client.get("/health").is_success
        process.terminate()
        assert process.wait(10 * app.GRACE) == 0
