"""A process that spends on shared accounts until each has no room, and prints what it was allowed.

    python -m tests.support.spender NAME [freeze]

It starts when its input ends. With `freeze` it stops for good in a transaction that has taken a hold.
"""

import random
import sys
import threading
import time
from functools import partial

from tuppence.store import texts
from tuppence.store.database.overlap import holding
from tuppence.store.spending import holds
from tuppence.store.spending.accounts import Account
from tuppence.store.spending.ledger import CallRow
from tuppence.store.store import open_store

CENT = 10_000_000
ALL, TEAMS = Account("all", 150 * CENT), [Account(f"team {n}", 70 * CENT) for n in range(5)]


def call(id, step="step", cost=CENT):
    return CallRow(id, "", "app", step, step, "compatible:m", time.time(), "{}", cost)


def spend(store, name):
    """Each write names accounts, totals, texts and locks in an order of its own."""
    chance, allowed, numbers = random.Random(name), 0, iter(range(10**6))

    def take(db, row, payers, locks):
        for lock in locks:
            holding(db, str(lock))
        return holds.take(db, row, payers, store.owner.id, in_a_run=False)

    def settle(db, row, words):
        holds.settle(db, row.id, row)
        for word in words:
            texts.pack(db, name, texts.dumps(f"{allowed} {word}" * 2000))

    while True:
        rows = [call(f"{name} {next(numbers)}", chance.choice("abcd")) for _ in range(3)]
        asking = [
            partial(
                take,
                row=row,
                payers=chance.sample([ALL, *chance.sample(TEAMS, 2)], 3),
                locks=chance.sample(range(40), 2),
            )
            for row in rows
        ]
        refusals = [written.result() for written in [store.writer.write(ask, ()) for ask in asking]]
        taken = [row for row, refusal in zip(rows, refusals, strict=True) if not refusal]
        ends = [
            store.writer.write(partial(settle, row=row, words=chance.sample("xyz", 3)), ()) for row in taken
        ]
        allowed += len([end.result() for end in ends])
        if any(refusal and refusal.account == ALL and refusal.spent == ALL.limit for refusal in refusals):
            return allowed


def freeze(store, name):
    def take(db, id):
        store.owner.lease(db, id)
        assert not holds.take(db, call(id), [ALL], store.owner.id, in_a_run=False)

    def half_done(db):
        holds.settle(db, f"{name} sent", call(f"{name} sent", cost=1))
        take(db, f"{name} unsent")
        holding(db).execute("SELECT 1").fetchall()
        print("frozen", flush=True)
        threading.Event().wait()

    store.writer.write(partial(take, id=f"{name} sent"), ()).result()
    store.writer.write(half_done, ["in hand"]).result()


if __name__ == "__main__":
    with open_store() as store:
        store.write_sync(lambda db: None)
        if sys.argv[2:]:
            freeze(store, sys.argv[1])
        print("ready", flush=True)
        sys.stdin.read()
        print(spend(store, sys.argv[1]))
