"""Writes that overlap on PostgreSQL. Each Store has a connection of its own, as a process has."""

import contextlib
import json
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support.commands import until
from tests.support.documents import pdf
from tests.support.flows import flow, query, write
from tests.support.gateway import PRICE, gateway
from tests.support.provider import Provider
from tests.support.spender import ALL, CENT, TEAMS, call
from tests.support.studies import command
from tuppence import File
from tuppence.gate.limits import SharedPermit
from tuppence.store import cache, files, ownership, texts
from tuppence.store.database import postgres as postgres_backend
from tuppence.store.database.overlap import MOST_LOCKS, holding, overlap_of, write_alone
from tuppence.store.database.writer import Writer
from tuppence.store.notifications import Recipient
from tuppence.store.spending import accounts, holds
from tuppence.store.spending.accounts import Account
from tuppence.store.store import Store
from tuppence.store.tracing import spans
from tuppence.workflow.definition import ModelSpec

pytestmark = pytest.mark.databases("postgres")

LONG = " ".join(f"Clause {n}." for n in range(1000))


@pytest.fixture
def stores(db):
    with contextlib.ExitStack() as stack:
        opened = [stack.enter_context(contextlib.closing(Store(db))) for _ in range(4)]
        for store in opened:
            store.write_sync(lambda tx: None)
        yield opened


@pytest.fixture
def alone(monkeypatch, stores):
    """Has the jobs of each transaction that takes the whole database."""
    begun, run = [], Writer._run

    def noting(self, db, jobs):
        if not overlap_of(db):
            begun.append([job.work for job in jobs])
        return run(self, db, jobs)

    monkeypatch.setattr(Writer, "_run", noting)
    return begun


@contextlib.contextmanager
def paused(store, work, locks=()):
    """A write that the server has all of but its end. It gives the write's future."""
    reached, go_on = threading.Event(), threading.Event()

    def job(db):
        result = work(db)
        holding(db).execute("SELECT 1").fetchall()
        reached.set()
        go_on.wait()
        return result

    written = store.writer.write(job, locks)
    try:
        assert reached.wait(60)
        yield written
    finally:
        go_on.set()
    written.result()


def taking(id, *payers):
    return lambda db: holds.take(db, call(id), payers, "me", in_a_run=False)


def overlapping(store, work, locks=()):
    return store.writer.write(work, locks).result(60)


def waits_for_a_lock(postgres):
    return until(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))


def test_a_write_in_progress_holds_up_nobody_on_its_budget_its_totals_or_its_texts(stores, alone):
    def whole_call(db, id):
        taking(id, ALL)(db)
        holds.settle(db, id, call(id))
        return texts.pack(db, id, texts.dumps(LONG))

    with paused(stores[0], partial(whole_call, id="slow")):
        packed = overlapping(stores[1], partial(whole_call, id="quick"))
        assert query("SELECT id FROM calls") == [("quick",)]
    assert query("SELECT spent, held FROM accounts") == [(2 * CENT, 0)]
    assert query("SELECT calls, cost FROM spend") == [(2, 2 * CENT)]
    assert (stores[0].read_sync(partial(texts.unpack, stored=packed)), alone) == (LONG, [])


def test_the_last_cent_goes_to_whoever_commits_first(stores, alone):
    last = Account("last", CENT)
    with paused(stores[0], taking("slow", ALL, last)) as slow:
        assert overlapping(stores[1], taking("quick", last, ALL)) is None
    assert (slow.result().account, slow.result().held, alone) == (last, CENT, [])
    assert query("SELECT id FROM holds") == [("quick",)]
    assert query("SELECT held FROM accounts") == [(CENT,), (CENT,)]


def test_room_that_a_write_frees_later_does_not_excuse_its_earlier_hold(stores):
    two = Account("two", 2 * CENT)
    overlapping(stores[0], taking("old", two))
    with paused(
        stores[0], lambda db: (taking("slow", two)(db), holds.settle(db, "old", call("old")))
    ) as slow:
        assert overlapping(stores[1], taking("quick", two)) is None
    assert slow.result()[0].account == two
    assert query("SELECT spent, held FROM accounts") == [(CENT, CENT)]


def test_two_charges_that_reach_a_warning_only_together_send_it_once(stores, alone):
    budget, to = Account("ten", 10 * CENT), [Recipient("URL", None, "", ["budget.warning"])]

    def charge(db, id, cents):
        assert not holds.take(db, call(id, cost=cents * CENT), [budget], "me", False, to)
        holds.settle(db, id, call(id, cost=cents * CENT))

    with paused(stores[0], partial(charge, id="slow", cents=4)):
        overlapping(stores[1], partial(charge, id="quick", cents=4))
        assert (query("SELECT 1 FROM notifications"), alone) == ([], [])
    alone.clear()
    overlapping(stores[1], partial(charge, id="later", cents=1))
    [(body,)] = query("SELECT body FROM notifications")
    assert (json.loads(body)["data"]["spent_usd"], alone) == (0.08, [])


def test_a_file_that_two_runs_bring_at_once_is_stored_once(stores, postgres, alone, tmp_path):
    (path := tmp_path / "terms.pdf").write_bytes(pdf("Terms"))
    add = partial(files.add, files=[File(path)])
    with paused(stores[0], partial(add, used_by="slow")):
        later = stores[1].writer.write(partial(add, used_by="quick"), ())
        waits_for_a_lock(postgres)
    later.result()
    assert query("SELECT count(*), (SELECT count(*) FROM file_uses) FROM file_pieces") == [(1, 2)]
    assert alone == []


@pytest.mark.parametrize(
    "limit", [{"concurrency": 2}, {"requests_per_minute": 2}, {"tokens_per_minute": 250}]
)
def test_the_last_of_a_model_s_limit_goes_to_whoever_commits_first(stores, alone, limit):
    spec = ModelSpec(model="openai:gpt-4o-mini", **limit)

    def admit(db, ids):
        admitted = []
        for id in ids:
            if not (permit := SharedPermit(spec, "m", 100)).is_full(db):
                taking(id)(db)
                permit.take(db, id)
                admitted.append(id)
        return admitted

    with paused(stores[0], partial(admit, ids="abc")) as slow:
        assert overlapping(stores[1], partial(admit, ids="z")) == ["z"]
    assert (slow.result(), alone) == (["a"], [])


@pytest.mark.parametrize(("first", "second"), [((), None), (None, ()), (["run"], ["run"])])
def test_a_write_waits_for_one_that_is_alone_or_has_its_lock(stores, postgres, first, second):
    with paused(stores[0], taking("first", ALL), first):
        later = stores[1].writer.write(
            lambda db: holding(db).execute("SELECT id FROM holds").fetchall(), second
        )
        waits_for_a_lock(postgres)
    assert later.result() == [("first",)]


def test_a_lock_that_is_met_half_way_is_waited_for_from_the_start(stores, postgres, alone):
    def both(db):
        holding(db, "b")
        return holding(db, "a").execute("SELECT id FROM holds").fetchall()

    with paused(stores[0], taking("first", ALL), ["a"]):
        later = stores[1].writer.write(both, ())
        waits_for_a_lock(postgres)
    assert (later.result(), alone) == ([("first",)], [])


def test_a_statement_that_says_nothing_of_locks_runs_alone_even_in_a_write_that_may_overlap(stores):
    def count_up(db):
        with contextlib.suppress(Exception):
            (seen,) = db.execute("SELECT count(*) FROM owners").fetchone()
        db.executemany("INSERT INTO owners VALUES (?, 0)", [(str(seen),)])
        return overlap_of(db)

    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda store: {overlapping(store, count_up) for _ in range(10)}, stores)
    assert (list(found), query("SELECT count(*) FROM owners")) == ([{None}] * 4, [(40,)])


def test_a_write_with_too_many_locks_goes_alone(stores):
    many = [*map(str, range(MOST_LOCKS + 1))]
    assert overlapping(stores[0], overlap_of, many[1:])
    assert not overlapping(stores[0], overlap_of, many)
    assert not overlapping(stores[0], lambda db: overlap_of(holding(db, *many)))


def test_the_server_keeps_only_so_many_plans(stores):
    def ask(db, first):
        return [holding(db).execute(f"SELECT {n}").fetchone()[0] for n in range(first, first + 200)]

    for first in range(0, 1000, 200):
        assert overlapping(stores[0], partial(ask, first=first)) == [*range(first, first + 200)]
    kept = overlapping(
        stores[0], lambda db: holding(db).execute("SELECT statement FROM pg_prepared_statements").fetchall()
    )
    assert ("SELECT 999",) in kept and len(kept) <= 300


def test_writes_of_both_kinds_keep_their_order(stores):
    chance, order = random.Random(1), []
    with paused(stores[0], lambda db: None):
        for number in range(600):
            locks = None if number > 300 and chance.random() < 0.02 else ()
            last = stores[0].writer.write(
                lambda db, n=number, locks=locks: order.append((n, locks, overlap_of(db))), locks
            )
    last.result()
    assert [number for number, _, _ in order] == list(range(600))
    assert {overlap for _, locks, overlap in order if locks is None} == {None}
    assert all(overlap for _, _, overlap in order[:300])


def test_a_lease_is_stored_with_its_first_hold_though_the_write_starts_again(stores, monkeypatch):
    monkeypatch.setattr(store := stores[0], "_next_upkeep", float("inf"))
    overlapping(store, lambda db: (store.owner.lease(db, "call"), write_alone(db)))
    assert query("SELECT id FROM owners") == [(store.owner.id,)]


def test_a_text_can_be_read_in_the_write_that_packs_it(stores):
    assert overlapping(stores[0], lambda db: texts.unpack(db, texts.pack(db, "r", texts.dumps(LONG)))) == LONG


def test_prune_leaves_a_chunk_that_a_write_in_progress_has_found(stores, postgres):
    pack = partial(texts.pack, run_id="r", document=texts.dumps(LONG))
    stores[0].write_sync(lambda db: (pack(db), db.execute("DELETE FROM chunk_uses")))
    with paused(stores[0], pack) as packed:
        pruning = stores[1].writer.write(texts.drop_unused)
        waits_for_a_lock(postgres)
    pruning.result()
    assert stores[1].read_sync(partial(texts.unpack, stored=packed.result())) == LONG


def test_traces_that_arrive_together_keep_their_own_spans(stores, alone):
    def adding(trace, id="top", parent=None):
        return lambda db: spans.add(db, [spans.SpanRecord(trace, id, parent, "app", id, 1.0, 2.0, {}, {})])

    with paused(stores[0], adding("a")):
        overlapping(stores[1], adding("b"))
    overlapping(stores[2], adding("a", "child", "top"))
    assert alone == []
    stores[3].write_sync(adding("c"))
    found = "SELECT traces.id, trace_id, spans FROM traces JOIN spans ON trace = number ORDER BY 1"
    assert query(found) == [("a", "a", 2), ("a", "a", 2), ("b", "b", 1), ("c", "c", 1)]
    assert query("SELECT traces FROM trace_days") == [(3,)]


def test_a_full_cache_drops_the_expired_and_then_the_least_used_while_writes_overlap(
    stores, alone, monkeypatch
):
    monkeypatch.setattr(cache, "MAX_BYTES", 3 * cache.ROW_BYTES)
    now = time.time()

    def putting(key, at, seconds=3600):
        return partial(cache.put, new=cache.CachedAnswer(key, "app", now + at, now + at, now + seconds, b""))

    def kept():
        return "".join(key for (key,) in query("SELECT key FROM cached_answers ORDER BY key"))

    for work in (putting("a", 1), putting("b", 2), putting("c", 3), putting("x", 4, seconds=-3600)):
        overlapping(stores[0], work)
    assert kept() == "abc"
    overlapping(stores[0], partial(cache.note_use, key="a", at=now + 5))
    with paused(stores[0], putting("d", 6)):
        overlapping(stores[1], putting("e", 7))
        assert kept() == "ace"
    assert (kept(), query("SELECT bytes FROM cache_size"), alone) == ("ade", [(cache.MAX_BYTES,)], [])


def test_a_process_that_freezes_while_it_sends_loses_its_locks(stores, db, monkeypatch):
    monkeypatch.setattr(postgres_backend, "STALL_S", 0.5)
    monkeypatch.setattr(postgres_backend, "LOCK_WAIT_S", 0.2)
    with contextlib.closing(frozen := stores[0].backend.connect()):
        stores[0].backend.begin_overlap(frozen, ()).execute("SELECT 1").fetchall()
        (wire := frozen._connection.pgconn).send_query_params(b"SELECT 1", None)
        wire.flush()
        assert stores[1].writer.write(taking("other", ALL)).result(60) is None


def test_the_usual_runs_and_calls_never_take_the_whole_database(stores, alone, tmp_path):
    """It fails when a statement that says nothing of locks is added to a write that every call makes."""
    budgets = [{"name": "all", "limit": 100, "per": "day"}, {"limit": 9, "per": "day", "each": "user"}]
    limits = {"concurrency": 2, "requests_per_minute": 1000, "tokens_per_minute": 10**7}

    def alone_after_first_use(work):
        work(0)  # a budget's first use catches up with the ledger
        alone.clear()
        for number in (1, 1, 2):
            work(number)
        return alone

    def run(number):
        result = workflow.run_sync(f"{number} {LONG}", attributes={"user": "ann"}, conversation="c")
        assert result.status == "completed"

    def chat(number):
        assert (
            served.chat(messages=[{"role": "user", "content": f"{number} {LONG}"}], user="ann").status_code
            == 200
        )
        assert (
            served.post(
                "/v1/runs", {"workflow": "test", "input": "x", "wait": True}, idempotency_key=str(time.time())
            ).json()["status"]
            == "completed"
        )

    with Provider("ok") as provider:
        models = {"default": provider.model(price=PRICE, cache="1d", **limits)}
        steps = {"id": "a"}, {"id": "b", "depends_on": "a", "for_each": ["x", "y", "z"]}
        workflow = flow(*steps, models=models, budget=1, daily_budget=10, budgets=budgets)
        assert alone_after_first_use(run) == []
        file = write(tmp_path, *steps, models=models)
        with gateway(provider, tmp_path, file, budgets=budgets, capture=True, cache="1d") as served:
            assert alone_after_first_use(chat) == []
            until(lambda: query("SELECT count(*) FROM traces") == [(4,)])
            assert alone == []
        (rows := tmp_path / "rows.jsonl").write_text("\n".join(json.dumps({"n": n}) for n in range(30)))
        alone.clear()
        command("batch", file, rows, "--out", tmp_path / "out.jsonl", "--budget", 9, "--concurrency", 1)
        assert len(alone) < 10  # to take the batch and to leave it, and none for a row


def spender(*args):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-m", "tests.support.spender", *args], **pipes)


def test_processes_that_race_for_a_budget_spend_its_last_cent_and_never_deadlock(postgres, db):
    deadlocks = "SELECT sum(deadlocks) FROM pg_stat_database"
    before = postgres.sql(deadlocks)
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(spender(name)) for name in "abcd"]
        for racer in racers:
            stack.callback(racer.kill)
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 4
        for racer in racers:
            racer.stdin.close()
        allowed = [int(racer.stdout.read()) for racer in racers]
    ours = f"SELECT 1 FROM pg_stat_activity WHERE application_name = '{db.rpartition('=')[2]}'"
    until(lambda: not postgres.sql(ours))  # a connection reports its figures as it ends
    assert postgres.sql(deadlocks) == before
    assert sum(allowed) * CENT == ALL.limit and sorted(allowed)[-2] > 0
    assert query("SELECT sum(cost), (SELECT sum(cost) FROM spend) FROM calls") == [(ALL.limit, ALL.limit)]
    *teams, everyone = (
        query("SELECT spent, held FROM accounts WHERE name = ?", a.key())[0] for a in (*TEAMS, ALL)
    )
    assert everyone == (ALL.limit, 0) and sum(spent for spent, _ in teams) == 2 * ALL.limit
    assert all(spent <= TEAMS[0].limit and not held for spent, held in teams)


def test_a_kill_in_mid_transaction_leaves_none_of_it_and_frees_its_locks(stores, postgres):
    with spender("doomed", "freeze") as doomed:
        try:
            assert doomed.stdout.readline() == "frozen\n"
            assert overlapping(stores[0], taking("other", ALL)) is None
            waiting = stores[0].writer.write(lambda db: holds.settle(db, "other", None), ["in hand"])
            waits_for_a_lock(postgres)
        finally:
            doomed.kill()
    waiting.result(60)
    assert query("SELECT id FROM holds") == [("doomed sent",)]
    overlapping(stores[1], ownership.charge_dead_holders)
    assert query("SELECT id, cost FROM calls") == [("doomed sent", CENT)]
    assert stores[1].read_sync(lambda db: accounts.balance(db, ALL))[3:] == (CENT, 0)
