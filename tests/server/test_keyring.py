import asyncio
import time

import httpx2
import pytest
from starlette.responses import JSONResponse

from tests.support.keys import bearer, new_key, revoke
from tuppence.errors import StoreError
from tuppence.server import keyring
from tuppence.server.guard import Guard
from tuppence.store.clients import keys
from tuppence.store.store import open_store

pytestmark = pytest.mark.anyio


@pytest.fixture
def store():
    with open_store() as store:
        yield store


@pytest.fixture
def reads(store, monkeypatch):
    times, read = [], store.read
    monkeypatch.setattr(store, "read", lambda work: times.append(time.monotonic()) or read(work))
    return times


@pytest.fixture
def forgetful(monkeypatch):
    monkeypatch.setattr(keyring, "TRUSTED_S", 0)
    monkeypatch.setattr(keyring, "TRUSTED_EMPTY_S", 0)


def guarded(store, api_key=None, gateway=True):
    """Gives the caller's name as the app saw it, or the status of the refusal."""

    async def app(scope, receive, send):
        await JSONResponse(scope["key"] and scope["key"].name)(scope, receive, send)

    transport = httpx2.ASGITransport(Guard(app, api_key, store, gateway))
    client = httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1")

    async def who(headers=None, **options):
        reply = await client.post("/v1/messages", headers=headers, **options)
        return reply.json() if reply.status_code == 200 else reply.status_code

    return who


@pytest.mark.databases("sqlite", "postgres")
async def test_a_gateway_asks_for_a_key_once_any_was_created_and_never_opens_again(store, forgetful):
    who = guarded(store)
    assert await who(bearer("anything")) is None
    secret = new_key("bot")
    assert [await who(), await who(bearer("anything")), await who(bearer(secret))] == [401, 401, "bot"]
    revoke("bot")
    assert [await who(), await who(bearer(secret)), await guarded(store)()] == [401, 401, 401]


async def test_another_keyless_server_stays_open(store):
    secret, who = new_key("bot"), guarded(store, gateway=False)
    assert [await who(), await who(bearer(secret))] == [None, None]


async def test_a_key_is_taken_in_each_header_and_one_good_one_is_enough(store):
    old, secret, who = new_key("old"), new_key("bot"), guarded(store, "sesame", gateway=False)
    revoke("old")
    for name, good in (("bot", secret), ("admin", "sesame")):
        sent = [bearer(good), {"x-api-key": good}, {"api-key": good}]
        sent += [bearer(bad) | {"x-api-key": good} for bad in ("wrong", old, keys.new_secret())]
        sent += [bearer(good) | {"x-api-key": bad} for bad in ("", old, keys.new_secret())]
        assert {await who(headers) for headers in sent} | {await who(auth=("", good))} == {name}
    assert await who(bearer(keys.hash_of(secret.encode()))) == 401


async def test_a_new_key_works_at_once_and_a_known_one_reads_nothing(store, reads, monkeypatch):
    monkeypatch.setattr(keyring, "TRUSTED_S", 1e6)
    first, who = new_key("first"), guarded(store)
    assert {await who(bearer(first)) for _ in range(20)} == {"first"}
    assert await who(bearer("sk-of-a-provider")) == 401
    assert len(reads) == 1
    assert await who(bearer(new_key("second"))) == "second"


async def test_unknown_keys_share_reads_that_are_spaced_out(store, reads):
    new_key("bot")
    who = guarded(store)
    for _ in range(3):
        assert set(await asyncio.gather(*(who(bearer(keys.new_secret())) for _ in range(100)))) == {401}
    assert len(reads) <= 9
    assert reads[-1] - reads[0] >= (len(reads) - 2) * keyring.GAP_S


async def test_a_key_expires_with_no_change_to_the_store(store, monkeypatch):
    secret, who = new_key("bot", expires_at=(end := time.time() + 3600)), guarded(store)
    assert await who(bearer(secret)) == "bot"
    monkeypatch.setattr(time, "time", lambda: end)
    assert await who(bearer(secret)) == 401


@pytest.mark.parametrize("fault", ["fails", "hangs"])
async def test_without_the_store_only_the_admin_is_let_in(store, forgetful, monkeypatch, fault):
    async def broken(work):
        if fault == "hangs":
            await mended.wait()
        raise StoreError("it is away")

    secret, who, mended = new_key("bot"), guarded(store, "sesame"), asyncio.Event()
    assert await who(bearer(secret)) == "bot"
    with monkeypatch.context() as patch:
        patch.setattr(store, "read", broken)
        patch.setattr(keyring, "PATIENCE_S", 0.1)
        assert [await who(bearer(secret)), await guarded(store)()] == [503, 503]
        assert await who(bearer("sesame")) == "admin"
        mended.set()
        await asyncio.sleep(0.01)
    assert await who(bearer(secret)) == "bot"


async def test_the_very_first_key_is_known_at_once(store, monkeypatch):
    monkeypatch.setattr(keyring, "TRUSTED_EMPTY_S", 60)
    ask = guarded(store)
    assert await ask(bearer("anything")) is None
    assert await ask(bearer(new_key("first"))) == "first"
