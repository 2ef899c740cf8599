"""Each desk-N.sqlite was written by a release, and desk-N.json has what that release showed of it.

The JSON also has what was outside the store: the apps' keys, and the batch job at the provider.
"""

import contextlib
import json
import shutil
import sqlite3
import time
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from tests.released import desk
from tests.released.desk import chat, result
from tests.released.test_store import as_much_as
from tests.support import students
from tests.support.documents import carried
from tests.support.flows import query
from tests.support.jobs import Job, nothing_is_left
from tests.support.keys import bearer
from tests.support.server import serving
from tests.support.studies import command
from tuppence.gate.queueing import spec_of
from tuppence.gate.student.learner import Learner, TrainedState
from tuppence.gate.student.tally import StudentTally
from tuppence.money import to_usd
from tuppence.providers.registry import limit_key
from tuppence.store import students as stored_students
from tuppence.store.database.migrations import MIGRATIONS
from tuppence.store.spending import accounts, jobs
from tuppence.store.spending.accounts import Account
from tuppence.store.store import open_store

pytestmark = pytest.mark.databases("sqlite", "postgres")

# Their rows last only as long as a process, a call or a browser's visit. `copies` is only in a backup.
SHORT_LIVED = {
    "owners",
    "inbox",
    "permits",
    "rates",
    "pauses",
    "commits",
    "cache_claims",
    "sessions",
    "copies",
}


@pytest.fixture(params=sorted(desk.HERE.glob("desk-*.sqlite")), ids=lambda file: file.stem, autouse=True)
def kept(request, database, db, tmp_path, monkeypatch):
    """The test's store holds a release's history. The cache is as young as it was then."""
    if database == "sqlite":
        shutil.copyfile(request.param, db)
    else:
        command("copy", db, "--db", shutil.copyfile(request.param, tmp_path / "released.db"))
    [(age,)] = query("SELECT ? - max(answered_at) FROM cached_answers", time.time())
    later = ", ".join(f"{at} = {at} + {age}" for at in ("asked_at", "answered_at", "expires_at"))
    with open_store() as store:
        store.write_sync(lambda db: db.execute(f"UPDATE cached_answers SET {later}"))
    desk.write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(request.param.with_suffix(".json").read_text(encoding="utf-8"))


@pytest.fixture
def provider(kept):
    with desk.provider() as server:
        server.jobs += [Job(**job) for job in kept["jobs"]]
        yield server


def test_today_s_format_has_a_stored_row_in_every_table(tmp_path):
    tables, filled = set(), set()
    for name in ("store", "desk"):
        file = desk.HERE / f"{name}-{len(MIGRATIONS)}.sqlite"
        assert file.exists(), "run: python -m tests.released.desk"
        with contextlib.closing(sqlite3.connect(shutil.copyfile(file, tmp_path / file.name))) as db:
            tables |= {
                table for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            }
            filled |= {table for table in tables if db.execute(f"SELECT 1 FROM {table}").fetchall()}
    assert tables - filled == SHORT_LIVED


def test_the_commands_show_all_that_they_showed(kept, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: kept["at"])  # so that the budgets are in the same periods
    assert as_much_as(kept["shown"], desk.shown()) == kept["shown"]


def test_a_run_s_budget_remembers_what_the_run_has_spent():
    with open_store() as store:
        balance = store.read_sync(lambda db: accounts.balance(db, Account.of_run("invoice", None)))
    assert to_usd(balance.spent) == result("show", "invoice")["cost_usd"] > 0


def test_the_cache_answers_a_workflow(provider):
    run = result("run", "answer.yaml", "Open today?")
    assert (run["output"], run["cost_usd"], provider.requests) == ("OPEN TODAY?", 0, [])


def test_an_eval_is_compared_with_the_last(provider):
    found = result(
        "eval", "answer.yaml", "--data", "cases.csv", "--expected", "expected", "--against", "last"
    )
    assert (found["against"]["compared"], found["spent_usd"], provider.requests) == (3, 0, [])


def test_an_eval_finds_the_replies_of_earlier_ones_by_their_runs_alone(provider):
    command("prune", "--cache")
    with open_store() as store:
        store.write_sync(lambda db: db.execute("DELETE FROM evals"))
    command("eval", "answer.yaml", "--data", "cases.csv", "--expected", "expected")
    assert provider.requests == []


def test_a_batch_job_is_collected_and_not_sent_again(provider):
    provider.end()
    run = result("resume", "queued")
    assert (run["output"], run["cost_basis"], provider.sizes) == (["A", "B"], "exact", [2])
    assert provider.live == [] and nothing_is_left()


def test_a_batch_job_is_known_to_be_of_the_same_account(provider):
    """Otherwise no server would look after it."""
    [(id,)] = query("SELECT id FROM jobs")
    with open_store() as store:
        job = store.read_sync(lambda db: jobs.find(db, id))
    assert limit_key(spec_of(job)) == job.route


def test_a_value_that_waits_for_review_can_be_corrected(provider):
    assert result("approve", "invoice", "review", "--set", "total=99.9")["output"] == "Pay 99.9"
    assert provider.requests == []


def test_a_rerun_has_its_file_and_keeps_the_correction(provider):
    assert (result("rerun", "corrected", "invoices.yaml")["output"], provider.requests) == ("Pay 99.9", [])
    reworded = Path("invoices.yaml").read_text().replace("Read this", "Check this")
    Path("invoices.yaml").write_text(reworded)
    command("rerun", "invoice", "invoices.yaml", code=3)
    [asked] = provider.requests
    assert desk.SCAN in carried(asked.body)


def test_a_request_whose_time_is_up_is_decided():
    assert result("resume", "overdue")["decisions"][0]["timed_out"] is True


def test_the_messages_that_waited_for_their_address_are_sent(provider, monkeypatch):
    monkeypatch.setenv("DESK_WEBHOOK", f"{provider.url}/hook")
    command("approve", "invoice", "review")
    told = {(message["type"], message["data"]["run_id"]) for message in provider.messages}
    assert told == {("approval.waiting", "invoice"), ("approval.waiting", "corrected")}


def test_the_gateway_keeps_its_keys_budgets_cache_and_whose_each_response_is(kept, provider):
    bot, other, gone = (kept["keys"][name] for name in ("bot", "other", "gone"))
    with serving(config=Path("gateway.yaml")) as server:
        assert chat(server, gone, "Hi").status_code == 401
        assert chat(server, bot, "Hi", user="ann").status_code == 402
        assert chat(server, bot, "Hours?", "cached").json()["choices"][0]["message"]["content"] == "HOURS?"
        assert provider.requests == []
        body = {"model": "default", "input": "And?", "previous_response_id": kept["response"]}
        followed = [server.http.post("/v1/responses", json=body, headers=bearer(key)) for key in (other, bot)]
    assert [reply.status_code for reply in followed] == [403, 200]


def test_a_student_answers_from_what_it_has_learnt(provider, repeatable_students):
    texts = students.messages(20, seed=1)
    run = result("run", "sort.yaml", "--input-json", json.dumps(texts))
    assert [each["intent"] for each in run["output"]] == [*map(students.intent_of, texts)]
    assert len(provider.requests) < 10


def test_a_student_s_tally_loses_no_field():
    [(stored,)] = query("SELECT tally FROM students")
    adapter, then = TypeAdapter(StudentTally), json.loads(stored)
    assert as_much_as(then, json.loads(adapter.dump_json(adapter.validate_json(stored)))) == then


def test_a_student_s_examples_are_those_that_it_would_make_today():
    [(id,)] = query("SELECT id FROM students")
    with open_store() as store:
        trained = TrainedState.of(store.read_sync(lambda db: stored_students.classifier(db, id)))
    learner = Learner(None)
    made = (learner.read(text, trained.templates).example(0, {}, False) for text in students.messages(100))
    today = {(example.input, len(example.vector), example.words) for example in made}
    stored = query("SELECT input, length(vector), words FROM student_examples")
    assert len(stored) > 30 and set(stored) <= today
