"""Storing spans, and charging the calls that they report. The result does not depend on their order."""

import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from tuppence.store import ledger, texts
from tuppence.store.backend import Connection
from tuppence.store.ledger import Call
from tuppence.store.span_tree import MAX_LABELS, NAMELESS, NOTHING, SELECT, Node, Report, Tree
from tuppence.store.texts import dumps


class Span(NamedTuple):
    """A span as it arrives. Its text is already fit for the columns."""

    trace_id: str
    id: str
    parent: str | None
    app: str
    name: str
    started_at: float
    ended_at: float
    attributes: dict[str, Any]
    labels: dict[str, Any]  # the attributes that its calls, and those beneath it, carry into the ledger
    error: str | None = None
    session: str | None = None
    generic: bool = False  # named after a model, so it belongs to its parent's step
    response: str | None = None  # the id of the call that it reports
    report: Report | None = None
    content: dict[str, Any] | None = None  # the prompt and the answer
    origin: tuple[str, float] | None = None  # for an exported run: its id, and the time of one of its events


class TraceRow(NamedTuple):
    """A row of `traces`, in the order of its columns. `estimated` and `unpriced` count calls."""

    id: str
    app: str
    name: str
    session: str | None
    started_at: float
    ended_at: float
    spans: int = 0
    errors: int = 0
    calls: int = 0
    cost: int = 0
    estimated: int = 0
    unpriced: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    head: str = ""  # the rank of the span that names it


class _Totals:
    """Changes to a table of daily totals, gathered so that each row is written once."""

    def __init__(self, table: str, keys: tuple[str, ...], figures: tuple[str, str, str]) -> None:
        self._rows: dict[tuple[str, ...], tuple[int, int, int]] = {}
        self._add = (
            f"INSERT INTO {table} VALUES ({'?, ' * len(keys)}?, ?, ?) ON CONFLICT ({', '.join(keys)}) "
            f"DO UPDATE SET {', '.join(f'{name} = {table}.{name} + excluded.{name}' for name in figures)}"
        )
        self._tidy = f"DELETE FROM {table} WHERE {' = ? AND '.join(keys)} = ? AND {figures[0]} = 0"

    def count(self, sign: int, key: tuple[str, ...], failed: bool, seconds: float) -> None:
        number, failures, ms = self._rows.get(key, (0, 0, 0))
        self._rows[key] = (number + sign, failures + sign * failed, ms + sign * round(seconds * 1000))

    def write(self, db: Connection) -> None:
        db.executemany(self._add, [(*key, *figures) for key, figures in self._rows.items()])
        db.executemany(self._tidy, [key for key, figures in self._rows.items() if figures[0] <= 0])


class _Days:
    def __init__(self) -> None:
        self._traces = _Totals("trace_days", ("app", "day"), ("traces", "failed", "duration_ms"))
        self._spans = _Totals(
            "span_days", ("app", "day", "step", "above"), ("spans", "errors", "duration_ms")
        )

    def trace(self, sign: int, row: TraceRow) -> None:
        key = (row.app, ledger.day_of(row.started_at))
        self._traces.count(sign, key, row.errors > 0, row.ended_at - row.started_at)

    def span(self, sign: int, node: Node, above: str | None) -> None:
        if not (node.generic and above):
            key = (node.app, ledger.day_of(node.started_at), node.name, above or "")
            self._spans.count(sign, key, node.error is not None, node.ended_at - node.started_at)

    def write(self, db: Connection) -> None:
        self._traces.write(db)
        self._spans.write(db)


_INSERT = f"INSERT INTO spans VALUES ({', '.join('?' * (len(Node.__slots__) + 5))})"
_UPDATE = "UPDATE spans SET above = ?, labels = ?, below = ?, step = ? WHERE trace_id = ? AND id = ?"
_SAVE = (
    f"INSERT INTO traces VALUES ({', '.join('?' * len(TraceRow._fields))}) ON CONFLICT (id) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in TraceRow._fields[1:])
)
_BEST = f"{SELECT} AND response = ? AND below < {NAMELESS} ORDER BY below, doubt, id LIMIT 1"


def add(db: Connection, spans: Iterable[Span]) -> int:
    """Store spans and bring the ledger in step. Returns how many were new: a span sent again is ignored."""
    by_trace = defaultdict(list)
    for span in _from_elsewhere(db, list(spans)):
        by_trace[span.trace_id].append(span)
    days = _Days()
    rows: list[TraceRow] = []
    charges: dict[str, Call | None] = {}
    fresh: set[str] = set()
    added = 0
    for trace_id, arrived in by_trace.items():
        before = find(db, trace_id)
        tree = Tree(db, trace_id, stored=before is not None)
        if new := _grow(tree, arrived):
            _write(db, trace_id, tree, new, days)
            charges |= _charges(db, trace_id, tree)
            if before:
                days.trace(-1, before)
            else:
                fresh.add(trace_id)
            rows.append(_summary(before, new))
            added += len(new)
    for row in _charge(db, rows, charges, fresh):
        db.execute(_SAVE, row)
        days.trace(1, row)
    days.write(db)
    return added


def find(db: Connection, trace_id: str) -> TraceRow | None:
    row = db.execute("SELECT * FROM traces WHERE id = ?", (trace_id,)).fetchone()
    return TraceRow(*row) if row else None


def call_prefix(trace_id: str) -> str:
    """How the ids of a trace's rows in the ledger start, which sets them apart from a run's."""
    return f"trace {trace_id} "


def delete_old(db: Connection, before: float, app: str | None, limit: int) -> int:
    """Delete up to `limit` traces that ended before a time. Their calls stay in the ledger."""
    old = db.execute(
        "SELECT * FROM traces WHERE started_at < ? AND ended_at < ? AND app = coalesce(?, app) LIMIT ?",
        (before, before, app, limit),
    ).fetchall()
    days = _Days()
    for row in map(TraceRow._make, old):
        days.trace(-1, row)
        for node in map(Node.load, db.execute(SELECT, (row.id,))):
            days.span(-1, node, node.above)
        db.execute("DELETE FROM spans WHERE trace_id = ?", (row.id,))
        db.execute("DELETE FROM traces WHERE id = ?", (row.id,))
        db.execute("DELETE FROM chunk_uses WHERE run_id = ?", (call_prefix(row.id),))
    days.write(db)
    return len(old)


def _from_elsewhere(db: Connection, spans: list[Span]) -> list[Span]:
    """A run that was exported to its own database is there already, with its calls."""
    here = {
        origin
        for origin in {span.origin for span in spans}
        if origin
        and db.execute("SELECT 1 FROM events WHERE run_id = ? AND at = ? LIMIT 1", origin).fetchall()
    }
    return [span for span in spans if span.origin not in here]


def _grow(tree: Tree, arrived: list[Span]) -> list[Span]:
    new = []
    for span in arrived:
        if not tree.find(span.id):
            labels = dict(islice(span.labels.items(), MAX_LABELS))
            place = (span.id, span.parent, span.app, span.name, span.started_at, span.ended_at)
            tree.add(
                Node(*place, span.error, span.generic, span.response, span.report, None, labels, NOTHING)
            )
            new.append(span)
    tree.link()
    return new


def _write(db: Connection, trace_id: str, tree: Tree, new: list[Span], days: _Days) -> None:
    def pack(value: Any) -> str:
        return texts.pack(db, call_prefix(trace_id), dumps(value))

    def row(span: Span, node: Node) -> tuple[Any, ...]:
        given = (*span[:7], span.error, int(span.generic), span.response, span.report and dumps(span.report))
        found = (node.above, dumps(node.labels), node.below, node.step, _doubt(span))
        return (*given, *found, pack(span.attributes), pack(span.content) if span.content else None)

    db.executemany(_INSERT, [row(span, tree.new[span.id]) for span in new])
    for node in tree.new.values():
        days.span(1, node, node.above)
    for node, above in tree.changed.items():
        db.execute(_UPDATE, (node.above, dumps(node.labels), node.below, node.step, trace_id, node.id))
        if above != node.above:
            days.span(-1, node, above)
            days.span(1, node, node.above)


def _doubt(span: Span) -> float:
    """Among reports of one call, the exact is preferred, then the priced, then the shortest."""
    if not span.report:
        return 0.0
    seconds = span.ended_at - span.started_at
    return 2 * span.report.estimated + (span.report.cost is None) + seconds / (1 + seconds)


def _charges(db: Connection, trace_id: str, tree: Tree) -> dict[str, Call | None]:
    """What the ledger should hold for each call that the batch touched: one row, or none."""
    charges: dict[str, Call | None] = {}
    for node in (*tree.new.values(), *tree.changed):
        id = call_prefix(trace_id) + (f"response {node.response}" if node.response else f"span {node.id}")
        if not node.report or id in charges:
            continue
        payer = node if node.below == NOTHING else None
        if node.response:
            row = db.execute(_BEST, (trace_id, node.response)).fetchone()
            payer = row and tree.find(row[0])
        charges[id] = _call(id, trace_id, payer) if payer else None
    return charges


def _call(id: str, trace_id: str, node: Node) -> Call:
    assert node.report
    return Call(
        id=id,
        run_id=trace_id,
        workflow=node.app,
        step=node.step,
        path=node.id,
        started_at=node.started_at,
        attributes=dumps(node.labels),
        duration=node.ended_at - node.started_at,
        **node.report._asdict(),
    )


def _summary(before: TraceRow | None, new: list[Span]) -> TraceRow:
    def rank(span: Span) -> list[Any]:
        return [span.parent is not None, span.started_at, -span.ended_at, span.id]

    head = min(new, key=rank)
    row = before or TraceRow(head.trace_id, "", "", None, head.started_at, head.ended_at)
    if not before or rank(head) < json.loads(before.head):
        row = row._replace(app=head.app, name=head.name, head=dumps(rank(head)))
    return row._replace(
        session=min(filter(None, (row.session, *(span.session for span in new))), default=None),
        started_at=min(row.started_at, *(span.started_at for span in new)),
        ended_at=max(row.ended_at, *(span.ended_at for span in new)),
        spans=row.spans + len(new),
        errors=row.errors + sum(span.error is not None for span in new),
    )


def _charge(
    db: Connection, rows: list[TraceRow], charges: dict[str, Call | None], fresh: set[str]
) -> list[TraceRow]:
    """Replace the calls in the ledger, and return the traces with their totals moved to match."""
    # A trace that was pruned and is sent again has calls in the ledger that its new row never counted.
    gone = [call for call in ledger.retract(db, charges) if call.run_id not in fresh]
    calls = [call for call in charges.values() if call]
    ledger.record(db, calls)
    totals = {row.id: list[Any](row[8:14]) for row in rows}
    for sign, some in ((1, calls), (-1, gone)):
        for c in some:
            figures = (1, c.cost or 0, c.estimated, c.cost is None, c.input_tokens, c.output_tokens)
            totals[c.run_id] = [was + sign * n for was, n in zip(totals[c.run_id], figures, strict=True)]
    return [TraceRow._make((*row[:8], *totals[row.id], row.head)) for row in rows]
