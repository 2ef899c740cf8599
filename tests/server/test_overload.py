"""A client gets its run's id, or else a 429 or 503 and no run."""

import asyncio
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from tests.support.commands import until
from tests.support.flows import flow, query
from tests.support.server import serving
from tuppence import StoreError
from tuppence.engine import stored
from tuppence.server import bodies, service
from tuppence.server.api import routing
from tuppence.testing import ScriptedModel

ROUTES = {
    "/v1/runs": {"input": "Hi"},
    "/agent": {"message": "Hi"},
    "/v1/chat/completions": {"model": "test", "messages": [{"role": "user", "content": "Hi"}]},
}
ECHO = flow({"id": "a", "value": "{{input}}"})


def raising(error):
    def broken(*_, **__):
        raise error

    return broken


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("where", [(routing, "parsed"), (service, "size_of"), (stored, "submit")])
def test_a_lack_of_memory_before_the_run_is_stored_is_a_503(route, where, monkeypatch):
    with serving(ECHO) as server:
        monkeypatch.setattr(*where, raising(MemoryError()))
        reply = server.http.post(route, json=ROUTES[route])
    assert (reply.status_code, "retry-after" in reply.headers, query("SELECT * FROM runs")) == (503, True, [])
    assert "short of memory" in reply.text


def test_a_request_that_memory_cannot_hold_does_not_stall_the_runs_under_way(monkeypatch):
    released = []

    async def reply(request):
        while not released:
            await asyncio.sleep(0.01)
        return "ok"

    with ScriptedModel(reply) as model, serving(flow({"id": "a"})) as server:
        run_id = server.http.post("/v1/runs", json={"input": "Hi"}).json()["run_id"]
        until(lambda: model.requests)
        with monkeypatch.context() as patch:
            patch.setattr(stored, "submit", raising(MemoryError()))
            try:
                assert server.http.post("/v1/runs", json={"input": "Large"}).status_code == 503
            finally:
                released.append(True)
            assert server.settled(run_id)["output"] == "ok"


def test_a_client_that_is_still_sending_when_memory_runs_out_reads_its_503(monkeypatch):
    with serving(ECHO) as server:
        monkeypatch.setattr(bodies.BodyReader, "reserve", raising(MemoryError()))
        body = json.dumps({"input": "x" * 8_000_000}).encode()
        with contextlib.closing(HTTPConnection(server.url.removeprefix("http://"))) as client:
            client.request(
                "POST", "/v1/runs", body, {"Content-Type": "application/json", "Connection": "close"}
            )
            assert client.getresponse().status == 503


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("no"), StoreError("away")], ids=repr)
def test_whatever_fails_after_that_the_client_gets_the_id(route, error, monkeypatch):
    with serving(ECHO) as server:
        for name in ("wait", "result"):
            monkeypatch.setattr(service.Service, name, raising(error))
        reply = server.http.post(route, json=ROUTES[route])
        [(run_id,)] = query("SELECT id FROM runs")
        assert server.http.get("/v1/runs/unknown/events").status_code == 404  # the next request is its own
    assert (run_id in reply.text, reply.headers["location"]) == (True, f"/v1/runs/{run_id}")
    assert reply.status_code == 202 or reply.headers["x-should-retry"] == "false"


def test_runs_are_read_when_no_thread_can_be_started(monkeypatch):
    with serving(ECHO) as server:
        monkeypatch.setattr(ThreadPoolExecutor, "submit", raising(RuntimeError("can't start new thread")))
        run_id = server.http.post("/v1/runs", json={"input": "Hi"}).json()["run_id"]
        assert until(lambda: server.http.get(f"/v1/runs/{run_id}").json()["output"]) == "Hi"
        monkeypatch.undo()


@pytest.mark.parametrize(
    ("limit", "wait", "status"), [((bodies, "MAX_HELD"), True, 503), ((service, "MAX_INPUTS"), False, 429)]
)
def test_large_requests_are_limited_together_and_room_comes_back(limit, wait, status, monkeypatch):
    monkeypatch.setattr(*limit, 2_500_000)
    released = []

    async def reply(request):
        while not released:
            await asyncio.sleep(0.01)
        return "ok"

    with (
        ScriptedModel(reply) as model,
        serving(flow({"id": "a"})) as server,
        ThreadPoolExecutor(2) as threads,
    ):

        def post():
            return server.http.post("/v1/runs", json={"input": "x" * 10**6, "wait": wait})

        first = [threads.submit(post) for _ in range(2)]
        until(lambda: len(model.requests) == 2)
        refused = post().status_code
        released.append(True)
        assert (refused, query("SELECT count(*) FROM runs")) == (status, [(2,)])
        assert all(sent.result().is_success for sent in first)
        until(lambda: post().is_success)
