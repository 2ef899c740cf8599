"""A run's row: what lists show, and who owns it. The events hold the rest."""

import difflib
import json
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tuppence.errors import UsageError
from tuppence.json_types import JsonObject
from tuppence.money import Money, basis_of, to_usd
from tuppence.status import ENDED, UNFINISHED, Status
from tuppence.store.database import owners
from tuppence.store.database.backend import Connection, SqlValue
from tuppence.store.database.bulk import insert_into, literals, select_in
from tuppence.store.database.overlap import (
    holding,
    holding_run,
    holding_runs,
    insert_if_absent,
    overlap_of,
    write_alone,
)
from tuppence.store.spending import unsettled
from tuppence.store.texts import digest, iso_time, storable


class RunRow(NamedTuple):
    """A row of `runs`, in the order of its columns."""

    id: str
    workflow: str
    definition: str
    status: Status
    created_at: float
    input_preview: str
    attributes: str
    budget: int | None = None
    pool: str | None = None  # a budget that it shares with other runs
    conversation: str | None = None
    placement: str | None = None  # the server or cluster that executes it, if it has one
    duration: float = 0.0
    cost: int = 0
    estimated: int = 0
    unpriced: int = 0
    error: str | None = None
    owner: str | None = None
    epoch: int = 0  # counts its owners, so that one who has been replaced can no longer write
    key_name: str | None = None  # the named key that started it. Its attribute `key` is only a label

    @property
    def money(self) -> Money:
        return Money.of(self.cost, self.estimated, self.unpriced)

    @property
    def basis(self) -> str:
        return basis_of(self.estimated, self.unpriced)

    def to_json(self, held: int) -> JsonObject:
        """As lists give it. `held` is what is set aside for its calls in flight."""
        return {
            "run_id": self.id,
            "workflow_id": self.workflow,
            "status": self.status,
            "started_at": iso_time(self.created_at),
            "duration_s": round(self.duration, 6),
            "cost_usd": to_usd(self.cost),
            "cost_basis": self.basis,
            "held_usd": to_usd(held),
            "error": self.error,
            "attributes": json.loads(self.attributes),
            "conversation_id": self.conversation,
        }


class RunExists(UsageError):
    pass


class RunNotFound(UsageError):
    pass


class RunBusy(UsageError):
    @classmethod
    def of(cls, row: RunRow, advice: str = "") -> "RunBusy":
        return cls(f"run {row.id} is being executed by {owners.describe(row.owner or '')}{advice}")


COLUMNS = ", ".join(RunRow._fields)
_INSERT = insert_into("runs", RunRow._fields)
_INSERT_IF_NEW = f"{_INSERT} ON CONFLICT DO NOTHING"
_KEEP_DEFINITION = "INSERT INTO definitions (hash, body) VALUES (?, ?) ON CONFLICT DO NOTHING"
_LAST_EVENT = "(SELECT max(seq) FROM events WHERE run_id = runs.id)"


@lru_cache(maxsize=64)
def hash_of(frozen: str) -> str:
    """A definition's key in the store. It is remembered, since a long one is slow to hash for every run."""
    return digest(frozen)


def create(db: Connection, row: RunRow, frozen: str) -> None:
    if overlap_of(db):  # to save a round trip. If this fails, it is written alone and explained below
        holding_run(db, row.id).execute(_INSERT, row)
    elif not db.execute(_INSERT_IF_NEW, row).rowcount:
        raise RunExists(f"a run with the id {row.id} exists. Resume it, or choose another id")
    _keep_definition(db, row.definition, frozen)


def _keep_definition(db: Connection, hash: str, frozen: str) -> None:
    insert_if_absent(db, _KEEP_DEFINITION, [(hash, frozen)])


def drop_unused_definitions(db: Connection) -> None:
    db.execute("DELETE FROM definitions WHERE hash NOT IN (SELECT definition FROM runs)")


def definition(db: Connection, hash: str) -> str:
    if not (row := holding(db).execute("SELECT body FROM definitions WHERE hash = ?", (hash,)).fetchone()):
        write_alone(db)  # this very transaction may have kept it
    return str(row[0])


def select(db: Connection, where: str, values: Sequence[SqlValue] = ()) -> list[RunRow]:
    """Runs by the tail of a query. One whose owner has died shows as interrupted."""
    rows = [
        RunRow._make((*row[:3], Status(row[3]), *row[4:]))
        for row in db.execute(f"SELECT {COLUMNS} FROM runs {where}", values).fetchall()
    ]
    return [
        _interrupted(db, row)
        if row.status == Status.RUNNING and not owners.is_alive(db, row.owner, row.id)
        else row
        for row in rows
    ]


def _interrupted(db: Connection, row: RunRow) -> RunRow:
    """A dead owner's run, with the calls that it had in flight counted at their holds."""
    lost = unsettled.calls(db, row.id).lost
    return row._replace(
        status=Status.INTERRUPTED,
        cost=row.cost + sum(call.cost or 0 for call in lost),
        estimated=row.estimated + len(lost),
        unpriced=row.unpriced + sum(call.cost is None for call in lost),
    )


def find(db: Connection, run_id: str) -> RunRow | None:
    return next(iter(select(holding_run(db, run_id), "WHERE id = ?", (storable(run_id, 1000),))), None)


def get(db: Connection, run_id: str) -> RunRow:
    if row := find(db, run_id):
        return row
    recent = [id for (id,) in db.execute("SELECT id FROM runs ORDER BY created_at DESC LIMIT 200")]
    longer = [id for id in recent if id.startswith(run_id)]
    close = longer or difflib.get_close_matches(run_id, recent, 1, 0.85)
    hint = f"Did you mean {close[0]}?" if close else "`tuppence runs` lists the runs in this database"
    raise RunNotFound(f"there is no run {run_id}. {hint}")


def is_of_key(db: Connection, run_id: str, key_name: str) -> bool:
    query = "SELECT 1 FROM runs WHERE id = ? AND key_name = ?"
    return bool(db.execute(query, (storable(run_id, 1000), key_name)).fetchall())


def recent(
    db: Connection,
    limit: int,
    workflow: str | None = None,
    status: str | None = None,
    offset: int = 0,
    key_name: str | None = None,
) -> list[RunRow]:
    """The newest runs first."""
    tests, values = ["1 = 1"], list[SqlValue]()
    if workflow:
        tests.append("workflow = ?")
        values.append(storable(workflow, 1000))
    if key_name:
        tests.append("key_name = ?")
        values.append(key_name)
    if status:
        tests.append("status IN (?, ?)")
        values += [status, Status.RUNNING if status == Status.INTERRUPTED else status]
    where = f"WHERE {' AND '.join(tests)} ORDER BY created_at DESC"
    if status in (Status.RUNNING, Status.INTERRUPTED):  # only a look at the owner tells them apart
        return [row for row in select(db, where, values) if row.status == status][offset:][:limit]
    return select(db, f"{where} LIMIT ? OFFSET ?", [*values, limit, offset])


def with_id_between(db: Connection, first: str, last: str) -> list[RunRow]:
    return select(db, "WHERE id BETWEEN ? AND ?", (first, last))


def unattended(db: Connection, placement: str | None = None) -> list[RunRow]:
    """The unfinished runs that have a placement, or this one, and that nobody is executing. Oldest first."""
    # The condition is written as the index has it.
    placed = f"placement IS NOT NULL AND status IN ({literals(*UNFINISHED)})"
    where = f"WHERE {placed} AND placement = coalesce(?, placement) ORDER BY created_at"
    return [row for row in select(db, where, (placement,)) if row.status != Status.RUNNING]


def woken(db: Connection) -> list[RunRow]:
    return select(db, "WHERE id IN (SELECT subject FROM waits WHERE kind = 'wake') ORDER BY created_at")


def ended_among(db: Connection, ids: Sequence[str]) -> list[str]:
    return [
        id for id, status in select_in(db, "SELECT id, status FROM runs WHERE id IN", ids) if status in ENDED
    ]


def event_counts(db: Connection, ids: Sequence[str]) -> dict[str, int]:
    """How many events each of these runs has, for those that are unfinished."""
    rows = select_in(db, f"SELECT id, status, {_LAST_EVENT} FROM runs WHERE id IN", ids)
    return {id: count for id, status, count in rows if status in UNFINISHED}


def event_counts_by_epoch(db: Connection, ids: Sequence[str]) -> dict[tuple[str, int], int]:
    rows = select_in(holding_runs(db, ids), f"SELECT id, epoch, {_LAST_EVENT} FROM runs WHERE id IN", ids)
    return {(id, epoch): count for id, epoch, count in rows}


def set_definition(db: Connection, run_id: str, frozen: str) -> None:
    _keep_definition(db, hash := hash_of(frozen), frozen)
    db.execute("UPDATE runs SET definition = ? WHERE id = ?", (hash, run_id))


def set_budget(db: Connection, run_id: str, budget: int | None) -> None:
    holding_run(db, run_id).execute("UPDATE runs SET budget = ? WHERE id = ?", (budget, run_id))


def set_pool(db: Connection, run_id: str, pool: str | None) -> None:
    db.execute("UPDATE runs SET pool = ? WHERE id = ?", (pool, run_id))


def set_placement(db: Connection, run_id: str, placement: str | None) -> None:
    db.execute("UPDATE runs SET placement = ? WHERE id = ?", (placement, run_id))


def set_pending(db: Connection, run_id: str) -> None:
    db.execute(f"UPDATE runs SET status = '{Status.PENDING}', error = NULL WHERE id = ?", (run_id,))
