"""Listing runs, and the requests that wait for a person."""

from itertools import islice
from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from tuppence.engine.approvals import listing
from tuppence.json_types import JsonObject
from tuppence.server.api import shapes
from tuppence.server.api.routing import PublishedBody, Served, confined_to, replies, router_for
from tuppence.server.replies import json_reply
from tuppence.status import RunStatus
from tuppence.store.database.backend import Connection
from tuppence.store.history import runs
from tuppence.store.spending import unsettled
from tuppence.store.texts import dumps

MAX_LISTED, MAX_TEXT = 1000, 8 * 2**20  # in one reply

router = router_for("Runs")


class PageQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter must not read as the whole

    workflow: str | None = Field(None, description="Only this workflow's.")
    limit: int = Field(100, ge=1, description=f"More than {MAX_LISTED:,} counts as that.")
    offset: int = Field(0, ge=0, le=10**9)


class RunsQuery(PageQuery):
    status: RunStatus | None = None


class RunSummaryBody(PublishedBody):
    run_id: str
    workflow_id: str
    status: RunStatus
    started_at: str
    duration_s: float
    cost_usd: float
    cost_basis: shapes.Basis
    held_usd: float = Field(description="Set aside for calls in flight.")
    error: str | None
    attributes: dict[str, object]
    conversation_id: str | None


class RunsBody(PublishedBody):
    runs: list[RunSummaryBody]
    has_more: bool


class WaitingRequestBody(shapes.ApprovalBody):
    run_id: str
    workflow_id: str
    asked_at: str
    on_timeout: str | None


class ApprovalsBody(PublishedBody):
    approvals: list[WaitingRequestBody]
    has_more: bool


@router.get("/v1/runs", summary="List runs", responses=replies({200: "A page of them."}, RunsBody))
async def list_runs(service: Served, request: Request, query: Annotated[RunsQuery, Query()]) -> Response:
    """The newest first, as `tuppence runs --json` gives them. A key that may only call gets its own."""
    owner, limit = confined_to(request), min(query.limit, MAX_LISTED)

    def read(db: Connection) -> Response:
        rows = runs.recent(db, limit + 1, query.workflow, query.status, query.offset, owner)
        flying = unsettled.calls(db).in_flight
        listed = [row.to_json(sum(c.cost or 0 for c in flying if c.run_id == row.id)) for row in rows[:limit]]
        return json_reply({"runs": listed, "has_more": len(rows) > limit})

    return await service.store.read(read)


@router.get(
    "/v1/approvals",
    summary="List the requests that wait",
    responses=replies({200: "A page of them."}, ApprovalsBody),
)
async def list_approvals(service: Served, query: Annotated[PageQuery, Query()]) -> Response:
    """The oldest run's first, as `tuppence approvals --json` gives them. Long values make a page shorter."""

    def read(db: Connection) -> Response:
        page, room = list[JsonObject](), MAX_TEXT
        for one in islice(listing.waiting(db, query.workflow), query.offset, None):
            if len(page) == min(query.limit, MAX_LISTED) or room < 0:
                return json_reply({"approvals": page, "has_more": True})
            page.append(one.to_json())
            room -= len(dumps(page[-1]))
        return json_reply({"approvals": page, "has_more": False})

    return await service.store.read(read)
