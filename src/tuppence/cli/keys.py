"""`tuppence keys`: the named keys that a server's clients send."""

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from tuppence.cli import options as o
from tuppence.cli.terminal import say, say_json, table, utc_time, warn
from tuppence.errors import UsageError
from tuppence.json_types import JsonObject
from tuppence.times import parse_moment

if TYPE_CHECKING:
    from tuppence.store.clients.keys import NamedKey

app = Typer(help="Create, list and revoke the keys that a server's clients send.", no_args_is_help=True)

Name = Annotated[str, Argument(metavar="NAME", help="The key's name, such as the app that uses it.")]


@app.command()
def create(
    name: Name,
    role: Annotated[
        str, Option("--role", metavar="ROLE", help="What it may do: call, read, approve or admin.")
    ] = "call",
    expires: Annotated[
        str | None, Option(metavar="WHEN", help="An age such as 30d, its last day in UTC, or a time.")
    ] = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Create a key and show it, once. A revoked or expired name gets a new key, and keeps what it had."""
    from tuppence.store.clients import keys
    from tuppence.store.store import open_store

    if role not in list(keys.KeyRole):
        raise UsageError(f"--role is one of {', '.join(keys.KeyRole)}, and {role[:40]!r} is not")
    secret, expiry = keys.new_secret(), None if expires is None else _expiry(expires)
    key = keys.NamedKey(name, keys.KeyRole(role), keys.hash_of(secret.encode()), time.time(), expiry)
    with open_store(db) as store:
        earlier = store.write_sync(lambda tx: keys.create(tx, key))
    if as_json:
        say_json({"name": name, "key": secret} | _document(key))
        return
    until = f", until {utc_time(expiry)} UTC" if expiry else ""
    warn(f"Created the key {name} with the role {role}{until}, in {store.backend.name}.")
    if earlier:
        warn(f"It keeps the runs, conversations and spending of the {earlier.status} key of that name.")
    warn("Copy it now: it cannot be shown again.")
    say(secret)


@app.command("list")
def list_keys(db: o.Db = None, as_json: o.AsJson = False) -> None:
    """List the keys, with their roles and whether they still work."""
    from tuppence.store.clients import keys
    from tuppence.store.store import open_store

    with open_store(o.existing(db)) as store:
        found = store.read_sync(keys.listed)
    if as_json:
        say_json([_document(key) for key in found])
    elif found:
        rows = [(k.name, k.role, k.status, utc_time(k.created_at), utc_time(k.expires_at)) for k in found]
        say(table(("NAME", "ROLE", "STATUS", "CREATED (UTC)", "EXPIRES (UTC)"), rows))
    else:
        say(f"There are no keys. Create one with: {o.command('keys create NAME', db)}")


@app.command()
def revoke(name: Name, db: o.Db = None, as_json: o.AsJson = False) -> None:
    """Revoke a key. Every server on the store refuses it within a second."""
    from tuppence.store.clients import keys
    from tuppence.store.store import open_store

    with open_store(o.existing(db)) as store:
        key, changed = store.write_sync(lambda tx: keys.revoke(tx, name))
    if as_json:
        say_json(_document(key))
    else:
        say(f"Revoked the key {key.name}." if changed else f"The key {key.name} was already revoked.")


def _expiry(text: str) -> float:
    if (expiry := parse_moment(text, end_of_day=True, ahead=True)) is None:
        raise UsageError(
            f"--expires takes an age such as 12h or 30d, a date (YYYY-MM-DD) or a time, not {text[:40]!r}"
        )
    if expiry <= time.time():
        raise UsageError(f"--expires {text} is in the past, so the key would never work")
    return expiry


def _document(key: "NamedKey") -> JsonObject:
    times = {"created_at": key.created_at, "expires_at": key.expires_at, "revoked_at": key.revoked_at}
    return {"name": key.name, "role": key.role, "status": key.status} | {
        name: at and datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
        for name, at in times.items()
    }
