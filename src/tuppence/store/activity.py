"""Runs and traces side by side. Each query reads daily totals, an index or a bounded number of rows."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tuppence.errors import UsageError
from tuppence.events import ApprovalDecided, ApprovalRequested, Entry
from tuppence.money import Money
from tuppence.status import Status
from tuppence.store import pruned, sources
from tuppence.store.database.backend import Connection, SqlValue
from tuppence.store.database.bulk import literals
from tuppence.store.history import events, runs
from tuppence.store.history.runs import RunRow
from tuppence.store.search import Cursor, matching
from tuppence.store.sources import Source
from tuppence.store.spending import spend
from tuppence.store.spending.ledger import day_of
from tuppence.store.texts import storable
from tuppence.store.tracing import failures, other_apps, traces
from tuppence.store.tracing.spans import SELECT_TRACES, TraceRow
from tuppence.workflow.findings import suggest

SAMPLE = 1000  # the newest runs and traces, from which error rates and latencies are taken
_RANGE_RUNS, _RANGE_CALLS = 200, 20_000
_MAX_NAMES, _MAX_UNUSUAL = 500, 10_000
# These repeat the conditions of partial indexes, which a query must state to use them.
_NOT_COMPLETED = f"status <> '{Status.COMPLETED}'"
_APPROVALS = f"type IN ({literals(ApprovalRequested.type, ApprovalDecided.type)})"
_UNDECIDED = (
    f"(SELECT sum(CASE WHEN type = '{ApprovalRequested.type}' THEN 1 ELSE -1 END) FROM events "
    f"WHERE run_id = runs.id AND {_APPROVALS})"
)
_UNDER_WAY = literals(Status.WAITING, Status.RUNNING, Status.OVER_BUDGET, Status.INTERRUPTED)
_UNENDED = f"{_NOT_COMPLETED} AND status IN ({_UNDER_WAY})"


class Flow(NamedTuple):
    """A workflow, whose `kind` is `run`, or an app, whose `kind` is `trace`. The two may have one name."""

    name: str
    kind: str


class RunCounts(NamedTuple):
    """Of runs or traces. `started` includes the pruned."""

    started: int
    pruned: int
    blocked: int  # a budget has stopped them
    refused: int  # those of the blocked that have spent nothing


class ListEntry(NamedTuple):
    """A run or a trace, as the dashboard lists it."""

    at: float
    id: str
    kind: str
    workflow: str
    status: str
    about: str
    duration: float
    money: Money
    source: Source
    error: str | None


class Health(NamedTuple):
    """Failures and durations among the newest runs and traces. `ended` counts the completed and failed."""

    ended: int
    failed: int
    median: float | None
    p95: float | None

    @property
    def error_rate(self) -> float | None:
        return self.failed / self.ended if self.ended else None


class _Table(NamedTuple):
    name: str
    time: str
    session: str


_RUNS = _Table("runs", "created_at", "conversation")
_TRACES = _Table("traces", "started_at", "session")


def page(
    db: Connection,
    limit: int,
    *,
    kind: str = "",
    workflow: str = "",
    status: str = "",
    session: str = "",
    search: str = "",
    before: Cursor | None = None,
) -> tuple[list[ListEntry], Cursor | None]:
    """The newest first, and where the next page starts. A search may stop short and still have a next."""
    found: list[ListEntry] = []
    stops: list[Cursor] = []
    for table, (conditions, values) in _by_status(kind, status).items():
        if workflow:
            # The rarer statuses have an index, and `|| ''` keeps the workflow's from being chosen over it.
            indexed = status in ("", Status.COMPLETED)
            of_runs = "workflow = ?" if indexed else "workflow || '' = ?", [workflow]
            test, named = of_runs if table is _RUNS else other_apps.condition(db, workflow, indexed)
            conditions, values = [*conditions, test], [*values, *named]
        if session:
            conditions, values = [*conditions, f"{table.session} = ?"], [*values, session]
        if before:
            conditions, values = [*conditions, f"({table.time}, id) < (?, ?)"], [*values, *before]
        order = f"ORDER BY {table.time} DESC, id DESC"
        where = f"WHERE {' AND '.join(conditions)}"
        if search:
            ids, edge = matching(db, table.name, f"{where} {order}", values, search, limit + 1)
            stops += filter(None, [edge])
            where, values = f"WHERE id IN ({', '.join('?' * len(ids)) or 'NULL'})", [*ids]
        tail = f"{where} {order} LIMIT {limit + 1}"
        if table is _RUNS:
            found += map(_run_entry, runs.select(db, tail, values))
        else:
            found += _trace_entries(db, [TraceRow(*r) for r in db.execute(f"{SELECT_TRACES} {tail}", values)])
    found.sort(key=lambda entry: entry[:2], reverse=True)
    if len(found) > limit:
        stops.append(found[limit - 1][:2])
    stop = max(stops, default=None)
    # Only a closer look tells a running run from an interrupted one, and a retry from a failure.
    return [e for e in found if (not stop or e[:2] >= stop) and status in ("", e.status)], stop


def flows(db: Connection) -> list[Flow]:
    """Every workflow and app on record, by name."""

    def listed(query: str) -> set[str]:
        return {name for (name,) in db.execute(f"SELECT DISTINCT {query} LIMIT ?", (_MAX_NAMES,))}

    apps = listed("app FROM span_days") | listed("workflow FROM pruned WHERE kind = 'trace'")
    workflows = listed("workflow FROM pruned WHERE kind = 'run'") | (listed("workflow FROM spend") - apps)
    name = ""  # one index lookup for each name is quicker than DISTINCT over all runs
    for _ in range(_MAX_NAMES):
        (name,) = db.execute("SELECT min(workflow) FROM runs WHERE workflow > ?", (name,)).fetchone()
        if not name:
            break
        workflows.add(name)
    return sorted([*(Flow(name, "run") for name in workflows), *(Flow(name, "trace") for name in apps)])


def counts(db: Connection, flow: Flow, since: float) -> RunCounts:
    """`since` must be the start of a day."""
    gone = pruned.count(db, *flow, since)
    if flow.kind == "trace":
        query = "SELECT coalesce(sum(traces), 0) FROM trace_days WHERE app = ? AND day >= ?"
        own = int(db.execute(query, (flow.name, day_of(since))).fetchone()[0])
        return RunCounts(own + other_apps.count(db, flow.name, since) + gone, gone, 0, 0)
    query = "SELECT count(*) FROM runs WHERE workflow = ? AND created_at >= ?"
    (stored,) = db.execute(query, (flow.name, since)).fetchone()
    blocked, refused = db.execute(
        "SELECT count(*), count(CASE WHEN cost = 0 THEN 1 END) FROM runs "
        f"WHERE {_NOT_COMPLETED} AND status = '{Status.OVER_BUDGET}' "
        "AND workflow || '' = ? AND created_at >= ?",
        (flow.name, since),
    ).fetchone()
    return RunCounts(stored + gone, gone, blocked, refused)


def count_all(db: Connection, since: float) -> RunCounts:
    """A trace that crosses services counts once, for as long as it is stored."""
    crossings = db.execute("SELECT count(*) FROM trace_apps WHERE started_at >= ?", (since,)).fetchone()[0]
    each = [RunCounts(-crossings, 0, 0, 0), *(counts(db, flow, since) for flow in flows(db))]
    return RunCounts._make(map(sum, zip(*each, strict=True)))


def across_services(db: Connection, app: str, since: float) -> Money | None:
    """The average of the app's newest traces, with other apps' calls. None if no other app is in them."""
    newest = traces.recent(db, app=app, since=since, limit=traces.SAMPLE_TRACES)
    if not other_apps.of_traces(db, [trace.id for trace in newest]):
        return None
    return sum((trace.money for trace in newest), Money()).per(len(newest))


def health(db: Connection, since: float, flow: Flow | None = None) -> Health:
    sample: list[tuple[float, str, float]] = []
    if not flow or flow.kind == "run":
        sample += db.execute(
            f"SELECT created_at, status, duration FROM runs WHERE created_at >= ? "
            f"{'AND workflow = ?' if flow else ''} ORDER BY created_at DESC LIMIT {SAMPLE}",
            (since, flow.name) if flow else (since,),
        ).fetchall()
    if not flow or flow.kind == "trace":
        newest = traces.recent(db, app=flow.name if flow else None, since=since, limit=SAMPLE)
        lost = failures.failed_among(db, newest)
        sample += [
            (t.started_at, Status.FAILED if t.id in lost else Status.COMPLETED, t.ended_at - t.started_at)
            for t in newest
        ]
    ended = [
        row for row in sorted(sample, reverse=True)[:SAMPLE] if row[1] in (Status.COMPLETED, Status.FAILED)
    ]
    if not (times := sorted(row[2] for row in ended)):
        return Health(0, 0, None, None)
    failed = sum(row[1] == Status.FAILED for row in ended)
    return Health(len(ended), failed, *(times[-(-len(times) * n // 100) - 1] for n in (50, 95)))


def newest_runs(db: Connection, workflow: str, since: float, limit: int) -> list[RunRow]:
    tail = "WHERE workflow = ? AND created_at >= ? ORDER BY created_at DESC LIMIT ?"
    return runs.select(db, tail, (workflow, since, limit))


def cost_ranges(db: Connection, flow: Flow, since: float) -> dict[str, tuple[Money, Money]]:
    """The least and the most that each step cost in one of the newest completed runs, or newest traces."""
    if flow.kind == "run":
        ids = [
            row.id for row in newest_runs(db, flow.name, since, _RANGE_RUNS) if row.status == Status.COMPLETED
        ]
    else:
        ids = [trace.id for trace in traces.recent(db, app=flow.name, since=since, limit=_RANGE_RUNS)]
    costs, room = defaultdict(list), _RANGE_CALLS
    for id in ids:
        if room > 0:
            for step in spend.grouped(spend.settled(db, spend.Selection(workflow=flow.name, run=id)), "step"):
                room -= step.calls
                costs[step.key or ""].append(step.money)
    ranges = {}
    for name, found in costs.items():
        known, whole = [one.nano for one in found], sum(found, Money())
        ranges[name] = replace(whole, nano=min(known)), replace(whole, nano=max(known))
    return ranges


def lines_to_reprice(db: Connection, selection: spend.Selection) -> tuple[list[spend.Line], list[str]]:
    """The lines, and notes on their accuracy. Long calls are kept apart, unless there are too many."""
    beyond = f"SELECT 1 FROM calls WHERE started_at >= ? AND {spend.UNUSUAL} LIMIT 1 OFFSET {_MAX_UNUSUAL}"
    if db.execute(beyond, (selection.since or 0,)).fetchall():
        note = "Each call is taken at its step's average length; `tuppence reprice` reads them one by one."
        return spend.lines(db, selection), [note]
    return spend.lines_by_length(db, selection), []


def asking(db: Connection, limit: int, offset: int, workflow: str | None = None) -> list[RunRow]:
    """Runs that have not ended and have a request with no decision, the oldest first."""
    where = f"WHERE {_UNENDED} AND workflow = coalesce(?, workflow) AND {_UNDECIDED} > 0"
    values = (storable(workflow, 1000) if workflow else None, limit, offset)
    return runs.select(db, f"{where} ORDER BY created_at, id LIMIT ? OFFSET ?", values)


def open_requests(db: Connection) -> int:
    """How many requests for approval have no decision. Past a hundred it is only a lower bound."""
    query = f"SELECT {_UNDECIDED} FROM runs WHERE {_UNENDED} AND {_UNDECIDED} > 0 LIMIT 100"
    return sum(int(number) for (number,) in db.execute(query))


def event(db: Connection, run_id: str, number: int) -> Entry | None:
    return next(events.read(db, run_id, number - 1, 1), None) if number > 0 else None


def _by_status(kind: str, status: str) -> dict[_Table, tuple[list[str], list[SqlValue]]]:
    tables: dict[_Table, tuple[list[str], list[SqlValue]]] = {}
    if kind != "trace":
        if status in ("", Status.COMPLETED):
            tables[_RUNS] = ([f"status = '{Status.COMPLETED}'" if status else "1 = 1"], [])
        elif status == Status.INTERRUPTED:
            tables[_RUNS] = (
                [_NOT_COMPLETED, f"status IN ({literals(Status.INTERRUPTED, Status.RUNNING)})"],
                [],
            )
        else:
            tables[_RUNS] = ([_NOT_COMPLETED, "status = ?"], [status])
    of_traces = {"": "1 = 1", Status.COMPLETED: "errors < spans", Status.FAILED: "errors > 0"}
    if kind != "run" and status in of_traces:
        tables[_TRACES] = ([of_traces[status]], [])
    return tables


def _run_entry(row: RunRow) -> ListEntry:
    about = (row.workflow, row.status, row.input_preview)
    return ListEntry(row.created_at, row.id, "run", *about, row.duration, row.money, "workflow", row.error)


def _trace_entries(db: Connection, rows: list[TraceRow]) -> Iterator[ListEntry]:
    failed = failures.failed_among(db, rows)
    forwarded = sources.forwarded_among(db, [row.number for row in rows])
    for row in rows:
        about = (row.app, Status.FAILED if row.id in failed else Status.COMPLETED, row.name)
        source: Source = "gateway" if row.number in forwarded else "traced"
        yield ListEntry(
            row.started_at, row.id, "trace", *about, row.ended_at - row.started_at, row.money, source, None
        )


def refuse_unknown(db: Connection, selection: spend.Selection) -> None:
    """Fails if the selection names an unknown run or workflow, so that a typo does not look like $0."""
    if selection.run is not None:
        named = (storable(selection.run, 1000),)
        query = "SELECT 1 FROM calls WHERE run_id = ? UNION ALL SELECT 1 FROM traces WHERE id = ? LIMIT 1"
        if not db.execute(query, named * 2).fetchall():
            runs.get(db, selection.run)
    if selection.workflow is not None:
        query = "SELECT workflow FROM spend UNION SELECT workflow FROM runs UNION SELECT app FROM trace_days"
        if selection.workflow not in (known := sorted(name for (name,) in db.execute(query))):
            hint = suggest(selection.workflow, known, "workflows")
            raise UsageError(f"there is no workflow '{selection.workflow[:80]}' on record; {hint}")
