"""Reading traces and spend."""

from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from tuppence.costs.breakdown import Breakdown
from tuppence.errors import UsageError
from tuppence.json_types import JsonObject
from tuppence.money import to_usd
from tuppence.server.admission import Refused
from tuppence.server.api import trace_shapes as shapes
from tuppence.server.api.routing import Served, replies, router_for
from tuppence.server.api.selecting import PeriodQuery
from tuppence.server.replies import json_reply
from tuppence.store import activity
from tuppence.store.database.backend import Connection
from tuppence.store.spending import ledger, spend
from tuppence.store.tracing import traces
from tuppence.store.tracing.spans import TraceRow

MAX_TRACES, MAX_SPANS = 100, 1000  # in one reply

router = router_for("Traces")


class TraceQuery(PeriodQuery):
    session: str | None = Field(None, description="Only this session's.")
    limit: int = Field(50, ge=1, description=f"More than {MAX_TRACES} counts as that.")
    offset: int = Field(0, ge=0)


class SpendQuery(PeriodQuery):
    run: str | None = Field(None, description="Only this run's, or this trace's.")
    by: str = Field("step", description="step, model, workflow, day, or an attribute's name.")
    attribute: list[str] = Field(
        [], description="NAME=VALUE: only the calls that have it. It may be repeated."
    )

    def attributes(self) -> tuple[tuple[str, str], ...] | None:
        pairs = [pair.partition("=") for pair in self.attribute]
        if not all(name and equals for name, equals, _ in pairs):
            raise UsageError("attribute takes NAME=VALUE, as in attribute=customer=acme")
        return tuple((name, value) for name, _, value in pairs) or None


@router.get(
    "/v1/traces", summary="List traces", responses=replies({200: "A page of them."}, shapes.TracesBody)
)
async def list_traces(service: Served, query: Annotated[TraceQuery, Query()]) -> Response:
    """The traces that apps have sent, the newest first, each with its totals."""
    (since, until, app, *_), limit = query.selection(), min(query.limit, MAX_TRACES)
    recent = partial(traces.recent, app=app, session=query.session or None, since=since, until=until)
    rows = await service.store.read(lambda db: recent(db, limit=limit + 1, offset=query.offset))
    return json_reply({"traces": [_summary(row) for row in rows[:limit]], "has_more": len(rows) > limit})


@router.get(
    "/v1/traces/{trace_id}",
    summary="Read a trace",
    responses=replies({200: "The trace."}, shapes.TraceBody) | replies({404: "There is no such trace."}),
)
async def read_trace(
    service: Served,
    trace_id: str,
    limit: Annotated[int, Query(ge=1, description=f"More than {MAX_SPANS:,} counts as that.")] = MAX_SPANS,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """A trace's totals and a page of its spans, the earliest page first. Long texts make a page shorter."""
    trace = await service.store.read(lambda db: traces.get(db, trace_id, min(limit, MAX_SPANS), offset))
    if not trace:
        raise Refused(404, f"there is no trace {trace_id[:80]!r}")
    more = offset + len(trace.spans) < trace.summary.spans
    return json_reply({**_summary(trace.summary), "spans": list(map(_span, trace.spans)), "has_more": more})


@router.get(
    "/v1/metrics",
    summary="Read what was spent",
    responses=replies({200: "The spend."}, shapes.SpendBody)
    | replies({404: "There is no such workflow or run."}),
)
async def read_metrics(service: Served, query: Annotated[SpendQuery, Query()]) -> Response:
    """The spend of workflows and traced apps, as `tuppence costs --json` gives it but for the saving."""
    selection = query.selection(query.run)._replace(attributes=query.attributes())
    served = selection.workflow in service.workflows  # known, even before its first run

    def read(db: Connection) -> Response:
        if not (found := Breakdown.read(db, selection, query.by)).lines:
            try:
                activity.refuse_unknown(db, selection._replace(workflow=None) if served else selection)
            except UsageError as unknown:
                raise Refused(404, str(unknown)) from None
            for name, _ in selection.attributes or ():  # this raises if the name is misspelt
                spend.lines(db, selection._replace(attributes=None), name)
        return json_reply(found.to_json())

    return await service.store.read(read)


def _pick(row: object, *names: str) -> JsonObject:
    return {name: getattr(row, name) for name in names}


def _times(row: TraceRow | traces.SpanRow) -> JsonObject:
    return {
        "started_at": datetime.fromtimestamp(row.started_at, UTC).isoformat(timespec="milliseconds"),
        "duration_s": round(row.ended_at - row.started_at, 6),
    }


def _summary(row: TraceRow) -> JsonObject:
    return {
        "trace_id": row.id,
        "workflow_id": row.app,
        **_pick(row, "name", "session"),
        **_times(row),
        "span_count": row.spans,
        "error_count": row.errors,
        **_pick(row, "calls", "input_tokens", "output_tokens"),
        "cost_usd": to_usd(row.cost),
        "cost_basis": row.money.basis,
    }


def _span(span: traces.SpanRow) -> JsonObject:
    found = {"span_id": span.id, "parent_id": span.parent, **_pick(span, "name", "step"), **_times(span)}
    found |= _pick(span, "error", "attributes", "content")
    if not (call := span.call):
        return {**found, "call": None}
    cost = {
        "cost_usd": None if call.cost is None else to_usd(call.cost),
        "cost_basis": call.money.basis,
        "unpriced_units": call.unpriced_units.split(",") if call.unpriced_units else [],
    }
    return {**found, "call": _pick(call, "model", *ledger.TOKENS) | cost}
