import asyncio
import os

from tests.support.commands import tuppence, tuppence_json
from tests.support.flows import write
from tuppence import Workflow
from tuppence.testing import ScriptedModel

# A dollar for each token of output.
MODELS = {"default": {"model": "openai:own", "price": {"input": 0, "output": 1e6}, "max_tokens": 10}}


def test_a_first_estimate_needs_no_key_and_makes_no_store(tmp_path, db):
    file = write(tmp_path, {"id": "a"}, {"id": "b", "for_each": "input"}, models=MODELS)
    found = tuppence_json("estimate", file, "--input-json", "[1, 2]")
    assert (found["ceiling_usd"], found["without_retries_usd"], found["usual"]) == (90, 30, None)
    assert [step["ceiling_usd"] for step in found["steps"]] == [30, 60]
    assert not os.path.exists(db)


def test_the_usual_range_leaves_out_failed_runs_and_reruns(tmp_path):
    workflow = Workflow.load(file := write(tmp_path, {"id": "a"}, models=MODELS))
    for tokens in (0, 2, 3, 7):  # an empty reply fails the run
        with ScriptedModel("word" * tokens):
            last = workflow.run_sync("hi")
    assert asyncio.run(workflow.rerun(last.run_id)).cost_usd == 0
    found = tuppence_json("estimate", file, "hi")
    assert found["earlier_runs"] == 3
    assert found["usual"] == found["steps"][0]["usual"] == {"low_usd": 2, "median_usd": 3, "high_usd": 7}
    assert "3 completed runs of other versions" in tuppence("estimate", file, "--model", "local:tiny").stdout


def test_with_no_ceiling_it_gives_the_reason_one_item_and_the_budget(tmp_path):
    plan = {"id": "plan", "output_schema": {"type": "array"}}
    file = write(tmp_path, plan, {"id": "each", "depends_on": "plan", "for_each": "plan"}, models=MODELS)
    text = tuppence("estimate", file, "hi", "--budget", 200).stdout
    assert "each: the length of the list `plan` is not known" in text
    assert "one item, at $30.00" in text
    assert "Its budget stops it at $200.00." in text
    assert tuppence_json("estimate", file)["ceiling_usd"] is None


def test_a_conversations_kept_steps_are_not_paid_again(tmp_path):
    file = write(tmp_path, {"id": "a", "once": True}, {"id": "b", "depends_on": "a"}, models=MODELS)
    with ScriptedModel("ok"):
        Workflow.load(file).run_sync("hi", conversation="c")
    steps = tuppence_json("estimate", file, "more", "--conversation", "c")["steps"]
    assert [step["ceiling_usd"] for step in steps] == [0, 30]
