"""The changes to holds, accounts and the ledger in one transaction, written with as few statements as can be.

Calls that start or end at the same moment share a commit. Here they share its statements too.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pydantic_core import from_json, to_json

from tuppence.store.database.backend import Connection, Cursor, SqlValue
from tuppence.store.database.bulk import Bulk, insert_into, select_in
from tuppence.store.spending import accounts, alerts, ledger
from tuppence.store.spending.accounts import Account, Balance
from tuppence.store.spending.ledger import CallRow

_HOLD = insert_into("holds", ("id", "run_id", "accounts", "worst_case", "owner", "watch"))
_CHARGE_RUN = (
    "UPDATE runs SET cost = cost + ?, estimated = estimated + ?, unpriced = unpriced + ? WHERE id = ?"
)
_COST = CallRow._fields.index("cost")


class Books:
    """A connection. Any other statement first writes what is pending, so it never sees the difference."""

    def __init__(self, db: Connection) -> None:
        self._db, self.close = db, db.close
        self._read: dict[str, tuple[int | None, int, int]] = {}  # an account's limit, spend and holds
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
        db, spent, held = Bulk(self._db), self._spent, self._held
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
                db.execute(_CHARGE_RUN, (cost, call.estimated, int(call.unpriced), call.run_id))
        accounts.add(db, [(key, spent[key], amount) for key, amount in held.items()])
        if calls:
            ledger.record(db, calls)
        if watches:
            alerts.after_charges(db, watches, lambda keys: accounts.figures(db, keys))
        for pending in (self._read, spent, held, self._taken, self._settled):
            pending.clear()
        self._in_use = False

    def _without_room(self, payers: Sequence[Account], keys: list[str], amount: int | None) -> Balance | None:
        """An account that could never pay comes before one that lacks room only because of other holds."""
        self._in_use = True
        if unread := [key for key in keys if key not in self._read]:
            self._read |= accounts.figures(self._db, unread)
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
