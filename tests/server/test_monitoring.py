import asyncio
import contextlib
import json
import logging
import os
import signal
import sqlite3
import sys
import threading
import time

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import tuppence, until
from tests.support.flows import flow, query
from tests.support.gateway import HI, configuration, gateway, ledger, variables
from tests.support.keys import bearer, new_key
from tests.support.provider import KEY, Provider
from tests.support.server import serving, serving_process
from tests.support.studies import command
from tuppence import StoreError, UsageError
from tuppence.cli import logs
from tuppence.engine import retention, sweeper
from tuppence.server.monitoring import metrics, probe, request_log
from tuppence.server.monitoring.request_log import LoggedRequest, RequestLog
from tuppence.store import pruning
from tuppence.store.history import batches
from tuppence.store.store import Store, open_store

both = pytest.mark.databases("sqlite", "postgres")


@pytest.fixture(autouse=True)
def always_fresh(monkeypatch):
    monkeypatch.setattr(probe, "FRESH_S", 0)
    monkeypatch.setattr(probe, "PATIENCE_S", 120)


def scraped(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {
        (s.name.removeprefix("tuppence_"), *s.labels.values()): s.value for f in families for s in f.samples
    }


def write(statement, *values):
    with open_store() as store:
        store.write_sync(lambda db: db.execute(statement, values))


@both
def test_the_metrics_agree_with_the_requests_and_the_ledger(tmp_path):
    flow({"id": "ok", "approval": "?"}).run_sync()
    budgets = [{"name": "each", "limit": 2, "per": "day", "each": "customer"}]
    with Provider("Hello") as provider, gateway(provider, tmp_path, budgets=budgets) as served:
        for customer in ("acme", "acme", "zenith"):
            served.chat(attributes=f"customer={customer}")
        served.chat("")
        served.http.get("/v1/runs/nothing")
        found, cost = scraped(served.http), ledger()[0].cost / 1e9
    pair, route = ("compatible:llama", "gateway"), "/v1/chat/completions"
    assert found["requests_total", "POST", route, "200"] == found["today_calls", *pair] == 3
    assert found["requests_total", "POST", route, "400"] == 1
    assert found["requests_total", "GET", "/v1/runs/{run_id}", "404"] == 1
    assert found["request_duration_seconds_count", route] == 4
    assert found["today_cost_usd", *pair] == pytest.approx(3 * cost)
    assert found["budget_used_ratio", "each"] == pytest.approx(2 * cost / 2)
    assert (found["runs", "waiting"], found["store_up",], found["requests_in_flight",]) == (1, 1, 1)
    assert "acme" not in str(found)


def test_no_client_can_add_labels_and_an_unknown_cost_is_not_zero(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_PAIRS", 2)
    with Provider("Hello") as provider, gateway(provider, tmp_path) as served:

        def labels_after(numbers):
            for n in numbers:
                assert served.chat(f"openai:made-up-{n}", max_tokens=5).status_code == 200
                for path in (f"/{n}", f"/runs/{n}", f"/static/{n}", "/metrics"):
                    served.http.get(path)
                served.http.request("PURGE", f"/{n}")
            return scraped(served.http)

        few, many = labels_after(range(3)), labels_after(range(3, 9))
    assert few.keys() == many.keys()
    assert many["today_unpriced_calls", "other", "other"] == 7
    assert [key for key in many if key[0] == "today_cost_usd"] == []


def test_a_locked_store_is_not_ready_and_a_stranger_is_not_told_where_it_is(db, monkeypatch, caplog):
    with serving(api_key="sesame") as server, httpx2.Client(base_url=server.url, timeout=120) as stranger:
        assert (stranger.get("/readyz").status_code, stranger.get("/metrics").status_code) == (200, 401)
        with (
            contextlib.closing(sqlite3.connect(db, isolation_level=None)) as other,
            monkeypatch.context() as m,
        ):
            other.execute("BEGIN IMMEDIATE")
            m.setattr(probe, "PATIENCE_S", 0.05)
            replies = [stranger.get("/readyz") for _ in range(3)]
            assert stranger.get("/healthz").status_code == 200
        assert [(reply.status_code, db in reply.text) for reply in replies] == [(503, False)] * 3
        assert caplog.text.count("the readiness check failed") == 1
        assert stranger.head("/readyz").status_code == 200
        server.service.stopping = True
        assert "stopping" in stranger.get("/readyz").text
        server.service.stopping = False
        os.remove(db)
        assert stranger.get("/readyz").status_code == 503


@both
def test_a_store_that_fails_shows_in_readiness_and_in_the_metrics():
    with serving() as server:
        for table, other, status, up in (("{}", "gone_{}", 503, 0), ("gone_{}", "{}", 200, 1)):
            for name in ("owners", "spend"):
                write(f"ALTER TABLE {table.format(name)} RENAME TO {other.format(name)}")
            found = scraped(server.http)
            assert (server.http.get("/readyz").status_code, found["store_up",]) == (status, up)
            assert (("held_usd",) in found) == up


@pytest.mark.parametrize("form", ["text", "json"])
def test_each_request_has_one_line_with_no_prompt_and_no_key(tmp_path, form):
    key, forged = new_key("app"), "x\n2030-01-01 GET /forged 200 \x1b[2J"
    with Provider("An answer") as provider:
        file = configuration(provider, tmp_path)
        env = os.environ | variables(provider)
        with serving_process("--config", file, "--log-format", form, env=env) as server:
            body = {"model": "house", "messages": [{"role": "user", "content": "A prompt"}]}
            paid = server.http.post(f"/v1/chat/completions?key={key}", json=body, headers=bearer(key))
            server.http.post(f"/{key}/v1/chat/completions", json=body)  # as under `exec`
            server.http.get("/v1/runs/a%0Ab", headers={"x-forwarded-for": "a status=200", **bearer(key)})
            odd = {"model": forged, "messages": HI}
            server.http.post("/v1/chat/completions", json=odd, headers=bearer(key))
            server.process.send_signal(signal.SIGTERM)
            printed, errors = server.process.communicate()
    assert [word for word in (key, KEY, "A prompt", "An answer", "forged") if word in printed + errors] == []
    first, second, third, _ = printed.splitlines()
    call, cost = paid.headers["x-tuppence-call"], paid.headers["x-tuppence-cost"]
    if form == "json":
        wanted = {"route": "/v1/chat/completions", "status": 200, "key": "app", "call": call}
        assert json.loads(first).items() >= {**wanted, "cost_usd": float(cost)}.items()
        assert json.loads(second)["route"] == "/*/v1/chat/completions"
    else:
        assert " POST /v1/chat/completions 200 " in first and f"call={call}" in first
        assert " POST /*/v1/chat/completions 401 " in second
        assert " GET /v1/runs/{run_id} 404 " in third and 'client="a status=200"' in third


@pytest.mark.parametrize("formatter", [logs._Plain(), logs._AsJson()])
def test_an_error_that_quotes_a_user_starts_no_entry_of_its_own(formatter):
    record = logging.makeLogRecord({"msg": "a\n2030 ERROR b\r2030\u2028c\x85d\x1b[2J", "levelname": "ERROR"})
    _, *rest = (text := formatter.format(record)).splitlines()
    assert "\x1b" not in text and all(line.startswith("    ") for line in rest)


def test_a_reader_that_stalls_or_leaves_costs_lines_and_holds_nothing_up(monkeypatch):
    monkeypatch.setattr(request_log, "MAX_WAITING", 100)
    reading, writing = os.pipe()
    log, request = RequestLog(writing, False), LoggedRequest(0, "GET", "/" * 4000, 200, 0, None, None, ())
    for _ in range(1000):
        log.add(request)
    assert (dropped := log.dropped) > 0
    os.close(reading)
    log.close()
    until(lambda: not log._thread.is_alive())
    os.close(writing)
    assert log.dropped > dropped


@both
def test_a_retention_prunes_what_is_old_again_and_again(monkeypatch):
    monkeypatch.setattr(retention, "EVERY_S", 0)
    monkeypatch.setattr(sweeper, "SWEEP_S", 0.05)
    for id in ("old", "rated", "new"):
        flow({"id": "a", "value": 1}).run_sync(run_id=id)
    flow({"id": "ok", "approval": "?"}).run_sync(run_id="waiting")
    command("feedback", "rated", "--score", 1)
    write("UPDATE runs SET created_at = created_at - 7200 WHERE id <> 'new'")
    write("UPDATE events SET at = at - 7200")
    with serving(retention=3600):
        until(lambda: not query("SELECT 1 FROM runs WHERE id = 'old'"))
        assert query("SELECT id FROM runs ORDER BY id") == [("new",), ("rated",), ("waiting",)]
        write("UPDATE runs SET created_at = created_at - 7200")
        until(lambda: query("SELECT id FROM runs ORDER BY id") == [("rated",), ("waiting",)])


@both
def test_a_retention_leaves_a_run_that_has_just_ended_and_the_rows_of_a_batch_that_is_being_run():
    for id in ("old", "slow", "row"):
        flow({"id": "a", "value": 1}).run_sync(run_id=id)
    write("UPDATE runs SET created_at = created_at - 7200")
    write("UPDATE events SET at = at - 7200 WHERE run_id <> 'slow' OR seq = 1")
    write("UPDATE runs SET pool = 'b' WHERE id = 'row'")
    write("INSERT INTO batches (id) VALUES ('b')")
    with open_store() as store:

        def outlived():
            return {row.id for row in store.read_sync(lambda db: pruning.outlived(db, time.time() - 3600))}

        store.write_sync(lambda db: batches.take(db, "b", store.owner))
        assert outlived() == {"old"}
        store.write_sync(lambda db: batches.release(db, "b", store.owner))
        assert outlived() == {"old", "row"}


@both
@pytest.mark.anyio
async def test_one_process_prunes_at_a_time_and_a_failure_is_tried_again_later(db, monkeypatch):
    began, may_end = [], threading.Event()

    def prune(*args, **options):
        began.append(1)
        may_end.wait()
        raise StoreError("the disk is full")

    monkeypatch.setattr(pruning, "prune", prune)
    with open_store() as store, contextlib.closing(Store(db)) as other:
        async with retention.retaining(store, 3600):
            try:
                await asyncio.to_thread(until, lambda: began)
                await sweeper.Sweeper(other, retention.Retention(other, 3600)).sweep()
            finally:
                may_end.set()
    [(due, owner)] = query("SELECT due, owner FROM waits")
    assert (len(began), owner, 0 < due - time.time() <= retention.RETRY_S) == (1, None, True)


@pytest.mark.parametrize("name", ["serve", "worker"])
@pytest.mark.parametrize("age", ["0", "6m", "30", ""])
def test_a_retention_that_may_be_a_slip_is_refused(name, age):
    with pytest.raises(UsageError, match="--retention"):
        command(name, "--retention", age)


def test_exec_prints_its_secret_nowhere_even_when_the_app_puts_it_in_the_wrong_place():
    app = (
        "import os, http.client, urllib.parse\n"
        "url = urllib.parse.urlsplit(os.environ['OPENAI_BASE_URL'])\n"
        "(server := http.client.HTTPConnection(url.netloc)).request('POST', url.path * 2)\n"
        "print(server.getresponse().status, url.path.split('/')[1])"
    )
    done = tuppence("exec", "--", sys.executable, "-c", app)
    status, secret = done.stdout.split()
    assert (status, "/v1/*/v1" in done.stderr, secret in done.stderr) == ("404", True, False)
