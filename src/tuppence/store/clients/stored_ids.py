"""The responses, items and conversations that a provider keeps for a gateway's clients, and whose each is.

An id can have several keys, since some servers give two replies the same one.
"""

import time
from collections.abc import Iterable

from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import insert_into, select_in
from tuppence.store.database.overlap import insert_if_absent
from tuppence.store.texts import digest

KEPT_S = 31 * 86_400  # a provider keeps a response for 30 days, and a conversation until it is deleted
_NO_KEY = ""

Size = tuple[str, int, int]  # a model, and the input and output tokens that a reply stands for on it

_COLUMNS = ("hash", "key_name", "expires_at", "model", "input_tokens", "output_tokens")
_ADD = f"{insert_into('stored_ids', _COLUMNS)} ON CONFLICT DO NOTHING"


def add(
    db: Connection,
    ids: Iterable[str],
    key_name: str | None,
    never_expires: bool = False,
    size: Size | None = None,
) -> None:
    rest = (key_name or _NO_KEY, None if never_expires else time.time() + KEPT_S, *(size or (None,) * 3))
    insert_if_absent(db, _ADD, [(hash, *rest) for hash in set(map(digest, ids))], key_size=2)


def size_of(db: Connection, id: str) -> Size | None:
    rows = db.execute(
        f"SELECT {', '.join(_COLUMNS[3:])} FROM stored_ids WHERE hash = ?", (digest(id),)
    ).fetchall()
    return rows[0] if len(rows) == 1 and rows[0][0] else None


def of_others(db: Connection, ids: Iterable[str], key_name: str) -> list[str]:
    """Those of the ids that are known, but not as this key's."""
    hashes = {digest(id): id for id in ids}
    rows = {*select_in(db, "SELECT hash, key_name FROM stored_ids WHERE hash IN", [*hashes])}
    return sorted({hashes[hash] for hash, owner in rows if owner != _NO_KEY and (hash, key_name) not in rows})


def forget(db: Connection, before: float) -> None:
    db.execute("DELETE FROM stored_ids WHERE expires_at < ?", (min(before + KEPT_S, time.time()),))
