"""A model's limits, counted over every process that shares the database.

A permit is taken with a call's hold and ends with it, so whatever settles a dead owner's holds frees it.
Where writes overlap, the counts are read without a lock, and the commit checks them again.
"""

import math
from collections import Counter
from typing import NamedTuple

from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import adding
from tuppence.store.database.overlap import add_to_totals, after_totals, holding, overlap_of

_COUNT = adding("rates", ("model", "second", "requests", "tokens"), key_size=2)
_ACTIVE = "SELECT count(*) FROM permits JOIN holds ON holds.id = permits.id WHERE model = ?"
_MINUTE_IS_OVER = (
    "SELECT 1 FROM rates WHERE model = ? AND second >= ? HAVING sum(requests) > ? OR sum(tokens) > ?"
)
_LOAD = (
    f"SELECT (SELECT until FROM pauses WHERE model = ?), ({_ACTIVE}), "
    "coalesce(sum(requests), 0), coalesce(sum(tokens), 0) FROM rates WHERE model = ? AND second >= ?"
)


class Load(NamedTuple):
    paused_until: float | None
    active: int
    requests: int
    tokens: int


def paused_until(db: Connection, model: str) -> float | None:
    """When a model's pause ends. Only an exclusive write sets one, so other transactions read it once."""

    def read() -> float | None:
        row = holding(db).execute("SELECT until FROM pauses WHERE model = ?", (model,)).fetchone()
        return row[0] if row else None

    return overlap.remembered(f"pause {model}", read) if (overlap := overlap_of(db)) else read()


def load(db: Connection, model: str, since: float) -> Load:
    paused, active, requests, tokens = (
        holding(db).execute(_LOAD, (model, model, model, math.floor(since))).fetchone()
    )
    unwritten = _unwritten(db, model)
    return Load(paused, active, requests + unwritten["requests"], tokens + unwritten["tokens"])


def take(db: Connection, model: str, call_id: str, limit: int) -> None:
    ended = "NOT EXISTS (SELECT 1 FROM holds WHERE holds.id = permits.id)"
    after_totals(db, f"DELETE FROM permits WHERE model = ? AND {ended}", [(model,)])
    holding(db).execute("INSERT INTO permits (id, model) VALUES (?, ?)", (call_id, model))
    if overlap := overlap_of(db):
        overlap.lock_at_commit(f"model {model}")
        overlap.retry_if(f"{_ACTIVE} HAVING count(*) > ?", (model, limit))


def count(
    db: Connection, model: str, at: float, tokens: int, since: float, limits: tuple[int | None, int | None]
) -> None:
    """Count a request. Totals are by the second, so a minute is few rows however many requests it has.

    `limits` are the requests and the tokens that a minute may have.
    """
    after_totals(db, "DELETE FROM rates WHERE model = ? AND second < ?", [(model, math.floor(since))])
    _add(db, model, at, 1, tokens)
    if overlap := overlap_of(db):
        overlap.retry_if(_MINUTE_IS_OVER, (model, math.floor(since), *limits))


def correct(db: Connection, model: str, at: float, tokens: int) -> None:
    _add(db, model, at, 0, tokens)


def _add(db: Connection, model: str, at: float, requests: int, tokens: int) -> None:
    add_to_totals(db, _COUNT, [(model, math.floor(at), requests, tokens)], key_size=2)
    if overlap := overlap_of(db):
        overlap.lock_at_commit(f"model {model}")
        _unwritten(db, model).update(requests=requests, tokens=tokens)


def _unwritten(db: Connection, model: str) -> Counter[str]:
    """What this transaction will add to a model's minute at its commit."""
    return overlap.remembered(f"rates {model}", Counter[str]) if (overlap := overlap_of(db)) else Counter()


def pause(db: Connection, model: str, until: float) -> None:
    db.execute(
        "INSERT INTO pauses (model, until) VALUES (?, ?) "
        "ON CONFLICT (model) DO UPDATE SET until = excluded.until "
        "WHERE pauses.until < excluded.until",
        (model, until),
    )
