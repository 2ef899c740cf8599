"""Holds and charges that share their statements must end as if each had had its own."""

import random

import pytest

from tuppence.store.database.overlap import overlap_of
from tuppence.store.spending import accounts, holds
from tuppence.store.spending.accounts import Account
from tuppence.store.spending.ledger import CallRow
from tuppence.store.store import open_store


def call(id, cost):
    return CallRow(id, "", "app", "step", "step", "compatible:m", 1.0, "{}", cost)


@pytest.mark.parametrize("seed", range(5))
def test_any_mix_in_one_transaction_agrees_with_plain_arithmetic(seed):
    chance, payers = random.Random(seed), [Account(f"a{n}", 400 + 300 * n) for n in range(4)]
    spent, flying, charged = dict.fromkeys(payers, 0), {}, {}

    def held(payer):
        return sum(amount for amount, paying in flying.values() if payer in paying)

    def act(db, id):
        move = chance.random()
        if move < 0.55:
            amount, paying = chance.randrange(1, 90), chance.sample(payers, 2)
            fits = all(spent[p] + held(p) + amount <= p.limit for p in paying)
            assert (holds.take(db, call(id, amount), paying, "me", in_a_run=False) is None) == fits
            if fits:
                flying[id] = amount, paying
        elif move < 0.95 and flying:
            amount, paying = flying.pop(id := chance.choice(sorted(flying)))
            cost = chance.choice([None, 0, amount // 9, amount // 9, amount // 3])
            for _ in range(chance.choice([1, 2])):
                holds.settle(db, id, None if cost is None else call(id, cost))
            spent.update({p: spent[p] + (cost or 0) for p in paying})
            charged.update({} if cost is None else {id: cost})
        elif not overlap_of(db):
            assert [b[3:] for b in accounts.balances(db, payers)] == [(spent[p], held(p)) for p in payers]

    with open_store() as store:
        for group in range(6):
            locks = () if group % 2 else None
            store.writer.write(lambda db: [act(db, f"{group} {n}") for n in range(60)], locks).result()  # noqa: B023
        assert (
            dict(store.read_sync(lambda db: db.execute("SELECT id, cost FROM calls").fetchall())) == charged
        )
        found = store.read_sync(lambda db: accounts.balances(db, payers))
        assert [b[3:] for b in found] == [(spent[p], held(p)) for p in payers]


def test_a_write_that_fails_late_fails_only_its_own_job():
    payer = Account("a", 100)
    with open_store() as store:

        def hold(id):
            return store.writer.write(lambda db: holds.take(db, call(id, 10), [payer], "me", in_a_run=False))

        writes = [hold(id) for id in ("a", "b", "a", "c")]
        assert [bool(write.exception()) for write in writes] == [False, False, True, False]
        assert store.read_sync(lambda db: accounts.balance(db, payer)).held == 30
