"""The calls that a gateway turned down, counted by day. A client that keeps trying adds no rows."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import insert_into
from tuppence.store.database.overlap import holding
from tuppence.store.spending.ledger import day_of

LOCK = "refusals"
MAX_READ = 10_000

RefusalCause = Literal["budget", "attribute", "price", "busy", "request"]


class RefusedCalls(NamedTuple):
    """Those that share the first four fields."""

    app: str
    key_name: str  # empty without a key
    cause: RefusalCause
    account: str  # the key of the budget's account, if that is the cause
    number: int
    last_at: float
    message: str  # what the last was told


_KEY = "app, key_name, cause, account"
_ADD = (
    f"{insert_into('refusals', ('day', *RefusedCalls._fields))} ON CONFLICT (day, {_KEY}) DO UPDATE SET "
    "number = refusals.number + excluded.number, last_at = excluded.last_at, message = excluded.message"
)


def add(db: Connection, refused: Iterable[RefusedCalls]) -> None:
    """`refused` are of about one moment, in order."""
    holding(db, LOCK).executemany(_ADD, [(day_of(each.last_at), *each) for each in _merged(refused)])


def since(db: Connection, start: float) -> list[RefusedCalls]:
    """From that day on, the latest first."""
    columns = ", ".join(RefusedCalls._fields)
    query = f"SELECT {columns} FROM refusals WHERE day >= ? ORDER BY day DESC, last_at DESC LIMIT {MAX_READ}"
    rows = db.execute(query, (day_of(start),)).fetchall()
    return sorted(_merged(map(RefusedCalls._make, reversed(rows))), key=lambda each: -each.last_at)


def count(db: Connection, start: float) -> int:
    query = "SELECT coalesce(sum(number), 0) FROM refusals WHERE day >= ?"
    return int(db.execute(query, (day_of(start),)).fetchone()[0])


def by_account(db: Connection) -> Counter[str]:
    """An account's key names its period, so each number is for one period."""
    query = "SELECT account, sum(number) FROM refusals WHERE account <> '' GROUP BY account"
    return Counter({account: int(number) for account, number in db.execute(query)})


def forget(db: Connection, before: float, app: str | None) -> None:
    db.execute("DELETE FROM refusals WHERE last_at < ? AND app = coalesce(?, app)", (before, app))


def _merged(in_order: Iterable[RefusedCalls]) -> list[RefusedCalls]:
    found: dict[tuple[str, ...], RefusedCalls] = {}
    for each in in_order:
        earlier = found.get(each[:4])
        found[each[:4]] = each._replace(number=each.number + earlier.number) if earlier else each
    return [*found.values()]
