"""A hash of all that a database holds. A copy keeps it, which shows later whether the copy has changed."""

import hashlib
import time

from tuppence.store.database.backend import Backend, Connection

_ABOUT_THE_DATABASE = {"schema_version", "commits", "copies", "sessions"}


def history_tables(backend: Backend, db: Connection) -> list[str]:
    return sorted(backend.tables(db) - _ABOUT_THE_DATABASE)


def fingerprint(backend: Backend, db: Connection) -> str:
    """The same for the same rows in any order."""
    tables = history_tables(backend, db)
    rows = (ascii((table, *row)).encode() for table in tables for row in backend.scan(db, table))
    return f"{sum(int.from_bytes(hashlib.sha256(row).digest()) for row in rows):x}"


def as_copied(db: Connection) -> str | None:
    """The fingerprint that the database had when it was last copied into, if it ever was."""
    row = db.execute("SELECT content FROM copies").fetchone()
    return str(row[0]) if row else None


def note_copied(db: Connection, content: str) -> None:
    db.execute("DELETE FROM copies")
    db.execute("INSERT INTO copies (content, at) VALUES (?, ?)", (content, time.time()))
