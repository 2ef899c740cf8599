"""The reports that `optimize` has made."""

import time
from typing import NamedTuple

from tuppence.json_types import JsonObject
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import insert_into
from tuppence.store.texts import digest, dumps, storable


class ReportRow(NamedTuple):
    id: str
    workflow: str
    created_at: float
    body: str  # JSON


def save(db: Connection, workflow: str, body: JsonObject) -> str:
    """The same findings are kept once, under the same id."""
    text = dumps(body)
    db.execute(
        insert_into("reports", ReportRow._fields)
        + " ON CONFLICT (id) DO UPDATE SET created_at = excluded.created_at",
        (id := digest(text)[:12], storable(workflow, 1000), time.time(), text),
    )
    return id


def find(db: Connection, id: str) -> ReportRow | None:
    query = "SELECT id, workflow, created_at, body FROM reports WHERE id = ?"
    row = db.execute(query, (storable(id, 1000),)).fetchone()
    return ReportRow(*row) if row else None


def recent(db: Connection, limit: int) -> list[ReportRow]:
    query = "SELECT id, workflow, created_at, body FROM reports ORDER BY created_at DESC LIMIT ?"
    return [ReportRow(*row) for row in db.execute(query, (limit,))]
