"""Accounts. An account is whatever a budget can cap, such as a run, a workflow's day or a batch."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import adding, select_in
from tuppence.store.database.overlap import add_to_totals
from tuppence.store.spending.ledger import day_of

DAY_S = 86_400
_ADD = adding("accounts", ("name", "spent", "held"))


class AccountKind(StrEnum):
    RUN = "run"  # a run, or a workflow that is nested in it
    WORKFLOW = "workflow"  # all the runs of a workflow
    POOL = "pool"  # the runs of a batch, of an eval, or of one use of the optimiser
    BUDGET = "budget"  # an entry of `budgets`, or one value of its `each`
    NAMED = "named"  # whichever calls name it


class Period(StrEnum):
    """How often an account starts again from nothing. Days are UTC dates, and weeks start on Monday."""

    TOTAL = "total"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"

    def start(self, at: float) -> float:
        """When the period that `at` falls in began."""
        return _bounds(self, int(at // DAY_S))[0]

    def resets_at(self, at: float) -> float | None:
        return _bounds(self, int(at // DAY_S))[1]

    def label(self, at: float) -> str:
        """Names the period that `at` falls in. The labels of one kind of period sort by time."""
        return _label(self, int(at // DAY_S))


@lru_cache(maxsize=64)
def _label(period: Period, day: int) -> str:
    return "total" if period is Period.TOTAL else f"{period} {day_of(_bounds(period, day)[0])}"


@lru_cache(maxsize=64)
def _bounds(period: Period, day: int) -> tuple[float, float | None]:
    if period is Period.TOTAL:
        return 0, None
    today = datetime.fromtimestamp(day * DAY_S, UTC)
    if period is Period.MONTH:
        following = datetime(today.year + today.month // 12, today.month % 12 + 1, 1, tzinfo=UTC)
        return today.replace(day=1).timestamp(), following.timestamp()
    first, days = (day - today.weekday(), 7) if period is Period.WEEK else (day, 1)
    return first * DAY_S, (first + days) * DAY_S


class Account(NamedTuple):
    """Spend is stored under the account's name and not its limit, so a change of limit loses nothing."""

    name: str
    limit: int | None = None  # in nano-dollars. Without one, any limit that `set_limit` stored applies
    period: Period = Period.TOTAL
    kind: AccountKind = AccountKind.NAMED
    called: str = ""  # in messages, as in "the monthly budget 'company'"
    selective: bool = False  # it pays only for calls with certain attributes

    @classmethod
    def of_run(cls, run_id: str, limit: int | None = None, path: str = "") -> "Account":
        return cls(f"{run_id} {path}", limit, Period.TOTAL, AccountKind.RUN)

    @classmethod
    def of_workflow(cls, workflow: str, daily_limit: int | None = None) -> "Account":
        return cls(workflow, daily_limit, Period.DAY, AccountKind.WORKFLOW)

    @classmethod
    def of_pool(cls, pool: str) -> "Account":
        return cls(pool, None, Period.TOTAL, AccountKind.POOL)

    def key(self, at: float = 0) -> str:
        """Its row in `accounts`, for the period that `at` falls in. Stored rows fix these forms."""
        period = self.period.label(at)
        if self.kind is AccountKind.WORKFLOW:
            return f"{period} {self.name}"
        if self.kind in (AccountKind.NAMED, AccountKind.BUDGET) or self.period is not Period.TOTAL:
            return f"{self.kind} {period} {self.name}"
        return f"{self.kind} {self.name}"


class Balance(NamedTuple):
    """An account in one period."""

    account: Account
    key: str
    limit: int | None
    spent: int
    held: int


def merged(accounts: Iterable[Account]) -> tuple[Account, ...]:
    """Each account once, with the lowest of its limits."""
    found: dict[Account, Account] = {}
    for account in accounts:
        before = found.setdefault(identity := account._replace(limit=None), account)
        if account.limit is not None and (before.limit is None or account.limit < before.limit):
            found[identity] = account
    return tuple(found.values())


def balances(db: Connection, accounts: Sequence[Account], at: float = 0) -> list[Balance]:
    keys = [account.key(at) for account in accounts]
    rows, found = figures(db, keys), []
    for account, key in zip(accounts, keys, strict=True):
        stored_limit, spent, held = rows[key]
        found.append(
            Balance(account, key, stored_limit if account.limit is None else account.limit, spent, held)
        )
    return found


def figures(db: Connection, keys: Sequence[str]) -> dict[str, tuple[int | None, int, int]]:
    """Each key's stored limit, spend and holds."""
    rows = select_in(db, "SELECT name, cap, spent, held FROM accounts WHERE name IN", keys)
    return dict.fromkeys(keys, (None, 0, 0)) | {row[0]: row[1:] for row in rows}


def balance(db: Connection, account: Account, at: float = 0) -> Balance:
    return balances(db, [account], at)[0]


def spent_under(db: Connection, key: str) -> int:
    (spent,) = db.execute("SELECT spent FROM accounts WHERE name = ?", (key,)).fetchone() or (0,)
    return int(spent)


def set_limit(db: Connection, account: Account, limit: int) -> None:
    """Store the limit of a total, for processes that are not told it."""
    db.execute(
        "INSERT INTO accounts (name, cap, spent, held) VALUES (?, ?, 0, 0) "
        "ON CONFLICT (name) DO UPDATE SET cap = excluded.cap",
        (account.key(), limit),
    )


def add(db: Connection, amounts: Sequence[tuple[str, int, int]]) -> None:
    """Each is a key, and what to add to its spend and to its holds."""
    add_to_totals(db, _ADD, amounts, key_size=1)


def raise_spent(db: Connection, spent: Mapping[str, int]) -> None:
    """Make each key's spend at least this much."""
    db.executemany(
        "INSERT INTO accounts (name, spent, held) VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE SET "
        "spent = excluded.spent WHERE accounts.spent < excluded.spent",
        [(key, amount, 0) for key, amount in spent.items()],
    )


def starting_with(db: Connection, prefix: str) -> list[tuple[str, int, int]]:
    """The key, spend and holds of each row whose key is `prefix`, or goes on after it and a space."""
    query = "SELECT name, spent, held FROM accounts WHERE name >= ? AND name < ?"
    return db.execute(query, (prefix, f"{prefix}!")).fetchall()


def delete_ended(db: Connection, before: float) -> None:
    """The rows of periods that had ended by a time, which no new call can be charged to."""
    kinds = [(f"{AccountKind.BUDGET} ", period) for period in Period if period is not Period.TOTAL]
    db.executemany(
        "DELETE FROM accounts WHERE name >= ? AND name < ? AND held = 0",
        [(f"{kind}{period} ", kind + period.label(before)) for kind, period in [*kinds, ("", Period.DAY)]],
    )


def delete(db: Connection, accounts: Iterable[Account]) -> None:
    db.executemany("DELETE FROM accounts WHERE name = ?", [(account.key(),) for account in accounts])


def delete_of_run(db: Connection, run_id: str) -> None:
    """A run's account, and those of the workflows nested in it, whose keys go on after the final space."""
    key = Account.of_run(run_id).key()
    db.execute("DELETE FROM accounts WHERE name >= ? AND name < ?", (key, key[:-1] + "!"))
