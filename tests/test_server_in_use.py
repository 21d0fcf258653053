"""What `serve` does with empty fields, a full queue and no internet, and what it writes down of a request."""

import asyncio
import gc
import re
import signal

import anyio
import httpx
import polars as pl
import pytest
import uvicorn
from fastapi.testclient import TestClient
from helpers import command

from margat.datasets.example import orders


def served(run):
    """The application that the command would give to Uvicorn."""
    applications = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            uvicorn.Server, "run", lambda server, sockets: applications.append(server.config.app) or sockets[0].close()
        )
        patch.setattr(uvicorn.Config, "configure_logging", lambda config: None)
        for module, name in ((signal, "signal"), (gc, "freeze"), (gc, "set_threshold")):
            patch.setattr(module, name, lambda *_: None)
        result = command("serve", run, "--port", 0)
    assert result.status == 0, result.err
    return TestClient(applications[0], base_url="http://localhost")


ROWS = orders(150)
CUSTOMER = ROWS["customer"][0]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("question")
    ROWS.write_csv(folder / "orders.csv")
    question = ["--time", "placed", "--for-each", "customer", "--predict", "count(*) = 0", "--within", "30d"]
    assert command("train", folder / "orders.csv", *question, "--model", "trees", "--out", folder / "run").status == 0
    return served(folder / "run")


@pytest.mark.parametrize("empty", ["", "  "])
def test_an_empty_id_or_time_is_refused(client, empty):
    for body, field in (({"ids": [CUSTOMER, empty]}, ["ids", 1]), ({"ids": [CUSTOMER], "as_of": empty}, ["as_of"])):
        response = client.post("/predict", json=body)
        assert response.status_code == 422
        assert response.json()["detail"][0]["loc"] == ["body", *field]
    assert client.post("/predict", json={"ids": [CUSTOMER], "as_of": None}).is_success


def test_the_request_past_the_queue_is_refused_while_every_thread_is_busy(client):
    async def ask():
        threads = anyio.to_thread.current_default_thread_limiter()
        threads.total_tokens = 1
        async with httpx.AsyncClient(transport=httpx.ASGITransport(client.app), base_url="http://localhost") as own:
            async with threads:
                asked = [asyncio.ensure_future(own.post("/predict", json={"ids": [CUSTOMER]})) for _ in range(65)]
                early, _ = await asyncio.wait(asked, return_when=asyncio.FIRST_COMPLETED, timeout=20)
            await asyncio.gather(*asked)
        return [each.result().status_code for each in early]

    assert asyncio.run(ask()) == [503]


def test_the_page_of_docs_needs_no_other_host(client):
    addresses = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert addresses and all(re.match("/[^/]", each) for each in addresses)
    assert all(client.get(each).is_success for each in addresses)


def test_nothing_of_a_request_is_logged(client, caplog, capfd, monkeypatch, recwarn):
    rows = ROWS.tail(30).with_columns(pl.col("placed").cast(pl.String), amount=pl.lit(777e6)).to_dicts()
    body = {"ids": [CUSTOMER], "tables": {"orders": rows}}
    assert "7.77e+08" in str(client.post("/predict", json=body).json()["warnings"])

    def fail(frame):
        raise RuntimeError(f"can't convert {CUSTOMER}")

    monkeypatch.setattr(pl.DataFrame, "to_dicts", fail)
    assert client.post("/predict", json=body).status_code == 500
    logged = " ".join([caplog.text, *capfd.readouterr(), *(str(each.message) for each in recwarn)])
    assert "RuntimeError" in logged and "7.77" not in logged and str(CUSTOMER) not in logged
