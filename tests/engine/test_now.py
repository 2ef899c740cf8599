import asyncio
import json
import time

import pytest

from tests.support.flows import flow, write
from tests.support.studies import command
from tuppence import Workflow, WorkflowError
from tuppence.engine import stored
from tuppence.engine.start import Start
from tuppence.store.store import open_store


def test_now_is_fixed_for_a_run_and_its_reruns(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_900_000_000.0)
    after = {"id": "after", "depends_on": "ok", "value": ["{{.now}}", "{{ now[:10] }}"]}
    run = (workflow := flow({"id": "ok", "approval": "{{.now}}?"}, after)).run_sync()
    monkeypatch.setattr(time, "time", lambda: 1_900_090_000.0)
    done = asyncio.run(workflow.approve(run.run_id, "ok"))
    assert done.output == ["2030-03-17T17:46:40Z", "2030-03-17"]
    assert asyncio.run(workflow.rerun(run.run_id)).output == done.output
    assert workflow.run_sync().approvals[0].text == "2030-03-18T18:46:40Z?"


@pytest.mark.parametrize("name", ["now", "last_message"])
def test_a_step_or_a_variable_of_the_same_name_wins(name):
    own, read = {"id": name, "value": "step"}, {"id": "read", "value": f"{{{{.{name}}}}}"}
    assert flow(read, variables={name: "variable"}).run_sync().output == "variable"
    assert flow(own, read | {"depends_on": name}).run_sync().output == "step"
    with pytest.raises(WorkflowError, match="not an ancestor"):
        flow(own, read).check()


def test_an_estimate_knows_both_names(tmp_path):
    models = {"default": {"model": "ollama:m", "price": {"input": 1000, "output": 0}}}
    named, plain = (
        command("estimate", write(tmp_path, {"id": "a", "input": text}, models=models), "hi", "--json").stdout
        for text in ("{{.now}} {{.last_message}}", "2030-03-17T17:46:40Z {{.input}}")
    )
    assert named == plain


def test_an_exported_row_starts_with_its_last_message(tmp_path):
    file = write(tmp_path, {"id": "echo", "value": "{{.last_message}}"})
    start = Start("Be brief. hi", last_message="hi")
    with open_store(None) as store:
        store.write_sync(lambda db: stored.submit(db, Workflow.load(file)._definition(), start))
    command("export", "--out", rows := tmp_path / "rows.csv")
    command("batch", file, rows, "--out", out := tmp_path / "out.jsonl")
    assert '"hi"' in json.dumps(
        [value for key, value in json.loads(out.read_text()).items() if "output" in key]
    )
