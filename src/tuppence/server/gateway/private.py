"""The gateway that `tuppence exec` gives to one app. It has no route for runs, and no dashboard."""

import asyncio
import contextlib
import hmac
import json
import re
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import uvicorn
from fastapi import Request, Response
from starlette.types import Message, Receive, Scope, Send

from tuppence.errors import TuppenceError
from tuppence.providers.forwarding.apis import APIS, CHAT, MESSAGES, Api
from tuppence.providers.protocol import ModelError
from tuppence.server.admission import Refused
from tuppence.server.bodies import parsed, whole_body
from tuppence.server.gateway.catalog import Catalog, provider_for
from tuppence.server.gateway.gateway import Gateway
from tuppence.server.gateway.upstream import Upstreams
from tuppence.server.guard import Guard, secrets_in
from tuppence.server.http import server_config
from tuppence.server.replies import error_reply, json_reply, model_entry, status_of
from tuppence.store.quality import feedback
from tuppence.store.spending.accounts import Account
from tuppence.store.store import Store
from tuppence.workflow.definition import ModelSpec
from tuppence.workflow.gateway import Configuration
from tuppence.workflow.loading.current_budgets import CurrentBudgets

GRACE_S = 3.0  # after the app has ended, for the usage of its last stream
_FEEDBACK = re.compile(r"/v1/(calls|runs)/([^/]+)/feedback")
_KEYS = (b"authorization", b"x-api-key", b"api-key")
_OF_THIS_HOP = (
    *(b"host", b"content-", b"accept-encoding", b"connection", b"keep-alive", b"transfer-encoding", b"te"),
    *(b"upgrade", b"expect", b"proxy-", b"x-tuppence-", *_KEYS),
)


class Errors(NamedTuple):
    """The replies that had one status."""

    number: int
    first: str


class PrivateGateway(Gateway):
    def __init__(
        self,
        store: Store,
        configuration: Configuration,
        files: Sequence[Path],
        app: str,
        secret: str,
        accounts: Sequence[Account],
        attributes: Mapping[str, str],
    ) -> None:
        self._upstreams = Upstreams(configuration)
        budgets = CurrentBudgets(files, configuration.every_budget).get
        capture = bool(configuration.gateway and configuration.gateway.capture)
        super().__init__(store, self._upstreams.usual, budgets, capture, app)
        self._lists_its_own = bool(configuration.gateway and configuration.gateway.models)
        self._secret, self._accounts, self._attributes = secret.encode(), accounts, attributes
        self._guard = Guard(self._let_in, secret, gateway=True)
        self.requests = 0
        self.errors: dict[int, Errors] = {}

    def serve(self, listening: socket.socket, until: Callable[[], object]) -> None:
        """`until` is called in a thread, and serving ends when it returns."""
        server = _Server(server_config(self._enter, lifespan="off"))

        async def run() -> None:
            async with self.running():
                serving = asyncio.create_task(server.serve([listening]))
                await asyncio.to_thread(until)
                await self.stop(GRACE_S)
                server.should_exit = True
                await serving

        with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
            runner.run(run())

    async def _enter(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The secret may be the key, or the path's first part. In that case the key may be the app's own."""
        first, _, rest = scope["path"][1:].partition("/")
        if hmac.compare_digest(first.encode(errors="replace"), self._secret):
            sent = [key for key in secrets_in(dict(scope["headers"])) if key and key != self._secret]
            scope["apps_key"] = sent[0].decode("latin-1") if sent else None
            headers = [header for header in scope["headers"] if header[0] not in _KEYS]
            scope["path"], scope["headers"] = f"/{rest}", [*headers, (b"x-api-key", self._secret)]
        scope["path"] = scope["path"].replace(self._secret.decode(), "*")  # errors and the log quote the path
        await self._guard(scope, receive, send)

    async def _let_in(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["key"]:  # the guard lets anyone ask for /healthz
            await json_reply({"status": "ok"})(scope, receive, send)
            return
        if scope["method"] == "POST" and (found := _FEEDBACK.fullmatch(scope["path"])):
            await (await self._feedback(Request(scope, receive), *found.groups()))(scope, receive, send)
            return
        scope["key"], status, left = None, 200, False
        self.requests += scope["method"] == "POST"

        async def heard() -> Message:
            nonlocal left
            left = (message := await receive())["type"] == "http.disconnect"
            return message

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            if status >= 400 and "body" in message and scope["method"] == "POST" and not left:
                number, first = self.errors.get(status) or (0, _message_in(message["body"]))
                self.errors[status], status = Errors(number + 1, first), 200
            await send(message)

        route = partial(self.answer, self._other_route) if self.takes(scope) else self._other_route
        await route(scope, heard, watched)

    async def _feedback(self, request: Request, kind: str, id: str) -> Response:
        """The app may speak only of its own calls."""
        if kind == "runs":
            message = "`tuppence exec` takes feedback only on calls, at POST /v1/calls/ID/feedback"
            return error_reply(request, 404, message)
        try:
            body = parsed(await whole_body(request.scope, request.receive))
            if not isinstance(body, dict) or body.keys() - {"score", "output", "comment"}:
                raise Refused(400, "the body must be a JSON object with any of score, output and comment")
            given = feedback.checked(
                body.get("score"), body.get("output"), body.get("comment"), feedback.local_user(), "exec"
            )
            stored = await feedback.give(self._store, id, given, feedback.FeedbackScope(app=self.app))
            return json_reply(stored.to_json(), 201)
        except TuppenceError as error:
            return error_reply(request, status_of(error), str(error))

    def _catalog_for(self, scope: Scope, api: Api) -> Catalog:
        return self._upstreams.catalog(api, scope.get("apps_key"))

    def _passes_on(self, header: bytes) -> bool:
        """Whatever the app would have sent, such as the project that OpenAI is to bill."""
        return not header.startswith(_OF_THIS_HOP)

    async def _other_route(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, path = Request(scope), scope["path"]
        if request.method == "GET" and f"{path}/".startswith("/v1/models/"):
            try:
                reply = await self._models(request, path.removeprefix("/v1/models").removeprefix("/"))
            except (Refused, ModelError) as error:
                reply = error_reply(request, error.status if isinstance(error, Refused) else 502, str(error))
        else:
            metered = ", ".join(f"/v1{api.path}" for api in APIS)
            message = f"`tuppence exec` cannot meter {request.method} {path[:80]}, so it was not sent"
            reply = error_reply(request, 404, f"{message}. It forwards only {metered}")
        await reply(scope, receive, send)

    async def _models(self, request: Request, name: str) -> Response:
        """The provider's own list, unless a `gateway` section says what may be asked for."""
        api = MESSAGES if "anthropic-version" in request.headers else CHAT
        catalog = self._catalog_for(request.scope, api)
        if self._lists_its_own or name in catalog.definition.models or name in catalog.definition.routers:
            if name:
                self.find(name, api)
                return json_reply(model_entry(name))
            return json_reply({"object": "list", "data": [*map(model_entry, catalog.names())]})
        spec = catalog.definition.resolve(f"{provider_for(api)}:models")
        assert isinstance(spec, ModelSpec)
        headers = {key: value for key, value in request.headers.items() if self._passes_on(key.encode())}
        status, body = await (await self._forwarder(spec)).models(name, request.url.query, headers)
        return Response(body, status, media_type="application/json")


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the app's."""
        yield


def _message_in(error: bytes) -> str:
    try:
        return str(json.loads(error)["error"]["message"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return error[:1000].decode(errors="replace")
