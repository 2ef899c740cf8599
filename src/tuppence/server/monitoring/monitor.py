"""The routes that monitors ask."""

from functools import partial

from fastapi import Request, Response

from tuppence.errors import StoreError
from tuppence.server.api.routing import replies, router_for
from tuppence.server.monitoring.probe import Probe
from tuppence.server.monitoring.watching import RequestWatch
from tuppence.server.replies import error_reply, json_reply
from tuppence.server.service import Service
from tuppence.store import vitals
from tuppence.store.store import Store

_TEXT = "text/plain; version=0.0.4; charset=utf-8"

router = router_for("Server")


class Monitor:
    def __init__(self, service: Service, watch: RequestWatch) -> None:
        self.service, self.watch = service, watch
        self.vitals = Probe("reading the metrics", lambda: service.store.read(vitals.read))
        self.writable = Probe("the readiness check", partial(_write, service))


async def _write(service: Service) -> bool:
    """A read would still succeed on a full disk. Renewing the lease is a write that changes nothing else."""
    store: Store = service.store
    if store.backend.replaced():
        raise StoreError(
            f"the database {store.backend.name} has been deleted or replaced. Restart the server"
        )
    await store.write(store.owner.renew, locks=())
    return True


@router.head("/healthz", include_in_schema=False)  # as uptime monitors ask
@router.get("/healthz", summary="Check that the server is up")
async def health() -> Response:
    """It needs no key."""
    return json_reply({"status": "ok"})


@router.head("/readyz", include_in_schema=False)
@router.get(
    "/readyz",
    summary="Check that the server can take work",
    responses=replies({503: "It is stopping, or cannot write to its store."}),
)
async def readiness(request: Request) -> Response:
    """It writes to the store, at most once a second, and needs no key."""
    monitor: Monitor = request.app.state.monitor
    if monitor.service.stopping:
        return error_reply(request, 503, "the server is stopping")
    if not await monitor.writable.result():
        return error_reply(request, 503, "the store cannot be written. The server's log says why")
    return json_reply({"status": "ready"})


@router.get(
    "/metrics",
    summary="Read the metrics for Prometheus",
    response_class=Response,
    responses={200: {"description": "In Prometheus's text format.", "content": {"text/plain": {}}}},
)
async def prometheus(request: Request) -> Response:
    """Those of the store are left out while it cannot be read."""
    from tuppence.server.monitoring.metrics import exposition

    monitor: Monitor = request.app.state.monitor
    return Response(exposition(monitor.watch, await monitor.vitals.result()), media_type=_TEXT)
