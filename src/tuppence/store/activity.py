"""Runs and traces side by side. Each query reads daily totals, an index or a bounded number of rows."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from tuppence.errors import UsageError
from tuppence.events import Entry
from tuppence.money import basis_of
from tuppence.status import Status
from tuppence.store.database.backend import Connection, SqlValue
from tuppence.store.history import events, runs
from tuppence.store.history.runs import RunRow
from tuppence.store.spending import spend, unsettled
from tuppence.store.spending.ledger import day_of
from tuppence.store.texts import dumps, storable
from tuppence.store.tracing.spans import SELECT_TRACES, TraceRow
from tuppence.workflow.findings import suggest

SEARCHED = 20_000  # one page of a search reads at most this many runs, and as many traces
SAMPLE = 1000  # the newest runs and traces, from which error rates and latencies are taken
_RANGE_RUNS, _RANGE_CALLS = 200, 20_000
_MAX_NAMES, _MAX_UNUSUAL = 500, 10_000
# These repeat the conditions of partial indexes, which a query must state to use them.
_NOT_COMPLETED = "status <> 'completed'"
_APPROVALS = "type IN ('approval_requested', 'approval_decided')"
_UNDECIDED = (
    "(SELECT sum(CASE WHEN type = 'approval_requested' THEN 1 ELSE -1 END) FROM events "
    f"WHERE run_id = runs.id AND {_APPROVALS})"
)
_UNENDED = f"{_NOT_COMPLETED} AND status IN ('waiting', 'running', 'over_budget', 'interrupted')"

Cursor = tuple[float, str]  # a time, and an id among those that share it


class ListEntry(NamedTuple):
    """A run or a trace, as the dashboard lists it."""

    at: float
    id: str
    kind: str
    workflow: str
    status: str
    about: str
    duration: float
    cost: int
    basis: str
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
    workflow: str
    searched: str


_RUNS = _Table(
    "runs",
    "created_at",
    "workflow",
    "id || ' ' || workflow || ' ' || input_preview || ' ' || attributes || ' ' || coalesce(error, '') "
    "|| ' ' || coalesce(conversation, '')",
)
_TRACES = _Table(
    "traces", "started_at", "app", "id || ' ' || app || ' ' || name || ' ' || coalesce(session, '')"
)


def page(
    db: Connection,
    limit: int,
    *,
    kind: str = "",
    workflow: str = "",
    status: str = "",
    search: str = "",
    before: Cursor | None = None,
) -> tuple[list[ListEntry], Cursor | None]:
    """The newest first, and where the next page starts. A search may stop short and still have a next."""
    found: list[ListEntry] = []
    stops: list[Cursor] = []
    for table, (conditions, values) in _by_status(kind, status).items():
        if workflow:
            # The rarer statuses have an index, and `|| ''` keeps the workflow's from being chosen over it.
            column = table.workflow if status in ("", Status.COMPLETED) else f"{table.workflow} || ''"
            conditions, values = [*conditions, f"{column} = ?"], [*values, workflow]
        if before:
            conditions, values = [*conditions, f"({table.time}, id) < (?, ?)"], [*values, *before]
        if search:
            edge = db.execute(
                f"SELECT {table.time} FROM {table.name} WHERE {' AND '.join(conditions)} "
                f"ORDER BY {table.time} DESC LIMIT 1 OFFSET ?",
                (*values, SEARCHED),
            ).fetchone()
            if edge:
                stops.append((edge[0], ""))
                conditions, values = [*conditions, f"{table.time} >= ?"], [*values, edge[0]]
            spellings = {search, dumps(search)[1:-1]}  # attributes are stored as JSON, in ASCII
            like = f"lower({table.searched}) LIKE lower(?) ESCAPE '!'"
            conditions = [*conditions, f"({' OR '.join(like for _ in spellings)})"]
            values = [*values, *("%" + re.sub("[!%_]", r"!\g<0>", text) + "%" for text in spellings)]
        tail = f"WHERE {' AND '.join(conditions)} ORDER BY {table.time} DESC, id DESC LIMIT {limit + 1}"
        if table is _RUNS:
            found += map(_run_entry, runs.select(db, tail, values))
        else:
            found += [_trace_entry(TraceRow(*r)) for r in db.execute(f"{SELECT_TRACES} {tail}", values)]
    found.sort(key=lambda entry: entry[:2], reverse=True)
    if len(found) > limit:
        stops.append(found[limit - 1][:2])
    stop = max(stops, default=None)
    # Only a look at its owner tells a running run from an interrupted one.
    return [e for e in found if (not stop or e[:2] >= stop) and status in ("", e.status)], stop


def names(db: Connection) -> dict[str, str]:
    """The names of workflows and traced apps, each with its kind: `run` or `trace`."""
    found = {
        name: "run" for (name,) in db.execute("SELECT DISTINCT workflow FROM spend LIMIT ?", (_MAX_NAMES,))
    }
    found |= {
        name: "trace" for (name,) in db.execute("SELECT DISTINCT app FROM span_days LIMIT ?", (_MAX_NAMES,))
    }
    name = ""  # one index lookup for each name is quicker than DISTINCT over all runs
    for _ in range(_MAX_NAMES):
        (name,) = db.execute("SELECT min(workflow) FROM runs WHERE workflow > ?", (name,)).fetchone()
        if not name:
            break
        found[name] = "run"
    return dict(sorted(found.items()))


def count(db: Connection, workflow: str, since: float) -> int:
    """How many runs and traces a workflow has had. `since` must be the start of a day."""
    (found,) = db.execute(
        "SELECT (SELECT count(*) FROM runs WHERE workflow = ? AND created_at >= ?) "
        "+ (SELECT coalesce(sum(traces), 0) FROM trace_days WHERE app = ? AND day >= ?)",
        (workflow, since, workflow, day_of(since)),
    ).fetchone()
    return int(found)


def health(db: Connection, since: float, workflow: str | None = None) -> Health:
    sample: list[tuple[float, str, float]] = []
    traced = "CASE WHEN errors > 0 THEN 'failed' ELSE 'completed' END, ended_at - started_at"
    for table, columns in ((_RUNS, "status, duration"), (_TRACES, traced)):
        only = f"AND {table.workflow} = ?" if workflow else ""
        sample += db.execute(
            f"SELECT {table.time}, {columns} FROM {table.name} WHERE {table.time} >= ? {only} "
            f"ORDER BY {table.time} DESC LIMIT {SAMPLE}",
            (since, workflow) if workflow else (since,),
        ).fetchall()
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


def cost_ranges(db: Connection, workflow: str, since: float) -> dict[str, tuple[int, int]]:
    """The least and the most that each step cost in one of the newest completed runs."""
    costs, room = defaultdict(list), _RANGE_CALLS
    for row in newest_runs(db, workflow, since, _RANGE_RUNS):
        if row.status == Status.COMPLETED and room > 0:
            query = "SELECT step, sum(cost), count(*) FROM calls WHERE run_id = ? GROUP BY step"
            for step, cost, calls in db.execute(query, (row.id,)).fetchall():
                room -= calls
                if cost is not None:
                    costs[step].append(int(cost))
    return {step: (min(found), max(found)) for step, found in costs.items()}


def daily(db: Connection, since: float, by: str) -> dict[tuple[str, str], int]:
    """Spend by day and by `model` or `workflow`."""
    column = {"model": "model", "workflow": "workflow"}[by]
    query = f"SELECT day, {column}, sum(cost) FROM spend WHERE day >= ? GROUP BY day, {column}"
    costs = Counter({(day, name): int(cost) for day, name, cost in db.execute(query, (day_of(since),))})
    for call in filter(spend.Selection(since).covers, unsettled.calls(db).lost):
        costs[day_of(call.started_at), getattr(call, column)] += call.cost or 0
    return costs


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
            tables[_RUNS] = (["status = 'completed'" if status else "1 = 1"], [])
        elif status == Status.INTERRUPTED:
            tables[_RUNS] = ([_NOT_COMPLETED, "status IN ('interrupted', 'running')"], [])
        else:
            tables[_RUNS] = ([_NOT_COMPLETED, "status = ?"], [status])
    of_traces = {"": "1 = 1", Status.COMPLETED: "errors = 0", Status.FAILED: "errors > 0"}
    if kind != "run" and status in of_traces:
        tables[_TRACES] = ([of_traces[status]], [])
    return tables


def _run_entry(row: RunRow) -> ListEntry:
    about = (row.workflow, row.status, row.input_preview)
    return ListEntry(row.created_at, row.id, "run", *about, row.duration, row.cost, row.basis, row.error)


def _trace_entry(row: TraceRow) -> ListEntry:
    about = (row.app, Status.FAILED if row.errors else Status.COMPLETED, row.name)
    cost = (row.cost, basis_of(row.estimated, row.unpriced))
    return ListEntry(row.started_at, row.id, "trace", *about, row.ended_at - row.started_at, *cost, None)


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
