"""Reading traces. Each query reads daily totals, one trace or a bounded sample, however much is stored.

Times are seconds since 1970, days are UTC dates such as 2027-01-31, and money is nano-dollars.
"""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from tuppence.store import ledger, spans
from tuppence.store.backend import Connection
from tuppence.store.ledger import Call
from tuppence.store.spans import TraceRow
from tuppence.store.texts import storable, unpack

SAMPLE_TRACES, SAMPLE_SPANS = 200, 10_000  # the newest, from which a graph takes order and ranges
_FIRST_DAY, _LAST_DAY = "0000-01-01", "9999-12-31"


class SpanRow(NamedTuple):
    id: str
    parent: str | None
    app: str
    name: str
    step: str
    started_at: float
    ended_at: float
    error: str | None
    attributes: dict[str, Any]
    content: dict[str, Any] | None  # `input`, `output` and `system`, as far as they were captured
    depth: int
    call: Call | None  # None also when another span was charged for the call that it reports


class Trace(NamedTuple):
    summary: TraceRow
    spans: list[SpanRow]  # each after its parent, and siblings by their start
    calls: list[Call]


class App(NamedTuple):
    name: str
    traces: int
    failed: int  # traces with an error in any span
    duration: float  # of all its traces together
    last_day: str
    calls: int
    cost: int
    estimated: int
    unpriced: int


class Step(NamedTuple):
    name: str
    spans: int
    errors: int
    duration: float  # of all its spans together
    calls: int
    cost: int
    estimated: int
    unpriced: int
    models: dict[str, int]  # calls to each
    cost_range: tuple[int, int] | None  # the least and the most in one of the newest traces


class Graph(NamedTuple):
    """Both kinds of edge may form loops, as when a step calls itself."""

    steps: list[Step]
    contains: dict[tuple[str, str], int]  # (outer, inner): how often
    follows: dict[tuple[str, str], int]  # (earlier, later) under one parent: how often in the newest traces


class Exchange(NamedTuple):
    trace_id: str
    span_id: str
    messages: list[dict[str, str]]  # each with `role` and `content`
    answer: str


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
        "app = ?": app and storable(app, 1000),
        "session = ?": session and storable(session, 1000),
        "started_at >= ?": since,
        "started_at < ?": until,
    }
    used = {test: value for test, value in filters.items() if value is not None}
    rows = db.execute(
        f"SELECT * FROM traces WHERE {' AND '.join(used) or '1 = 1'} "
        "ORDER BY started_at DESC, id DESC LIMIT ? OFFSET ?",
        (*used.values(), *(min(max(number, 0), 2**62) for number in (limit, offset))),
    )
    return [TraceRow(*row) for row in rows]


def get(db: Connection, trace_id: str, limit: int = 10_000, texts_of: str | None = None) -> Trace | None:
    """A trace with its first `limit` spans and their calls. The summary counts them all.

    Given `texts_of`, only the span of that id has its attributes and content; if it is empty, the first.
    """
    summary = spans.find(db, storable(trace_id, 1000).lower())
    if not summary:
        return None
    rows = db.execute(
        "SELECT id, parent, app, name, step, started_at, ended_at, error, attributes, content FROM spans "
        "WHERE trace = ? ORDER BY started_at, ended_at DESC, id LIMIT ?",
        (summary.number, limit),
    ).fetchall()
    calls = {call.path: call for call in _calls(db, summary.id)}
    children = defaultdict(list)
    for row in reversed(rows):
        children[row[1]].append(row)
    unseen = {row[0] for row in rows}
    ordered: list[Any] = []
    # Every span is offered as a top, those without a parent here first: a sender's ids may form a loop.
    for top in sorted(rows, key=lambda row: row[1] in unseen):
        waiting = [(top, 0)]
        while waiting:
            row, depth = waiting.pop()
            if row[0] in unseen:
                unseen.remove(row[0])
                wanted = texts_of in (None, row[0]) or not (texts_of or ordered)
                texts = (unpack(db, row[8]), row[9] and unpack(db, row[9])) if wanted else ({}, None)
                ordered.append(SpanRow._make((*row[:8], *texts, depth, calls.get(row[0]))))
                waiting += [(child, depth + 1) for child in children[row[0]]]
    return Trace(summary, ordered, [span.call for span in ordered if span.call])


def apps(db: Connection, first_day: str = _FIRST_DAY, last_day: str = _LAST_DAY) -> list[App]:
    """The apps that have spans in these days, the dearest first."""
    days = (first_day, last_day)
    seen = db.execute("SELECT app, max(day) FROM span_days WHERE day BETWEEN ? AND ? GROUP BY 1", days)
    last = dict(seen.fetchall())
    traced = _sums(db, "trace_days", "app", "traces failed duration_ms", days)
    spent = _sums(db, "spend", "workflow", "calls cost estimated unpriced", days)
    found = []
    for name, day in last.items():
        traces, failed, ms = traced[name]
        found.append(App(name, traces, failed, ms / 1000, day, *spent[name]))
    return sorted(found, key=lambda app: (-app.cost, app.name))


def graph(db: Connection, app: str, first_day: str = _FIRST_DAY, last_day: str = _LAST_DAY) -> Graph:
    """An app's steps in these days, the dearest first, and how they are joined."""
    app, days = storable(app, 1000), (first_day, last_day)
    seen = _sums(db, "span_days", "step", "spans errors duration_ms", days, ("app", app))
    nested = _sums(db, "span_days", "above, step", "spans", days, ("app", app))
    spent = _sums(db, "spend", "step", "calls cost estimated unpriced", days, ("workflow", app))
    models: dict[str, dict[str, int]] = defaultdict(dict)
    for (step, model), (calls,) in _sums(
        db, "spend", "step, model", "calls", days, ("workflow", app)
    ).items():
        models[step][model] = calls
    follows, costs = _sample(db, app)
    names = {*seen, *spent}
    steps = []
    for name in names:
        count, errors, ms = seen[name]
        extremes = (min(costs[name]), max(costs[name])) if name in costs else None
        steps.append(Step._make((name, count, errors, ms / 1000, *spent[name], models[name], extremes)))
    return Graph(
        sorted(steps, key=lambda step: (-step.cost, step.name)),
        {edge: count for edge, (count,) in sorted(nested.items()) if edge[0] in names},
        {edge: count for edge, count in sorted(follows.items()) if names.issuperset(edge)},
    )


def exchanges(db: Connection, app: str, step: str, limit: int = 200) -> list[Exchange]:
    """A step's captured prompts and answers, the newest first. None is failed, cut off or repeated."""
    rows = db.execute(
        "SELECT trace_id, id, response, content FROM spans WHERE app = ? AND step = ? "
        "AND content IS NOT NULL AND error IS NULL AND doubt < 2 ORDER BY started_at DESC LIMIT ?",
        (storable(app, 1000), storable(step, 1000), limit),
    ).fetchall()
    found: dict[tuple[str, str], Exchange] = {}
    for trace_id, span_id, response, stored in rows:
        content = unpack(db, stored)
        if "input" in content and "output" in content:
            asked = _messages(content.get("system"), "system") + _messages(content["input"], "user")
            found.setdefault(
                (trace_id, response or span_id), Exchange(trace_id, span_id, asked, _text(content["output"]))
            )
    return list(found.values())


def _calls(db: Connection, trace_id: str) -> list[Call]:
    rows = db.execute(f"SELECT {ledger.COLUMNS} FROM calls WHERE run_id = ?", (trace_id,))
    return [Call(*row) for row in rows if spans.is_traced(row[0])]


def _sums(
    db: Connection, table: str, by: str, figures: str, days: tuple[str, str], only: tuple[str, ...] = ()
) -> dict[Any, tuple[int, ...]]:
    """Totals by one column or by two. A key that has no rows gives zeros."""
    names = figures.split()
    rows = db.execute(
        f"SELECT {by}, {', '.join(f'sum({name})' for name in names)} FROM {table} "
        f"WHERE day BETWEEN ? AND ? {f'AND {only[0]} = ?' if only else ''} GROUP BY {by}",
        (*days, *only[1:]),
    )
    found = {tuple(row[:2]) if "," in by else row[0]: tuple(map(int, row[-len(names) :])) for row in rows}
    return defaultdict(lambda: (0,) * len(names), found)


def _sample(db: Connection, app: str) -> tuple[Counter[tuple[str, str]], dict[str, list[int]]]:
    follows: Counter[tuple[str, str]] = Counter()
    costs = defaultdict(list)
    room = SAMPLE_SPANS
    for trace in recent(db, app=app, limit=SAMPLE_TRACES):
        if trace.spans > room:
            continue
        room -= trace.spans
        siblings = defaultdict(list)
        for parent, *timed in db.execute(
            "SELECT parent, started_at, ended_at, name FROM spans WHERE trace = ? AND generic = 0",
            (trace.number,),
        ):
            siblings[parent].append(timed)
        for group in siblings.values():
            follows.update(_order(group))
        spent: Counter[str] = Counter()
        for call in _calls(db, trace.id):
            if call.cost is not None and call.workflow == app:
                spent[call.step] += call.cost
        for step, cost in spent.items():
            costs[step].append(cost)
    return follows, costs


def _order(siblings: list[list[Any]]) -> set[tuple[str, str]]:
    """Spans that overlap form a stage, and each stage follows the one before it."""
    edges: set[tuple[str, str]] = set()
    earlier: list[str] = []
    stage: list[str] = []
    stage_end = 0.0
    for started_at, ended_at, name in sorted(siblings):
        if started_at >= stage_end:
            earlier, stage = stage[:32], []  # a bound, so that two wide stages do not multiply
        if name not in stage[:32]:
            stage.append(name)
            edges.update((before, name) for before in earlier if before != name)
        stage_end = max(stage_end, ended_at)
    return edges


def _messages(value: Any, role: str) -> list[dict[str, str]]:
    items = value if isinstance(value, list) else [value]
    return [
        {"role": str(item.get("role", role)) if isinstance(item, dict) else role, "content": text}
        for item in items
        if (text := _text(item))
    ]


def _text(value: Any) -> str:
    """The words of a message, in OpenTelemetry's shape or a provider's."""
    if isinstance(value, list):
        return "".join(map(_text, value))
    if isinstance(value, dict) and value.get("type") not in ("reasoning", "blob"):
        return _text(value.get("parts") or value.get("content") or value.get("text"))
    return value if isinstance(value, str) else ""
