"""Reading traces. Each query reads daily totals, one trace or a bounded sample, however much is stored.

Times are seconds since 1970, days are UTC dates such as 2027-01-31, and money is nano-dollars.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tuppence.json_types import Json, JsonObject
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import select_in
from tuppence.store.spending import ledger, spend
from tuppence.store.spending.ledger import CallRow
from tuppence.store.spending.spend import Line
from tuppence.store.texts import dumps, storable, unpack
from tuppence.store.tracing import other_apps, sequence, spans
from tuppence.store.tracing.spans import SELECT_TRACES, TraceRow

SAMPLE_TRACES, SAMPLE_SPANS = 200, 10_000  # the newest, from which a graph takes its order
PAGE_BYTES = 8 * 2**20  # a page of spans ends once their attributes and content pass this size
MAX_STEPS = 1000  # in a graph. An app may put an id in each span's name

# A step's captured calls, the newest first, but for those that failed, were cut off or were never sent.
_CAPTURED = (
    "FROM spans WHERE app = ? AND step = ? AND content IS NOT NULL AND error IS NULL AND doubt < 2 "
    "AND (call_id IS NULL OR report IS NOT NULL) ORDER BY started_at DESC"
)
_SpanHead = tuple[str, str | None, str, str, str, float, float, str | None]  # a `SpanRow` up to `error`


class SpanRow(NamedTuple):
    id: str
    parent: str | None
    app: str
    name: str
    step: str
    started_at: float
    ended_at: float
    error: str | None
    attributes: JsonObject
    content: JsonObject | None  # `input`, `output` and `system`, as far as they were captured
    depth: int
    call: CallRow | None  # None also when another span was charged for the call that it reports


class TraceDetail(NamedTuple):
    summary: TraceRow
    spans: list[SpanRow]  # each after its parent, and siblings by their start


class TracedStep(NamedTuple):
    name: str
    calls: int
    cost: int


class TraceGraph(NamedTuple):
    """Each kind of edge may form loops, as when a step calls itself."""

    steps: list[TracedStep]
    contains: dict[tuple[str, str], int]  # (outer, inner): how often
    # These two count in the newest traces, and are in the order in which each edge was first seen.
    enters: dict[tuple[str, str], int]  # (outer, the first inside it)
    follows: dict[tuple[str, str], int]  # (earlier, the next under the same parent)
    sampled: int  # traces


class CapturedCall(NamedTuple):
    trace_id: str
    span_id: str
    messages: list[dict[str, str]]  # each with `role` and `content`
    answer: str
    settings: JsonObject  # the rest of a request that came through the gateway
    content: JsonObject  # all that was captured, as it was


def recent(
    db: Connection,
    *,
    app: str | None = None,
    session: str | None = None,
    since: float | None = None,
    until: float | None = None,
    limit: int = 50,
    offset: int = 0,
) -> list[TraceRow]:
    """Traces that started from `since` and before `until`, the newest first."""
    filters = {
        "session = ?": session and storable(session, 1000),
        "started_at >= ?": since,
        "started_at < ?": until,
    }
    used = {test: value for test, value in filters.items() if value is not None}
    of_app, values = ("1 = 1", []) if app is None else other_apps.condition(db, storable(app, 1000))
    rows = db.execute(
        f"{SELECT_TRACES} WHERE {' AND '.join([of_app, *used])} "
        "ORDER BY started_at DESC, id DESC LIMIT ? OFFSET ?",
        (*values, *used.values(), *(min(max(number, 0), 2**62) for number in (limit, offset))),
    )
    return [TraceRow(*row) for row in rows]


def get(
    db: Connection, trace_id: str, limit: int = 10_000, offset: int = 0, texts_of: str | None = None
) -> TraceDetail | None:
    """A trace with up to `limit` spans, counted by their start, and their calls. The summary counts them all.

    By default every span has its attributes and content, and the list ends early once they pass `PAGE_BYTES`.
    With `texts_of`, only the span with that id has them. An empty `texts_of` means the first span.
    """
    if not (summary := spans.find(db, storable(trace_id, 1000).lower())):
        return None
    rows = db.execute(
        "SELECT id, parent, app, name, step, started_at, ended_at, error FROM spans "
        "WHERE trace = ? ORDER BY started_at, ended_at DESC, id LIMIT ? OFFSET ?",
        (summary.number, limit, min(offset, summary.spans)),
    ).fetchall()
    texts, size = {}, 0
    if texts_of is None:
        for row in rows:
            texts[row[0]] = _texts(db, summary, row[0])
            if (size := size + len(dumps(texts[row[0]]))) > PAGE_BYTES:
                break
        rows = rows[: len(texts)]
    ordered = _as_tree(rows)
    if texts_of is not None and ordered:
        wanted = texts_of or ordered[0][0][0]
        texts[wanted] = _texts(db, summary, wanted)
    ids = [spans.call_id(summary.id, row[0], row[5], metered) for row in rows for metered in (False, True)]
    charged = map(CallRow._make, select_in(db, f"SELECT {ledger.COLUMNS} FROM calls WHERE id IN", ids))
    calls = {call.path: call for call in charged}
    found = [(*row, *texts.get(row[0], ({}, None)), depth, calls.get(row[0])) for row, depth in ordered]
    return TraceDetail(summary, list(map(SpanRow._make, found)))


def apps(db: Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT DISTINCT app FROM span_days ORDER BY app")]


def models_of(db: Connection, app: str, since: float) -> list[str]:
    """The models that an app has paid from that day on, the dearest first."""
    query = "SELECT model FROM spend WHERE workflow = ? AND day >= ? GROUP BY 1 ORDER BY sum(cost) DESC, 1"
    return [model for (model,) in db.execute(query, (storable(app, 1000), ledger.day_of(since)))]


def graph(db: Connection, app: str, since: float = 0, lines: Sequence[Line] | None = None) -> TraceGraph:
    """An app's steps from the day of `since` on, the dearest first, and how they are joined.

    If there are more than `MAX_STEPS`, only the busiest are returned. They still number over `MAX_STEPS`.
    `lines` are its calls, where the ledger has a workflow's under the same name.
    """
    app = storable(app, 1000)

    def busiest(by: str, most: int) -> list[Any]:
        return db.execute(
            f"SELECT sum(spans), {by} FROM span_days WHERE app = ? AND day >= ? "
            f"GROUP BY {by} ORDER BY 1 DESC, {by} LIMIT {most + 1}",
            (app, ledger.day_of(since)),
        ).fetchall()

    if lines is None:
        lines = spend.lines(db, spend.Selection(since, workflow=app))
    paid = sorted(spend.grouped(lines, "step"), key=lambda step: -step.calls)[: MAX_STEPS + 1]
    spent = {step: (0, 0) for _, step in busiest("step", MAX_STEPS)}
    spent |= {step.key: (step.calls, step.cost) for step in paid}
    nested = busiest("above, step", 10 * MAX_STEPS)
    contains = {(outer, inner): int(count) for count, outer, inner in nested}
    steps = sorted(
        (TracedStep(name, *figures) for name, figures in spent.items()), key=lambda s: (-s.cost, s.name)
    )
    enters, follows, sampled = _sample(db, app, since)

    def known(edges: dict[tuple[str, str], int]) -> dict[tuple[str, str], int]:
        return {edge: count for edge, count in edges.items() if set(edge) <= spent.keys()}

    return TraceGraph(steps, known(contains), known(enters), known(follows), sampled)


def exchanges(db: Connection, app: str, step: str, limit: int = 200) -> list[CapturedCall]:
    """A step's captured prompts and answers, the newest first. None is failed, cut off or repeated."""
    query = f"SELECT trace_id, id, response, content {_CAPTURED} LIMIT ?"
    rows = db.execute(query, (storable(app, 1000), storable(step, 1000), limit)).fetchall()
    found: dict[tuple[str, str], CapturedCall] = {}
    for trace_id, span_id, response, stored in rows:
        content = unpack(db, stored)
        if "input" in content and "output" in content:
            asked = _messages(content.get("system"), "system") + _messages(content["input"], "user")
            answer, settings = _text(content["output"]), content.get("request") or {}
            call = CapturedCall(trace_id, span_id, asked, answer, settings, content)
            found.setdefault((trace_id, response or span_id), call)
    return list(found.values())


def model_and_cost(db: Connection, call: CapturedCall) -> tuple[str, int | None]:
    """The cost is that of its tokens at the usual rates. It is None if not all of the call has a price."""
    query = (
        "SELECT model, cost - extra_cost FROM calls WHERE run_id = ? AND path = ? AND unpriced_units IS NULL"
    )
    return db.execute(query, (call.trace_id, call.span_id)).fetchone() or ("", None)


def was_passed_over(db: Connection, call: CapturedCall) -> bool:
    """Whether a router only tried this answer, so that the app never got it."""
    query = "SELECT 1 FROM calls WHERE run_id = ? AND path = ? AND overhead = ?"
    return bool(db.execute(query, (call.trace_id, call.span_id, ledger.PASSED_OVER)).fetchone())


def traffic(db: Connection, app: str, step: str, most_captured: int) -> tuple[int, int]:
    """The number and the cost of a step's calls, captured or not, as far back as `exchanges` reads."""
    query = "SELECT count(*), sum(cost) FROM calls WHERE workflow = ? AND step = ? AND started_at >= ?"
    calls, cost = db.execute(query, _as_far_back(db, app, step, most_captured)).fetchone()
    return int(calls), int(cost or 0)


def unsent(db: Connection, app: str, step: str, most_captured: int) -> dict[str, int]:
    """Likewise, the number of its calls that no model was asked for, by what answered them."""
    query = (
        "SELECT answered_by, count(*) FROM unsent_calls "
        "WHERE workflow = ? AND step = ? AND started_at >= ? GROUP BY 1"
    )
    return dict(db.execute(query, _as_far_back(db, app, step, most_captured)).fetchall())


def _as_far_back(db: Connection, app: str, step: str, most_captured: int) -> tuple[str, str, float]:
    names = storable(app, 1000), storable(step, 1000)
    query = f"SELECT started_at {_CAPTURED} LIMIT 1 OFFSET ?"
    oldest = db.execute(query, (*names, most_captured - 1)).fetchone()
    return *names, oldest[0] if oldest else 0.0


def attributes_of(db: Connection, call: CapturedCall) -> JsonObject:
    trace = spans.find(db, call.trace_id)
    return _texts(db, trace, call.span_id)[0] if trace else {}


def _texts(db: Connection, trace: TraceRow, span_id: str) -> tuple[JsonObject, JsonObject | None]:
    query = "SELECT attributes, content FROM spans WHERE trace = ? AND id = ?"
    row = db.execute(query, (trace.number, span_id)).fetchone()
    return (unpack(db, row[0]), row[1] and unpack(db, row[1])) if row else ({}, None)


def _as_tree(rows: list[_SpanHead]) -> list[tuple[_SpanHead, int]]:
    """Each span after its parent, with its depth."""
    children = defaultdict(list)
    for row in reversed(rows):
        children[row[1]].append(row)
    unseen, ordered = {row[0] for row in rows}, []
    # Start from the spans with no parent here. Then try all others, since a sender's ids may form a loop.
    for top in sorted(rows, key=lambda row: row[1] in unseen):
        waiting = [(top, 0)]
        while waiting:
            row, depth = waiting.pop()
            if row[0] in unseen:
                unseen.remove(row[0])
                ordered.append((row, depth))
                waiting += [(child, depth + 1) for child in children[row[0]]]
    return ordered


def _sample(
    db: Connection, app: str, since: float
) -> tuple[Counter[tuple[str, str]], Counter[tuple[str, str]], int]:
    enters, follows = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    room, read = SAMPLE_SPANS, 0
    for trace in recent(db, app=app, since=since, limit=SAMPLE_TRACES):
        if trace.spans > room and read:
            continue
        rows = db.execute(
            "SELECT started_at, ended_at, id, parent, name, "
            "app = ? AND (generic = 0 OR above IS NULL) FROM spans WHERE trace = ? "
            "ORDER BY started_at LIMIT ?",
            (app, trace.number, room),
        ).fetchall()
        room, read = room - len(rows), read + 1
        entered, followed = sequence.transitions([sequence.TimedSpan(*row) for row in rows])
        enters.update(entered)
        follows.update(followed)
    return enters, follows, read


def _messages(value: Json, role: str) -> list[dict[str, str]]:
    items = value if isinstance(value, list) else [value]
    return [
        {"role": str(item.get("role", role)) if isinstance(item, dict) else role, "content": text}
        for item in items
        if (text := _text(item))
    ]


def _text(value: Json) -> str:
    """The words of a message, in OpenTelemetry's shape or a provider's."""
    if isinstance(value, list):
        return "".join(map(_text, value))
    if isinstance(value, dict) and value.get("type") not in ("reasoning", "blob"):
        return _text(value.get("parts") or value.get("content") or value.get("text"))
    return value if isinstance(value, str) else ""
