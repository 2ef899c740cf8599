import asyncio
import random
import sys
import threading
import time

import pytest

from tests.support.commands import until
from tests.support.flows import flow, query, stored
from tuppence import StoreError
from tuppence.engine.run import Run
from tuppence.store import journal, ownership, pruning
from tuppence.store.database import owners
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel


def prune_all():
    with open_store() as store:
        rows = store.read_sync(lambda db: pruning.prunable(db, time.time(), None, False))
        return pruning.prune(store, rows, time.time(), None)


@pytest.mark.parametrize(
    "text", ["a\0b", "\ud800 alone", "中文 🙂\r\n", "@packed?", "'); DROP TABLE runs; --", "%s ? %"]
)
@pytest.mark.parametrize("times", [1, 3000])
def test_any_text_comes_back_unchanged(text, times):
    text *= times
    with ScriptedModel(lambda request: request.prompt, steps={"b": ValueError(text)}):
        result = flow({"id": "a"}, {"id": "b"}).run_sync(
            text, attributes={"label": text[:20]}, conversation="c"
        )
    again = stored(result.run_id)
    assert again.progress.created.input == again.result().steps["a"].output == text
    assert again.result() == result


def test_a_column_takes_any_text_and_sorts_it_by_its_bytes():
    texts = ["", "\0", "\0a", "\1", "\1\1", "\2", " b", "!", "B", "\\'", "a", "a\0", "a b", "a!", "é"]
    with open_store() as store:
        store.write_sync(lambda db: db.executemany("INSERT INTO owners VALUES (?, 0)", zip(texts[::-1])))
    assert query("SELECT id FROM owners ORDER BY id") == list(zip(texts))
    assert query("SELECT id FROM owners WHERE id = ?", "a\0") == [("a\0",)]


def test_a_job_that_fails_is_undone_and_its_group_is_not():
    def insert(name, fail=False):
        def job(db):
            db.execute("INSERT INTO owners VALUES (?, 0)", (name,))
            if fail:
                raise LookupError(name)

        return job

    with open_store() as store:
        store.writer.write(lambda db: time.sleep(0.2))  # so that the next three share a commit
        time.sleep(0.05)
        jobs = [store.writer.write(job) for job in (insert("a"), insert("b", fail=True), insert("c"))]
        assert [type(job.exception()) for job in jobs] == [type(None), LookupError, type(None)]
    assert query("SELECT id FROM owners ORDER BY id") == [("a",), ("c",)]


def test_an_owner_that_was_replaced_can_write_nothing_and_call_nothing():
    workflow = flow({"id": "a"}, {"id": "b", "depends_on": "a"})

    async def main():
        async def frozen(request):
            if len(model.requests) > 1:
                return "new"
            with open_store() as store:
                await Run(store).resume("r", force=True)
            return "old"

        with ScriptedModel(frozen) as model, pytest.raises(StoreError, match="taken over"):
            await workflow.run("x", run_id="r")
        assert [request.step for request in model.requests] == ["a", "a", "b"]

    asyncio.run(main())
    assert (stored("r").result().steps["a"].output, stored("r").events[-1].type) == ("new", "run_stopped")
    assert query("SELECT step, estimated FROM calls ORDER BY started_at") == [("a", 1), ("a", 0), ("b", 0)]


def test_a_run_that_was_taken_over_does_not_harm_those_written_with_it(monkeypatch):
    shared, write, everyone = [], journal._write, asyncio.Barrier(3)
    monkeypatch.setattr(journal, "_write", lambda some, db: shared.append(len(some)) or write(some, db))

    async def meet(ctx):
        if ctx.run_id == "b":
            with open_store() as store:
                await store.write(lambda db: ownership.evict(db, "b"))
        await everyone.wait()

    workflow = flow({"id": "meet", "call": meet}, {"id": "then", "depends_on": "meet", "value": 1})

    async def main():
        return await asyncio.gather(*(workflow.run(run_id=id) for id in "abc"), return_exceptions=True)

    a, b, c = asyncio.run(main())
    assert (max(shared), a.output, c.output, type(b)) == (3, 1, 1, journal.Evicted)
    assert (stored("a").result(), stored("b").events[-1].type) == (a, "step_started")


def test_a_groups_end_is_stored_while_another_branch_is_busy():
    def busy(ctx):
        until(lambda: query("SELECT 1 FROM events WHERE type = 'step_finished' AND path = 'group'"))

    group = {"id": "group", "steps": [{"id": "items", "for_each": [1, 2], "value": 1}]}
    assert flow({"id": "busy", "call": busy}, group).run_sync().status == "completed"


def test_an_owner_on_another_machine_lives_as_long_as_its_lease():
    with open_store() as store:
        for name, left in (("fresh", 30), ("stale", -1)):
            lease = (f"elsewhere/ 1 1.0 {name}", time.time() + left)
            store.write_sync(lambda db, lease=lease: db.execute("INSERT INTO owners VALUES (?, ?)", lease))
            assert store.read_sync(lambda db, id=lease[0]: owners.is_alive(db, id, "r")) == (left > 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names its boots")
def test_a_machine_with_the_same_name_is_still_another_machine(tmp_path, monkeypatch):
    with monkeypatch.context() as clone:
        (boot := tmp_path / "boot_id").write_text("another-boot\n")
        clone.setattr(owners, "_BOOT_ID", boot)
        twin = f"{owners._machine.__wrapped__()} {2**22 + 1} 1.0 x"  # no process here has that number
    with open_store() as store:
        store.write_sync(lambda db: db.execute("INSERT INTO owners VALUES (?, ?)", (twin, time.time() + 60)))
        assert store.read_sync(lambda db: owners.is_alive(db, twin, "r"))


def test_pruning_keeps_the_ledger_waiting_runs_and_the_texts_that_they_share():
    text = random.Random(0).randbytes(20_000).hex()
    with ScriptedModel("ok"):
        flow({"id": "a"}, models={"default": "openai:gpt-6-luna"}).run_sync(
            text, run_id="old", conversation="c"
        )
        waiting = flow({"id": "a", "approval": "?"}).run_sync(text)
        spent = query("SELECT cost FROM spend")
        assert prune_all() == 1
        assert (query("SELECT id FROM runs"), query("SELECT cost FROM spend")) == ([(waiting.run_id,)], spent)
        assert stored(waiting.run_id).progress.created.input == text
        assert (
            query("SELECT * FROM turns") == query("SELECT * FROM accounts WHERE name LIKE ?", "run %") == []
        )
        assert flow({"id": "a"}).run_sync("x", run_id="old").status == "completed"


@pytest.mark.parametrize(
    "bad",
    [
        "INSERT INTO pauses (model, until) VALUES ('first', 2)",
        "INSERT INTO pauses (model, until) VALUES ('null', NULL)",
        "INSERT INTO pauses (model, no_such_column) VALUES ('typo', 2)",
    ],
)
def test_a_statement_that_fails_takes_only_its_own_write_with_it(bad):
    def insert(name):
        return lambda db: db.execute("INSERT INTO pauses (model, until) VALUES (?, 1)", (name,)).rowcount

    busy, queued = threading.Event(), threading.Event()
    with open_store() as store:
        store.writer.write(lambda db: busy.set() or queued.wait())  # so that the next three share a commit
        busy.wait()
        works = insert("first"), lambda db: insert("undone")(db) and db.execute(bad), insert("last")
        first, failed, last = map(store.writer.write, works)
        queued.set()
        assert (first.result(), isinstance(failed.exception(), StoreError), last.result()) == (1, True, 1)
    assert query("SELECT model FROM pauses ORDER BY model") == [("first",), ("last",)]
