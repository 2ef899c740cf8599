"""Delivering notifications, signed as Standard Webhooks describes.

An address is as secret as a key. So no library's error is passed on, since it may quote the address.
"""

import asyncio
import base64
import hmac
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from urllib.parse import urlsplit

from tuppence.store import notifications
from tuppence.store.database.backend import Connection
from tuppence.store.notifications import Undelivered
from tuppence.store.store import Store
from tuppence.store.waits import Awaited
from tuppence.workflow.webhooks import Webhook

TIMEOUT_S = 10.0
FIRST_RETRY_S, LATEST_RETRY_S = 1.0, 3600.0
UNCLAIMED_S = 60.0
AT_ONCE = 100

log = logging.getLogger("tuppence.notify")


def signature(secret: str, id: str, timestamp: int, body: bytes) -> str:
    signed = hmac.digest(_key(secret), f"{id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(signed).decode()}"


def _key(secret: str) -> bytes:
    if not secret.startswith("whsec_"):
        return secret.encode(errors="surrogateescape")
    encoded = secret.removeprefix("whsec_").rstrip("=")
    return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)


def setup_warnings(webhooks: Iterable[Webhook]) -> Iterator[str]:
    for one in webhooks:
        if fault := _setup_fault(one.url_env, one.secret_env):
            yield f"notify: {fault}, so its messages wait in the store"


def _setup_fault(url_env: str, secret_env: str | None) -> str | None:
    if unset := next((name for name in (url_env, secret_env) if name and not _value(name)), None):
        return f"{unset} is not set"
    try:
        parts = urlsplit(_value(url_env))
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        return f"{url_env} is not a URL that starts with http:// or https://"
    try:
        if secret_env and not _key(_value(secret_env)):
            raise ValueError
    except ValueError:
        return f"{secret_env} starts with whsec_, but the rest of it is not base64"
    return None


def _value(name: str) -> str:
    return os.environ.get(name, "").strip()


class WebhookWaiter:
    """Serves the messages whose address this process has too.

    Two projects may share a store and a variable's name. So a message that was meant for another address
    is taken only if it is of one of `workflows`, and its own process could not deliver it.
    """

    kind = Awaited.WEBHOOK

    def __init__(self, store: Store) -> None:
        self._store = store
        self.workflows: set[str] = set()
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)  # one message at a time to an address
        self._reading = asyncio.Lock()
        self._paused: dict[str, float] = {}  # until when an address that has just failed is left alone

    def due(self, db: Connection, within: float = 0) -> list[str]:
        return [one.id for one in notifications.due_by(db, time.time() + within) if self._is_ours(one)][
            :AT_ONCE
        ]

    def _is_ours(self, message: Undelivered) -> bool:
        stranded = not message.route or message.attempts or time.time() > message.created_at + UNCLAIMED_S
        ours = message.route == notifications.route_of(message.url_env) or (
            stranded and message.workflow in self.workflows
        )
        return bool(ours) and not _setup_fault(message.url_env, message.secret_env)

    async def serve(self, subject: str) -> float | None:
        async with self._reading:  # one at a time, so that messages keep their order
            found = await self._store.read(partial(notifications.find, id=subject))
        if not found:
            return None
        message, body = found
        async with self._turns[name := message.url_env]:
            if (until := self._paused.get(name, 0)) > time.time():
                return until
            if not (failure := await _post(message, body.encode())):
                await self._store.write(partial(notifications.note_delivery, id=subject))
                return None
            trouble, asked_for, is_down = failure
            due = time.time() + min(
                max(FIRST_RETRY_S * 2 ** min(message.attempts, 20), asked_for), LATEST_RETRY_S
            )
            if is_down:
                self._paused[name] = min(due, time.time() + max(UNCLAIMED_S, asked_for))
        if not message.attempts or message.attempts > 3:
            log.warning(
                "notify: the address in %s %s. The message is kept, and will be sent again", name, trouble
            )
        await self._store.write(partial(notifications.note_failure, id=subject))
        return due


async def _post(message: Undelivered, body: bytes) -> tuple[str, float, bool] | None:
    """What went wrong, the seconds that the receiver asks for, and whether others would fare the same."""
    import aiohttp

    now = int(time.time())
    headers = {"content-type": "application/json", "user-agent": "tuppence"}
    headers |= {"webhook-id": message.id, "webhook-timestamp": str(now)}
    if message.secret_env:
        headers["webhook-signature"] = signature(_value(message.secret_env), message.id, now, body)
    try:
        async with (
            asyncio.timeout(TIMEOUT_S),
            aiohttp.ClientSession(trust_env=True) as session,
            session.post(_value(message.url_env), data=body, headers=headers, allow_redirects=False) as reply,
        ):
            status, wait = reply.status, reply.headers.get("retry-after", "")
    except TimeoutError:
        return f"did not answer in {TIMEOUT_S:g} seconds", 0, True
    except Exception as error:
        return f"could not be reached ({type(error).__name__})", 0, True
    if 200 <= status < 300:
        return None
    return f"answered {status}", float(wait) if wait.isdecimal() else 0, status == 429 or status > 500
