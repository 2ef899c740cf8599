"""The changes to holds, accounts and the ledger in one transaction, written with as few statements as can be.

Calls that start or end at the same moment share a commit. Here they share its statements too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from pydantic_core import from_json, to_json

from tuppence.store.database.backend import Connection, Cursor, SqlValue
from tuppence.store.database.bulk import Bulk, insert_into, select_in
from tuppence.store.database.overlap import MustWriteAlone, Overlap, holding_run
from tuppence.store.spending import accounts, alerts, ledger
from tuppence.store.spending.accounts import Account, Balance
from tuppence.store.spending.ledger import CallRow

_HOLD = insert_into("holds", ("id", "run_id", "accounts", "worst_case", "owner", "watch"))
_CHARGE_RUN = (
    "UPDATE runs SET cost = cost + ?, estimated = estimated + ?, unpriced = unpriced + ? WHERE id = ?"
)
_COST = CallRow._fields.index("cost")

_Figures = tuple[int | None, int, int]  # an account's limit, spend and holds


class BufferedAccounts:
    """A connection. Any other statement first writes what is pending, so it never sees the difference."""

    overlap: Overlap | None = None

    def __init__(self, db: Connection) -> None:
        self._db, self.close = db, db.close
        self._read: dict[str, _Figures] = {}
        self._spent, self._held = defaultdict[str, int](int), defaultdict[str, int](int)  # to be added
        self._taken: list[tuple[str | None, ...]] = []
        self._settled: dict[str, CallRow | None] = {}
        self._in_use = False

    def execute(self, sql: str, values: Sequence[SqlValue] = (), /) -> Cursor:
        if self._in_use:
            self.flush()
        return self._db.execute(sql, values)

    def executemany(self, sql: str, rows: Iterable[Sequence[SqlValue]], /) -> object:
        if self._in_use:
            self.flush()
        return self._db.executemany(sql, rows)

    def take(
        self,
        worst_case: CallRow,
        payers: Sequence[Account],
        owner: str,
        run_id: str,
        watch: str | None = None,
    ) -> Balance | None:
        if worst_case.id in self._settled:
            self.flush()
        amount, keys = worst_case.cost, [payer.key(worst_case.started_at) for payer in payers]
        full = self._without_room(payers, keys, amount) if amount != 0 else None
        if full and self._settled:  # they may make room
            self.flush()
            full = self._without_room(payers, keys, amount)
        if full:
            return full
        # Even with nothing to hold, since a provider may state a cost for a call that is listed as free.
        keys, self._in_use = list(dict.fromkeys(keys)), True
        for key in keys if amount else ():
            self._held[key] += amount or 0
        self._taken.append(
            (worst_case.id, run_id, to_json(keys).decode(), to_json(worst_case).decode(), owner, watch)
        )
        return None

    def settle(self, call_id: str, call: CallRow | None) -> None:
        self._in_use = True
        self._settled.setdefault(call_id, call)

    def flush(self) -> None:
        if not self._in_use:
            return
        db, spent, held, self._in_use = Bulk(self._db), self._spent, self._held, False
        db.executemany(_HOLD, self._taken)
        calls, watches, columns = [], set(), "RETURNING id, accounts, run_id, worst_case, watch"
        released = select_in(db, "DELETE FROM holds WHERE id IN", [*self._settled], columns)
        for id, payers, run_id, worst_case, watch in released:
            call, amount = self._settled[id], from_json(worst_case)[_COST] or 0
            cost = (call and call.cost) or 0
            for key in from_json(payers) if cost or amount else ():
                spent[key] += cost
                held[key] -= amount
            if watch and cost:
                watches.add(watch)
            if call:
                calls.append(call)
            if call and run_id:
                charge = cost, call.estimated, int(call.unpriced), call.run_id
                holding_run(db, call.run_id).execute(_CHARGE_RUN, charge)
        self._add([(key, spent[key], amount) for key, amount in held.items()])
        if calls:
            ledger.record(db, calls)
        if watches:
            alerts.after_charges(db, watches, self._figures)
        for pending in (self._read, spent, held, self._taken, self._settled):
            pending.clear()

    def _add(self, amounts: list[tuple[str, int, int]]) -> None:
        accounts.add(self._db, amounts)

    def _figures(self, keys: list[str]) -> dict[str, _Figures]:
        return accounts.figures(self._db, keys)

    def _without_room(self, payers: Sequence[Account], keys: list[str], amount: int | None) -> Balance | None:
        """An account that could never pay comes before one that lacks room only because of other holds."""
        self._in_use = True
        if unread := [key for key in keys if key not in self._read]:
            self._read |= self._figures(unread)
        crowded = None
        for payer, key in zip(payers, keys, strict=True):
            stored_limit, spent, held = self._read[key]
            if (limit := stored_limit if payer.limit is None else payer.limit) is None:
                continue
            held += self._held.get(key, 0)
            if amount is None or spent + amount > limit:
                return Balance(payer, key, limit, spent, held)
            if spent + held + amount > limit:
                crowded = crowded or Balance(payer, key, limit, spent, held)
        return crowded


class OverlappingBooks(BufferedAccounts):
    """It decides on figures that it reads without a lock, and the commit checks that they left enough room.

    As the jobs' connection, it also turns away any statement that has not said why it may overlap.
    """

    overlap: Overlap

    def __init__(self, overlap: Overlap) -> None:
        super().__init__(overlap)
        self.overlap, overlap.flush, overlap.before_commit = overlap, self.flush, self._check_room
        self._stored: dict[str, _Figures] = {}
        self._more_spent, self._more_held = Counter[str](), Counter[str]()  # these wait for the commit
        # For each account, the least room left after any of our holds. Other processes may take that much.
        self._room: dict[str, int] = {}

    def execute(self, sql: str, values: Sequence[SqlValue] = (), /) -> Cursor:
        raise MustWriteAlone

    def executemany(self, sql: str, rows: Iterable[Sequence[SqlValue]], /) -> None:
        if list(rows):
            raise MustWriteAlone

    def take(
        self,
        worst_case: CallRow,
        payers: Sequence[Account],
        owner: str,
        run_id: str,
        watch: str | None = None,
    ) -> Balance | None:
        if (full := super().take(worst_case, payers, owner, run_id, watch)) or not worst_case.cost:
            return full
        for payer in payers:
            stored_limit, spent, held = self._read[key := payer.key(worst_case.started_at)]
            if (limit := stored_limit if payer.limit is None else payer.limit) is not None:
                room = limit - spent - held - self._held[key]
                self._room[key] = min(room, self._room.get(key, room))
        return None

    def _add(self, amounts: list[tuple[str, int, int]]) -> None:
        super()._add(amounts)
        for key, spent, held in amounts:
            self._more_spent[key] += spent
            self._more_held[key] += held

    def _figures(self, keys: list[str]) -> dict[str, _Figures]:
        self._stored |= super()._figures([key for key in keys if key not in self._stored])
        return {key: self._with_own_changes(key) for key in keys}

    def _with_own_changes(self, key: str) -> _Figures:
        limit, spent, held = self._stored[key]
        return limit, spent + self._more_spent[key], held + self._more_held[key]

    def _check_room(self) -> None:
        for key, room in self._room.items():
            _, spent, held = self._with_own_changes(key)
            most = min(spent + held + room, 2**63 - 1)
            self.overlap.retry_if("SELECT 1 FROM accounts WHERE name = ? AND spent + held > ?", (key, most))


def books_on(db: Connection) -> BufferedAccounts:
    return OverlappingBooks(db) if isinstance(db, Overlap) else BufferedAccounts(db)
