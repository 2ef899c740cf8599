"""Reading traces and spend. The parameters are named as in Ladger's API."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import Depends, Query, Response

from tuppence.errors import UsageError
from tuppence.money import to_usd
from tuppence.server.admission import Refused
from tuppence.server.replies import json_reply
from tuppence.server.routing import Served, replies, router_for
from tuppence.store import ledger, spend, traces
from tuppence.store.spans import TraceRow
from tuppence.store.spend import Selection

router = router_for("Traces")

_WHEN = "A date or a time in ISO 8601, UTC unless it says otherwise, or milliseconds since 1970."
_LATEST = datetime(9000, 1, 1, tzinfo=UTC).timestamp()


async def _selection(
    flow: Annotated[str | None, Query(alias="flowName", description="An app's or a workflow's name.")] = None,
    start: Annotated[str | None, Query(alias="startDate", description=_WHEN)] = None,
    end: Annotated[
        str | None, Query(alias="endDate", description="Likewise. A date includes its day.")
    ] = None,
) -> Selection:
    return Selection(_moment("startDate", start, 0), _moment("endDate", end, 1), flow or None)


Selected = Annotated[Selection, Depends(_selection)]


@router.get("/v1/traces", summary="List traces")
async def list_traces(
    service: Served,
    selection: Selected,
    limit: Annotated[int, Query(ge=1, description="More than 100 counts as 100.")] = 50,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """The traces that apps have sent, the newest first, each with its totals."""
    (since, until, app, _), limit = selection, min(limit, 100)
    rows = await service.store.read(
        lambda db: traces.recent(db, app=app, since=since, until=until, limit=limit + 1, offset=offset)
    )
    page = {"limit": limit, "offset": offset, "has_more": len(rows) > limit}
    return json_reply({"traces": [_summary(row) for row in rows[:limit]], **page})


@router.get("/v1/traces/{trace_id}", summary="Read a trace", responses=replies({404: "No such trace."}))
async def read_trace(service: Served, trace_id: str) -> Response:
    """A trace with its first 10,000 spans, each after its parent. A span that was charged has a `call`."""
    if not (trace := await service.store.read(lambda db: traces.get(db, trace_id))):
        raise Refused(404, f"there is no trace {trace_id[:80]!r}")
    return json_reply({**_summary(trace.summary), "spans": [_span(span) for span in trace.spans]})


@router.get("/v1/metrics", summary="Read what was spent")
async def read_metrics(
    service: Served,
    selection: Selected,
    by: Annotated[str, Query(description="step, model, workflow, day, or an attribute's name.")] = "model",
) -> Response:
    """The spend of workflows and traced apps: `total_usd`, `cost_basis`, and `groups`, each with a `key`."""
    lines = await service.store.read(lambda db: spend.lines(db, selection, by))
    whole = spend.total(lines)
    groups = [
        {"key": group.key, "workflow": group.workflow, "cost_usd": to_usd(group.cost), **_figures(group)}
        for group in spend.grouped(lines, by)
    ]
    return json_reply({"total_usd": to_usd(whole.cost), **_figures(whole), "by": by, "groups": groups})


def _moment(name: str, text: str | None, days_later: int) -> float | None:
    if not text:
        return None
    if re.fullmatch(r"[0-9]{11,14}", text):
        return int(text) / 1000
    try:
        moment = datetime.fromisoformat(text)
        moment += timedelta(days=days_later if len(text) <= len("2027-01-31") else 0)
        return min(max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0), _LATEST)
    except (ValueError, OverflowError):
        raise UsageError(f"{name} takes a date such as 2027-01-31 or a time, not {text[:40]!r}") from None


def _pick(row: object, *names: str) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names}


def _figures(total: spend.Total) -> dict[str, Any]:
    counts = _pick(total, "calls", "input_tokens", "output_tokens")
    return {**counts, "cost_basis": total.basis, "unpriced": sorted(total.unpriced)}


def _summary(row: TraceRow) -> dict[str, Any]:
    return {
        **_pick(row, "id", "app", "name", "session", "started_at", "ended_at", "errors", "calls"),
        **_pick(row, "input_tokens", "output_tokens"),
        "span_count": row.spans,
        "cost_usd": to_usd(row.cost),
        "cost_basis": ledger.basis_of(row.estimated, row.unpriced),
    }


def _span(span: traces.SpanRow) -> dict[str, Any]:
    found = _pick(
        span, "id", "parent", "name", "step", "started_at", "ended_at", "error", "attributes", "content"
    )
    if not (call := span.call):
        return {**found, "call": None}
    cost = {
        "cost_usd": None if call.cost is None else to_usd(call.cost),
        "cost_basis": ledger.basis_of(call.estimated, call.cost is None),
    }
    return {**found, "call": _pick(call, "model", *ledger.TOKENS) | cost}
