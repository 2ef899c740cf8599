import asyncio
import base64
import os
from contextlib import aclosing

import httpx2
import pytest

from tests.providers.calls import COMPATIBLE, OLLAMA, OPENAI, call, request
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


def test_a_password_in_the_address_is_sent(monkeypatch):
    with Provider("ok") as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url.replace("//", "//ann:secret@"))
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        call({"model": OPENAI})
    assert (
        provider.requests[0].headers["authorization"] == f"Basic {base64.b64encode(b'ann:secret').decode()}"
    )
