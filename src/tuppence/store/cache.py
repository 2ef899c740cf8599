"""Answers that may be given again, and the claims of the calls that are fetching one."""

import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from tuppence.store.database import owners
from tuppence.store.database.backend import Connection, SqlValue
from tuppence.store.database.bulk import adding, insert_into
from tuppence.store.database.overlap import Overlap, add_to_totals, holding, overlap_of

MAX_BYTES = 2**30  # of all answers, as they are stored
ROW_BYTES = 256  # what a row takes besides its answer
_GRACE_S = 60.0  # calls that waited for an answer still get it, however short its life


class CachedAnswer(NamedTuple):
    """A row of `cached_answers`."""

    key: str
    workflow: str  # whose call paid for it
    asked_at: float
    answered_at: float
    expires_at: float
    answer: bytes


class Claim(NamedTuple):
    """A row of `cache_claims`: a call in flight, which its duplicates wait for."""

    id: str
    key: str
    owner: str
    asked_at: float
    tier: str | None


class CacheQuery(NamedTuple):
    """Which answers will do for a call that was made `at` some time."""

    key: str
    at: float
    seconds: float  # the greatest age
    since: float  # the model must have been asked at this time or later
    tier: str | None


_ANSWER = f"SELECT {', '.join(CachedAnswer._fields)} FROM cached_answers WHERE key = ?"
_CLAIMS = f"SELECT {', '.join(Claim._fields)} FROM cache_claims"
_PUT = insert_into("cached_answers", (*CachedAnswer._fields, "used_at", "bytes"))
_GROW = adding("cache_size", ("id", "bytes"))

# Where writes overlap, these run with the commit. They pass over any answer that another write has in hand.
_UNLESS_IN_HAND = "FOR UPDATE SKIP LOCKED"
_EVICT = (
    "WITH gone AS (DELETE FROM cached_answers WHERE key = ANY(ARRAY({})) RETURNING bytes) "
    "UPDATE cache_size SET bytes = bytes - (SELECT sum(bytes) FROM gone) WHERE EXISTS (SELECT 1 FROM gone)"
)
_EVICT_EXPIRED = _EVICT.format(
    f"SELECT key FROM cached_answers WHERE expires_at < ? ORDER BY expires_at LIMIT ? {_UNLESS_IN_HAND}"
)
_EXCESS = "(SELECT bytes - ? FROM cache_size)"
_EVICT_OLDEST = _EVICT.format(
    "SELECT key FROM (SELECT key, sum(bytes) OVER (ORDER BY used_at, key) - bytes AS freed_before FROM "
    f"(SELECT key, bytes, used_at FROM cached_answers WHERE {_EXCESS} > 0 "
    "AND NOT EXISTS (SELECT 1 FROM cached_answers WHERE expires_at < ?) "
    f"ORDER BY used_at LIMIT ? {_UNLESS_IN_HAND}) AS oldest) AS counted WHERE freed_before < {_EXCESS}"
)
_NOTE_USE_IF_FREE = (
    "UPDATE cached_answers SET used_at = ? "
    f"WHERE key = (SELECT key FROM cached_answers WHERE key = ? {_UNLESS_IN_HAND})"
)


def lock_of(key: str) -> str:
    """It covers the key's answer and its claims."""
    return f"cache {key}"


def find(db: Connection, wanted: CacheQuery) -> CachedAnswer | None:
    query = f"{_ANSWER} AND asked_at >= ? AND answered_at >= ? AND expires_at >= ?"
    values = wanted.key, wanted.since, wanted.at - wanted.seconds, wanted.at
    row = holding(db, lock_of(wanted.key)).execute(query, values).fetchone()
    return CachedAnswer._make(row) if row else None


def claim_to_wait_for(db: Connection, wanted: CacheQuery) -> Claim | None:
    """No call waits for one on a slow tier that it did not choose."""
    query = f"{_CLAIMS} WHERE key = ? AND asked_at >= ? ORDER BY asked_at"
    rows = holding(db, lock_of(wanted.key)).execute(query, (wanted.key, wanted.since)).fetchall()
    claims = map(Claim._make, rows)
    return next(
        (c for c in claims if c.tier in (None, wanted.tier) and owners.is_alive(db, c.owner, c.id)), None
    )


def add_claim(db: Connection, claim: Claim) -> None:
    holding(db, lock_of(claim.key)).execute(insert_into("cache_claims", Claim._fields), claim)


def is_in_flight(db: Connection, claim: Claim) -> bool:
    exists = db.execute("SELECT 1 FROM cache_claims WHERE id = ?", (claim.id,)).fetchone()
    return bool(exists) and owners.is_alive(db, claim.owner, claim.id)


def end_claim(db: Connection, id: str) -> None:
    holding(db).execute("DELETE FROM cache_claims WHERE id = ?", (id,))


def put(db: Connection, new: CachedAnswer) -> None:
    """It replaces an answer that was asked for earlier. To make room, the least recently used go."""
    own, size = holding(db, lock_of(new.key)), len(new.answer) + ROW_BYTES
    _delete(own, "key = ? AND asked_at <= ?", (new.key, new.asked_at))
    if not own.execute(f"{_PUT} ON CONFLICT DO NOTHING", (*new, new.answered_at, size)).rowcount:
        return
    _grow(db, size)
    if overlap := overlap_of(db):
        overlap.remembered("cache", partial(_make_room_at_commit, overlap))
        return
    expired = "key IN (SELECT key FROM cached_answers WHERE expires_at < ? LIMIT 16)"
    (total,) = db.execute("SELECT bytes FROM cache_size").fetchone()
    while (freed := sum(_delete(db, expired, (time.time() - _GRACE_S,)))) and total - freed > MAX_BYTES:
        total -= freed
    total -= freed
    oldest = "key = (SELECT key FROM cached_answers ORDER BY used_at LIMIT 1)"
    while total > MAX_BYTES and (freed := sum(_delete(db, oldest, ()))):
        total -= freed


def _make_room_at_commit(overlap: Overlap) -> None:
    """If a few hundred answers do not free enough, the write ends up being made alone."""
    expired_by, most = time.time() - _GRACE_S, 256
    overlap.run_at_commit(_EVICT_EXPIRED, (expired_by, most))
    overlap.run_at_commit(_EVICT_OLDEST, (MAX_BYTES, expired_by, most, MAX_BYTES))
    overlap.retry_if("SELECT 1 FROM cache_size WHERE bytes > ?", (MAX_BYTES,))


def note_use(db: Connection, key: str, at: float) -> None:
    if overlap := overlap_of(db):  # every process may be using this one answer
        overlap.remembered(f"use of {key}", partial(overlap.run_at_commit, _NOTE_USE_IF_FREE, (at, key)))
    else:
        db.execute("UPDATE cached_answers SET used_at = ? WHERE key = ?", (at, key))


def forget(db: Connection, keys: Iterable[str]) -> None:
    for key in keys:
        _delete(holding(db, lock_of(key)), "key = ?", (key,))


_OLD = "expires_at < ? OR (answered_at < ? AND workflow = coalesce(?, workflow))"


def count_old(db: Connection, before: float, workflow: str | None) -> int:
    query = f"SELECT count(*) FROM cached_answers WHERE {_OLD}"
    return int(db.execute(query, (time.time(), before, workflow)).fetchone()[0])


def delete_old(db: Connection, before: float, workflow: str | None, limit: int) -> int:
    """Delete up to `limit` answers that have expired, or were given before a time."""
    for claim in map(Claim._make, db.execute(_CLAIMS).fetchall()):
        if not owners.is_alive(db, claim.owner, claim.id):
            end_claim(db, claim.id)
    some = f"key IN (SELECT key FROM cached_answers WHERE {_OLD} LIMIT ?)"
    return len(_delete(db, some, (time.time(), before, workflow, limit)))


def _delete(db: Connection, where: str, values: Sequence[SqlValue]) -> list[int]:
    """Returns the size of each."""
    rows = db.execute(f"DELETE FROM cached_answers WHERE {where} RETURNING bytes", values).fetchall()
    if sizes := [size for (size,) in rows]:
        _grow(db, -sum(sizes))
    return sizes


def _grow(db: Connection, by: int) -> None:
    add_to_totals(db, _GROW, [(1, by)], key_size=1)
