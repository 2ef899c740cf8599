"""How many runs and traces have been pruned. Their calls stay in the ledger, so averages still count them."""

from collections import Counter

from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import adding
from tuppence.store.spending.ledger import day_of

_ADD = adding("pruned", ("workflow", "kind", "day", "number"), key_size=3)


def note(db: Connection, workflow: str, kind: str, started_at: float) -> None:
    db.execute(_ADD, (workflow, kind, day_of(started_at), 1))


def count(db: Connection, workflow: str, kind: str, since: float) -> int:
    query = "SELECT coalesce(sum(number), 0) FROM pruned WHERE workflow = ? AND kind = ? AND day >= ?"
    return int(db.execute(query, (workflow, kind, day_of(since))).fetchone()[0])


def by_day(db: Connection) -> Counter[tuple[str, str]]:
    """Of every kind, by workflow and day."""
    rows = db.execute("SELECT workflow, day, sum(number) FROM pruned GROUP BY workflow, day").fetchall()
    return Counter({(workflow, day): int(number) for workflow, day, number in rows})
