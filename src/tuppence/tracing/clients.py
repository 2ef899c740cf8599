"""Watching the calls of an OpenAI, Anthropic or Google client.

We watch the HTTP client beneath the SDK. Every way to call (helpers, raw responses, `with_options`) and
each of the SDK's own retries passes there, and the app keeps the SDK's own objects.
"""

from __future__ import annotations

import contextlib
import inspect
import json
import re
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

from tuppence.json_types import Json, JsonObject
from tuppence.providers import registry
from tuppence.providers.builtin.vertex import region_in
from tuppence.providers.request_hashes import SHORT, content_of_body, request_hash
from tuppence.providers.wire import faults
from tuppence.providers.wire.event_stream import framing_of
from tuppence.providers.wire.framing import Framing
from tuppence.providers.wire.reader import GARBLED, Reader, as_object
from tuppence.providers.wire.responses import ResponsesReader
from tuppence.tracing import conventions as names
from tuppence.tracing.background import BackgroundCalls, fetches_a_response
from tuppence.tracing.prefixes import prefix_attributes
from tuppence.tracing.replies import TracedReply
from tuppence.tracing.routes import Route, cloud_of, provider_at, route_of
from tuppence.tracing.span import Span, TracerState, content, end_call, harmless

if TYPE_CHECKING:  # an app's own client may be httpx's, which has the same methods
    import httpx2


_SDKS = ("openai.", "anthropic.", "google.genai.")
_STREAMING = re.compile(r"(?::\w+|-with-response-stream)$")  # how Google and Bedrock are asked for a stream
_NAMES_USAGE = re.compile(rb"stream_options|include_usage")


class Watcher:
    def __init__(self, scope: TracerState) -> None:
        self._scope = scope
        self._providers: weakref.WeakKeyDictionary[object, dict[str, str]] = weakref.WeakKeyDictionary()
        self._open: set[_Call] = set()
        self._background = BackgroundCalls()
        self._closed = False

    @harmless
    def watch(self, client: Any, provider: str | None) -> None:
        classes = [cls for cls in type(client).__mro__ if f"{cls.__module__}.".startswith(_SDKS)]
        if not classes:
            raise TypeError(f"wrap takes a Google, OpenAI or Anthropic client, not {type(client).__name__}")
        sdk = classes[0].__module__.partition(".")[0]
        if sdk == "google":
            api = client._api_client
            # Unless it is given an HTTP client, the SDK prefers aiohttp, where we would see nothing.
            options = api._http_options
            options.httpx_async_client = api._async_httpx_client
            beneath, url = [api._httpx_client, api._async_httpx_client], options.base_url
            cloud = "vertex" if api.vertexai else None
        else:
            beneath, url, cloud = [client._client], str(client.base_url), cloud_of(classes)
        for http in filter(None, beneath):
            if http not in self._providers:
                self._providers[http] = {}
                self._intercept(http, self._providers[http])
            self._providers[http][url] = provider or cloud or provider_at(url) or sdk

    def close(self) -> None:
        """Charge the calls that are still open, at an estimate."""
        self._closed = True
        for call in list(self._open):
            call.finish()

    def _intercept(self, http: Any, providers: dict[str, str]) -> None:
        send = http.send

        def watched(request: httpx2.Request, **options: object) -> object:
            if not (call := self._begin(request, providers)):
                return send(request, **options)
            with call.ending_on_error():
                response = send(call.request, **options)
                if call.may_refuse_usage(response) and _NAMES_USAGE.search(response.read()):
                    response = send(call.unchanged(), **options)
            call.answered(response)
            return response

        async def watched_async(request: httpx2.Request, **options: object) -> object:
            if not (call := self._begin(request, providers)):
                return await send(request, **options)
            with call.ending_on_error():
                response = await send(call.request, **options)
                if call.may_refuse_usage(response) and _NAMES_USAGE.search(await response.aread()):
                    response = await send(call.unchanged(), **options)
            call.answered(response)
            return response

        http.send = watched_async if inspect.iscoroutinefunction(send) else watched

    @harmless
    def _begin(self, request: httpx2.Request, providers: dict[str, str]) -> _Call | None:
        url, path = str(request.url), request.url.path
        fetching = fetches_a_response(request.method, path)
        route = route_of("/responses" if fetching else path)
        if self._closed or not route or not (fetching or request.method == "POST"):
            return None
        if route.reader is None:
            body: JsonObject = {"model": route.model or _model_in(request) or "unknown"}
        else:
            body = {} if fetching else json.loads(request.content)
            # A stored prompt names its own model.
            if not (route.model or "model" in body or issubclass(route.reader, ResponsesReader)):
                return None
        # A copy of the client may have been given another address.
        provider = next((name for base, name in providers.items() if url.startswith(base)), None)
        provider = provider or provider_at(url) or route.provider
        return _Call(self._scope, self._open, self._background, request, body, route, provider)


def _model_in(request: httpx2.Request) -> Json:
    """The model in a request's JSON, or in a form, whose files are left unread."""
    if "json" in request.headers.get("content-type", ""):
        return as_object(json.loads(request.content)).get("model")
    return next((part.value for part in getattr(request.stream, "fields", ()) if part.name == "model"), None)


def _user_in(body: JsonObject) -> str | None:
    """The end user that a request names to its provider."""
    named = body.get("user"), body.get("safety_identifier"), as_object(body.get("metadata")).get("user_id")
    return next(
        (str(user)[: names.MAX_NAME] for user in named if type(user) in (str, int) and user != ""), None
    )


def _hash_of(request: httpx2.Request, body: JsonObject) -> str:
    """The address is taken without its query, which may hold a key."""
    url = request.url
    betas = {name: request.headers.get(name, "") for name in ("anthropic-beta", "openai-beta")}
    where = url.host, url.port, _STREAMING.sub("", url.path), body.get("model")
    return request_hash(where, content_of_body(body, betas))[:SHORT]


class _Call:
    """One request, from its sending to the end of its reply."""

    def __init__(
        self,
        scope: TracerState,
        open: set[_Call],
        background: BackgroundCalls,
        request: httpx2.Request,
        body: JsonObject,
        route: Route,
        provider: str,
    ) -> None:
        self.request, self._body, self._open, self._capture = request, body, open, scope.capture
        self._provider = registry.named(provider)
        self._reply, self._background = TracedReply((route.reader or Reader)(), scope.capture), background
        self._as_given, self._readable = request, route.reader is not None
        self._served_model: str | None = None
        self._gateway_call: str | None = None
        self._framing: Framing | None = None  # for a streamed reply
        self._whole = bytearray()  # for any other
        self._hides_usage = self._awaiting_chunk = self._bad_request = False
        options = as_object(body.get("stream_options"))
        streams_chat = body.get("stream") and request.url.path.endswith("/chat/completions")
        signed = request.headers.get("authorization", "").startswith("AWS4-")  # so its body must not change
        if streams_chat and self._provider.usage_on_request and "include_usage" not in options and not signed:
            self._hides_usage = True
            self.request = type(request)(
                request.method,
                request.url,
                headers=[pair for pair in request.headers.raw if pair[0].lower() != b"content-length"],
                content=json.dumps(body | {"stream_options": {**options, "include_usage": True}}).encode(),
                extensions=request.extensions,
            )
        about: JsonObject = {names.OPERATION: route.operation, names.PROVIDER: provider}
        if model := route.model or body.get("model"):
            about[names.MODEL] = model
        if self._readable and body:
            about[names.REQUEST_HASH] = _hash_of(request, body)
            about |= prefix_attributes((request.url.host, model), body)
        if provider == "vertex":
            about[names.REGION] = route.region or region_in(request.url.host) or "global"
        self._span = Span(scope, f"{route.operation} {model}" if model else route.operation, attributes=about)
        self._span.start()
        if (user := _user_in(body)) and not self._span._inherits("user"):  # the app's own label is kept
            self._span.set_attributes({"user": user})
        open.add(self)

    @contextlib.contextmanager
    def ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.finish(error, billed=not faults.never_sent(error))
            raise

    def may_refuse_usage(self, response: httpx2.Response) -> bool:
        """Azure's older API versions, and some of its models, take no `stream_options`."""
        return self._hides_usage and response.status_code in (400, 422)

    def unchanged(self) -> httpx2.Request:
        """Go back to the request as the app made it."""
        self.request, self._hides_usage = self._as_given, False
        return self.request

    @harmless
    def answered(self, response: httpx2.Response) -> None:
        content_type = response.headers.get("content-type", "")
        if "text/event-stream" in content_type or "amazon.eventstream" in content_type:
            self._framing = framing_of(content_type)
        self._served_model = response.headers.get(self._provider.model_header)
        self._gateway_call = response.headers.get("x-tuppence-call")
        if response.headers.get("x-tuppence-cache") == "hit":  # its usage is an earlier call's
            self._span.set_attributes({names.ANSWERED_BY: "cache"})
        elif response.headers.get("x-tuppence-answered-by") == "student":  # it has no usage to estimate
            self._span.set_attributes({names.ANSWERED_BY: "student"})
        if response.status_code == 400 and self._readable:  # only its body shows whether it is billed
            self._bad_request, self._framing = True, None
        if response.status_code >= 300 and not self._bad_request:
            self.finish(str(response.status_code), billed=self._is_billed(response.status_code))
        elif not self._readable:
            self.finish()
        elif response.is_closed:
            self._feed(response.content)
            self.finish()
        else:
            self._follow(response)

    @harmless
    def finish(self, error: BaseException | str | None = None, billed: bool = True) -> None:
        try:
            self._open.remove(self)
        except KeyError:
            return
        if not self._readable:
            self._span.end(error)
            return
        if self._bad_request:
            error, billed = "400", False
            with contextlib.suppress(*GARBLED):
                billed = self._is_billed(400, json.loads(self._whole))
        elif self._framing:  # a copy reads the last event, since the app may go on reading from this one
            for data, _ in Framing().feed(self._framing.unfinished + b"\n\n"):
                self._reply.read_event(data)
            billed = billed and self._is_billed(self._framing.refused_with)
        else:
            self._reply.read_whole(bytes(self._whole))
        call = self._reply.attributes(self._body) if billed else {}
        if billed and self._served_model:
            call[names.REPLY_MODEL] = self._served_model
        if billed and self._gateway_call:
            call[names.GATEWAY_CALL] = self._gateway_call
        if fetches_a_response(self.request.method, self.request.url.path):
            if not (news := self._background.fetched(call, self._reply.in_background)):
                return  # its span never ends, so polling leaves no trace
            call |= news
        elif self._body.get("background"):
            call |= self._background.started(call, self._body.get("model"))
        if billed and self._capture:
            body = self._body
            call |= content(
                input=body.get("messages") or body.get("input") or body.get("contents"),
                system=body.get("system") or body.get("instructions") or body.get("systemInstruction"),
                output="".join(self._reply.text),
            )
        end_call(self._span, call, error or ("provider_error" if self._reply.failed else None))

    def _is_billed(self, error_status: int | None, body: Json = None) -> bool:
        return self._provider.error_reply(body, error_status).billed

    def _follow(self, response: Any) -> None:
        """Read the body as the app does, never ahead of it."""
        read, read_async = response.iter_bytes, response.aiter_bytes
        close, close_async = response.close, response.aclose

        def iter_bytes(*args: object, **kwargs: object) -> Iterator[bytes]:
            with self.ending_on_error(), contextlib.closing(read(*args, **kwargs)) as chunks:
                self._awaiting_chunk = True
                for chunk in chunks:
                    self._awaiting_chunk = False
                    yield self._feed(chunk)
                    self._awaiting_chunk = True
                rest = self._rest()
            yield rest

        async def aiter_bytes(*args: object, **kwargs: object) -> AsyncIterator[bytes]:
            with self.ending_on_error():
                async with contextlib.aclosing(read_async(*args, **kwargs)) as chunks:
                    self._awaiting_chunk = True
                    async for chunk in chunks:
                        self._awaiting_chunk = False
                        yield self._feed(chunk)
                        self._awaiting_chunk = True
                rest = self._rest()
            yield rest

        # A response closes itself just before its last chunk or its error. The call must not end there.
        def closing() -> None:
            if not self._awaiting_chunk:
                self.finish()
            close()

        async def closing_async() -> None:
            if not self._awaiting_chunk:
                self.finish()
            await close_async()

        response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes
        response.close, response.aclose = closing, closing_async
        weakref.finalize(response, self.finish)

    def _feed(self, chunk: bytes) -> bytes:
        """Take in some of the body, and return what the app is to see of it."""
        if self not in self._open and not self._hides_usage:
            return chunk
        if not self._framing:
            self._whole += chunk
            return chunk
        shown: list[bytes] = []
        with contextlib.suppress(*GARBLED):  # the app's SDK judges a damaged frame
            for data, lines in self._framing.feed(chunk):
                if not (data and self._reply.read_event(data)):
                    shown += lines
        return b"\n".join([*shown, b""]) if self._hides_usage else chunk

    def _rest(self) -> bytes:
        """End the call, and return the bytes that were held back from the app."""
        self.finish()
        self._whole.clear()
        return self._framing.unfinished if self._framing and self._hides_usage else b""
