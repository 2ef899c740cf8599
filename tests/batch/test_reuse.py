"""A batch never pays again for a request that the row has had answered."""

import asyncio
import csv
import random

import pytest

from tests.support.batches import results, run_batch
from tests.support.flows import query, write
from tuppence.engine.approvals.deciding import Review
from tuppence.engine.run import Run
from tuppence.providers.protocol import ModelError
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel

ROWS = [{"id": f"{number}", "text": f"row {number}", "tone": "ab"[number % 2]} for number in range(10)]


@pytest.fixture
def model():
    def answer(asked):
        return ModelError("no") if scripted.down and scripted.down in asked.prompt else f"<{asked.prompt}>"

    with ScriptedModel(answer) as scripted:
        scripted.down = None
        yield scripted


@pytest.fixture
def calls(tmp_path, model):
    """Runs a chain of prompts on some rows, and gives the number of requests that it took."""

    def run(*prompts, rows=ROWS, name="local:tiny", ids="xyz", extra=(), **settings):
        steps = [{"id": ids[0], "input": prompts[0] + " {{.input.text}}"}]
        for before, id, prompt in zip(ids, ids[1:], prompts[1:], strict=False):
            steps.append({"id": id, "depends_on": before, "input": f"{prompt} {{{{.{before}}}}}"})
        write(tmp_path, *steps, *extra, models={"default": name})
        with (tmp_path / "rows.csv").open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        model.requests.clear()
        run_batch(tmp_path, **settings)
        return len(model.requests)

    return run


@pytest.mark.databases("sqlite", "postgres")
def test_an_edit_after_going_back_to_a_configuration_pays_for_the_edit(calls):
    assert [calls("a", "b", "c", name=name) for name in ("local:tiny", "local:small", "local:tiny")] == [
        30,
        30,
        0,
    ]
    assert calls("a", "b", "edited") == 10
    assert calls("a", "b", "edited", name="local:small") == 10


def test_an_edit_after_a_rerun_that_stopped_halfway_keeps_the_unchanged_step(calls, model):
    side = [{"id": "side", "depends_on": "y", "input": "side {{.input.text}}"}]
    assert calls("a", "b", extra=side, rows=ROWS[:8]) == 24
    model.down = "edited"
    assert calls("first", "edited", extra=side, rows=ROWS[:8]) == 16
    model.down = None
    assert calls("first", "again", extra=side, rows=ROWS[:8]) == 8


@pytest.mark.databases("sqlite", "postgres")
def test_an_unfinished_run_takes_the_replies_of_later_ones(calls, model):
    model.down = "b <"
    calls("a", "b", "c", rows=ROWS[:3])
    model.down = None
    assert calls("a", "b", "other", rows=ROWS[:3]) == 6
    assert calls("a", "b", "c", rows=ROWS[:3]) == 3


@pytest.mark.parametrize("order", [ROWS[::-1], ROWS[1:], ROWS[7:] + ROWS[2:5]], ids=["sorted", "cut", "both"])
@pytest.mark.parametrize(
    "change",
    [
        lambda row: row | {"note": "new"},
        lambda row: {"text": row["text"]},
        lambda row: {"Key": row["id"], "TEXT": row["text"]},
        lambda row: row | {"id": f"{int(row['id']) + 1}", "tone": "c"},
    ],
    ids=["added", "removed", "renamed", "renumbered"],
)
def test_columns_that_are_not_read_and_the_order_of_rows_cost_nothing(calls, tmp_path, order, change):
    calls("a")
    assert calls("a", rows=[*map(change, order)]) == 0
    assert results(tmp_path, "output") == [f"<a {row['text']}>" for row in order]
    assert calls("a", "b") == 10  # the rows that were away come back with their replies


def test_a_row_that_was_edited_and_moved_pays_for_the_step_that_reads_the_edit(calls):
    calls("a", "{{.input.tone}}")
    new = {"id": "new", "text": "new", "tone": "a"}
    assert calls("a", "{{.input.tone}}", rows=[new, *(row | {"tone": "c"} for row in ROWS[::-1])]) == 12


def test_a_row_that_another_had_replaced_comes_back_with_its_replies(calls):
    calls("a", rows=ROWS[:1])
    assert calls("a", rows=[ROWS[1] | {"note": "new"}]) == 1
    assert calls("a", rows=[row | {"note": "new"} for row in ROWS[:2]]) == 0


@pytest.mark.parametrize("seed", range(2))
def test_no_series_of_changes_repeats_an_answered_request(calls, model, seed):
    chance, answered = random.Random(seed), []
    for _ in range(12):
        note = chance.choice([{}, {"note": "x"}, {"more": "y"}])
        rows = [row | note for row in chance.sample(ROWS[:5], chance.randint(1, 5))]
        model.down = chance.choice([None, None, "b <", "row 1"])
        ids, limit = chance.choice(["xyz", "xpz"]), chance.choice([None, 2])
        calls("a", chance.choice("bB"), chance.choice("cC"), rows=rows, ids=ids, limit=limit)
        answered += [r.prompt for r in model.requests if not (model.down and model.down in r.prompt)]
    assert len(answered) == len(set(answered)) > 10


def test_identical_rows_keep_a_reply_each(calls):
    assert calls("a", rows=ROWS[:1] * 3) == 3
    assert calls("a", rows=[ROWS[0] | {"note": "new"}] * 4) == 1
    assert calls("a", "b", rows=ROWS[:1] * 4) == 4


def test_a_renamed_step_keeps_its_reply_and_shares_it_with_no_other(calls):
    calls("a", "b")
    assert calls("a", "b", ids="pq") == 0
    assert calls("a", "b", ids="pq", extra=[{"id": "second_opinion", "input": "a {{.input.text}}"}]) == 10


def test_a_reply_that_was_of_no_use_is_not_taken_from_an_older_run(tmp_path):
    (tmp_path / "rows.csv").write_text("text\nhi\n")

    def status(answer, name, **more):
        write(tmp_path, {"id": "x", "output_schema": {"type": "object"}}, models={"default": name}, **more)
        with ScriptedModel(lambda _: answer):
            run_batch(tmp_path)
        return results(tmp_path, "status")

    assert status("no JSON", "local:tiny") == ["failed"]
    assert status("{}", "local:small") == ["completed"]
    assert status("{}", "local:tiny", output="{{.x}}") == ["completed"]


def test_a_row_with_other_values_keeps_its_replies_but_not_its_approval(calls, tmp_path):
    ask = [{"id": "ok", "depends_on": "x", "approval": "Send it?"}]
    calls("a", extra=ask, rows=ROWS[:1])
    with open_store() as store:
        asyncio.run(Run(store).decide(query("SELECT id FROM runs")[0][0], "ok", Review(True)))
    assert calls("a", extra=ask, rows=[ROWS[0] | {"tone": "rude"}]) == 0
    assert results(tmp_path, "status") == ["waiting"]


@pytest.mark.parametrize("order", [1, -1], ids=["in place", "sorted"])
@pytest.mark.parametrize("more", [{}, {"note": "new"}], ids=["alone", "with a new one"])
def test_renaming_the_column_that_tells_rows_apart_costs_nothing(calls, order, more):
    calls("{{.input.old}}", rows=[{"text": "same", "old": number} for number in range(10)])
    rows = [{"text": "same", "new": number} | more for number in range(10)]
    assert calls("{{.input.new}}", rows=rows[::order]) == 0


@pytest.mark.parametrize(
    ("order", "more"), [(-1, {}), (1, {"note": "new"})], ids=["sorted", "with a new one"]
)
def test_renaming_columns_that_only_together_tell_rows_apart_costs_nothing(calls, order, more):
    pairs = [(size, colour) for size in "SML" for colour in "rgb"]
    calls("{{.input.a}} {{.input.b}}", rows=[{"text": "same", "a": a, "b": b} for a, b in pairs])
    rows = [{"text": "same", "c": a, "d": b} | more for a, b in pairs]
    assert calls("{{.input.c}} {{.input.d}}", rows=rows[::order]) == 0


def test_a_function_keeps_its_result_for_its_own_row_and_gives_it_to_no_other(calls, tmp_path):
    (tmp_path / "owners.py").write_text(
        "import uuid\ndef look_up(ctx):\n    return f\"{ctx.run_input['id']} {uuid.uuid4()}\"\n"
    )
    step = [{"id": "owner", "depends_on": "x", "call": "owners:look_up", "reuse": True}]
    calls("a", extra=step, rows=ROWS[:3])
    before = results(tmp_path, "output")
    rows = [ROWS[2], ROWS[1], ROWS[0] | {"id": "other"}]
    assert calls("a", extra=step, rows=[row | {"note": "new"} for row in [ROWS[5], ROWS[6], *rows]]) == 2
    *_, third, second, other = results(tmp_path, "output")
    assert ([second, third], other.split()[0]) == (before[1:], "other")
