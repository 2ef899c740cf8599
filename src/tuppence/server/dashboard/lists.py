"""The list of runs and traces, and the inbox of approvals."""

from fastapi import Response
from fastapi.responses import RedirectResponse

from tuppence.server.dashboard import formats
from tuppence.server.dashboard.pages import Visit
from tuppence.server.dashboard.timeline import ShownApproval, timeline_of
from tuppence.status import Status
from tuppence.store import activity
from tuppence.store.history.runs import RunRow, find
from tuppence.store.search import SEARCHED
from tuppence.store.tracing import spans

STATUSES = (
    Status.RUNNING,
    Status.WAITING,
    Status.PENDING,
    Status.OVER_BUDGET,
    Status.INTERRUPTED,
    Status.COMPLETED,
    Status.FAILED,
    Status.CANCELLED,
)
ROWS, ASKING, REQUESTS = 50, 20, 5  # on one page; the last is for each run


def runs(visit: Visit) -> Response:
    search, before = visit.text("q").strip(), visit.number("before")
    if search and find(visit.db, search):
        return RedirectResponse(formats.url("/runs", search), 303)
    if search and spans.find(visit.db, search.lower()):
        return RedirectResponse(formats.url("/traces", search), 303)
    filters = {
        "kind": visit.choice("kind", ("run", "trace")),
        "workflow": visit.text("workflow"),
        "status": visit.choice("status", STATUSES),
        "session": visit.text("session"),
        "search": search,
    }
    cursor = None if before is None else (before, visit.text("id"))
    entries, stop = activity.page(visit.db, visit.rows(ROWS), before=cursor, **filters)
    return visit.render(
        "runs.html",
        entries=entries,
        filters=filters,
        names=[flow.name for flow in visit.flows],
        statuses=STATUSES,
        searched=SEARCHED,
        newest=cursor and visit.link(before=None, id=None),
        older=stop and visit.link(before=repr(stop[0]), id=stop[1]),
    )


def approvals(visit: Visit) -> Response:
    first = int(visit.number("from") or 0)
    rows = activity.asking(visit.db, ASKING + 1, first)
    listed, shown = {row.id: row for row in rows[:ASKING]}, visit.showing
    decided = [row for id in {key[0] for key in shown} - listed.keys() if (row := find(visit.db, id))]
    inbox: list[tuple[RunRow, ShownApproval, int]] = []  # the last is how many more its run has
    for row in (*listed.values(), *decided):
        with timeline_of(visit.db, row) as timeline:
            waiting = [asked for asked in timeline.requests(visit.db) if asked.open]
            here = timeline.still_shown(visit.db, waiting[:REQUESTS], shown)
            inbox += [(row, asked, len(waiting[REQUESTS:])) for asked in here]
    return visit.render(
        "approvals.html",
        inbox=inbox,
        earlier=first and visit.link(**{"from": max(0, first - ASKING)}),
        later=len(rows) > ASKING and visit.link(**{"from": first + ASKING}),
    )
