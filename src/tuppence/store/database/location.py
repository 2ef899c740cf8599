"""Which database a path or a URL names."""

import os
import re
from pathlib import Path

from tuppence.errors import UsageError, needs_extra
from tuppence.store.database.backend import MEMORY, Backend

Location = str | os.PathLike[str] | None

# Taken for a file's path, one of these would put its password in messages and in the file's name.
_MISTYPED_URL = re.compile(
    r"\s*((host|hostaddr|port|dbname|user|password|server)\s*=|postgres(ql)?:(?!//)|[\w.-]{2,}:[^/@]*@)", re.I
)
_SAFE_OPTIONS = ("host=", "port=", "user=", "dbname=", "sslmode=", "options=")


def locate(db: Location) -> str:
    """The database that the caller means, in a form that is the same from any folder."""
    location = os.fspath(db or os.environ.get("TUPPENCE_DB") or "")
    if not location:
        return usual()
    if _MISTYPED_URL.match(location):
        raise UsageError("name a database server as postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
    if location == MEMORY or "://" in location:
        return location
    return os.path.abspath(os.path.expanduser(location))


def usual() -> str:
    """The database of a command that is told of no other."""
    from platformdirs import user_data_path

    return str(user_data_path("tuppence", appauthor=False) / "tuppence.db")


def without_secrets(url: str) -> str:
    """A database's URL that is safe to show. libpq also takes the password from PGPASSWORD."""
    scheme, _, rest = url.partition("://")
    account, _, address = rest.rpartition("@")
    address, _, query = address.partition("?")
    kept = "&".join(pair for pair in query.split("&") if pair.startswith(_SAFE_OPTIONS))
    if "?" in account:  # the @ is in an option or in the password, and it is not safe to guess which
        return "URL"
    user = account.partition(":")[0]
    return f"{scheme}://{user}{'@' * bool(user)}{address}{'?' * bool(kept)}{kept}"


def exists(db: Location) -> bool:
    """False before the first run, when opening the database would make it."""
    return "://" in (location := locate(db)) or os.path.exists(location)


def backend_for(location: str) -> Backend:
    from tuppence.store.database.sqlite import SQLite

    scheme, is_url, _ = location.partition("://")
    if not is_url:
        return SQLite(None if location == MEMORY else Path(location))
    if scheme not in ("postgresql", "postgres"):
        raise UsageError(
            f"{scheme}:// databases are not supported; give a file's path or a postgresql:// URL"
        )
    try:
        from tuppence.store.database.postgres import Postgres
    except ImportError:
        raise UsageError(needs_extra("PostgreSQL", "cluster")) from None
    return Postgres(location)
