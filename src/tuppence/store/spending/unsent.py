"""Calls that were answered without their model, each with what it would have cost."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tuppence.json_types import JsonObject
from tuppence.money import Money, basis_of, to_usd
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import insert_into
from tuppence.store.database.overlap import holding
from tuppence.store.spending.ledger import day_of
from tuppence.store.spending.spend import Selection, select


class UnsentCall(NamedTuple):
    """A row of `unsent_calls`. The first eight columns mean what they do in the ledger."""

    id: str
    run_id: str
    workflow: str
    step: str
    path: str
    model: str  # the one that was not asked
    started_at: float
    attributes: str
    answered_by: Literal["cache", "student"]
    saved: int | None  # None when that model has no price
    estimated: int = 0  # 1 when `saved` is worked out from other calls


_INSERT = insert_into("unsent_calls", UnsentCall._fields)
_KEYS = "answered_by, workflow, step, model"
_LINE = (
    f"{_KEYS}, count(*), coalesce(sum(saved), 0), sum(estimated), count(*) - count(saved), min(started_at)"
)


def record(db: Connection, calls: Iterable[UnsentCall]) -> None:
    holding(db).executemany(_INSERT, list(calls))


@dataclass(slots=True)
class UnsentTotal:
    answered_by: str
    calls: int = 0
    saved: int = 0
    estimated: int = 0  # these two count calls
    unpriced: int = 0

    @property
    def money(self) -> Money:
        return Money.of(self.saved, self.estimated, self.unpriced)

    @property
    def basis(self) -> str:
        return basis_of(self.estimated, self.unpriced)

    def add(self, calls: int, saved: int | None, estimated: int) -> None:
        self.calls += calls
        self.saved += saved or 0
        self.estimated += estimated
        self.unpriced += calls if saved is None else 0

    def to_json(self) -> JsonObject:
        saved = None if self.unpriced == self.calls else to_usd(self.saved)
        return {
            "answered_by": self.answered_by,
            "calls": self.calls,
            "saved_usd": saved,
            "cost_basis": self.basis,
        }


class UnsentLine(NamedTuple):
    answered_by: str
    workflow: str
    step: str
    model: str
    calls: int
    saved: int
    estimated: int  # these two count calls
    unpriced: int
    first_at: float


def lines(db: Connection, selection: Selection) -> list[UnsentLine]:
    """With a filter on attributes, several lines may have the same first four fields."""
    return [*map(UnsentLine._make, select(db, _LINE, "unsent_calls", selection, group=_KEYS))]


def totals(db: Connection, selection: Selection) -> list[UnsentTotal]:
    return _totals(lines(db, selection))


def by_students(db: Connection, selection: Selection, step: str) -> dict[str, Money]:
    """What a step's students saved on each day, from `since` on."""
    second = "CAST(started_at AS BIGINT)"  # SQLite rounds this down, and PostgreSQL to the nearest
    query = (
        f"SELECT ({second} - CASE WHEN {second} > started_at THEN 1 ELSE 0 END) / 86400, "
        "sum(saved), count(*) - count(saved) FROM unsent_calls "
        "WHERE started_at >= ? AND workflow = ? AND step = ? AND answered_by = 'student' GROUP BY 1"
    )
    rows = db.execute(query, (selection.since or 0, selection.workflow, step))
    return {day_of(day * 86_400): Money.of(int(saved or 0), True, unpriced) for day, saved, unpriced in rows}


def totals_of_batch(db: Connection, batch: str) -> list[UnsentTotal]:
    """Each of its runs has an id that starts with the batch's own and a hyphen."""
    query = f"SELECT {_LINE} FROM unsent_calls WHERE run_id >= ? AND run_id < ? GROUP BY {_KEYS}"
    return _totals(map(UnsentLine._make, db.execute(query, (f"{batch}-", f"{batch}."))))


def _totals(found: Iterable[UnsentLine]) -> list[UnsentTotal]:
    by_answerer: dict[str, UnsentTotal] = {}
    for line in sorted(found):
        total = by_answerer.setdefault(line.answered_by, UnsentTotal(line.answered_by))
        total.add(line.calls - line.unpriced, line.saved, line.estimated)
        total.add(line.unpriced, None, 0)
    return list(by_answerer.values())
