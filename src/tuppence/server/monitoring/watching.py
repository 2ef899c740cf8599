"""Counts and logs every request. The gateway's calls pass here, so it only adds to plain numbers."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import dataclass, field

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tuppence.server.monitoring.request_log import LoggedRequest, RequestLog
from tuppence.server.monitoring.routes import METHODS, OTHER, RouteNames

BUCKETS_S = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
UNANSWERED = 499  # as nginx logs a request whose client left first


@dataclass(slots=True)
class Durations:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS_S) + 1))
    seconds: float = 0.0


class RequestWatch:
    def __init__(self, names: RouteNames, log: RequestLog | None) -> None:
        self._names, self.log = names, log
        self.in_flight = 0
        self.requests = defaultdict[tuple[str, str, int], int](int)  # by method, route and status
        self.durations = defaultdict[str, Durations](Durations)  # by route

    async def around(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        start: Message = {}
        path, began = scope["path"], time.monotonic()

        def noting(message: Message) -> Awaitable[None]:
            nonlocal start
            start = start or message
            return send(message)

        self.in_flight += 1
        try:
            await app(scope, receive, noting)
        finally:
            self.in_flight -= 1
            seconds, status = time.monotonic() - began, start.get("status", UNANSWERED)
            method, route = METHODS.get(scope["method"], OTHER), self._names.of(path)
            self.requests[method, route, status] += 1
            durations = self.durations[route]
            durations.counts[bisect_left(BUCKETS_S, seconds)] += 1
            durations.seconds += seconds
            if self.log:
                shown = self._names.masked(path) if route is OTHER else route
                client, key = scope.get("client"), scope.get("key")
                who = client[0] if client else None, key.name if key else None
                self.log.add(
                    LoggedRequest(time.time(), method, shown, status, seconds, *who, start.get("headers", ()))
                )
