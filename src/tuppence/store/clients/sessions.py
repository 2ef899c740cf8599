"""The browsers that have signed in. Neither a key nor a browser's token is kept, only their hashes."""

import time
from typing import NamedTuple

from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import insert_into


class SessionRow(NamedTuple):
    hash: str  # of its token
    key_name: str
    proof: str  # ties it to the key as it was, so that it ends when the key is replaced
    expires_at: float


def create(db: Connection, row: SessionRow) -> None:
    forget_expired(db)
    db.execute(insert_into("sessions", SessionRow._fields), row)


def find(db: Connection, hash: str) -> SessionRow | None:
    query = f"SELECT {', '.join(SessionRow._fields)} FROM sessions WHERE hash = ? AND expires_at > ?"
    return SessionRow(*row) if (row := db.execute(query, (hash, time.time())).fetchone()) else None


def delete(db: Connection, hashes: list[str]) -> None:
    db.executemany("DELETE FROM sessions WHERE hash = ?", [(hash,) for hash in hashes])


def forget_expired(db: Connection) -> None:
    db.execute("DELETE FROM sessions WHERE expires_at <= ?", (time.time(),))
