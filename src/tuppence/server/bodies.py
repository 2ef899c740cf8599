"""How much of a request's body is read, and what becomes of the rest."""

import asyncio
import codecs
import contextlib

from fastapi import Request
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope

from tuppence.json_types import Json
from tuppence.server.admission import Refused
from tuppence.server.memory import MemoryPool, Transfer
from tuppence.server.replies import api_of, is_ingest
from tuppence.tracing import ingest

MAX_BODY = 8 * 2**20
MAX_FORWARDED = 64 * 2**20  # through the gateway, or uploaded. Providers take up to 50 MB of files
MAX_VALUES = 500_000
VALUE_BYTES = 70  # of memory, which three bytes of JSON can take once parsed
MAX_HELD = 4 * ingest.MAX_BYTES  # of large bodies, which are in memory until their requests are answered
MAX_HELD_SMALL = 256 * 2**20
SILENCE_S = 60.0
_LARGE = 2**18
_DRAIN_BYTES, _DRAIN_S = 256 * 2**20, 10.0


class BodyRooms:
    """One server's. Small bodies have a room of their own, so that large ones never keep them out."""

    def __init__(self) -> None:
        self.small, self.large = MemoryPool(MAX_HELD_SMALL), MemoryPool(MAX_HELD)


class BodyReader:
    """Reads a body within limits, and holds room for it until `release`. It is `scope["body_reader"]`."""

    def __init__(self, request: Request, receive: Receive, rooms: BodyRooms, gateway: bool) -> None:
        self._receive, self._size, self._more = receive, 0, True
        if request.scope.setdefault("body_reader", self) is not self:  # the gateway has counted it already
            rooms = BodyRooms()
        self._limit = ingest.MAX_BYTES if is_ingest(request) else MAX_BODY
        if (path := request.scope["path"]) == "/v1/files" or (gateway and api_of(path)):
            self._limit = MAX_FORWARDED
        self._declared = int(request.headers.get("content-length", 0))
        self._large = rooms.large
        self._transfer = Transfer(rooms.large if self._declared > _LARGE else rooms.small)
        self.refused = False

    async def receive(self) -> Message:
        if not self._more:  # a stream waits here for its client to hang up
            return await self._receive()
        if self._declared <= self._limit:
            before = self._size
            try:
                message = await self._transfer.wait(self._next(), SILENCE_S)
            except TimeoutError:
                self._more = False
                if self._transfer.is_cut_off:
                    raise self._refusal(408, "the body came too slowly, and others needed its room") from None
                raise self._refusal(408, f"no more of the body came for {SILENCE_S:g} seconds") from None
            if self._size <= self._limit:
                self.reserve(self._size - before)
                self._transfer.moved(self._size - before, self._more)
                return message
        raise self._refusal(413, f"the body is over {self._limit:,} bytes")

    async def drain(self) -> None:
        """Discards the rest, up to a limit. Most clients read no reply until they have sent everything."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_S):
                while self._more and self._size < _DRAIN_BYTES:
                    await self._next()

    def reserve(self, amount: int) -> None:
        """Hold this much more memory for the body, or refuse it."""
        if self._transfer.room is not self._large and self._transfer.held + amount > _LARGE:
            amount += self._transfer.held
            self.release()
            self._transfer = Transfer(self._large)
        if amount and not self._transfer.hold(amount):
            raise self._refusal(503, "too many large requests are in hand. Send it again")

    def release(self) -> None:
        self._transfer.release()

    def _refusal(self, status: int, message: str) -> HTTPException:
        self.refused = True
        self.release()
        return HTTPException(status, message)

    async def _next(self) -> Message:
        message = await self._receive()
        self._size += len(message.get("body", b""))
        self._more = message.get("more_body", False)
        return message


async def whole_body(scope: Scope, receive: Receive) -> bytes:
    """For a route that is not the framework's."""
    if dict(scope["headers"]).get(b"content-encoding", b"identity") != b"identity":
        raise Refused(415, "send the body uncompressed")
    chunks = []
    try:
        while (message := await receive())["type"] == "http.request":
            chunks.append(message.get("body", b""))
            if not message.get("more_body"):
                return b"".join(chunks)
    except HTTPException as refusal:
        chunks.clear()  # the traceback would keep them while the rest is drained
        raise Refused(refusal.status_code, refusal.detail) from None
    raise Refused(400, "the body ended early")


def replaying(body: bytes, receive: Receive) -> Receive:
    """Lets the framework read a body that has been read before."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again


def parsed(body: bytes) -> Json:
    """Python's own parser lets NaN, half an emoji and great depth through."""
    if _has_too_many_values(body := body.removeprefix(codecs.BOM_UTF8)):
        raise Refused(413, f"the body has over {MAX_VALUES:,} values. Send less, or send it as text")
    try:
        document: Json = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        cause = str(error).replace("recursion limit exceeded", "it is nested too deeply")
        raise Refused(400, f"the body is not valid JSON: {cause}") from None
    return document


def memory_for_values(body: bytes) -> int:
    """At most what parsing a body takes, beyond its text."""
    return VALUE_BYTES * min(sum(map(body.count, (b",", b"[", b"{"))), MAX_VALUES)


def _has_too_many_values(body: bytes) -> bool:
    """Counts the values without parsing: each follows a comma or an opening bracket outside quotes."""
    if len(body) <= MAX_VALUES:
        return False
    bare = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    if bare.count(b'"') > 4 * MAX_VALUES:  # a value and its name have two each
        return True
    outside = "".join(bare.decode("latin-1").split('"')[::2])
    return sum(map(outside.count, ",[{")) > MAX_VALUES
