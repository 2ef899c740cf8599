"""What every API for batch jobs offers, and the HTTP that they share. Every failure is a `ModelError`."""

import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from typing import IO, Literal, NamedTuple
from urllib.parse import urlsplit

import httpx2

from tuppence.json_types import Json, JsonObject
from tuppence.providers import surrogates
from tuppence.providers.clients.exchange import STALL_SECONDS
from tuppence.providers.clients.transport import CONNECT_SECONDS, ssl_context
from tuppence.providers.endpoint import Endpoint
from tuppence.providers.protocol import ModelError
from tuppence.providers.wire.faults import ErrorReply, never_sent
from tuppence.providers.wire.reader import GARBLED, WireEvent

Ending = Literal["done", "expired", "cancelled", "failed"]
Commit = Callable[[], Awaitable[None]]
_BLOCK = 2**18


class RemoteJob(NamedTuple):
    """A job as its provider reports it."""

    id: str
    created_at: float
    ending: Ending | None  # None while it goes on
    total: int
    succeeded: int
    failed: int
    label: str | None = None
    results: tuple[str, ...] = ()  # where they are
    errors: tuple[tuple[int | None, str], ...] = ()  # why it failed, each with the line at fault if one is


class JobLine(NamedTuple):
    """The result of one call. It has a reply or an error, or it was never run."""

    call: str
    reply: WireEvent | None = None
    error: ErrorReply | None = None
    unrun: Ending | None = None


class JobApiError(ModelError):
    """Here `billed` says that the provider may have acted on the request."""

    status: int | None = None


class JobApi:
    max_calls: int
    max_bytes: int  # of all the lines together, with a separator after each
    labels_jobs = True

    def __init__(self, endpoint: Endpoint, headers: Callable[[], Mapping[str, object]]) -> None:
        """`headers` gives those of the provider's SDK, which knows the key's form and the API's version."""
        self.endpoint, self._headers = endpoint, headers

    def line(self, call: str, body: JsonObject) -> JsonObject:
        raise NotImplementedError

    async def upload(self, lines: IO[bytes], size: int) -> str:
        """Store the lines with the provider, if it takes a file. It starts nothing, and can be repeated."""
        return ""

    async def create(self, lines: IO[bytes], file: str, label: str, betas: str, commit: Commit) -> RemoteJob:
        """Start a job. `commit` is awaited before the request's last byte, without which none can start."""
        raise NotImplementedError

    async def get(self, id: str) -> RemoteJob:
        raise NotImplementedError

    def recent(self) -> AsyncIterator[RemoteJob]:
        """The account's jobs, the newest first."""
        raise NotImplementedError

    async def cancel(self, id: str) -> None:
        raise NotImplementedError

    async def delete(self, file: str) -> None:
        """Remove what `upload` stored."""

    def read_line(self, line: WireEvent) -> JobLine:
        raise NotImplementedError

    async def results(self, job: RemoteJob) -> AsyncGenerator[JobLine, None]:
        """A line that cannot be read is left out, so its call counts as one whose fate is unknown."""
        for path in job.results:
            async with self.open("GET", path) as response:
                async for line in _lines(response):
                    try:
                        read = self.read_line(surrogates.mended(json.loads(line.decode(errors="replace"))))
                    except GARBLED:
                        continue
                    yield read

    async def fetch(self, method: str, path: str) -> WireEvent:
        async with self.open(method, path) as response:
            return await document(response)

    async def submit(
        self, path: str, body: Iterable[bytes], size: int, commit: Commit, headers: Mapping[str, str] = {}
    ) -> WireEvent:
        """Post a JSON object of `size` bytes, which `body` gives without its closing brace."""

        async def content() -> AsyncIterator[bytes]:
            for block in body:
                yield block
            await commit()
            yield b"}"

        described = {"content-type": "application/json", "content-length": str(size), **headers}
        async with self.open("POST", path, content(), described) as response:
            return await document(response)

    async def submit_object(self, path: str, body: JsonObject, commit: Commit) -> WireEvent:
        text = json.dumps(body).encode()
        return await self.submit(path, [text[:-1]], len(text), commit)

    def here(self, url: str) -> str:
        """A URL that the provider named, on the configured host. The key must go to no other."""
        ours = urlsplit(self.endpoint.url)
        return urlsplit(url)._replace(scheme=ours.scheme, netloc=ours.netloc).geturl()

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        content: bytes | AsyncIterator[bytes] | None = None,
        headers: Mapping[str, str] = {},
    ) -> AsyncIterator[httpx2.Response]:
        endpoint, timeout = self.endpoint, httpx2.Timeout(STALL_SECONDS, connect=CONNECT_SECONDS)
        url = endpoint.url + path if path.startswith("/") else self.here(path)
        usual = {name.lower(): value for name, value in self._headers().items() if isinstance(value, str)}
        sent = {**usual, "user-agent": "tuppence", "accept": "*/*", **headers}
        try:
            async with httpx2.AsyncClient(
                verify=ssl_context(), timeout=timeout, trust_env=not endpoint.on_this_machine
            ) as client:
                response = await client.send(
                    client.build_request(method, url, content=content, headers=sent), stream=True
                )
                if method == "GET" and (moved := response.next_request):  # as Gemini does with a download
                    await response.aclose()
                    again = client.build_request(method, self.here(str(moved.url)), headers=sent)
                    response = await client.send(again, stream=True)
                async with contextlib.aclosing(response):
                    if not response.is_success:
                        raise await self._rejected(response)
                    yield response
        except httpx2.RequestError as error:
            detail = endpoint.redact(str(error)) or type(error).__name__
            message = f"{endpoint.model}: no answer from {endpoint.shown_url} ({detail})"
            raise JobApiError(message, "passing", billed=not never_sent(error)) from None

    async def _rejected(self, response: httpx2.Response) -> JobApiError:
        body: Json = (await response.aread())[: 2**16].decode(errors="replace")
        with contextlib.suppress(ValueError, RecursionError):
            body = json.loads(str(body))
        status, endpoint = response.status_code, self.endpoint
        reply = ErrorReply(body, status, response.headers)
        message = f"{endpoint.model}: HTTP {status} from its batch API: {endpoint.redact(reply.message)}"
        if status == 401:
            message = f"{message.rstrip('.')}; check the key in {endpoint.key_source}"
        unsure = status >= 500 or status in (408, 409)
        error = JobApiError(message, reply.kind, retry_after=reply.retry_after, billed=unsure)
        error.status = status
        return error


async def document(response: httpx2.Response) -> WireEvent:
    parsed: WireEvent = json.loads(await response.aread() or "{}")
    return parsed


def blocks(file: IO[bytes]) -> Iterable[bytes]:
    file.seek(0)
    return iter(lambda: file.read(_BLOCK), b"")


async def streamed(*parts: Iterable[bytes]) -> AsyncIterator[bytes]:
    for part in parts:
        for block in part:
            yield block


def number(counts: Json, *names: str) -> int:
    """The sum of some counts. Google writes them as text."""
    return sum(int(str(counts.get(name) or 0)) for name in names) if isinstance(counts, dict) else 0


def moment(value: Json) -> float:
    return datetime.fromisoformat(value).timestamp() if isinstance(value, str) else float(str(value or 0))


async def _lines(response: httpx2.Response) -> AsyncIterator[bytes]:
    """httpx would also split at the Unicode line separators that a reply's text may hold."""
    rest = bytearray()
    async for chunk in response.aiter_bytes():
        first, *others = chunk.split(b"\n")
        rest += first
        for other in others:
            yield bytes(rest)
            rest = bytearray(other)
    yield bytes(rest)
