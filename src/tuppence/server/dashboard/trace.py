"""The page of one trace."""

import json

from fastapi import Response

from tuppence.server.dashboard import waterfall
from tuppence.server.dashboard.pages import NotFound, Visit, attachment
from tuppence.store import ledger, spend, traces


def page(visit: Visit) -> Response:
    trace, selected = _trace(visit), visit.text("step")
    summary = trace.summary
    lines = spend.lines(visit.db, spend.Selection(run=summary.id))
    return visit.render(
        "trace.html",
        trace=summary,
        shown=len(trace.spans),
        basis=ledger.basis_of(summary.estimated, summary.unpriced),
        selected=selected,
        span=_span(trace, selected) if selected else trace.spans[0],
        bars=visit.paged("row", waterfall.of_trace(trace.spans, summary.started_at), waterfall.ROWS),
        costs=spend.grouped(lines, "step")[: waterfall.ROWS],
    )


def download(visit: Visit) -> Response:
    span = _span(_trace(visit), visit.text("step"))
    whole = {"attributes": span.attributes, "error": span.error, **(span.content or {})}
    return attachment("span.json", json.dumps(whole, ensure_ascii=False, indent=2))


def _trace(visit: Visit) -> traces.Trace:
    if not (trace := traces.get(visit.db, visit.id, texts_of=visit.text("step"))):
        raise NotFound(f"there is no trace {visit.id[:80]}. It may not have arrived yet, or have been pruned")
    return trace


def _span(trace: traces.Trace, id: str) -> traces.SpanRow:
    if not (span := next((span for span in trace.spans if span.id == id), None)):
        raise NotFound(f"this trace has no span '{id[:80]}'")
    return span
