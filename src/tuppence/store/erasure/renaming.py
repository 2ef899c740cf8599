"""A customer's calls stay in the ledger, so that totals and budgets are right, but under a random name."""

import json
import secrets
from collections.abc import Sequence

from tuppence.store.database.backend import Connection
from tuppence.store.erasure.customer import Customer
from tuppence.store.erasure.finding import LEDGERS, LedgerRow, rows_of
from tuppence.store.spending import accounts, budgets
from tuppence.store.texts import digest, dumps
from tuppence.workflow.budgets import attribute_text

_OURS = {"key", "exec"}  # attributes that Tuppence sets, and no client


class Renaming:
    def __init__(self, customer: Customer) -> None:
        self._customer, self._salt = customer, secrets.token_hex(16)
        self.alias = f"erased-{secrets.token_hex(4)}"
        self.kept_for_budgets = set[str]()  # attributes with values that no other customer has
        self._private = set[tuple[str, str]]()

    def prepare(self, db: Connection, calls: Sequence[LedgerRow]) -> None:
        """Finds the attribute values, such as an address, that are only on this customer's calls."""
        customer = self._customer
        private = {pair for text in {call.attributes for call in calls} for pair in _pairs(text)}
        private = {pair for pair in private if pair[0] not in {*_OURS, customer.attribute}}
        for table in LEDGERS if private else ():
            for _, attributes in rows_of(db, table, "id", "attributes"):
                if not customer.has(attributes):
                    private -= _pairs(attributes)
        counted = {name for use in budgets.registered(db) for name in use.budget.attributes}
        self.kept_for_budgets |= {name for name, _ in private if name in counted}
        self._private = {pair for pair in private if pair[0] not in counted}
        self._private.add((customer.attribute, customer.value))

    def calls(self, db: Connection, calls: Sequence[LedgerRow]) -> None:
        for table in LEDGERS:
            forget = ", request_hash = NULL" if table == "calls" else ""
            db.executemany(
                f"UPDATE {table} SET run_id = ?, attributes = ?{forget} WHERE id = ?",
                [(self._run_id(c), self._attributes(c.attributes), c.id) for c in calls if c.table == table],
            )

    def accounts(self, db: Connection, names: Sequence[str]) -> None:
        """One that a call holds money on is left for the next search, which will see that call."""
        for name in names:
            before_the_value = name.partition(' "')[0]
            renamed = f"{before_the_value} {dumps(self.alias)}"
            query = "DELETE FROM accounts WHERE name = ? AND held = 0 RETURNING spent"
            for (spent,) in db.execute(query, (name,)).fetchall():
                accounts.add(db, [(renamed, spent, 0)])

    def _attributes(self, attributes: str) -> str:
        given = json.loads(attributes).items()
        return dumps({k: self.alias if (k, attribute_text(v)) in self._private else v for k, v in given})

    def _run_id(self, call: LedgerRow) -> str:
        """Users choose ids such as `acme-17`."""
        named = call.in_a_run and self._customer.value.casefold() in call.run_id.casefold()
        return f"{self.alias}-{digest(self._salt + call.run_id)[:12]}" if named else call.run_id


def _pairs(attributes: str) -> set[tuple[str, str]]:
    return {(name, attribute_text(value)) for name, value in json.loads(attributes).items()}
