"""Bodies and unread replies are limited together, and clients that dawdle give way."""

import contextlib
import gc
import socket
import tracemalloc
from http.client import HTTPResponse, IncompleteRead

import pytest

from tests.support.commands import until
from tests.support.flows import flow
from tests.support.gateway import gateway
from tests.support.provider import Provider
from tests.support.server import serving
from tuppence.server import bodies, memory, unread

ECHO = flow({"id": "a", "value": "{{input}}"})
MB = 10**6


@pytest.fixture
def held(monkeypatch):
    """The bytes in all of the server's rooms."""
    rooms, init = [], memory.MemoryPool.__init__

    def noting(self, size):
        init(self, size)
        rooms.append(self)

    monkeypatch.setattr(memory.MemoryPool, "__init__", noting)
    monkeypatch.setattr(memory, "STRIDE_S", 3600)
    return lambda: sum(one.held for one in rooms)


@contextlib.contextmanager
def stalled(server, method, path, sent=0):
    """A client that reads nothing, and never sends the last byte of a body."""
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", int(server.url.rpartition(":")[2])))
        head = f"{method} {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        client.sendall(f"{head}content-length: {sent and sent + 1}\r\n\r\n{' ' * sent}".encode())
        with HTTPResponse(client) as reply:
            yield reply


@pytest.mark.parametrize("path", ["/v1/runs", "/v1/traces", "/v1/files?name=a.txt", "/v1/chat/completions"])
@pytest.mark.parametrize(("limit", "size"), [("MAX_HELD", MB), ("MAX_HELD_SMALL", 100_000)])
def test_all_routes_share_one_limit_and_a_slow_sender_gives_way(
    tmp_path, monkeypatch, held, path, limit, size
):
    monkeypatch.setattr(bodies, limit, size * 3 // 2)
    text, other = "x" * size, "x" * (MB + 100_000 - size)
    with Provider() as provider, gateway(provider, tmp_path, ECHO) as served:
        with stalled(served, "POST", path, size) as slow:
            until(lambda: held() == size)
            assert served.post("/v1/runs", {"input": text}).status_code == 503
            assert served.chat(messages=[{"role": "user", "content": text}]).status_code == 503
            assert served.post("/v1/runs", {"input": other}).status_code == 202
            monkeypatch.setattr(memory, "STRIDE_S", 0)
            assert served.post("/v1/runs", {"input": text}).status_code == 202
            slow.begin()
            assert (slow.status, b"too slowly" in slow.read()) == (408, True)
        until(lambda: held() == 0)


def test_a_body_counts_for_what_it_takes_once_parsed(monkeypatch, held):
    monkeypatch.setattr(bodies, "MAX_HELD", 2 * MB)
    with serving(ECHO) as server, stalled(server, "POST", "/v1/runs", MB):
        until(lambda: held() == MB)
        assert server.http.post("/v1/runs", json={"input": [0] * 20_000}).status_code == 503
        assert server.http.post("/v1/runs", json={"input": "0" * 500_000}).status_code == 202


@pytest.mark.parametrize("route", ["", "/events"])
def test_unread_replies_share_a_limit_and_a_stalled_reader_gives_way(monkeypatch, caplog, held, route):
    monkeypatch.setattr(unread, "MAX_UNREAD", 10 * MB)
    text = "x" * 7 * MB
    with serving(ECHO) as server:
        run_id = server.http.post("/v1/runs", json={"input": text, "wait": True}).json()["run_id"]
        until(lambda: held() == 0)
        with stalled(server, "GET", f"/v1/runs/{run_id}{route}") as slow:
            until(lambda: held() > 7 * MB)
            refusal = server.http.get(f"/v1/runs/{run_id}")
            assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "2")
            assert server.http.get("/healthz").status_code == 200
            monkeypatch.setattr(memory, "STRIDE_S", 0)
            assert server.http.get(f"/v1/runs/{run_id}").json()["output"] == text
            slow.begin()
            with pytest.raises(IncompleteRead):
                slow.read()
        until(lambda: held() == 0)
    assert [record.levelname for record in caplog.records if record.levelno > 20] == ["WARNING"]


def test_a_reader_that_takes_nothing_is_cut_off_and_its_reply_freed(monkeypatch, caplog):
    with serving(ECHO) as server:
        run_id = server.http.post("/v1/runs", json={"input": "x" * 7 * MB, "wait": True}).json()["run_id"]
        monkeypatch.setattr(unread, "PATIENCE_S", 0.05)
        gc.disable()
        tracemalloc.start()
        try:
            with stalled(server, "GET", f"/v1/runs/{run_id}"):
                until(lambda: "was cut off" in caplog.text)
                until(lambda: tracemalloc.get_traced_memory()[0] < 5 * MB, patience=20)
        finally:
            tracemalloc.stop()
            gc.enable()
