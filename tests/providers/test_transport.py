import asyncio
import base64
import os
import socketserver
import threading
from contextlib import aclosing, contextmanager

import httpx2
import pytest

from tests.providers.calls import COMPATIBLE, OLLAMA, OPENAI, call, failure, request
from tests.support.gateway import gateway, ledger
from tests.support.provider import Answer, Provider
from tuppence.providers.clients import transport
from tuppence.providers.connections import Connections
from tuppence.providers.endpoint import Endpoint
from tuppence.workflow.definition import ModelSpec


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("model", [COMPATIBLE, OLLAMA, OPENAI])
def test_connections_are_used_again_and_closed_at_the_end(model, monkeypatch):
    monkeypatch.setattr(transport, "IDLE_SECONDS", 600)

    async def calls(provider):
        async with aclosing(Connections()) as connections:
            target = connections.model(ModelSpec(**provider.model(model)))
            for at_once in (4, 4, 1):
                await asyncio.gather(*(target.complete(request(), print) for _ in range(at_once)))
            assert provider.accepted <= 4
            await asyncio.gather(*(target.complete(request(), print) for _ in range(10)))
            assert provider.accepted == 10
        await until(lambda: provider.connected == 0)

    with Provider(Answer("ok", delay=0.05)) as provider:
        asyncio.run(calls(provider))


def test_what_arrived_before_a_connection_broke_is_still_read():
    async def read_late(provider):
        body = {"model": "m", "messages": [], "stream": True}
        async with aclosing(transport.Transport(Endpoint("compatible:m", provider.url))) as sender:
            reply = await sender.send(
                httpx2.Request("POST", f"{provider.url}/chat/completions", json=body), 30
            )
            await until(lambda: provider.connected == 0)
            await asyncio.sleep(0.05)
            chunks = reply.aiter_bytes()
            assert b"two" in await anext(chunks)
            with pytest.raises(httpx2.ReadError):
                await anext(chunks)

    with Provider(Answer("one two three", break_after=2)) as provider:
        asyncio.run(read_late(provider))


@pytest.fixture
def set_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return monkeypatch.setenv


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_call_goes_through_the_proxy_unless_its_host_is_excepted(set_proxy, scheme):
    with Provider("ok") as provider, Provider("proxied") as proxy:
        set_proxy("http_proxy", proxy.url.removesuffix("/v1").replace("http://", scheme))
        url = provider.url.replace("127.0.0.1", "127.1")  # the same address, which we do not know as our own
        assert call(provider.model(COMPATIBLE) | {"base_url": url}).text == "proxied"
        assert call(provider.model(COMPATIBLE)).text == "ok"
        for excepted in ("127.1", url.split("/")[2]):
            set_proxy("no_proxy", excepted)
            assert transport.proxy_for(Endpoint("compatible:m", url)) is None


def test_a_proxys_password_is_sent_to_it(set_proxy):
    with Provider() as provider, Provider("proxied") as proxy:
        set_proxy("http_proxy", proxy.url.removesuffix("/v1").replace("//", "//ann:a%2Fb@"))
        call(provider.model(COMPATIBLE) | {"base_url": provider.url.replace("127.0.0.1", "127.1")})
    assert (
        proxy.requests[0].headers["proxy-authorization"] == f"Basic {base64.b64encode(b'ann:a/b').decode()}"
    )


def test_a_password_in_the_address_is_sent(monkeypatch):
    with Provider("ok") as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url.replace("//", "//ann:secret@"))
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        call({"model": OPENAI})
    assert (
        provider.requests[0].headers["authorization"] == f"Basic {base64.b64encode(b'ann:secret').decode()}"
    )


@contextmanager
def replying(data):
    """The port of a server that answers anything with these bytes, and hangs up."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(2**16)
            self.request.sendall(data)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.mark.parametrize("said", [b"", b"\x05\xff", b"HTTP/1.1 407 Who\r\ncontent-length: 0\r\n\r\n"])
def test_a_call_that_a_proxy_gave_no_tunnel_is_not_charged(set_proxy, said, tmp_path):
    with replying(said) as port, Provider() as provider:
        set_proxy("https_proxy", f"http://ann:hunter2@127.0.0.1:{port}")
        far = provider.model(COMPATIBLE, price={"input": 1, "output": 1})
        far["base_url"] = f"https://127.1:{port}/v1"
        error = failure(far)
        with gateway(provider, tmp_path, models={"far": far}) as served:
            reply = served.chat("far")
    assert (error.billed, error.kind, ledger()) == (False, "passing", [])
    assert all("cannot connect" in text and "hunter2" not in text for text in (str(error), reply.text))


@pytest.mark.parametrize("password", ["hunter/2", "hunter#2", "hunter?2", "1/hunter"])
def test_a_proxy_that_cannot_be_read_is_not_quoted_and_costs_nothing(set_proxy, password, tmp_path):
    with Provider() as provider:
        set_proxy("https_proxy", f"http://127.0.0.1:{password}@127.0.0.1:1")
        far = provider.model(COMPATIBLE, price={"input": 1, "output": 1})
        far["base_url"] = provider.url.replace("http://127.0.0.1", "https://127.1")
        error = failure(far)
        with gateway(provider, tmp_path, models={"far": far}) as served:
            reply = served.chat("far")
    assert (error.billed, ledger()) == (False, [])
    assert all("HTTPS_PROXY" in text and "hunter" not in text for text in (str(error), reply.text))


def test_a_reply_that_is_not_http_may_be_billed_and_its_error_shows_no_query():
    with replying(b"SSH-2.0\r\n\r\n") as port:
        error = failure({"model": COMPATIBLE, "base_url": f"http://127.0.0.1:{port}/v1?code=hunter2"})
    assert error.billed and "hunter2" not in str(error)


def test_a_header_that_cannot_be_written_is_never_sent():
    async def send(provider):
        asking = httpx2.Request("POST", provider.url, headers={"x-name": "a\nb"})
        async with aclosing(transport.Transport(Endpoint("compatible:m", provider.url))) as sender:
            await sender.send(asking, 30)

    with Provider() as provider, pytest.raises(httpx2.ConnectError):
        asyncio.run(send(provider))
    assert provider.requests == []
