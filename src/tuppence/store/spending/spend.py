"""What was spent. Whole days are read from the daily totals, and only the rest from the calls."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from tuppence.errors import UsageError
from tuppence.money import Money, basis_of
from tuppence.store.database.backend import Connection, SqlValue
from tuppence.store.spending import unsettled
from tuppence.store.spending.accounts import DAY_S
from tuppence.store.spending.ledger import TOKENS, CallRow, day_of
from tuppence.store.spending.unsettled import Unsettled
from tuppence.store.texts import storable
from tuppence.workflow.budgets import attribute_text
from tuppence.workflow.findings import suggest

GROUPINGS = ("step", "model", "workflow", "day")  # any other name is an attribute's

_NAMED_IN, _MAX_NAMES = 2000, 50  # the newest calls, and the commonest attributes among them
_KEYS = "workflow, step, model, overhead"
_SUMMED = ", ".join(f"sum({name})" for name in TOKENS)
_FIGURES = {
    "spend": f"sum(calls), sum(cost), sum(estimated), sum(unpriced), {_SUMMED}, "
    "sum(part_priced), sum(extra_cost)",
    "calls": "count(*), coalesce(sum(cost), 0), sum(estimated), "
    f"count(*) - count(cost) + count(unpriced_units), {_SUMMED}, count(unpriced_units), sum(extra_cost)",
}
# Calls that their step's average would misprice: long enough for a dearer tier, or with no token counts.
UNUSUAL = "(input_tokens > 30000 OR input_tokens + output_tokens = 0)"
# A span's call has its trace in its id, as `spans.call_id` makes it. That outlasts the pruning of the trace.
KIND = (
    "CASE WHEN replace(replace(id, ' span ', '-call-'), '-call-' || run_id, '') = id "
    "THEN 'run' ELSE 'trace' END"
)
_BAND = "(input_tokens + 999) / 1000"


class NoSuchAttribute(UsageError):
    pass


class Selection(NamedTuple):
    """Calls that started from `since` up to, and not at, `until`. `run` may be a trace's id."""

    since: float | None = None
    until: float | None = None
    workflow: str | None = None
    run: str | None = None
    attributes: tuple[tuple[str, str], ...] | None = None  # a call must have each name with its value
    kind: str | None = None  # `run` or `trace`, for where a workflow and an app have one name

    def conditions(
        self, time: str = "started_at", workflow: str = "workflow", run: str = "run_id"
    ) -> dict[str, SqlValue]:
        """In SQL, each with its value, for a table with these columns. They leave out the attributes."""
        given: dict[str, SqlValue] = {
            f"{time} {test} ?": day_of(edge) if time == "day" and edge is not None else edge
            for test, edge in ((">=", self.since), ("<", self.until))
        }
        for column, name in ((workflow, self.workflow), (run, self.run), (KIND, self.kind)):
            given[f"{column} = ?"] = name and storable(name, 1000)
        return {condition: value for condition, value in given.items() if value is not None}

    def covers(self, call: CallRow) -> bool:
        in_period = (self.since or 0) <= call.started_at < (math.inf if self.until is None else self.until)
        named = self.workflow in (None, call.workflow) and self.run in (None, call.run_id)
        kind = "trace" if f"-call-{call.run_id}" in call.id.replace(" span ", "-call-") else "run"
        return in_period and named and self.kind in (None, kind) and self.matches(call.attributes)

    def matches(self, attributes: str) -> bool:
        """Whether a call's attributes, as JSON, have the wanted values."""
        given = json.loads(attributes) if self.attributes else {}
        return all(attribute_text(given.get(name)) == value for name, value in self.attributes or ())


class Line(NamedTuple):
    """The totals of the calls that share the first five fields. `estimated` and `unpriced` count calls."""

    key: str | None  # the day or the attribute's value, where one was asked for
    workflow: str
    step: str
    model: str
    overhead: int
    calls: int
    cost: int
    estimated: int
    unpriced: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    part_priced: int = 0  # those of the `unpriced` calls that have a cost, though it leaves something out
    extra_cost: int = 0  # the part of `cost` that the token counts do not explain

    @property
    def money(self) -> Money:
        return Money.of(self.cost, self.estimated, self.unpriced)

    @property
    def costless(self) -> int:
        """The calls that have no cost at all."""
        return self.unpriced - self.part_priced


@dataclass(slots=True)
class Total:
    key: str | None = None  # None for the whole, and for the calls that lack the attribute
    workflow: str | None = None  # a step's
    calls: int = 0
    cost: int = 0
    estimated: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    unpriced: set[str] = field(default_factory=set)  # models

    @property
    def money(self) -> Money:
        return Money.of(self.cost, self.estimated, self.unpriced)

    @property
    def basis(self) -> str:
        return basis_of(self.estimated, self.unpriced)

    def add(self, line: Line) -> None:
        self.calls += line.calls
        self.cost += line.cost
        self.estimated += line.estimated
        self.input_tokens += line.input_tokens
        self.output_tokens += line.output_tokens
        if line.unpriced:
            self.unpriced.add(line.model)


def select(
    db: Connection,
    columns: str,
    table: str,
    only: Selection,
    where: str = "1 = 1",
    group: str = "",
    order: str = "",
) -> Iterable[Any]:
    """Rows of `calls`, `unsent_calls` or `spend`. A filter on attributes may split a group."""
    conditions = only.conditions("day" if table == "spend" else "started_at")
    extra = ", attributes" if only.attributes else ""
    query = f"SELECT {columns}{extra} FROM {table} WHERE {' AND '.join([where, *conditions])}"
    query += f" GROUP BY {group}{extra}" * bool(group) + f" ORDER BY {order}" * bool(order)
    rows = db.execute(query, [*conditions.values()])
    if not only.attributes:
        return rows
    matches = lru_cache(maxsize=65_536)(only.matches)
    return (row[:-1] for row in rows if matches(row[-1]))


def lines(db: Connection, selection: Selection, by: str = "step") -> list[Line]:
    """The totals of the selected calls. `grouped` can group them by `by`, step, model or workflow."""
    if by not in GROUPINGS:
        return _merged(_by_attribute(db, selection, by))
    key = "day" if by == "day" else None
    return _merged([*settled(db, selection, key), *_lost(db, selection, key)])


def settled(db: Connection, selection: Selection, key: str | None = None) -> list[Line]:
    """Only what is in the ledger, without the calls that dead processes had in flight."""
    return [line for table, part in _parts(selection) for line in _query(db, table, part, key)]


def in_flight(db: Connection, selection: Selection) -> Unsettled:
    """The selected calls that have been sent and are not over yet."""
    return Unsettled([], list(filter(selection.covers, unsettled.calls(db).in_flight)))


def _lost(db: Connection, selection: Selection, key: str | None) -> Iterator[Line]:
    """The calls that dead processes had in flight, as the ledger will have them."""
    for c in filter(selection.covers, unsettled.calls(db).lost):
        value = {"day": day_of(c.started_at), "attributes": c.attributes}.get(key or "")
        figures = 1, c.cost or 0, 1, int(c.cost is None), c.input_tokens, c.output_tokens, 0, 0, 0
        yield Line(value, c.workflow, c.step, c.model, c.overhead, *figures)


def lines_by_length(db: Connection, selection: Selection) -> list[Line]:
    """`lines`, split so that the calls in each are priced alike. It reads every selected call."""
    unusual = list(_query(db, "calls", selection, _BAND, UNUSUAL))
    taken_out = (Line._make((None, *line[1:5], *(-figure for figure in line[5:]))) for line in unusual)
    usual = _merged((*lines(db, selection), *taken_out))
    return [*(line for line in usual if line.calls), *(line._replace(key=None) for line in unusual)]


def without_usage(db: Connection, selection: Selection) -> Counter[str]:
    """By model, the number of calls that have neither token counts nor a cost."""
    where = f"{UNUSUAL} AND input_tokens + output_tokens = 0 AND cost IS NULL"  # the first has an index
    found = Counter[str]()
    for line in _query(db, "calls", selection, None, where):
        found[line.model] += line.calls
    return found


def unpriced_units(db: Connection, selection: Selection) -> list[str]:
    """What the selected calls were billed for that their costs leave out."""
    found = _query(db, "calls", selection, "unpriced_units", "unpriced_units IS NOT NULL")
    return sorted({unit for line in found for unit in (line.key or "").split(",")})


def first_call_at(db: Connection) -> float | None:
    first: float | None = db.execute("SELECT min(started_at) FROM calls").fetchone()[0]
    return first


def attribute_names(db: Connection, since: float) -> list[str]:
    query = f"SELECT attributes FROM calls WHERE started_at >= ? ORDER BY started_at DESC LIMIT {_NAMED_IN}"
    names = Counter(name for (given,) in set(db.execute(query, (since,))) for name in json.loads(given))
    return sorted(name for name, _ in names.most_common(_MAX_NAMES))


def stamp(db: Connection, since: float | None) -> tuple[object, ...]:
    """It changes when a call is added from that day on, whether or not it was sent. It reads no call."""
    totals = "SELECT sum(calls), sum(cost), sum(overhead * calls) FROM spend WHERE day >= ?"
    unsent = db.execute("SELECT max(started_at) FROM unsent_calls").fetchone()
    return *db.execute(totals, (day_of(since or 0),)).fetchone(), *unsent


def total(found: Iterable[Line]) -> Total:
    whole = Total()
    for line in found:
        whole.add(line)
    return whole


def grouped(found: Iterable[Line], by: str) -> list[Total]:
    """Days in order, and anything else with the dearest first."""
    groups: dict[tuple[str | None, str | None], Total] = {}
    for line in found:
        name = getattr(line, by) if by in ("step", "model", "workflow") else line.key
        key = (name, line.workflow if by == "step" else None)
        (groups.get(key) or groups.setdefault(key, Total(*key))).add(line)
    by_name = sorted(groups.values(), key=lambda group: (group.key or "", group.workflow or ""))
    return by_name if by == "day" else sorted(by_name, key=lambda group: (-group.cost, -group.calls))


def _parts(selection: Selection) -> Iterator[tuple[str, Selection]]:
    """The tables to read, each with its part of the period."""
    since, until = selection.since, selection.until
    first = None if since is None else math.ceil(since / DAY_S) * DAY_S
    end = None if until is None else math.floor(until / DAY_S) * DAY_S
    by_call = selection.run is not None or selection.attributes or selection.kind
    if by_call or (first is not None and end is not None and first >= end):
        yield "calls", selection
        return
    yield "spend", selection._replace(since=first, until=end)
    for start, stop in ((since, first), (end, until)):
        if start != stop:
            yield "calls", selection._replace(since=start, until=stop)


def _query(
    db: Connection, table: str, only: Selection, key: str | None, where: str = "1 = 1"
) -> Iterator[Line]:
    columns, group = f"{key or 'NULL'}, {_KEYS}, {_FIGURES[table]}", f"{key}, {_KEYS}" if key else _KEYS
    return map(Line._make, select(db, columns, table, only, where, group))


def _by_attribute(db: Connection, selection: Selection, name: str) -> Iterator[Line]:
    names, any_calls = set[str](), False
    recorded = _query(db, "calls", selection, "attributes")
    for line in chain(recorded, _lost(db, selection, "attributes")):
        attributes, any_calls = json.loads(line.key or "{}"), True
        if name not in names:
            names.update(attributes)
        value = attributes.get(name)
        yield Line(None if value is None else attribute_text(value), *line[1:])
    if any_calls and name not in names:
        hint = suggest(name, [*GROUPINGS, *sorted(names)], "choices")
        raise NoSuchAttribute(f"none of these calls has the attribute '{name[:80]}'; {hint}")


def _merged(found: Iterable[Line]) -> list[Line]:
    merged: dict[tuple[SqlValue, ...], Line] = {}
    for line in found:
        if before := merged.get(key := line[:5]):
            line = Line._make((*key, *map(sum, zip(before[5:], line[5:], strict=True))))
        merged[key] = line
    return list(merged.values())
