import asyncio
import shutil
import time
from bisect import bisect_left

import pytest

from tests.support.batches import results, run_batch, write_rows
from tests.support.flows import query, write
from tests.support.provider import Answer, Provider
from tuppence.batch.batch import InProcess
from tuppence.engine.approvals.deciding import Review
from tuppence.engine.run import Run
from tuppence.errors import UsageError
from tuppence.gate import limits
from tuppence.money import dollars
from tuppence.providers.protocol import ModelError
from tuppence.store import pruning
from tuppence.store.history import batches, runs
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel

ASK = {"id": "ask", "input": "{{.input.text}}"}
MODEL = {"model": "local:tiny", "price": {"input": 1000, "output": 1000}, "max_tokens": 5}
TEXTS = [f"row {number}" for number in range(6)]


def workflow(folder, *steps, model=None, **keys):
    return write(folder, *steps or [ASK], models={"default": MODEL | (model or {})}, **keys)


class Echo(ScriptedModel):
    def __init__(self):
        self.failing = lambda prompt: False
        super().__init__(lambda asked: ModelError("no") if self.failing(asked.prompt) else asked.prompt)

    def asked(self):
        """The prompts since the last look."""
        prompts, self.requests = sorted(request.prompt for request in self.requests), []
        return prompts


@pytest.fixture
def model():
    with Echo() as echo:
        yield echo


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "job").mkdir()
    workflow(path)
    write_rows(path, TEXTS)
    return path


@pytest.fixture
def finished(folder, model):
    run_batch(folder)
    assert model.asked() == TEXTS
    return folder


def test_again_only_the_failed_step_of_the_failed_row_is_asked(folder, model):
    workflow(folder, ASK, {"id": "more", "depends_on": "ask", "input": "{{.ask}}!"})
    model.failing = lambda prompt: prompt == "row 2!"
    run_batch(folder)
    assert results(folder, "error")[1:4] == ["", "more: no", ""]
    model.asked()
    model.failing = lambda prompt: False
    tally, notes = run_batch(folder)
    assert model.asked() == ["row 2!"]
    assert results(folder, "output") == [f"{text}!" for text in TEXTS]
    assert "already done: 5 of 6" in notes
    assert tally.spent == query("SELECT sum(cost) FROM calls")[0][0]


def test_only_edited_and_new_rows_are_paid_for(finished, model):
    edited = ["new", "row 0", "row 1 edited", "row 2", "row 5", "row 4", "row 2"]
    write_rows(finished, edited)
    _, notes = run_batch(finished)
    assert model.asked() == ["new", "row 1 edited", "row 2"]
    assert results(finished, "output") == edited
    assert "1 changed, 2 new, 1 removed, another order" in notes
    assert "duplicates of an earlier row: 1" in notes


def test_a_column_that_no_prompt_reads_costs_nothing_to_add(finished, model):
    (finished / "rows.csv").write_text("note,TEXT\n" + "".join(f"x,{text}\n" for text in TEXTS))
    _, notes = run_batch(finished)
    assert (model.asked(), results(finished, "output")) == ([], TEXTS)
    assert "6 changed" in notes


def test_a_changed_workflow_pays_only_for_changed_requests(finished, model):
    workflow(finished, ASK, {"id": "more", "depends_on": "ask", "input": "{{.ask}}!"})
    _, notes = run_batch(finished)
    assert model.asked() == results(finished, "output") == [f"{text}!" for text in TEXTS]
    assert "the workflow has changed" in notes
    workflow(finished)
    run_batch(finished)
    assert (model.asked(), results(finished, "output")) == ([], TEXTS)


def test_a_broken_edit_in_between_loses_no_paid_call(finished, model):
    workflow(finished, {"id": "first", "value": "{{ 1 / 0 }}"}, ASK | {"depends_on": "first"})
    assert run_batch(finished)[0].statuses["failed"] == 6
    workflow(finished, {"id": "first", "value": "{{ 1 / 1 }}"}, ASK | {"depends_on": "first"})
    run_batch(finished)
    assert (model.asked(), results(finished, "output")) == ([], TEXTS)


def test_limits_and_the_place_of_the_files_are_no_change(finished, model, tmp_path):
    moved = finished.rename(tmp_path / "elsewhere")
    workflow(moved, ASK | {"timeout": 9}, model={"requests_per_minute": 99}, budget=3, concurrency=2)
    write_rows(moved, [*TEXTS, "one more"])
    tally, notes = run_batch(moved, out="other.xlsx", budget=5, concurrency=1)
    assert (model.asked(), tally.reused) == (["one more"], 6)
    assert "workflow has changed" not in notes
    run_batch(shutil.copytree(moved, tmp_path / "copy"))
    assert model.asked() == []


def test_another_file_or_a_fresh_start_has_a_budget_of_its_own(finished, model):
    write_rows(finished, ["row 0", "other"], "other.csv")
    assert run_batch(finished, "other.csv")[0].spent_before == 0
    assert model.asked() == ["other", "row 0"]
    assert run_batch(finished, fresh=True)[0].spent_before == 0
    run_batch(finished)
    assert model.asked() == TEXTS


def test_a_limit_does_the_first_rows_and_the_rest_follow(folder, model):
    run_batch(folder, limit=2)
    assert model.asked() == results(folder, "output") == TEXTS[:2]
    run_batch(folder)
    assert model.asked() == TEXTS[2:]


def test_the_budget_is_the_total_over_restarts_and_is_kept_when_left_out(folder, model):
    write_rows(folder, texts := [f"row {number:02}" for number in range(60)])
    first, _ = run_batch(folder, budget=0.3)
    assert first.stopped_by.status == "over_budget"
    assert 0 < first.spent <= 300_000_000
    assert results(folder, "status")[-1] == "pending"
    second, notes = run_batch(folder)
    assert second.spent == first.spent
    assert "keeps its budget of $0.30" in notes
    run_batch(folder, budget=2)
    assert model.asked() == results(folder, "output") == texts


@pytest.mark.parametrize("words", [400, 400_000], ids=["within the batch's", "over the batch's too"])
def test_a_row_over_its_own_budget_does_not_stop_the_others(folder, model, words):
    write_rows(folder, ["long " * words, *TEXTS])
    workflow(folder, budget=1)
    tally, _ = run_batch(folder, concurrency=1, budget=100)
    assert (tally.stopped_by, results(folder, "status")) == (None, ["over_budget", *["completed"] * 6])
    workflow(folder)
    assert run_batch(folder, budget=10**6)[0].statuses["completed"] == 7


def test_the_daily_budget_stops_the_batch(folder, model):
    workflow(folder, daily_budget=0.001)
    run_batch(folder, concurrency=1)
    assert results(folder, "status") == ["over_budget", *["pending"] * 5]


def test_a_budget_refuses_a_model_with_no_price(folder, model):
    write(folder, ASK, models={"default": {"model": "compatible:x", "base_url": "http://127.0.0.1:1"}})
    with pytest.raises(UsageError, match="no known price"):
        run_batch(folder, budget=1)
    assert model.asked() == []


def test_a_cause_that_fails_every_row_stops_the_batch_early(folder, model):
    write_rows(folder, [f"row {number}" for number in range(300)])
    model.failing = lambda prompt: True
    tally, _ = run_batch(folder)
    assert tally.stopped_by.error == "ask: no"
    assert len(model.asked()) <= 24
    assert len(results(folder)) == 300


def test_a_stretch_of_bad_rows_does_not(folder, model):
    write_rows(folder, [f"{'bad' if number < 40 else 'good'} {number}" for number in range(70)])
    model.failing = lambda prompt: prompt.startswith("bad")
    for asked in (70, 40):
        tally, _ = run_batch(folder)
        assert (tally.stopped_by, +tally.statuses) == (None, {"failed": 40, "completed": 30})
        assert len(model.asked()) == asked


def test_an_approval_is_not_carried_over_to_an_edited_row(folder):
    workflow(folder, {"id": "ok", "approval": "Send it?"})
    write_rows(folder, ["pay 1"])
    run_batch(folder)
    with open_store() as store:
        asyncio.run(Run(store).decide(query("SELECT id FROM runs")[0][0], "ok", Review(True)))
    assert run_batch(folder)[0].statuses["completed"] == 1
    write_rows(folder, ["pay 1000"])
    assert run_batch(folder)[0].statuses["waiting"] == 1


def test_pruned_rows_run_again_and_say_so(finished, model):
    with open_store() as store:
        old = store.read_sync(lambda db: pruning.prunable(db, time.time(), None, False))
        pruning.prune(store, old[:2], 0, None)
    assert "were pruned: 2" in run_batch(finished)[1]
    assert len(model.asked()) == 2


def prune(workflow=None, before=None):
    """Returns how many rows the batches have left in the store."""
    with open_store() as store:
        old = store.read_sync(lambda db: pruning.prunable(db, time.time(), workflow, False))
        pruning.prune(store, old, before or time.time(), workflow)
    tables = ("batches", "batch_files", "batch_rows", "accounts WHERE name > 'pool' AND name < 'poom'")
    return [query(f"SELECT count(*) FROM {table}")[0][0] for table in tables]


@pytest.mark.databases("sqlite", "postgres")
def test_a_batch_is_pruned_with_the_last_of_its_runs(folder, model):
    began = time.time()
    run_batch(folder, budget=5)
    run_batch(folder, budget=5, fresh=True)
    assert prune("another") == [2, 1, 12, 2]
    assert prune(before=began) == [1, 1, 6, 1]  # the first can never be gone on with
    assert prune() == [0, 0, 0, 0]
    tally, notes = run_batch(folder)
    assert (tally.spent_before, tally.budget, notes) == (0, None, "")


def test_a_batch_that_is_unfinished_or_running_keeps_its_budget_through_pruning(folder, model):
    run_batch(folder, budget=0.001, concurrency=1)
    assert prune() == [1, 1, 6, 1]
    with open_store() as store:
        [(id,)] = query("SELECT id FROM batches")
        store.write_sync(lambda db: batches.take(db, id, store.owner))
        pruning.prune(store, store.read_sync(lambda db: runs.select(db, "")), time.time(), None)
    assert query("SELECT cap FROM accounts WHERE name = ?", f"pool {id}") == [(1_000_000,)]


def test_another_out_or_configuration_is_told_that_it_shares_the_batch_and_its_budget(folder, model):
    first, notes = run_batch(folder, budget=5)
    assert notes == ""
    workflow(folder, model={"model": "local:small"})
    second, notes = run_batch(folder, out="other.csv", budget=4)
    assert "going on with the batch of test on these rows, whatever --out and --config are" in notes
    assert f"the {dollars(first.spent)} spent before counts against its $4.00" in notes
    assert second.spent == 2 * first.spent


def test_whoever_executes_a_row_finds_its_run_stored_and_placed(folder, model):
    found = []

    def elsewhere(store):
        async def execute(run_id, definition):
            found.extend(query("SELECT status, placement FROM runs WHERE id = ?", run_id))
            return await InProcess(store)(run_id, definition)

        return execute

    run_batch(folder, execute=elsewhere, placement="queue")
    assert (found, results(folder, "output")) == ([("pending", "queue")] * 6, TEXTS)


def test_500_rows_keep_to_the_concurrency_and_the_rate_and_come_out_in_order(folder, monkeypatch):
    window, rate = 8.0, 260
    monkeypatch.setattr(limits, "WINDOW_S", window + 1)
    write_rows(folder, texts := [f"row {number}" for number in range(500)])
    with Provider(lambda asked: Answer(asked.prompt, delay=0.05 * (asked.number % 4 == 0))) as provider:
        write(folder, ASK, models={"default": provider.model(requests_per_minute=rate)})
        run_batch(folder, concurrency=5)
    times = sorted(asked.at for asked in provider.requests)
    assert max(bisect_left(times, at + window) - index for index, at in enumerate(times)) <= rate
    assert (len(times), results(folder, "output")) == (500, texts)
    assert 1 < provider.peak <= 5
