"""The gateway's routes. They are plain ASGI, in front of the framework, since every call passes here."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Self, cast

from starlette.types import ASGIApp, Receive, Scope, Send

from tuppence.engine.background import sweeping
from tuppence.engine.resources import Resources, shared_resources
from tuppence.errors import TuppenceError
from tuppence.gate import budgets
from tuppence.gate.admission import prepare
from tuppence.gate.caller import Caller
from tuppence.gate.gate import Gate
from tuppence.gate.routing import models_behind, student_routers
from tuppence.gate.student.workers import begin_loading
from tuppence.json_types import JsonObject
from tuppence.providers.forwarding.apis import ANTHROPIC_VERSION, APIS, CHAT, EMBEDDINGS, MESSAGES, Api
from tuppence.providers.forwarding.request import JSON, Forwarded, unfit
from tuppence.providers.protocol import ModelError, changed
from tuppence.providers.registry import provider_of
from tuppence.server.admission import Refused
from tuppence.server.bodies import MAX_BODY, memory_for_values, parsed, replaying, whole_body
from tuppence.server.gateway.answering import Answering
from tuppence.server.gateway.attributes import attributes_of, step_of, trace_of
from tuppence.server.gateway.cache_control import CacheTerms
from tuppence.server.gateway.catalog import Catalog
from tuppence.server.gateway.errors import refusal_of, rejection_for
from tuppence.server.gateway.outlet import ClientOutlet
from tuppence.server.gateway.recording import RequestOrigin, SpanRecorder
from tuppence.server.gateway.stored import looked_up
from tuppence.server.gateway.vectors import VectorRoom
from tuppence.store.spending.accounts import Account
from tuppence.store.store import Store
from tuppence.workflow.budgets import Budget
from tuppence.workflow.definition import Definition, ModelRef, ModelSpec
from tuppence.workflow.gateway import Configuration
from tuppence.workflow.loading.current_budgets import CurrentBudgets

if TYPE_CHECKING:
    from tuppence.providers.forwarding.client import Forwarder

APP = "gateway"  # the name that its calls are filed under, where a run's have their workflow's
MAX_CALLS = 4096
MAX_WEIGHT = 512 * 2**20  # bytes of memory for all the requests in hand, and the replies not yet read
TICK_S = 1.0
_PASSED_ON = (
    *(b"anthropic-version", b"anthropic-beta", b"openai-beta", b"user-agent", b"http-referer", b"x-title"),
    *(b"x-app", b"x-codex-", b"originator", b"session_id", b"session-id", b"thread-id"),
    *(b"x-openai-internal-codex-", b"x-openai-subagent", b"x-client-request-id"),
)
_BLANK = Forwarded((), 0, api=CHAT, body={}, size=0, headers={})

ROUTES = {f"/v1{api.path}": (api, False) for api in APIS}  # each with whether it only counts tokens
ROUTES |= {f"/v1{api.counting_path}": (api, True) for api in APIS if api.counting_path}


class Gateway:
    _gate: Gate
    _resources: Resources
    _accounts: Sequence[Account] = ()  # that pay for every call, beside those of `budgets`
    _attributes: Mapping[str, str] = MappingProxyType({})  # of every call

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        current_budgets: Callable[[], Sequence[Budget]],
        capture: bool = False,
        app: str = APP,
    ) -> None:
        self.catalog, self.app = catalog, app
        self.workflows: list[str] = []  # the ids that mean a served workflow, and not a model
        self._store, self._budgets, self._capture = store, current_budgets, capture
        self._recorder, self._vectors = SpanRecorder(store), VectorRoom()
        self._open: set[ClientOutlet] = set()
        self._weight, self._unread, self._stopping = 0, 0, False

    @classmethod
    def of(cls, store: Store, configuration: Configuration, files: Sequence[Path]) -> Self:
        """For configuration files that have a `gateway` section, and have just been read."""
        assert configuration.gateway
        current = CurrentBudgets(files, configuration.every_budget)
        catalog = Catalog(configuration, configuration.gateway)
        return cls(store, catalog, current.get, configuration.gateway.capture)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        notify = self.catalog.definition.notify
        messages = sweeping(self._store, [self.app], notify) if notify else contextlib.nullcontext()
        async with messages, shared_resources() as self._resources:
            self._gate = self._resources.gate(self._store)
            await budgets.register(self._store, self._budgets(), self.app)
            for router in student_routers(self.catalog.definition):
                begin_loading(router.encoder)
            ticking = asyncio.create_task(self._tick())
            try:
                yield
            finally:
                ticking.cancel()
                await self.stop()
                self._recorder.flush_refused()
                await asyncio.wait([asyncio.wrap_future(self._recorder.flush())])

    async def stop(self, grace: float = 0) -> None:
        """Take no more calls. Those that outlast `grace` seconds are cut off, and charged."""
        self._stopping, deadline = True, time.monotonic() + grace
        while self._open:
            if time.monotonic() > deadline:
                for outlet in self._open:
                    outlet.hang_up()
            await asyncio.sleep(0.02)

    @staticmethod
    def takes(scope: Scope) -> bool:
        ours = scope["type"] == "http" and scope["path"] in ROUTES
        return ours and (scope["method"] == "POST" or b"upgrade" in dict(scope["headers"]))

    async def answer(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """A request that it `takes`. One for a served workflow is handed to `app`."""
        (api, counting), outlet, weight = ROUTES[scope["path"]], None, 0
        try:
            if scope["method"] != "POST":  # On 426 Codex turns to POST at once, and on no other status.
                raise Refused(426, "WebSockets are not supported")
            raw = await whole_body(scope, receive)
            # The text is there twice, as it is written again.
            weight = self._admit(2 * len(raw) + memory_for_values(raw))
            body = parsed(raw)
            if not isinstance(body, dict) or not isinstance(name := body.get("model", ""), str):
                raise Refused(400, "the body must be a JSON object, and its `model` must be text")
            if name in self.workflows:
                self._check_for_workflow(api, name, raw)
                return await app(scope, replaying(raw, receive), send)
            catalog = self._catalog_for(scope, api)
            ref = self.find(name, api, catalog)
            outlet = ClientOutlet(api, receive, send)
            self._open.add(outlet)
            request = self._request(scope, api, body, len(raw), outlet)
            del raw
            request = await looked_up(self._store, request, scope.get("key"))
            if counting:
                await self._count(catalog.definition, ref, request, outlet)
            elif api is EMBEDDINGS:
                async with self._vectors.for_reply_to(body):
                    await self._call(catalog, ref, request, outlet, scope)
            else:
                await self._call(catalog, ref, request, outlet, scope)
        except TuppenceError as error:
            outlet = outlet or ClientOutlet(api, receive, send, watches=False)
            status, headers, content = rejection_for(error, api, outlet.started)
            was_sent = isinstance(error, ModelError) and outlet.notes  # its span has the error
            if scope["method"] == "POST" and not (was_sent or counting or self._store.writer.trouble):
                self._recorder.refuse(refusal_of(error, status, self.app, scope.get("key")))
            await outlet.finish(status, headers, content or b"")
        except asyncio.CancelledError:
            if not (outlet and outlet.gone and (task := asyncio.current_task())) or task.uncancel():
                raise
            await outlet.abandon(rejection_for(Refused(503, "the call was cut off"), api, outlet.started))
        finally:
            self._weight -= weight
            if outlet:
                self._open.discard(outlet)
                outlet.close()

    def _admit(self, weight: int) -> int:
        if self._stopping:
            raise Refused(503, "the server is stopping. Try again")
        if trouble := self._store.writer.trouble:
            raise Refused(503, f"{trouble}. Try again later")
        if len(self._open) >= MAX_CALLS:
            raise Refused(429, f"the gateway has {MAX_CALLS:,} calls in hand. Try again shortly")
        if self._weight and self._weight + self._unread + weight > MAX_WEIGHT:
            raise Refused(503, "too many large requests and replies are in hand. Try again shortly")
        self._weight += weight
        return weight

    def _check_for_workflow(self, api: Api, name: str, raw: bytes) -> None:
        if api is not CHAT:
            raise Refused(400, f"{name} is a workflow. Ask it at /v1/chat/completions")
        if len(raw) > MAX_BODY:
            raise Refused(413, f"the body is over {MAX_BODY:,} bytes")

    def find(self, name: str, api: Api, catalog: Catalog | None = None) -> ModelRef:
        if not name:
            raise Refused(400, "the body must name a `model`")
        if (ref := (catalog or self.catalog).find(name, api)) is None:
            raise self.catalog.unknown(name, self.workflows)
        return ref

    def _catalog_for(self, scope: Scope, api: Api) -> Catalog:
        return self.catalog

    def _passes_on(self, header: bytes) -> bool:
        return header.startswith(_PASSED_ON)

    def _request(
        self, scope: Scope, api: Api, body: JsonObject, size: int, outlet: ClientOutlet
    ) -> Forwarded:
        headers: dict[str, str] = {}
        for raw_name, value in scope["headers"]:
            if self._passes_on(raw_name):
                name, text = raw_name.decode(), value.decode(errors="replace")
                headers[name] = f"{headers[name]},{text}" if name in headers else text
        if api is MESSAGES:
            headers.setdefault("anthropic-version", ANTHROPIC_VERSION)
        query = "beta=true" if scope["query_string"] == b"beta=true" else ""
        return changed(_BLANK, api=api, body=body, size=size, headers=headers, query=query, outlet=outlet)

    async def _call(
        self, catalog: Catalog, ref: ModelRef, request: Forwarded, outlet: ClientOutlet, scope: Scope
    ) -> None:
        api, body, key = request.api, request.body, scope.get("key")
        if body.get("background"):
            raise Refused(400, "`background` is not supported, since the call would end unmetered")
        attributes = attributes_of(scope["headers"], api.user(body), key.name if key else None)
        attributes.update(self._attributes)
        traceparent = dict(scope["headers"]).get(b"traceparent")
        step = attributes.get("step") or step_of(api, body)
        if catalog.assigned:
            ref = catalog.assigned.get((step, api), ref)
        origin = RequestOrigin(self.app, step, *trace_of(traceparent), attributes, key.name if key else None)
        await budgets.register(self._store, current := self._budgets(), self.app)
        accounts = [*self._accounts, *budgets.accounts_for(current, attributes)]
        shared = self._store, self._gate, self._resources.students, self._recorder, catalog.definition
        caches = self.catalog.reuse_hint, CacheTerms(self.catalog.cache, scope["headers"])
        await Answering(*shared, self._capture, origin, accounts, request, outlet, *caches).reply_from(ref)

    async def _count(
        self, definition: Definition, ref: ModelRef, request: Forwarded, outlet: ClientOutlet
    ) -> None:
        """Counting is free, so it takes no hold. For a router, the first model that can count does."""
        models = list(models_behind(definition, ref))
        spec = next((m for m in models if request.api.name in provider_of(m).apis(m.name)), None)
        if not spec:
            raise unfit(f"{models[0].model} has no route that counts tokens")
        await outlet.finish(200, [JSON], await (await self._forwarder(spec)).ask_count(request, request.body))

    async def _forwarder(self, spec: ModelSpec) -> "Forwarder":
        await prepare(model := self._resources.connections.forwarder(spec), Caller(self._store))
        return cast("Forwarder", model.client)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            for outlet in self._open:
                outlet.tick()
            self._unread = sum(outlet.unread for outlet in self._open)
