"""Sends an app's request to one model, once, and passes its reply on."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import quote

import aiohttp
import httpx2
from pydantic_core import to_json
from yarl import URL

from tuppence.json_types import Json, JsonObject
from tuppence.providers.clients.exchange import FLEX_STALL_SECONDS, MAX_ERROR_BYTES, STALL_SECONDS
from tuppence.providers.clients.transport import (
    BROKEN,
    CONNECT_SECONDS,
    NEVER_SENT,
    cause_of,
    parsed,
    proxy_for,
    unread,
)
from tuppence.providers.endpoint import Endpoint
from tuppence.providers.forwarding.added_fields import AddedFields
from tuppence.providers.forwarding.meter import Meter
from tuppence.providers.forwarding.request import LIMIT_HEADER, Forwarded, unfit
from tuppence.providers.protocol import (
    USUAL_TERMS,
    CountedError,
    ModelError,
    NotServed,
    OnText,
    RawHeaders,
    Rejection,
    Reply,
    Request,
    Usage,
)
from tuppence.providers.provider import Provider
from tuppence.providers.wire.faults import ErrorReply
from tuppence.providers.wire.units import count

MAX_REPLY_BYTES = 256 * 2**20  # the largest batch of embeddings, as decimals, takes half of this
COUNTING_S = 20.0
_TIMEOUT = aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=STALL_SECONDS)
_FLEX_TIMEOUT = aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=FLEX_STALL_SECONDS)
_EVENTS = b"text/event-stream"
_PASSED_BACK = (
    *(b"content-type", b"retry-after", b"x-should-retry", b"request-id", b"x-request-id", b"x-ratelimit-"),
    *(b"anthropic-ratelimit-", b"openai-model", b"openai-processing-ms", b"x-codex-", b"x-reasoning-"),
)
# What OpenAI's counting route takes. Anthropic's takes these too, or has no such field.
_COUNTED = (
    *("model", "input", "instructions", "conversation", "previous_response_id", "reasoning", "text"),
    *("messages", "system", "thinking", "output_config", "tools", "tool_choice"),
)


class Forwarder:
    def __init__(
        self, session: Callable[[], aiohttp.ClientSession], provider: Provider, endpoint: Endpoint
    ) -> None:
        self._session, self._provider, self.endpoint = session, provider, endpoint
        self._added_fields = AddedFields(endpoint, provider.chat_limit_keys[0])
        self._proxy = proxy_for(endpoint)
        self.usual_tier = ""  # a dearer one that the provider has used unasked, as an account's default

    async def aclose(self) -> None:
        """The session is shared, and its owner closes it."""

    async def complete(self, request: Request, on_text: OnText) -> Reply:
        assert isinstance(request, Forwarded)
        limit = min(request.max_tokens, self._added_fields.highest_limit)
        while True:
            hides_usage = self._added_fields.hides_usage(request)
            is_marked = bool(request.marks) and self._added_fields.takes_marks
            response = await self._begin(request, self._added_fields.body(request, limit))
            try:
                if response.status < 300:
                    notes = [*request.notes, (LIMIT_HEADER, b"%d" % limit)] if limit else request.notes
                    return await self._relay(request, response, notes, hides_usage)
                refusal, error = await self._refusal(response)
            finally:
                response.release()  # which drops the connection if the reply is unfinished, and stops a model
            if request.tier and refusal.status in (429, 503) and not (error.permanent or error.billed):
                full = NotServed(str(error), refusal.retry_after)
                full.rejection = error.rejection
                raise full
            if (lower := self._added_fields.withdraw(request, limit, is_marked, refusal)) is None:
                raise error
            limit = lower

    async def _begin(self, request: Forwarded, body: JsonObject) -> aiohttp.ClientResponse:
        if not request.start_by:
            return await self._post(request, request.api.path, body)
        try:
            async with asyncio.timeout(request.start_by - time.time()):
                return await self._post(request, request.api.path, body)
        except TimeoutError:
            late = f"{self.endpoint.model}: the flex tier had not begun to answer by the deadline"
            raise NotServed(late, billed=True) from None

    async def count(self, request: Forwarded) -> int | None:
        """The input tokens by the provider's own count, if it can tell them."""
        body = {key: value for key, value in request.body.items() if key in _COUNTED}
        with suppress(ModelError, TimeoutError, ValueError):
            async with asyncio.timeout(COUNTING_S):
                return count(json.loads(await self.ask_count(request, body)), "input_tokens") or None
        return None

    async def ask_count(self, request: Forwarded, body: JsonObject) -> bytes:
        """The reply of the provider's counting route, which is free."""
        body = {**body, "model": self.endpoint.target}
        async with await self._post(request, request.api.counting_path, body) as response:
            if response.status >= 300:
                raise (await self._refusal(response))[1]
            return (await _start_of(response)).replace(b'"inputTokens"', b'"input_tokens"')  # Bedrock's name

    async def models(self, name: str, query: str, headers: dict[str, str]) -> tuple[int, bytes]:
        """The status and body of the provider's list of models, or of one entry in it."""
        path = f"/models/{quote(name, safe='')}" if name else "/models"
        url = URL(self._provider.forward_to(self.endpoint, path, {}, headers)).update_query(query)
        try:
            asking = self._session().get(url, headers=headers, allow_redirects=False, proxy=self._proxy)
            async with await asking as response:
                if response.status >= 300:
                    rejection = (await self._refusal(response))[1].rejection
                    return (rejection.status, rejection.body or b"") if rejection else (502, b"")
                return response.status, await self._document(response)
        except (*BROKEN, ValueError) as error:
            raise self._broken(error) from None

    async def _post(self, request: Forwarded, path: str, body: JsonObject) -> aiohttp.ClientResponse:
        endpoint, headers = self.endpoint, dict(request.headers)
        if not path:
            raise unfit(f"{endpoint.model} has no route that counts tokens")
        url = self._provider.forward_to(endpoint, path, body, headers)
        content = to_json(body)
        if request.query and self._provider.takes_beta_query and "?" not in url:
            url += f"?{request.query}"
        if endpoint.identity:
            signed = httpx2.Request(
                "POST", url, headers={"content-type": "application/json"}, content=content
            )
            endpoint.identity.sign(signed)
            headers.update(signed.headers)
        try:
            return await self._session().post(
                parsed(url),
                data=content,
                headers=headers,
                allow_redirects=False,
                proxy=self._proxy,
                timeout=_FLEX_TIMEOUT if request.tier else _TIMEOUT,
            )
        except BROKEN as error:
            raise self._broken(error) from None
        except ValueError as error:
            raise unfit(f"the request could not be made ({endpoint.redact(str(error))})") from None

    async def _relay(
        self, request: Forwarded, response: aiohttp.ClientResponse, notes: RawHeaders, hides_usage: bool
    ) -> Reply:
        content_type = response.headers.get("content-type", "")
        meter = Meter(request, self.endpoint, content_type, hides_usage)
        headers, reader = [*_passed_back(response), *notes], meter.reader
        streams, kept = "event-stream" in content_type or "eventstream" in content_type, list[bytes]()
        try:
            if streams:
                headers = [(name, _EVENTS if b"amazon" in value else value) for name, value in headers]
                await self._stream(request, response, meter, headers, kept)
            else:
                kept.append(meter.whole(await self._document(response)))
        except (*BROKEN, ValueError) as error:
            if streams and not isinstance(error, ValueError):
                with suppress(ValueError):
                    kept.append(meter.feed(unread(response.content)))
            if not (reader.finish and reader.usage):
                raise self._broken(error) from None
        body = b"".join(kept)
        if reader.error:
            refusal = self._provider.error_reply(reader.error, meter.framing.refused_with)
            raise self._rejected(refusal, Rejection(200, headers, body), reader.usage)
        tier = (reader.service_tier or "").lower()
        if tier not in (*USUAL_TERMS, "flex") and request.body.get("service_tier") in (None, "auto"):
            self.usual_tier = tier
        return meter.reply(headers, body, response.headers.get(self._provider.model_header))

    async def _document(self, response: aiohttp.ClientResponse) -> bytes:
        chunks, size = [], 0
        while chunk := await response.content.readany():
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise ValueError(f"the reply is larger than {MAX_REPLY_BYTES // 2**20} MiB")
        return b"".join(chunks)

    async def _stream(
        self,
        request: Forwarded,
        response: aiohttp.ClientResponse,
        meter: Meter,
        headers: RawHeaders,
        kept: list[bytes],
    ) -> None:
        """Passes events on as they come. The last, or all if there is no outlet, are `kept` back."""
        outlet, reader, content, size = request.outlet, meter.reader, response.content, 0
        if outlet:
            outlet.expect(headers)
        while chunk := await content.readany():
            events = meter.feed(chunk)
            if reader.recognised and not reader.error:
                request.on_begun()
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise ValueError(f"the reply is larger than {MAX_REPLY_BYTES // 2**20} MiB")
            if meter.ended or not outlet:
                kept.append(events)
            elif events:
                outlet.answered, outlet.input_counted = bool(reader.finish), reader.latest_usage
                await outlet.write(events)
            if meter.ended:
                if not content.is_eof():  # read to the body's end, so that the connection can be used again
                    with suppress(*BROKEN):
                        async with asyncio.timeout(0.25):
                            await content.wait_eof()
                kept.append(meter.feed(content.read_nowait()) if content.is_eof() else b"")
                break
        kept.append(meter.rest())
        if not (meter.ended or reader.finish or reader.error):
            raise ValueError("the provider closed it")

    async def _refusal(self, response: aiohttp.ClientResponse) -> tuple[ErrorReply, ModelError]:
        text = self.endpoint.without_secrets((await _start_of(response)).decode(errors="replace"))
        body: Json = text
        with suppress(ValueError, RecursionError):
            body = json.loads(text)
        headers: Mapping[str, str] = response.headers
        refusal = self._provider.error_reply(body, response.status, headers)
        if response.status < 400:  # a redirect, which the app would follow with the gateway's key
            refusal.message = f"HTTP {response.status} from {self.endpoint.shown_url}; check its base_url"
            return refusal, self._rejected(refusal, Rejection(502))
        return refusal, self._rejected(
            refusal, Rejection(response.status, _passed_back(response), text.encode())
        )

    def _rejected(self, refusal: ErrorReply, rejection: Rejection, usage: Usage | None = None) -> ModelError:
        message = f"{self.endpoint.model}: {self.endpoint.redact(refusal.message)}"
        error = ModelError(message, refusal.kind, billed=refusal.billed)
        error = CountedError(message, refusal.kind, usage) if usage else error
        error.retry_after, error.rejection = refusal.retry_after, rejection
        return error

    def _broken(self, error: Exception) -> ModelError:
        model, detail = self.endpoint.model, self.endpoint.redact(cause_of(error)) or type(error).__name__
        if isinstance(error, NEVER_SENT):
            return ModelError(f"{model}: cannot connect to {self.endpoint.shown_url} ({detail})", "passing")
        return ModelError(f"{model}: the reply broke off before its end ({detail})", "passing", billed=True)


async def _start_of(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    with suppress(*BROKEN):
        async with asyncio.timeout(10):
            while len(body) < MAX_ERROR_BYTES and (chunk := await response.content.readany()):
                body += chunk
    return body


def _passed_back(response: aiohttp.ClientResponse) -> list[tuple[bytes, bytes]]:
    named = ((name.lower(), value) for name, value in response.raw_headers)
    return [header for header in named if header[0].startswith(_PASSED_BACK)]
