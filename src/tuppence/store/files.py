"""Images and PDFs, each stored once. A file is kept while it has a use, and only its users read it."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from tuppence.errors import StoreError
from tuppence.files.facts import PIECE, BadFile, FileFacts
from tuppence.files.file import File
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import Bulk, insert_into, replacing
from tuppence.store.database.overlap import holding
from tuppence.store.store import Store

if TYPE_CHECKING:
    from tuppence.files.decoder import Content

_UPLOAD = "upload "  # and the name of a key. A run's id has no space
_AT_ONCE = 32  # pieces
_FACTS = f"SELECT {', '.join(FileFacts._fields)} FROM files WHERE hash = ?"
_USE = replacing("file_uses", ("used_by", "hash", "at"), key_size=2)
_USED = (
    " AND EXISTS (SELECT 1 FROM file_uses u LEFT JOIN runs r ON r.id = u.used_by WHERE u.hash = files.hash"
)


def add(db: Connection, files: Iterable[File], used_by: str) -> None:
    for file in files:
        if not holding(db).execute(_FACTS, (hash := file._facts.hash,)).fetchone():
            _store(holding(db, f"file {hash}"), file)  # locked only now, as every run may be given one file
        _use(db, hash, used_by)


def _store(db: Connection, file: File) -> None:
    insert = f"{insert_into('files', FileFacts._fields)} ON CONFLICT DO NOTHING"
    if not db.execute(insert, file._facts).rowcount:
        return
    rows = ((file._facts.hash, number, piece) for number, piece in enumerate(file._pieces()))
    try:
        while some := list(islice(rows, _AT_ONCE)):
            Bulk(db).executemany("INSERT INTO file_pieces (hash, number, data) VALUES (?, ?, ?)", some)
    except BadFile as refusal:
        raise BadFile(f"{file.name} {refusal}") from None


def upload(db: Connection, file: File, key_name: str | None) -> None:
    add(db, [file], _UPLOAD + (key_name or ""))


def share(db: Connection, hashes: Iterable[str], run_id: str, key_name: str | None) -> None:
    """Let a new run read the stored files that its input names. A key's run gets only that key's files."""
    for hash in sorted(hashes):
        if key_name is None:
            found = holding(db).execute(_FACTS, (hash,)).fetchone()
        else:
            own = f"{_FACTS}{_USED} AND (u.used_by = ? OR r.key_name = ?))"
            if not (found := holding(db).execute(own, (hash, _UPLOAD + key_name, key_name)).fetchone()):
                raise BadFile(f"the key {key_name} has no file {hash}. Upload it to /v1/files first")
        if found:
            _use(db, hash, run_id)


def inherit(db: Connection, run_id: str, earlier: str) -> None:
    """A rerun takes results from an earlier run, and they may be files."""
    for (hash,) in holding(db).execute("SELECT hash FROM file_uses WHERE used_by = ?", (earlier,)).fetchall():
        _use(db, hash, run_id)


def of_run(db: Connection, run_id: str, hash: str) -> FileFacts | None:
    """A file that the run may read: its own, or one of another run with the same conversation and key."""
    row = db.execute(
        f"{_FACTS}{_USED} AND (u.used_by = ? OR EXISTS (SELECT 1 FROM runs own WHERE own.id = ? "
        "AND own.workflow = r.workflow AND own.conversation = r.conversation "
        "AND coalesce(own.key_name, '') = coalesce(r.key_name, ''))))",
        (hash, run_id, run_id),
    ).fetchone()
    return FileFacts(*row) if row else None


def used_by(db: Connection, run_id: str, limit: int) -> list[FileFacts]:
    """The files that a run was given or has made, the earliest first."""
    facts = ", ".join(f"f.{name}" for name in FileFacts._fields)
    query = f"SELECT {facts} FROM file_uses u JOIN files f ON f.hash = u.hash WHERE u.used_by = ?"
    return [FileFacts(*row) for row in db.execute(f"{query} ORDER BY u.at, u.hash LIMIT ?", (run_id, limit))]


def content(store: Store, facts: FileFacts) -> "Content":
    """Its methods block, and read the store a little at a time."""
    from tuppence.files.decoder import Content

    def pieces() -> Iterator[bytes]:
        count = -(-facts.size // PIECE)
        for first in range(0, count, _AT_ONCE):
            some = store.read_sync(partial(_pieces, hash=facts.hash, first=first))
            if len(some) < min(_AT_ONCE, count - first):
                raise StoreError("the database is damaged: a part of a stored file is missing")
            yield from some

    return Content(facts.hash, pieces)


def forget_run(db: Connection, run_id: str) -> None:
    db.execute("DELETE FROM file_uses WHERE used_by = ?", (run_id,))


def forget_uploads_of(db: Connection, run_id: str) -> None:
    """A run's files are then kept only by the runs that use them."""
    own = "SELECT hash FROM file_uses WHERE used_by = ?"
    db.execute(f"DELETE FROM file_uses WHERE used_by LIKE ? AND hash IN ({own})", (f"{_UPLOAD}%", run_id))


def drop_unused(db: Connection, uploaded_before: float) -> None:
    db.execute("DELETE FROM file_uses WHERE used_by LIKE ? AND at < ?", (f"{_UPLOAD}%", uploaded_before))
    unused = "SELECT hash FROM files WHERE NOT EXISTS (SELECT 1 FROM file_uses u WHERE u.hash = files.hash)"
    for table in ("file_pieces", "files"):
        db.execute(f"DELETE FROM {table} WHERE hash IN ({unused})")


def _use(db: Connection, hash: str, used_by: str) -> None:
    holding(db, f"use of {hash} by {used_by}").execute(_USE, (used_by, hash, time.time()))


def _pieces(db: Connection, hash: str, first: int) -> list[bytes]:
    query = "SELECT data FROM file_pieces WHERE hash = ? AND number >= ? ORDER BY number LIMIT ?"
    return [bytes(data) for (data,) in db.execute(query, (hash, first, _AT_ONCE)).fetchall()]
