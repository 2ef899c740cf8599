"""The page of one trace."""

from fastapi import Response

from tuppence.costs.breakdown import Breakdown
from tuppence.costs.summaries import unpriced_first
from tuppence.json_types import Json, JsonObject
from tuppence.server.dashboard import waterfall
from tuppence.server.dashboard.pages import FEEDBACK, NotFound, Visit, attachment
from tuppence.store import sources
from tuppence.store.quality import export_records, feedback
from tuppence.store.spending import spend
from tuppence.store.tracing import app_calls, failures, other_apps, spans, traces

MESSAGES = 50  # in one prompt; more are shown as JSON, up to the length of one text


def page(visit: Visit) -> Response:
    row = spans.find(visit.db, visit.id.lower())
    failed = failures.of_trace(visit.db, row) if row else failures.Failures([], [])
    trace = _trace(visit, selected := visit.text("step"))
    listed = {span.id for span in trace.spans}
    causes = [id for id in failed.final if id in listed]
    if causes and not selected:
        trace = _trace(visit, selected := causes[0])
    summary, span = trace.summary, _span(trace, selected) if selected else trace.spans[0]
    spent = Breakdown.read(visit.db, spend.Selection(run=summary.id))
    retried = set(failed.retried)
    bars = waterfall.of_trace(trace.spans, summary.started_at, retried)
    call = app_calls.of_span(visit.db, summary.number, span.id)
    given = feedback.of(visit.db, feedback.Subject(summary.id, call.call_id)) if call else []
    return visit.render(
        "trace.html",
        trace=summary,
        shown=len(trace.spans),
        failed=failed,
        causes=causes,
        apps=[summary.app, *sorted(other_apps.of_traces(visit.db, [summary.id])[summary.id])],
        forwarded=bool(sources.forwarded_among(visit.db, [summary.number])),
        selected=selected,
        spent=spent,
        span=span,
        span_status=waterfall.status_of(span, retried),
        gateway_call=call,
        feedback=visit.paged("feedback", given[::-1], FEEDBACK),
        output=export_records.of_call(span.content or {}),
        messages=_messages(span.content or {}),
        bars=visit.paged("row", bars, waterfall.ROWS, waterfall.index_of(bars, span.id)),
        costs=unpriced_first(spent.groups()),
        rows=waterfall.ROWS,
    )


def download(visit: Visit) -> Response:
    span = _span(_trace(visit, visit.text("step")), visit.text("step"))
    whole = {"attributes": span.attributes, "error": span.error, **(span.content or {})}
    return attachment(visit, "span", whole, [said for _, said in _messages(span.content or {})])


def _messages(content: JsonObject) -> list[tuple[str, Json]]:
    """Captured messages under their roles. Those that hold more than text are shown as they came."""
    messages: list[tuple[str, Json]] = []
    for name in ("system", "input", "output"):
        if name in content:
            items = value if isinstance(value := content[name], list) else []
            if 0 < len(items) <= MESSAGES:
                messages += [(_role(item) or name, _words(item) or item) for item in items]
            else:
                messages.append((name, content[name]))
    return messages


def _role(message: Json) -> str | None:
    return str(message.get("role", ""))[:40] if isinstance(message, dict) else None


def _words(message: Json) -> str | None:
    if isinstance(message, list):
        parts = list(map(_words, message))
        return "".join(filter(None, parts)) if all(parts) else None
    if isinstance(message, dict) and message.get("type", "text") == "text" and not message.get("tool_calls"):
        return _words(message.get("parts") or message.get("content") or message.get("text"))
    return message if isinstance(message, str) else None


def _trace(visit: Visit, texts_of: str) -> traces.TraceDetail:
    if not (trace := traces.get(visit.db, visit.id, texts_of=texts_of)):
        raise NotFound(f"there is no trace {visit.id[:80]}. It may not have arrived yet, or have been pruned")
    return trace


def _span(trace: traces.TraceDetail, id: str) -> traces.SpanRow:
    if not (span := next((span for span in trace.spans if span.id == id), None)):
        raise NotFound(f"this trace has no span '{id[:80]}'")
    return span
