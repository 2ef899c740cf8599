"""Each store-N.sqlite was written by a release, and store-N.json is what that release showed of it.

Where a release also wrote postgres-N.sql, the tests on PostgreSQL start from that.
"""

import contextlib
import json
import shutil
import time

import psycopg
import pytest

from tests.released import shop
from tests.support.flows import query, stored
from tests.support.server import serving
from tests.support.studies import command
from tuppence import StoreError
from tuppence.store.database import migrations
from tuppence.store.database.migrations import MIGRATIONS
from tuppence.store.history.runs import RunRow
from tuppence.store.store import close_idle, open_store
from tuppence.testing import ScriptedModel

pytestmark = pytest.mark.databases("sqlite", "postgres")


@pytest.fixture(params=sorted(shop.HERE.glob("store-*.sqlite")), ids=lambda file: file.stem, autouse=True)
def released(request, database, db, tmp_path, monkeypatch):
    """The test's store holds a release's history."""
    file = request.param
    if database == "sqlite":
        shutil.copyfile(file, db)
    elif (dump := shop.HERE / f"{file.stem.replace('store', 'postgres')}.sql").exists():
        with psycopg.connect(db) as connection:
            connection.execute((file := dump).read_text(encoding="utf-8"))
    else:
        command("copy", db, "--db", shutil.copyfile(file, tmp_path / "released.db"))
    shop.write_files(tmp_path)
    shop.looked_up.clear()
    monkeypatch.chdir(tmp_path)
    return file


@pytest.fixture
def model():
    with ScriptedModel(shop.answer) as scripted:
        yield scripted


def as_much_as(then, now):
    """`now`, less the fields that have been added since. Sentences may be reworded."""
    if isinstance(then, dict) and isinstance(now, dict):
        kept = {key: as_much_as(then[key], value) for key, value in now.items() if key in then}
        return kept | {key: then[key] for key in kept.keys() & {"assumptions"}}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [*map(as_much_as, then, now)]
    return now


def result(*args, code=0):
    return json.loads(command(*args, "--json", code=code).stdout)


def test_today_s_format_has_a_stored_database_and_every_earlier_one_is_migrated():
    assert (shop.HERE / f"store-{len(MIGRATIONS)}.sqlite").exists(), "run: python -m tests.released.shop"
    assert query("SELECT version FROM schema_version") == [(len(MIGRATIONS),)]


def test_the_commands_show_all_that_they_showed(released, db):
    then = json.loads(released.with_suffix(".json").read_text(encoding="utf-8"))
    assert result("show", "interrupted")["cost_basis"] == "estimated"
    if released.stem.endswith("-1"):  # that release left the holds of a dead process out of its figures
        with open_store() as store:
            store.write_sync(lambda db: db.execute("DELETE FROM holds"))
    assert as_much_as(then, shop.shown(db)) == then
    assert result("show", "long")["input"] == shop.TERMS


@pytest.mark.parametrize("run", ["interrupted", "failed"])
def test_a_run_that_stopped_in_a_tool_loop_makes_only_the_call_that_it_lacks(run, model):
    resumed = result("resume", run)
    assert resumed["output"] == {"response": "3 left", "notes": ["NOTE A", "NOTE B"]}
    assert ([request.messages[-1].role for request in model.requests], shop.looked_up) == (["tool"], [])
    assert resumed["cost_basis"] == ("estimated" if run == "interrupted" else "exact")
    assert query("SELECT count(*) FROM holds WHERE run_id = ?", run) == [(0,)]


def test_parked_runs_go_on(model):
    assert (result("approve", "waiting", "review")["status"], model.requests) == ("completed", [])
    assert (result("resume", "over_budget", code=4)["status"], model.requests) == ("over_budget", [])
    assert result("resume", "over_budget", "--budget", 1, code=3)["status"] == "waiting"
    assert {request.step for request in model.requests} == {"reply"}


@pytest.mark.parametrize("run", ["completed", "long"])
def test_a_rerun_reuses_every_reply(run, model):
    again = result("rerun", run, "shop.yaml")
    assert (again["status"], again["cost_usd"], model.requests) == ("completed", 0, [])


def test_a_conversation_remembers_its_turn(model):
    command("run", "shop.yaml", "And now?", "--conversation", "c")
    assert [m.content for m in model.requests[-1].messages[1:3]] == ["My name is on the order", "3 left"]


def test_a_batch_goes_on_after_its_finished_rows(model):
    command("batch", "count.yaml", "rows.csv", "--out", "out.csv", "--limit", 4)
    assert [request.prompt for request in model.requests] == ["Count 3"]


def test_a_batch_is_known_to_be_from_format_1_until_it_runs_again(released, model):
    marked = "SELECT count(*) FROM batches WHERE version_in_format_1 = version"
    assert query(marked) == [(int(released.stem.endswith("-1")),)]
    command("batch", "count.yaml", "rows.csv", "--out", "out.csv", "--limit", 4)
    assert query(marked) == [(0,)]


def test_traces_reports_and_runs_are_served():
    with serving() as server:
        [listed] = server.http.get("/v1/traces").json()["traces"]
        trace = server.http.get(f"/v1/traces/{listed['trace_id']}").json()
        [(report,)] = query("SELECT id FROM reports")
        pages = [
            "/",
            f"/optimize/{report}",
            f"/traces/{listed['trace_id']}",
            *(f"/runs/{r}" for r in shop.RUNS),
        ]
        assert {page: server.http.get(page).status_code for page in pages} == dict.fromkeys(pages, 200)
    assert (trace["cost_usd"], [span["name"] for span in trace["spans"]]) == (0.25, ["request", "ask"])
    assert "Open today?" in str(trace["spans"][1]["content"])


@pytest.mark.parametrize("busy", ["runs SET status = 'running',", "batches SET"])
def test_no_migration_begins_under_a_process_that_is_at_work(busy, monkeypatch):
    def lease(until):
        with open_store() as store:
            store.write_sync(lambda db: db.execute("DELETE FROM owners"))
            store.write_sync(lambda db: db.execute("INSERT INTO owners VALUES (?, ?)", (other, until)))
            store.write_sync(lambda db: db.execute(f"UPDATE {busy} owner = ?", (other,)))
        close_idle()

    def upgrade():
        with monkeypatch.context() as patched:
            patched.setattr(migrations, "MIGRATIONS", [*MIGRATIONS, "CREATE TABLE later (n INTEGER)"])
            return query("SELECT count(*) FROM later")

    other = "elsewhere/ 7 1.0 0"
    lease(time.time() + 600)
    with pytest.raises(StoreError, match=r"older Tuppence is running .* process 7 on elsewhere"):
        upgrade()
    lease(time.time() - 1)
    assert upgrade() == [(0,)]


@pytest.mark.parametrize("sound", [True, False])
def test_the_next_migration_is_applied_whole_or_not_at_all(sound, monkeypatch):
    later = "ALTER TABLE runs ADD COLUMN later TEXT; " + (
        "CREATE TABLE later (n INTEGER)" if sound else "OOPS"
    )
    close_idle()
    with monkeypatch.context() as patched:
        patched.setattr(migrations, "MIGRATIONS", [*MIGRATIONS, later])
        with contextlib.nullcontext() if sound else pytest.raises(StoreError):
            assert query("SELECT status, later FROM runs WHERE id = 'waiting'") == [("waiting", None)]
        close_idle()
    if sound:
        with pytest.raises(StoreError, match="written by a newer Tuppence"):
            query("SELECT 1")
    else:
        assert len(query("SELECT * FROM runs")[0]) == len(RunRow._fields)


@pytest.mark.parametrize(
    ("run", "args", "code"),
    [
        ("completed", ["Any rye?"], 0),
        ("waiting", ["A refund, please"], 3),
        ("over_budget", ["A refund?", "--budget", 0.002], 4),
    ],
)
def test_today_s_events_have_the_fields_that_a_release_gave(model, run, args, code):
    def fields(run_id):
        return {(event.type, name) for event in stored(run_id).events for name in event.data}

    command("run", "shop.yaml", *args, "--run-id", "today", code=code)
    assert fields(run) <= fields("today")
