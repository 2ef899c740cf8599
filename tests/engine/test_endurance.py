"""Long tool loops, many retries at once, and a store that fails under a process that lives on."""

import asyncio
import sqlite3
import tracemalloc

import pytest

from tests.support.commands import until
from tests.support.flows import flow, query
from tuppence.engine.stored import StoredRun
from tuppence.errors import StoreError
from tuppence.events import CallStarted
from tuppence.store import store as stores
from tuppence.store.database.sqlite import SQLite
from tuppence.store.history import events
from tuppence.store.store import open_store

HOUR = {"max_attempts": 2, "initial_delay": "1h", "max_delay": "1h"}


def memory_to_load(turns):
    run_id = flow({"id": "a", "value": "x"}).run_sync("").run_id

    def add_turns(db):
        messages = [{"role": "tool", "content": f"{n} " * 300} for n in range(100, 100 + turns)]
        for n in range(turns):
            request = {"messages": messages[: n + 1], "max_tokens": 1}
            events.append(db, run_id, "a", CallStarted(str(n), "model", "agent", 0, request))

    with open_store() as store:
        store.write_sync(add_turns)
        tracemalloc.start()
        try:
            store.read_sync(lambda db: StoredRun.load(db, run_id))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def test_reading_a_tool_loop_takes_memory_in_proportion_to_its_length():
    assert memory_to_load(120) < 5 * memory_to_load(30)


@pytest.mark.parametrize("count", [499, 500, 501, 1100])
def test_events_are_read_whole_across_pages(count):
    run_id = flow({"id": "a", "for_each": "range(600)", "value": "x"}).run_sync("").run_id
    with open_store() as store:
        read = store.read_sync(lambda db: [(e.type, e.step) for e in events.read(db, run_id, 3, count)])
    assert read == query("SELECT type, path FROM events ORDER BY seq")[3 : 3 + count]


def started_while_all_sleep(steps_of, wanted):
    """How many instances get a first attempt, when each fails and then sleeps for an hour."""
    started = []

    async def failing(ctx):
        started.append(None)
        raise ValueError("not yet")

    async def main():
        running = asyncio.create_task(flow(*steps_of(failing), concurrency=4).run(""))
        asleep = "SELECT count(*) FROM events WHERE type = 'attempt_failed'"
        try:
            await asyncio.to_thread(until, lambda: query(asleep)[0][0] >= wanted)
            await asyncio.sleep(0.1)
        finally:
            running.cancel()
            await asyncio.wait([running])

    asyncio.run(main())
    return len(started)


def test_steps_that_sleep_before_a_retry_hold_up_no_others():
    def steps(call):
        return ({"id": f"s{n}", "call": call, "retry_policy": HOUR} for n in range(300))

    assert started_while_all_sleep(steps, 300) == 300


def test_nor_do_groups_whose_steps_sleep():
    def steps(call):
        inner = {"id": "a", "call": call, "retry_policy": HOUR}
        return [*({"id": f"g{n}", "steps": [inner]} for n in range(300)), inner]

    assert started_while_all_sleep(steps, 301) == 301


@pytest.mark.parametrize(("keys", "started"), [({}, 50), ({"concurrency": 2}, 2)])
def test_nor_do_items_unless_their_step_limits_them(keys, started):
    def steps(call):
        return [{"id": "a", "for_each": "range(50)", "call": call, "retry_policy": HOUR, **keys}]

    assert started_while_all_sleep(steps, started) == started


@pytest.mark.databases("sqlite")
def test_a_run_that_a_store_error_ended_is_marked_once_the_store_works(monkeypatch):
    refusals = []

    def refusing(self, db):
        refusals.append(None)
        error = sqlite3.OperationalError("database or disk is full")
        error.sqlite_errorname = "SQLITE_FULL"
        raise error

    monkeypatch.setattr(stores, "RETRY_S", 0.01)
    with monkeypatch.context() as disk:
        with pytest.raises(StoreError, match="the disk is full"):
            flow({"id": "a", "call": lambda ctx: disk.setattr(SQLite, "begin_write", refusing)}).run_sync("")
        seen = len(refusals)
        until(lambda: len(refusals) > seen + 1)
    # The row itself, since to any other process this one is alive.
    until(lambda: query("SELECT status, owner FROM runs") == [("interrupted", None)])
