"""Queries on a workflow's past runs, for estimating, repricing and optimising it."""

from collections import ChainMap
from collections.abc import Mapping
from typing import NamedTuple, TypedDict

from tuppence.json_types import Json
from tuppence.status import Status
from tuppence.store.database.backend import Connection
from tuppence.store.history import events, runs
from tuppence.store.texts import storable, unpack

_COMPLETED, _NOT_COMPLETED = f"status = '{Status.COMPLETED}'", f"status <> '{Status.COMPLETED}'"
_NEWEST = "ORDER BY created_at DESC LIMIT ?"


class OnceResult(TypedDict):
    """What a `once` step left for the later turns of its conversation."""

    output: Json
    writes: list[tuple[Json, str, Json]]  # each ends with a field of the state, and its value


class EarlierTurns(NamedTuple):
    history: list[list[str]]  # each turn's message and reply
    kept: Mapping[str, OnceResult]  # by step


def completed_ids(db: Connection, workflow: str, limit: int) -> list[str]:
    query = f"SELECT id FROM runs WHERE workflow = ? AND {_COMPLETED} {_NEWEST}"
    return [id for (id,) in db.execute(query, (workflow, limit)).fetchall()]


def not_completed_since(db: Connection, workflow: str, since: float) -> int:
    query = f"SELECT count(*) FROM runs WHERE workflow = ? AND {_NOT_COMPLETED} AND created_at >= ?"
    return int(db.execute(query, (workflow, since)).fetchone()[0])


def with_answers(db: Connection, prefix: str, limit: int) -> list[str]:
    """Of the runs whose ids go on from `prefix` with a dash: the last to complete, and the last few that
    sent a call. The oldest comes first.
    """
    query = "SELECT created_at, id FROM runs WHERE id > ? AND id < ?"
    sent = "AND EXISTS (SELECT 1 FROM calls WHERE run_id = runs.id)"
    found = {
        (at, id)
        for test, most in ((f"AND {_COMPLETED}", 1), (sent, limit))
        for at, id in db.execute(f"{query} {test} {_NEWEST}", (f"{prefix}-", f"{prefix}.", most)).fetchall()
    }
    return [id for _, id in sorted(found)]


def completed_and_priced(
    db: Connection, workflow: str, version: str, limit: int, *, same_version: bool
) -> list[runs.RunRow]:
    """The newest completed runs with a known cost: those of this version, or those of all others."""
    where = f"WHERE workflow = ? AND {_COMPLETED} AND unpriced = 0"
    test = "definition = ?" if same_version else "definition <> ?"
    return runs.select(db, f"{where} AND {test} {_NEWEST}", (workflow, version, limit))


def versions(db: Connection, workflow: str, among_runs: int) -> dict[str, float]:
    """The hashes of the definitions that the newest runs used, each with its last use. Newest first."""
    query = f"SELECT definition, created_at FROM runs WHERE workflow = ? {_NEWEST}"
    last_used: dict[str, float] = {}
    for hash, at in db.execute(query, (workflow, among_runs)).fetchall():
        last_used.setdefault(hash, at)
    return last_used


def replays_a_lone_run(db: Connection, run_id: str) -> bool:
    """Whether a replay leads back to a run that was in no batch, and found no prefix cached."""
    source: str | None = run_id
    while source and (run := runs.find(db, source)) and (created := events.created(db, source)):
        if not created.replay:
            read = "SELECT 1 FROM calls WHERE run_id = ? AND cached_tokens > 0 AND continued_tokens = 0"
            return not (run.pool or db.execute(read, (source,)).fetchone())
        source = created.rerun_of
    return False


def earlier_turns(db: Connection, workflow: str, conversation: str) -> EarlierTurns:
    """What the next turn of a conversation would remember."""
    query = "SELECT exchange, kept FROM turns WHERE workflow = ? AND conversation = ? ORDER BY number"
    turns = db.execute(query, (workflow, storable(conversation, 1000))).fetchall()
    kept = [unpack(db, outputs) for _, outputs in turns if outputs]
    return EarlierTurns([unpack(db, exchange) for exchange, _ in turns if exchange], ChainMap(*kept))
