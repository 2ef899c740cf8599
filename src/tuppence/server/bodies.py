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
from tuppence.server.replies import api_of, is_ingest
from tuppence.tracing import ingest

MAX_BODY = 8 * 2**20
MAX_FORWARDED = 64 * 2**20  # through the gateway, or uploaded. Providers take up to 50 MB of files
MAX_VALUES = 500_000  # three bytes of JSON can take 70 bytes of memory once parsed
MAX_HELD = 4 * ingest.MAX_BYTES  # of large bodies, which are in memory until their requests are answered
SILENCE_S = 60.0
_LARGE = 2**18
_DRAIN_BYTES, _DRAIN_S = 256 * 2**20, 10.0


class BodyReader:
    """Reads a body within limits. A large one joins `large`, and the caller removes it."""

    def __init__(self, request: Request, receive: Receive, large: "set[BodyReader]", gateway: bool) -> None:
        self._receive, self._size, self._more = receive, 0, True
        self._large = large
        self._limit = ingest.MAX_BYTES if is_ingest(request) else MAX_BODY
        if (path := request.scope["path"]) == "/v1/files" or (gateway and api_of(path)):
            self._limit = MAX_FORWARDED
        self._declared = int(request.headers.get("content-length", 0))
        self.refused = False

    async def receive(self) -> Message:
        if not self._more:  # a stream waits here for its client to hang up
            return await self._receive()
        if self._declared <= self._limit:
            try:
                async with asyncio.timeout(SILENCE_S):
                    message = await self._next()
            except TimeoutError:
                self._more = False
                raise self._refusal(408, f"no more of the body came for {SILENCE_S:g} seconds") from None
            if self._size <= self._limit:
                self._reserve_memory()
                return message
        raise self._refusal(413, f"the body is over {self._limit:,} bytes")

    async def drain(self) -> None:
        """Discards the rest, up to a limit. Most clients read no reply until they have sent everything."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_S):
                while self._more and self._size < _DRAIN_BYTES:
                    await self._next()

    def _reserve_memory(self) -> None:
        if self._size > _LARGE:
            self._large.add(self)
            if sum(body._size for body in self._large) > MAX_HELD:
                raise self._refusal(503, "too many large requests are in hand. Send it again")

    def _refusal(self, status: int, message: str) -> HTTPException:
        self.refused = True
        self._large.discard(self)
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


def _has_too_many_values(body: bytes) -> bool:
    """Counts the values without parsing: each follows a comma or an opening bracket outside quotes."""
    if len(body) <= MAX_VALUES:
        return False
    bare = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    if bare.count(b'"') > 4 * MAX_VALUES:  # a value and its name have two each
        return True
    outside = "".join(bare.decode("latin-1").split('"')[::2])
    return sum(map(outside.count, ",[{")) > MAX_VALUES
