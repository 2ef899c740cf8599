"""The dashboard: pages drawn on the server, from the store. Its actions go through the JSON API."""

import time
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from tuppence.server.api.routing import confined_to
from tuppence.server.dashboard import (
    advice,
    budgets,
    evals,
    flows,
    gateway,
    keys,
    lists,
    optimize,
    overview,
    reference,
    resume_options,
    review,
    run,
    sign_in,
    spending,
    students,
    trace,
)
from tuppence.server.dashboard.cached_figures import SlowFigures
from tuppence.server.dashboard.pages import View, endpoint, missing

PAGES: dict[str, View] = {
    "/": overview.page,
    "/spend": spending.page,
    "/budgets": budgets.page,
    "/flows": flows.index,
    "/flow": flows.page,
    "/runs": lists.runs,
    "/runs/{id}": run.page,
    "/runs/{id}/event": run.download,
    "/traces/{id}": trace.page,
    "/traces/{id}/span": trace.download,
    "/approvals": lists.approvals,
    "/gateway": gateway.page,
    "/savings": advice.page,
    "/students": students.index,
    "/students/{id}": students.page,
    "/evals": evals.index,
    "/evals/{id}": evals.page,
    "/keys": keys.page,
    "/review": review.following,
    "/runs/{id}/review": review.page,
    "/optimize": optimize.index,
    "/optimize/{id}": optimize.page,
    "/start": flows.start,
    "/docs": reference.page,
}


def mount(app: FastAPI) -> None:
    for path, view in PAGES.items():
        app.add_route(path, endpoint(view), include_in_schema=False)
    app.add_route("/runs/{id}/rerun", resume_options.rerun, ["POST"], include_in_schema=False)
    app.add_route("/runs/{id}/correct", review.correct, ["POST"], include_in_schema=False)
    app.state.reviewers = review.Reviewers()
    app.add_route("/sign-in", sign_in.sign_in, ["GET", "POST"], include_in_schema=False)
    app.add_route("/sign-out", sign_in.sign_out, ["POST"], include_in_schema=False)
    app.state.started_at = time.time()
    app.state.slow_figures = SlowFigures()
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    as_json = app.router.default

    async def elsewhere(scope: Scope, receive: Receive, send: Send) -> None:
        """A person who mistypes an address gets a page, and a program JSON."""
        request = Request(scope)
        person = request.method == "GET" and "text/html" in request.headers.get("accept", "")
        # That page shows how many approvals wait, which a key that may only call must not see.
        reply = await endpoint(missing)(request) if person and not confined_to(request) else as_json
        await reply(scope, receive, send)

    app.router.default = elsewhere
