"""The application: every route and page, behind one guard."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial

from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from tuppence import __version__
from tuppence.server import dashboard
from tuppence.server.api import (
    chat_routes,
    feedback_routes,
    file_routes,
    ingest_routes,
    list_routes,
    run_routes,
    trace_routes,
)
from tuppence.server.bodies import BodyRooms
from tuppence.server.gateway.gateway import ROUTES, Gateway
from tuppence.server.guard import Guard
from tuppence.server.monitoring import monitor
from tuppence.server.monitoring.request_log import RequestLog
from tuppence.server.monitoring.routes import RouteNames
from tuppence.server.monitoring.watching import RequestWatch
from tuppence.server.replies import handle_errors
from tuppence.server.service import Service
from tuppence.server.unread import UnreadReplies

_DESCRIPTION = (
    "Run the served workflows, and take in traces. If the server has a `TUPPENCE_API_KEY`, send it as a "
    "bearer token. Bodies are JSON. Money is in US dollars."
)


class _App(FastAPI):
    """The gateway's calls pass a guard of their own, and none of the framework's layers."""

    guarded_gateway: ASGIApp | None = None
    watch: RequestWatch

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.guarded_gateway and Gateway.takes(scope):
            scope["app"] = self
            await self.watch.around(self.guarded_gateway, scope, receive, send)
        elif scope["type"] == "http":
            await self.watch.around(self.through_the_framework, scope, receive, send)
        else:
            await super().__call__(scope, receive, send)

    async def through_the_framework(self, scope: Scope, receive: Receive, send: Send) -> None:
        await super().__call__(scope, receive, send)


def create_app(
    service: Service,
    api_key: str | None = None,
    gateway: Gateway | None = None,
    public: bool = False,
    request_log: RequestLog | None = None,
) -> FastAPI:
    @contextlib.asynccontextmanager
    async def running(app: FastAPI) -> AsyncIterator[None]:
        async with service.running(), gateway.running() if gateway else contextlib.nullcontext():
            yield

    app = _App(
        title="Tuppence",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,  # these two pages load scripts from another host
        redoc_url=None,
        # Else a step that sets up OpenTelemetry would have our requests, and their errors, sent out.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        lifespan=running,
    )
    app.state.service = service
    app.state.unpacking = asyncio.Lock()
    app.state.gateway = gateway
    rooms = BodyRooms()
    if gateway:
        gateway.workflows = list(service.workflows)
        answer = partial(gateway.answer, app.through_the_framework)
        app.guarded_gateway = Guard(answer, api_key, service.store, gateway=True, public=public, rooms=rooms)
    app.add_middleware(UnreadReplies)
    app.add_middleware(
        Guard, api_key, service.store if service else None, gateway=bool(gateway), public=public, rooms=rooms
    )
    handle_errors(app)
    routers = [
        routes.router
        for routes in (
            run_routes,
            list_routes,
            file_routes,
            feedback_routes,
            chat_routes,
            ingest_routes,
            trace_routes,
            monitor,
        )
    ]
    for router in routers:
        app.include_router(router)
    dashboard.mount(app)
    every = [*app.routes, *(route for router in routers for route in router.routes)]
    paths = [route.path for route in every if isinstance(route, Route)]
    app.watch = RequestWatch(RouteNames([*paths, *ROUTES, "/static/{file:path}"]), request_log)
    app.state.monitor = monitor.Monitor(service, app.watch)
    return app
