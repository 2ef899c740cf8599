"""Evals. A finished one holds all of its results itself, so it outlasts its runs."""

import secrets
import time
from collections.abc import Sequence
from typing import NamedTuple

from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import insert_all, insert_into
from tuppence.store.spending import accounts
from tuppence.store.spending.accounts import Account
from tuppence.store.texts import storable


class EvalSummary(NamedTuple):
    finished_at: float
    scoring: str  # a hash. Evals are compared only if they have the same
    passed: int
    score: float
    summary: str  # JSON: all of the result but its rows


def pool_of(eval_id: str) -> str:
    return f"eval-{eval_id}"


def begin(db: Connection, workflow: str, identity: str) -> tuple[str, bool]:
    """The id of the unfinished eval that has this identity or else of a new one, and whether it is new."""
    query = "SELECT id FROM evals WHERE workflow = ? AND finished_at IS NULL AND identity = ?"
    if found := db.execute(query, (workflow, identity)).fetchone():
        return found[0], False
    row = (id := secrets.token_hex(6)), workflow, identity, time.time()
    db.execute(insert_into("evals", ("id", "workflow", "identity", "started_at")), row)
    return id, True


def finish(db: Connection, id: str, workflow: str, ended: EvalSummary, results: Sequence[str]) -> None:
    """Another process may have finished it too, or pruned it."""
    columns = ("id", "workflow", "identity", "started_at", *EvalSummary._fields)
    update = ", ".join(f"{name} = excluded.{name}" for name in EvalSummary._fields)
    db.execute(
        f"{insert_into('evals', columns)} ON CONFLICT (id) DO UPDATE SET {update}",
        (id, workflow, "", ended.finished_at, *ended),
    )
    db.execute("DELETE FROM eval_rows WHERE eval = ?", (id,))
    insert = insert_into("eval_rows", ("eval", "number", "result"))
    insert_all(db, insert, [(id, number, result) for number, result in enumerate(results)])


def summary(db: Connection, id: str) -> str | None:
    found = db.execute("SELECT summary FROM evals WHERE id = ?", (storable(id, 1000),)).fetchone()
    return found[0] if found else None


def summaries(db: Connection, workflow: str | None, limit: int) -> list[str]:
    """Of finished evals, the newest first."""
    where = "finished_at IS NOT NULL AND workflow = coalesce(?, workflow)"
    newest = f"SELECT id FROM evals WHERE {where} ORDER BY finished_at DESC LIMIT ?"
    query = f"SELECT summary FROM evals WHERE id IN ({newest}) ORDER BY finished_at DESC"
    return [found for (found,) in db.execute(query, (workflow, limit))]


def rows(db: Connection, id: str) -> list[str]:
    query = "SELECT result FROM eval_rows WHERE eval = ? ORDER BY number"
    return [result for (result,) in db.execute(query, (id,)).fetchall()]


def latest(db: Connection, workflow: str, limit: int, passed_by: str | None = None) -> list[str]:
    """The ids of finished evals, the newest first. With `passed_by`, those that passed with that scoring."""
    test, values = ("AND passed = 1 AND scoring = ?", [passed_by]) if passed_by else ("", [])
    query = f"SELECT id FROM evals WHERE workflow = ? AND finished_at IS NOT NULL {test}"
    found = db.execute(f"{query} ORDER BY finished_at DESC LIMIT ?", (workflow, *values, limit))
    return [id for (id,) in found.fetchall()]


def forget_unfinished(db: Connection, before: float, workflow: str | None) -> None:
    """An old eval's budget goes once none of its runs is left, and so does the eval if it never finished."""
    idle = db.execute(
        "SELECT id FROM evals WHERE started_at < ? AND workflow = coalesce(?, workflow) "
        "EXCEPT SELECT substr(pool, 6) FROM runs WHERE substr(pool, 1, 5) = 'eval-'",
        (before, workflow),
    ).fetchall()
    db.executemany("DELETE FROM evals WHERE id = ? AND finished_at IS NULL", idle)
    accounts.delete(db, [Account.of_pool(pool_of(id)) for (id,) in idle])
