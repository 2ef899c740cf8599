"""Named keys. Only a key's hash is kept. Its row is never deleted, so a server never falls open again."""

import difflib
import hashlib
import re
import secrets
import time
from enum import StrEnum
from typing import Literal, NamedTuple

from tuppence.errors import UsageError
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import insert_into
from tuppence.store.texts import storable

PREFIX = "tup_"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,63}")


class KeyRole(StrEnum):
    CALL = "call"
    READ = "read"
    APPROVE = "approve"
    ADMIN = "admin"


class NamedKey(NamedTuple):
    name: str
    role: KeyRole
    hash: str = ""
    created_at: float = 0.0
    expires_at: float | None = None
    revoked_at: float | None = None

    @property
    def status(self) -> Literal["active", "expired", "revoked"]:
        if self.revoked_at is not None:
            return "revoked"
        return "expired" if self.expires_at is not None and self.expires_at <= time.time() else "active"


ADMIN = NamedKey("admin", KeyRole.ADMIN)  # TUPPENCE_API_KEY, which has no row

_SELECT = f"SELECT {', '.join(NamedKey._fields)} FROM api_keys"


def new_secret() -> str:
    return PREFIX + secrets.token_hex(24)


def hash_of(secret: bytes) -> str:
    """A secret is 192 random bits, so it needs neither a salt nor a slow hash."""
    return hashlib.sha256(secret).hexdigest()


def create(db: Connection, key: NamedKey) -> NamedKey | None:
    """Store a key. It takes the place of a revoked or expired one of its name, which is returned."""
    if key.name.startswith(PREFIX):
        raise UsageError(f"a key's name cannot start with {PREFIX}, as the keys themselves do")
    if not _NAME.fullmatch(key.name):
        raise UsageError(
            "a key's name is up to 64 of A-Z a-z 0-9 _ . @ + - and starts with a letter or digit"
        )
    if key.name.lower() == ADMIN.name:
        raise UsageError(f"{ADMIN.name} is the name of TUPPENCE_API_KEY. Choose another")
    if (earlier := find(db, key.name)) and earlier.status == "active":
        raise UsageError(f"there is a key named {key.name}. To replace it, revoke it and create it again")
    latest = revision(db)
    db.execute("DELETE FROM api_keys WHERE name = ?", (key.name,))
    db.execute(insert_into("api_keys", (*NamedKey._fields, "revision")), (*key, latest + 1))
    return earlier


def revoke(db: Connection, name: str) -> tuple[NamedKey, bool]:
    """The key as it is now, and whether this changed it."""
    if name == ADMIN.name:
        raise UsageError(f"{name} is TUPPENCE_API_KEY. To replace it, start the server with another")
    if name.startswith(PREFIX):  # not repeated, since it is a secret
        raise UsageError("give the key's name, and not the key. `tuppence keys list` has the names")
    if not (key := find(db, name)):
        close = difflib.get_close_matches(name[:80], [other.name for other in listed(db)], 1)
        hint = f"Did you mean {close[0]}?" if close else "`tuppence keys list` has the names"
        raise UsageError(f"there is no key named {name[:80]!r}. {hint}")
    if key.revoked_at is not None:
        return key, False
    change = "UPDATE api_keys SET revoked_at = ?, revision = ? WHERE name = ?"
    db.execute(change, (now := time.time(), revision(db) + 1, name))
    return key._replace(revoked_at=now), True


def still_works(db: Connection, key: NamedKey | None) -> bool:
    """Whether a key that a request came with would be taken now. None is a server that asks for none."""
    if key is None or key is ADMIN:
        return True
    return bool((now := find(db, key.name)) and now.hash == key.hash and now.status == "active")


def find(db: Connection, name: str) -> NamedKey | None:
    return next(iter(_select(db, "WHERE name = ?", storable(name, 1000))), None)


def listed(db: Connection) -> list[NamedKey]:
    return sorted(_select(db, ""))


def revision(db: Connection) -> int:
    """A number that each change raises. It is 0 until a key has been created."""
    return int(db.execute("SELECT coalesce(max(revision), 0) FROM api_keys").fetchone()[0])


def _select(db: Connection, where: str, *values: str) -> list[NamedKey]:
    rows = db.execute(f"{_SELECT} {where}", values).fetchall()
    return [NamedKey(name, KeyRole(role), *rest) for name, role, *rest in rows]
