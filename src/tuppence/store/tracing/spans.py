"""Storing spans, and charging the calls that they report. The result does not depend on their order."""

import json
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice
from typing import NamedTuple

from pydantic_core import to_json

from tuppence.errors import UsageError
from tuppence.json_types import Json, JsonObject
from tuppence.money import Money
from tuppence.store import pruned, texts
from tuppence.store.database.backend import Connection, SqlValue
from tuppence.store.database.bulk import Bulk, adding, insert_into, replacing, select_in
from tuppence.store.database.overlap import add_to_totals, after_totals, holding, overlap_of, write_alone
from tuppence.store.spending import ledger
from tuppence.store.spending.ledger import CallRow
from tuppence.store.tracing import other_apps
from tuppence.store.tracing.span_tree import MAX_LABELS, NO_USAGE, SELECT, CallReport, SpanNode, SpanTree

MAX_CARRIED = 64 * 2**20  # bytes of labels in one batch: every span stores its ancestors' with its own
BACKGROUND = "background "  # starts the id of a call that other traces may report too
_EXTRA_PER_STORED_SPAN = 4096  # bytes allowed for each stored span that changes, as under a late parent


class TooManyLabels(UsageError):
    pass


class SpanRecord(NamedTuple):
    """A span as it arrives. Its text is already safe to store."""

    trace_id: str
    id: str
    parent: str | None
    app: str
    name: str
    started_at: float
    ended_at: float
    attributes: Mapping[str, Json]
    labels: Mapping[str, Json]  # the attributes that its calls, and those beneath it, carry into the ledger
    error: str | None = None
    session: str | None = None
    generic: bool = False  # named after a model, so it belongs to its parent's step
    response: str | None = None  # the id of the call that it reports
    report: CallReport | None = None
    content: JsonObject | None = None  # the prompt and the answer
    origin: tuple[str, float] | None = None  # for an exported run: its id, and the time of one of its events
    gateway_call: str | None = None  # the ledger's id for its call, if a gateway passed that on
    call_id: str | None = None  # by which its call takes feedback
    key_name: str | None = None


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
    head: str = ""  # the sort key, as JSON, of the span that gives the trace its name
    number: int = 0  # the key of its spans. The random `id` would scatter a batch over the whole index

    @property
    def money(self) -> Money:
        return Money.of(self.cost, self.estimated, self.unpriced)


class _TableTotals:
    """Changes to a table of daily totals, gathered so that each row is written once."""

    def __init__(self, table: str, keys: tuple[str, ...], figures: tuple[str, str, str]) -> None:
        self._rows: dict[tuple[str, ...], tuple[int, int, int]] = {}
        self._key_size = len(keys)
        self._add = adding(table, keys + figures, len(keys))
        self._tidy = f"DELETE FROM {table} WHERE {' = ? AND '.join(keys)} = ? AND {figures[0]} = 0"

    def count(self, sign: int, key: tuple[str, ...], failed: bool, seconds: float) -> None:
        number, failures, ms = self._rows.get(key, (0, 0, 0))
        self._rows[key] = (number + sign, failures + sign * failed, ms + sign * round(seconds * 1000))

    def write(self, db: Connection) -> None:
        add_to_totals(
            db, self._add, [(*key, *figures) for key, figures in self._rows.items()], self._key_size
        )
        after_totals(db, self._tidy, [key for key, figures in self._rows.items() if figures[0] <= 0])


class _LabelEncoder:
    """Encodes a batch's labels, up to a limit: every span copies its parent's, which could fill the disk."""

    def __init__(self) -> None:
        self._room = MAX_CARRIED

    def labels(self, node: SpanNode, stored: bool = False) -> str:
        self._room += stored * _EXTRA_PER_STORED_SPAN - len(encoded := _json(node.labels))
        if self._room < 0:
            raise TooManyLabels(
                f"these spans would carry over {MAX_CARRIED:,} bytes of their own and their parents' "
                "attributes. Send smaller batches, or set fewer attributes on the spans at the top"
            )
        return encoded


class _DailyTotals:
    def __init__(self) -> None:
        self._traces = _TableTotals("trace_days", ("app", "day"), ("traces", "failed", "duration_ms"))
        self._spans = _TableTotals(
            "span_days", ("app", "day", "step", "above"), ("spans", "errors", "duration_ms")
        )

    def trace(self, sign: int, row: TraceRow) -> None:
        key = (row.app, ledger.day_of(row.started_at))
        self._traces.count(sign, key, row.errors > 0, row.ended_at - row.started_at)

    def span(self, sign: int, node: SpanNode, above: str | None) -> None:
        if not (node.generic and above):
            key = (node.app, ledger.day_of(node.started_at), node.name, above or "")
            self._spans.count(sign, key, node.error is not None, node.ended_at - node.started_at)

    def write(self, db: Connection) -> None:
        self._traces.write(db)
        self._spans.write(db)


SELECT_TRACES = f"SELECT {', '.join(TraceRow._fields)} FROM traces"
_INSERT = insert_into(
    "spans",
    (
        "trace_id",
        *SpanNode.__slots__,
        "step",
        "doubt",
        "attributes",
        "content",
        "call_id",
        "key_name",
        "trace",
    ),
)
_UPDATE = "UPDATE spans SET above = ?, labels = ?, below = ?, step = ? WHERE trace = ? AND id = ?"
_FIRST_REPORT = (
    "SELECT trace_id, parent, app, name FROM spans WHERE response = ? "
    f"AND substr(response, 1, {len(BACKGROUND)}) = '{BACKGROUND}' LIMIT 1"  # as the index has it
)
_NUMBER_IN_USE = "SELECT 1 FROM spans WHERE trace BETWEEN ? AND ? ORDER BY trace LIMIT 1"
_SAVE = replacing("traces", TraceRow._fields)


def add(db: Connection, spans: Iterable[SpanRecord]) -> int:
    """Store spans and bring the ledger in step. Returns how many were new: a span sent again is ignored."""
    by_trace = defaultdict(list)
    for span in _beside_first_reports(db, _without_local_calls(db, _without_local_runs(db, list(spans)))):
        by_trace[span.trace_id].append(span)
    db = Bulk(holding(db, *map(_chunk_owner, by_trace)))
    stored = {row[0]: TraceRow(*row) for row in select_in(db, f"{SELECT_TRACES} WHERE id IN", [*by_trace])}
    numbers = count(_first_free_number(db, len(by_trace)))
    days, encoder = _DailyTotals(), _LabelEncoder()
    trees: dict[str, SpanTree] = {}
    summaries, rows, others = [], [], other_apps.of_traces(db, [*stored])
    for trace_id, arrived in by_trace.items():
        before = stored.get(trace_id)
        tree = SpanTree(db, before.number if before else next(numbers), stored=bool(before))
        if new := _add_to_tree(tree, arrived):
            trees[trace_id] = tree
            summaries.append(summary := _summary(before, tree.number, new))
            apps = {(before or summary).app, *others.get(trace_id, ()), *(span.app for span in new)}
            if len(apps) > 1:
                other_apps.replace(db, trace_id, apps - {summary.app}, summary.started_at)
            labels = {id: encoder.labels(node) for id, node in tree.new.items()}
            rows += [(*_row(db, span, tree.new[span.id], labels[span.id]), tree.number) for span in new]
            _update(db, tree, days, encoder)
            if before:
                days.trace(-1, before)
    db.executemany(_INSERT, rows)
    summaries = _charge(db, summaries, trees)
    db.executemany(_SAVE, summaries)
    for summary in summaries:
        days.trace(1, summary)
    days.write(db)
    return len(rows)


def locks_of(spans: Iterable[SpanRecord]) -> set[str]:
    return {_chunk_owner(span.trace_id) for span in spans}


def _first_free_number(db: Connection, needed: int) -> int:
    """Writes that overlap would all find the same highest number, so each picks a free range at random."""
    if overlap := overlap_of(db):
        first = secrets.randbits(62)
        if overlap.execute(_NUMBER_IN_USE, (first, first + needed)).fetchone():
            write_alone(db)
        return first
    return int(db.execute("SELECT max(trace) FROM spans").fetchone()[0] or 0) + 1


def find(db: Connection, trace_id: str) -> TraceRow | None:
    row = db.execute(f"{SELECT_TRACES} WHERE id = ?", (trace_id,)).fetchone()
    return TraceRow(*row) if row else None


def call_id(trace_id: str, span_id: str, started_at: float, metered: bool = False) -> str:
    """A span's row in the ledger. The time comes first, so that the ledger's index grows at one end.

    No span that an app sends can have the id of a `metered` call, so none can take or replace its row.
    That id has no spaces, since clients put it in URLs and commands.
    """
    time = f"{round(started_at * 1e6):x}"
    return f"{time}-call-{trace_id}-{span_id}" if metered else f"{time} span {trace_id} {span_id}"


def delete_old(
    db: Connection, before: float, app: str | None, limit: int, with_feedback: bool = False
) -> int:
    """Delete up to `limit` traces that ended before a time. Their calls stay in the ledger."""
    rated = "SELECT 1 FROM feedback WHERE run_id = traces.id AND call_id <> ''"
    spared = "" if with_feedback else f"AND NOT EXISTS ({rated})"
    old = db.execute(
        f"{SELECT_TRACES} WHERE started_at < ? AND ended_at < ? AND app = coalesce(?, app) {spared} LIMIT ?",
        (before, before, app, limit),
    ).fetchall()
    delete(db, map(TraceRow._make, old))
    return len(old)


def delete(db: Connection, traces: Iterable[TraceRow]) -> None:
    days = _DailyTotals()
    for row in traces:
        days.trace(-1, row)
        for name in (row.app, *other_apps.of_traces(db, [row.id]).get(row.id, ())):
            pruned.note(db, name, "trace", row.started_at)
        other_apps.replace(db, row.id, (), row.started_at)
        for node in map(SpanNode.load, db.execute(SELECT, (row.number,))):
            days.span(-1, node, node.above)
        db.execute("DELETE FROM spans WHERE trace = ?", (row.number,))
        db.execute("DELETE FROM traces WHERE id = ?", (row.id,))
        db.execute("DELETE FROM feedback WHERE run_id = ? AND call_id <> ''", (row.id,))
        db.execute("DELETE FROM chunk_uses WHERE run_id = ?", (_chunk_owner(row.id),))
    days.write(db)


def _json(value: object) -> str:
    """A span's values are plain already, so they can take an encoder that is faster than `texts.dumps`."""
    return to_json(value, ensure_ascii=True).decode()


def _chunk_owner(trace_id: str) -> str:
    """It also names the trace's lock."""
    return f"trace {trace_id}"


def _without_local_runs(db: Connection, spans: list[SpanRecord]) -> list[SpanRecord]:
    """Drops the spans of runs that are in this database, since their calls are already in the ledger."""
    here = {
        origin
        for origin in {span.origin for span in spans}
        if origin
        and holding(db).execute("SELECT 1 FROM events WHERE run_id = ? AND at = ? LIMIT 1", origin).fetchall()
    }
    return [span for span in spans if span.origin not in here]


def _without_local_calls(db: Connection, spans: list[SpanRecord]) -> list[SpanRecord]:
    """Drops a traced app's reports of calls that a gateway on this database has charged."""
    if not (ids := [span.gateway_call for span in spans if span.gateway_call]):
        return spans
    db, tables = holding(db), ("holds", "calls", "unsent_calls")  # a hold may become a call meanwhile
    here = {id for table in tables for (id,) in select_in(db, f"SELECT id FROM {table} WHERE id IN", ids)}
    return [
        span._replace(report=None, response=None) if span.gateway_call in here else span for span in spans
    ]


def _beside_first_reports(db: Connection, spans: list[SpanRecord]) -> Iterator[SpanRecord]:
    """Moves each later report of a background call next to the first, so that one of them is charged."""
    first: dict[str, tuple[str, str | None, str, str]] = {}
    for span in spans:
        if span.response and span.response.startswith(BACKGROUND):
            if span.response not in first:
                stored = db.execute(_FIRST_REPORT, (span.response,)).fetchone()
                first[span.response] = stored or (span.trace_id, span.parent, span.app, span.name)
            trace_id, parent, app, name = first[span.response]
            if trace_id != span.trace_id:
                span = span._replace(session=None)
            span = span._replace(trace_id=trace_id, parent=parent, app=app, name=name)
        yield span


def _add_to_tree(tree: SpanTree, arrived: list[SpanRecord]) -> list[SpanRecord]:
    new = []
    for span in arrived:
        if not tree.find(span.id):
            labels = span.labels  # safe to share: a node replaces its labels, and never changes them
            if len(labels) > MAX_LABELS:
                labels = dict(islice(labels.items(), MAX_LABELS))
            place = (span.id, span.parent, span.app, span.name, span.started_at, span.ended_at)
            tree.add(
                SpanNode(*place, span.error, span.generic, span.response, span.report, None, labels, NO_USAGE)
            )
            new.append(span)
    tree.link()
    return new


def _row(db: Connection, span: SpanRecord, node: SpanNode, labels: str) -> tuple[SqlValue, ...]:
    owner = _chunk_owner(span.trace_id)
    report = _json(span.report) if span.report else None
    given = (*span[:7], span.error, int(span.generic), span.response, report)
    found = (node.above, labels, node.below, node.step, node.doubt)
    content = texts.pack(db, owner, _json(span.content)) if span.content else None
    return (
        *given,
        *found,
        texts.pack(db, owner, _json(span.attributes)),
        content,
        span.call_id,
        span.key_name,
    )


def _update(db: Connection, tree: SpanTree, days: _DailyTotals, encoder: _LabelEncoder) -> None:
    for node in tree.new.values():
        days.span(1, node, node.above)
    for node, above in tree.changed.items():
        labels = encoder.labels(node, stored=True)
        db.execute(_UPDATE, (node.above, labels, node.below, node.step, tree.number, node.id))
        if above != node.above:
            days.span(-1, node, above)
            days.span(1, node, node.above)


def _charges(trace_id: str, tree: SpanTree) -> Iterator[tuple[str, CallRow | None]]:
    """What the ledger should hold for each call that the batch touched: one row, or none."""
    for node, charged in tree.which_to_charge().items():
        if not (node.report and node.report.metered):
            id = call_id(trace_id, node.id, node.started_at)
            yield id, _call(id, trace_id, node) if charged else None


def _call(id: str, trace_id: str, node: SpanNode) -> CallRow:
    assert node.report
    model, *cost_and_tokens, reply_model, estimated, units, extra, _, _ = node.report[:-4]
    place = (id, trace_id, node.app, node.step, node.id, model, node.started_at, _json(node.labels))
    duration, failed = node.ended_at - node.started_at, 0 if node.error is None else ledger.FAILED
    beyond = (reply_model, duration, estimated, failed, units, extra, None, *node.report[-4:])
    return CallRow._make((*place, *cost_and_tokens, *beyond))


def _summary(before: TraceRow | None, number: int, new: list[SpanRecord]) -> TraceRow:
    def rank(span: SpanRecord) -> list[float | str]:
        return [span.parent is not None, span.started_at, -span.ended_at, span.id]

    head = min(new, key=rank)
    if before and json.loads(before.head) <= rank(head):
        app, name, ranked = before.app, before.name, before.head
    else:
        app, name, ranked = head.app, head.name, _json(rank(head))
    row = before or TraceRow(head.trace_id, app, name, None, head.started_at, head.ended_at)
    session, start, end, errors = row.session, row.started_at, row.ended_at, row.errors
    for span in new:
        if span.session:
            session = min(span.session, session or span.session)
        start, end = min(start, span.started_at), max(end, span.ended_at)
        errors += span.error is not None
    metered = [_figures(span.report) for span in new if span.report and span.report.metered]
    totals = map(sum, zip(row[8:14], *metered, strict=True)) if metered else row[8:14]
    counts = (row.spans + len(new), errors, *totals)
    return TraceRow._make((row.id, app, name, session, start, end, *counts, ranked, number))


def _figures(call: CallRow | CallReport) -> tuple[int, ...]:
    """What a call adds to its trace's totals."""
    unpriced = call.cost is None or call.unpriced_units is not None
    return 1, call.cost or 0, call.estimated, unpriced, call.input_tokens, call.output_tokens


def _charge(db: Connection, rows: list[TraceRow], trees: dict[str, SpanTree]) -> list[TraceRow]:
    """Replace the calls in the ledger, and return the traces with their totals moved to match."""
    charges = {id: call for trace_id, tree in trees.items() for id, call in _charges(trace_id, tree)}
    earlier = [id for (id,) in select_in(db, "SELECT id FROM calls WHERE id IN", [*charges])]
    # A trace that was pruned and is sent again has calls in the ledger that its new row never counted.
    gone = [call for call in ledger.retract(db, earlier) if trees[call.run_id].stored]
    calls = [call for call in charges.values() if call]
    ledger.record(db, calls)
    totals: dict[str, list[tuple[int, ...]]] = {row.id: [row[8:14]] for row in rows}
    for sign, some in ((1, calls), (-1, gone)):
        for c in some:
            figures = _figures(c)
            totals[c.run_id].append(figures if sign > 0 else tuple(-figure for figure in figures))
    return [
        TraceRow._make((*row[:8], *map(sum, zip(*totals[row.id], strict=True)), *row[14:])) for row in rows
    ]
