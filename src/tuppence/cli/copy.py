"""`tuppence copy`."""

from typing import Annotated

from typer import Argument

from tuppence.cli import options as o
from tuppence.cli.terminal import counted, say, say_json


def copy(
    target: Annotated[
        str, Argument(metavar="TARGET", help="An empty database: a postgresql:// URL or a file's path.")
    ],
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Copy the store's whole history into another database. The store is left as it is."""
    from tuppence.errors import UsageError
    from tuppence.store import copying
    from tuppence.store.store import open_store

    if not target.strip():  # an unset variable; it would mean the default store
        raise UsageError("TARGET is empty. Name the database to copy into")
    with open_store(o.existing(db)) as source, open_store(target) as destination:
        rows = copying.copy(source, destination)
    origin, name = source.backend.name, destination.backend.name
    if as_json:
        say_json({"source": origin, "target": name, "copied": rows is not None, "rows": rows or {}})
    elif rows is None:
        say(f"{name} already has this history.")
    else:
        run_count, calls, traces = (counted(rows[f"{noun}s"], noun) for noun in ("run", "call", "trace"))
        say(f"Copied {run_count}, {calls} and {traces} from {origin} to {name}.")
