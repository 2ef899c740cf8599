"""Reviewing requests for approval one after another, each beside its documents."""

import secrets
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from pydantic import TypeAdapter, ValidationError

from tuppence.engine.approvals.corrections import BadCorrection
from tuppence.engine.approvals.deciding import Review, already_decided
from tuppence.server import admission
from tuppence.server.admission import Refused
from tuppence.server.api.routing import key_name
from tuppence.server.bodies import whole_body
from tuppence.server.dashboard import documents, formats
from tuppence.server.dashboard.pages import NotFound, Visit
from tuppence.server.dashboard.timeline import ShownApproval, timeline_of
from tuppence.server.dashboard.value_form import MAX_FIELDS, ValueForm
from tuppence.server.replies import json_reply
from tuppence.server.service import Service
from tuppence.store import activity
from tuppence.store.database.backend import Connection
from tuppence.store.history import runs
from tuppence.store.history.runs import RunRow

QUEUE = 2000  # the oldest runs that wait. Later ones join as these are decided
OPEN_S = 10  # for which a request counts as open on a screen, after that page last asked for itself
_COOKIE = "tuppence_reviewer"
_FIELDS = TypeAdapter(dict[str, str])


class _OpenReview(NamedTuple):
    request: tuple[str, str]  # the run's id, and its own
    at: float


class Reviewers:
    """Which request each browser has open, so that two people are handed different ones. It is no lock."""

    def __init__(self) -> None:
        self._looking: dict[str, _OpenReview] = {}
        self._lock = threading.Lock()

    def look(self, browser: str, request: tuple[str, str]) -> None:
        with self._lock:
            self._looking = {id: one for id, one in self._looking.items() if one.at > time.time() - OPEN_S}
            self._looking[browser] = _OpenReview(request, time.time())

    def open_elsewhere(self, browser: str) -> set[tuple[str, str]]:
        with self._lock:
            since = time.time() - OPEN_S
            return {one.request for id, one in self._looking.items() if id != browser and one.at > since}


def page(visit: Visit) -> Response:
    browser, reviewers = _browser(visit), visit.request.app.state.reviewers
    with timeline_of(visit.db, runs.get(visit.db, visit.id)) as timeline:
        run, asked = timeline.row, _named(timeline.requests(visit.db), visit.text("request"))
        shown = documents.under_review(visit.db, timeline, asked)
    if asked.open and visit.may(f"/runs/{run.id}/correct"):
        reviewers.look(browser, (run.id, asked.id))
    value = asked.edit and asked.edit["value"]
    if asked.decision and asked.decision.get("changes"):
        value = asked.decision["value"]
    place = {"run": run.id, "request": asked.id, "workflow": visit.text("workflow")}
    response = visit.render(
        "review.html",
        run=run,
        asked=asked,
        documents=shown,
        form=asked.edit and ValueForm(value, asked.edit["schema"]).root,
        shared=asked.open and (run.id, asked.id) in reviewers.open_elsewhere(browser),
        last=_last(visit),
        onward=formats.url("/review", **place),
        after_deciding=formats.url("/review", **place, last=f"{run.id}/{asked.id}"),
        back=formats.url("/review", **place, back=1),
    )
    response.set_cookie(_COOKIE, browser, httponly=True, samesite="lax")
    return response


def following(visit: Visit) -> Response:
    """Leads to the request after the one that is named, or before it, going round at the end."""
    taken = visit.request.app.state.reviewers.open_elsewhere(_browser(visit))
    found = None
    for row, asked in _queue(visit):
        if not found or (row.id, asked.id) not in taken:
            found = row.id, asked.id
        if found not in taken:
            break
    if not found:
        rows = activity.asking(visit.db, QUEUE, 0, visit.text("workflow"))
        elsewhere = sorted({row.workflow for row in rows if not visit.serves(row)})
        return visit.render("reviewed.html", last=_last(visit), elsewhere=elsewhere)
    return RedirectResponse(formats.review_url(*found, visit.text("workflow"), visit.text("last")), 303)


async def correct(request: Request) -> Response:
    """Approves a request with what was typed into its form, or says what is wrong with each field."""
    service: Service = request.app.state.service
    try:
        typed = _FIELDS.validate_json(await whole_body(request.scope, request.receive))
    except ValidationError:
        raise Refused(400, "the body must be a JSON object of texts") from None
    if len(typed) > 2 * MAX_FIELDS:
        raise Refused(400, f"the form has over {2 * MAX_FIELDS:,} edited fields")
    run_id = request.path_params["id"]

    def read(db: Connection) -> tuple[ShownApproval, ValueForm | None, object]:
        with timeline_of(db, admission.served_run(db, run_id, service.workflows)) as timeline:
            asked = _named(timeline.requests(db), typed.get("step", ""))
        if not (asked.edit and any(name.startswith("/") for name in typed)):
            return asked, None, None
        form = ValueForm(asked.edit["value"], asked.edit["schema"])
        return asked, form, form.read(typed)

    asked, form, value = await service.store.read(read)
    if asked.decision:  # the API would take a repeat, but a person must hear that it was not theirs
        raise Refused(409, already_decided(asked.path, asked.decision))
    if not (form and form.faults):
        review = Review(True, typed.get("comment", ""), key_name(request), "server", value=value)
        try:
            if warnings := await service.decide(run_id, asked.id, review):
                raise Refused(409, "; ".join(warnings))
            return json_reply({"run_id": run_id}, 202)
        except Refused as refusal:
            if not (form and isinstance(cause := refusal.__cause__, BadCorrection) and cause.parts):
                raise
            for part in cause.parts:
                form.blame(part)
    error = f"{formats.counted(len(form.faults), 'field')} to mend. The request still waits."
    return json_reply({"error": error, "fields": form.faults}, 400)


def _browser(visit: Visit) -> str:
    return visit.request.cookies.get(_COOKIE, "")[:40] or secrets.token_hex(8)


def _named(requests: list[ShownApproval], id: str) -> ShownApproval:
    if not (asked := next((asked for asked in requests if asked.id == id), None)):
        raise NotFound(f"this run has no request for approval '{id[:80]}'")
    return asked


def _last(visit: Visit) -> tuple[RunRow, ShownApproval, str] | None:
    """The request that was decided on the page before, with the name of its document."""
    run_id, _, id = visit.text("last").rpartition("/")
    if not (run_id and (row := runs.find(visit.db, run_id))):
        return None
    with timeline_of(visit.db, row) as timeline:
        asked = _named(timeline.requests(visit.db), id)
        shown = documents.under_review(visit.db, timeline, asked)
    return (row, asked, shown[0].name if shown else row.id) if asked.decision else None


def _queue(visit: Visit) -> Iterator[tuple[RunRow, ShownApproval]]:
    """What can be decided here, from the named request on and round to it again. Runs are read as needed."""
    step = -1 if visit.text("back") else 1
    rows = activity.asking(visit.db, QUEUE, 0, visit.text("workflow"))
    later: list[ShownApproval] = []
    if here := runs.find(visit.db, visit.text("run")):
        at = here.created_at, here.id
        after = [row for row in rows if (row.created_at, row.id) > at]
        rows = [*after, *(row for row in rows if (row.created_at, row.id) < at)][::step]
        own = _requests(visit, here)[::step]
        cut = 1 + next((n for n, asked in enumerate(own) if asked.id == visit.text("request")), -1)
        yield from ((here, asked) for asked in own[cut:] if _waits(asked))
        later = own[:cut]
    for row in rows:
        yield from ((row, asked) for asked in _requests(visit, row)[::step] if _waits(asked))
    if here:
        yield from ((here, asked) for asked in later if _waits(asked))


def _requests(visit: Visit, row: RunRow) -> list[ShownApproval]:
    if not visit.serves(row):
        return []
    with timeline_of(visit.db, row) as timeline:
        return timeline.requests(visit.db)


def _waits(asked: ShownApproval) -> bool:
    return asked.open and (asked.deadline is None or asked.deadline > time.time())
