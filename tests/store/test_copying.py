import random

import pytest

from tests.support.commands import tuppence, tuppence_json
from tests.support.flows import flow, query, stored
from tests.support.postgres import PASSWORD
from tests.support.studies import command
from tuppence import Tracer, UsageError
from tuppence.errors import StoreError
from tuppence.store import copying
from tuppence.store.database import migrations
from tuppence.store.store import close_idle, open_store
from tuppence.testing import ScriptedModel

pytestmark = pytest.mark.databases("sqlite", "postgres")

TEXT = "a\0b " + random.Random(0).randbytes(20_000).hex()
WAITS = flow(
    {"id": "a"}, {"id": "ok", "depends_on": "a", "approval": "?"}, models={"default": "openai:gpt-6-luna"}
)


def run(db, run_id):
    with ScriptedModel(lambda request: request.prompt):
        return WAITS.run_sync(TEXT, db=db, run_id=run_id, conversation=run_id, budget=1)


def copy(source, target):
    with open_store(source) as origin, open_store(target) as destination:
        return copying.copy(origin, destination)


def run_ids(db):
    return [id for (id,) in query("SELECT id FROM runs ORDER BY id", db=db)]


@pytest.fixture
def old(tmp_path):
    return str(tmp_path / "old.db")


def test_a_history_is_copied_whole_and_its_runs_go_on_there(old, db):
    before = run(old, "r")
    tracer = Tracer("app", db=old)
    with tracer.trace("step") as span:
        span.record_cost(provider="openai", model="gpt-6-luna", input_tokens=120, output_tokens=9)
    tracer.shutdown()
    said = tuppence("copy", db, "--db", old).stdout
    assert "Copied 1 run, 2 calls and 1 trace" in said and PASSWORD not in said
    assert stored("r").result() == before
    assert tuppence_json("costs") == tuppence_json("costs", "--db", old)
    assert tuppence_json("approve", "r", "ok")["status"] == "completed"
    assert (copy(old, db), stored("r").row.status, stored("r", old).row.status) == (
        None,
        "completed",
        "waiting",
    )


def test_a_table_of_a_later_version_is_copied_too_and_so_is_the_way_back(old, db, tmp_path, monkeypatch):
    later = "CREATE TABLE later (name TEXT, size {float}, data {bytes})"
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, later])
    rows = [(f"a\0{n}\1", n / 3, bytes([n % 256])) for n in range(1500)]
    with open_store(old) as store:
        store.write_sync(lambda tx: tx.executemany("INSERT INTO later VALUES (?, ?, ?)", rows))
    assert copy(old, db)["later"] == copy(db, back := tmp_path / "back.db")["later"] == 1500
    assert query("SELECT * FROM later ORDER BY size", db=back) == rows


def test_a_copy_that_nobody_has_used_is_brought_up_to_date(old, db):
    for run_id in ("a", "b"):
        run(old, run_id)
        copy(old, db)
    assert (run_ids(db), query("SELECT sum(calls) FROM spend")) == (["a", "b"], [(2,)])


@pytest.mark.parametrize("case", ["its own", "both grew", "another's copy"])
def test_two_histories_are_never_mixed(old, db, tmp_path, case):
    run(old, "a")
    if case == "another's copy":
        run(other := tmp_path / "other.db", "z")
        copy(other, db)
    else:
        if case == "both grew":
            copy(old, db)
        run(db, "z")
    run(old, "b")
    before = run_ids(db)
    with pytest.raises(UsageError, match="never merged"):
        copy(old, db)
    assert run_ids(db) == before


def test_a_target_that_is_no_database_is_not_blamed_on_the_flag_of_the_source(old, tmp_path):
    run(old, "a")
    (target := tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with pytest.raises(StoreError, match=r"notes\.txt: it is not a SQLite database\. Name another file$"):
        copy(old, target)


def test_a_history_with_a_run_in_progress_is_refused(old, db):
    result = flow({"id": "a", "call": lambda ctx: copy(old, db)}).run_sync(db=old)
    assert ("is being executed" in result.error, run_ids(db)) == (True, [])


def test_a_backup_can_still_be_renewed_after_a_migration_has_changed_its_rows(old, db, monkeypatch):
    run(old, "first")
    copy(old, db)
    close_idle()
    monkeypatch.setattr(
        migrations, "MIGRATIONS", [*migrations.MIGRATIONS, "ALTER TABLE runs ADD COLUMN x TEXT"]
    )
    assert copy(old, db) is None
    run(old, "second")
    copy(old, db)
    assert run_ids(db) == ["first", "second"]


def test_a_backup_is_renewed_after_a_prune(old, db):
    run(old, "paid")
    flow({"id": "a", "value": 1}).run_sync(db=old, run_id="free")
    with ScriptedModel("no"):
        assert WAITS.run_sync(TEXT, db=old, run_id="refused", budget=1e-9).status == "over_budget"
    tracer = Tracer("app", db=old)
    with tracer.trace("step"):
        pass
    tracer.shutdown()
    for run_id in ("second", "third"):
        copy(old, db)
        command("prune", "--older-than", "0s", "--unfinished", "--db", old)
        run(old, run_id)
        copy(old, db)
        assert (run_ids(db), query("SELECT id FROM traces")) == ([run_id], [])


@pytest.mark.parametrize("lost", ["calls", "runs"])
def test_a_pruned_store_does_not_replace_the_backup_of_another(old, db, tmp_path, lost):
    other = tmp_path / "other.db"
    run(other, "z") if lost == "calls" else flow({"id": "a", "value": 1}, id="x").run_sync(db=other)
    copy(other, db)
    run(old, "a")
    command("prune", "--older-than", "0s", "--unfinished", "--db", old)
    with pytest.raises(UsageError, match=f"has {lost} that the source never had"):
        copy(old, db)
