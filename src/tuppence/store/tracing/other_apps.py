"""Traces that cross services. Each is filed under its first span's app, and listed here for the others."""

from collections import defaultdict
from collections.abc import Iterable

from tuppence.store.database.backend import Connection, SqlValue
from tuppence.store.database.bulk import select_in


def of_traces(db: Connection, ids: list[str]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for id, app in select_in(db, "SELECT trace_id, app FROM trace_apps WHERE trace_id IN", ids):
        found[id].add(app)
    return found


def replace(db: Connection, trace_id: str, apps: Iterable[str], started_at: float) -> None:
    db.execute("DELETE FROM trace_apps WHERE trace_id = ?", (trace_id,))
    rows = [(trace_id, app, started_at) for app in apps]
    db.executemany("INSERT INTO trace_apps (trace_id, app, started_at) VALUES (?, ?, ?)", rows)


def count(db: Connection, app: str, since: float) -> int:
    query = "SELECT count(*) FROM trace_apps WHERE app = ? AND started_at >= ?"
    return int(db.execute(query, (app, since)).fetchone()[0])


def condition(db: Connection, app: str, indexed: bool = True) -> tuple[str, list[SqlValue]]:
    """Selects the rows of `traces` that an app has a part in. `|| ''` leaves the app's index unused."""
    if db.execute("SELECT 1 FROM trace_apps WHERE app = ? LIMIT 1", (app,)).fetchone():
        listed = "SELECT 1 FROM trace_apps a WHERE a.trace_id = traces.id AND a.app = ?"
        return f"(app || '' = ? OR EXISTS ({listed}))", [app, app]
    return "app = ?" if indexed else "app || '' = ?", [app]
