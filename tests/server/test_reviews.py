"""A review from end to end: the command line, HTTP, a batch, and the eval that follows."""

import asyncio
import json

import pytest
from openpyxl import load_workbook

from tests.support.commands import until
from tests.support.flows import flow, query, write
from tests.support.server import serving
from tests.support.studies import command
from tuppence import Workflow
from tuppence.testing import ScriptedModel

SCHEMA = {"type": "object", "properties": {"supplier": {"type": "string"}, "total": {"type": "number"}}}
READ = {"id": "read", "input": "{{.input}}", "output_schema": SCHEMA}
REVIEW = {"id": "review", "depends_on": "read", "approval": "Right?", "edit": "read"}


@pytest.fixture(autouse=True)
def model():
    with ScriptedModel(lambda asked: {"supplier": asked.messages[-1].content, "total": 9990}) as scripted:
        yield scripted


def printed(*words, **options):
    return json.loads(command(*words, "--json", **options).stdout)


def key(name, role):
    return {"authorization": f"Bearer {printed('keys', 'create', name, '--role', role)['key']}"}


@pytest.mark.databases("sqlite", "postgres")
def test_over_http_the_key_is_the_reviewer_and_lists_show_what_a_role_may_see():
    ana, shop, other = key("ana", "approve"), key("shop", "call"), key("other", "call")
    with serving(flow(READ, REVIEW), api_key="secret") as server:
        http = server.http
        ids = [
            http.post("/v1/runs", json={"input": "Acme", "wait": True}, headers=caller).json()["run_id"]
            for caller in (shop, other)
        ]
        page = http.get("/v1/approvals?limit=1", headers=ana).json()
        assert page == {"approvals": printed("approvals")[:1], "has_more": True}
        assert (page["approvals"][0]["run_id"], page["approvals"][0]["schema"]) == (ids[0], SCHEMA)
        assert http.get("/v1/approvals?workflow=none", headers=ana).json()["approvals"] == []
        assert http.get("/v1/approvals", headers=shop).status_code == 403
        assert http.get("/v1/runs", headers=ana).json() == {"runs": printed("runs"), "has_more": False}
        for path, caller in (("/v1/runs", shop), ("/v1/runs?status=waiting&offset=1", ana)):
            assert [run["run_id"] for run in http.get(path, headers=caller).json()["runs"]] == ids[:1]

        def decide(verb="approve", **body):
            body |= {"step": "review", "wait": True}
            return http.post(f"/v1/runs/{ids[0]}/{verb}", json=body, headers=ana)

        assert decide(set={"total": "lots"}).status_code == decide("reject", value={}).status_code == 400
        done = decide(set={"total": 99.9}).json()
        assert (done["output"]["value"]["total"], done["decisions"][0]["by"]) == (99.9, "ana")
        assert decide(set={"total": 1}).status_code == 409
        assert "comment was not kept" in decide(set={"total": 99.9}, comment="again").json()["warnings"][0]
        assert [one["run_id"] for one in printed("approvals")] == ids[1:]


def test_a_server_ends_a_wait_that_a_command_began(tmp_path):
    file = write(tmp_path, READ, REVIEW | {"timeout": "1s", "on_timeout": "approve"})
    run = Workflow.load(file).run_sync("Acme")
    with serving(file) as server:
        until(lambda: server.http.get(f"/v1/runs/{run.run_id}").json()["status"] == "completed")
    assert "approved by its timeout" in command("show", run.run_id).stdout


def test_a_run_that_was_cancelled_over_its_deadline_times_out_when_it_goes_on(tmp_path):
    workflow = Workflow.load(write(tmp_path, READ, REVIEW | {"timeout": "1s"}))
    command("cancel", run_id := workflow.run_sync("Acme").run_id)
    with serving(workflow) as server:
        until(lambda: not query("SELECT * FROM waits"))
        run = server.http.post(f"/v1/runs/{run_id}/resume", json={"wait": True}).json()
    assert (run["status"], run["decisions"][0]["timed_out"]) == ("failed", True)


def test_a_timeout_reaches_a_run_that_is_still_executing():
    async def main():
        went_on = asyncio.Event()

        async def after(ctx):
            went_on.set()

        async def slow(ctx):
            await went_on.wait()

        ask = {"id": "ok", "approval": "?", "timeout": "10ms", "on_error": "continue"}
        return await flow(
            ask, {"id": "after", "depends_on": "ok", "call": after}, {"id": "slow", "call": slow}
        ).run()

    assert asyncio.run(main()).steps["ok"].output["approved"] is False


@pytest.mark.parametrize("keys", [{}, {"output": "{{.review.value}}"}])
def test_a_batch_is_reviewed_and_its_corrections_score_the_model(keys, tmp_path, model):
    file = write(tmp_path, READ | {"input": "{{.input.name}}"}, REVIEW, **keys)
    out, data = tmp_path / "out.xlsx", tmp_path / "rated.csv"
    (rows := tmp_path / "rows.csv").write_text("name\nAcme\nGlobex\nInitech\n")

    def table(code):
        command("batch", file, rows, "--out", out, code=code)
        header, *body = load_workbook(out).active.values
        assert header[-2:] == ("supplier", "total")
        return [(row[1], *row[-2:]) for row in body]

    assert table(3) == [("waiting", name, 9990) for name in ("Acme", "Globex", "Initech")]
    rows.write_text("name\nAcme\nGlobex\nUmbrella\n")
    table(3)
    ids = {one["value"]["supplier"]: one["run_id"] for one in printed("approvals")}
    assert ids.keys() == {"Acme", "Globex", "Umbrella"}
    said = command("approve", ids["Acme"], "review", "--set", "total=99,90").stdout
    assert "changed total from 9990 to 99.9" in said
    command("approve", ids["Globex"], "review")
    assert table(3) == [
        ("completed", "Acme", 99.9),
        ("completed", "Globex", 9990),
        ("waiting", "Umbrella", 9990),
    ]
    assert len(model.requests) == 4

    command("export", "--with-feedback", "--out", data)
    scoring = ("eval", file, "--data", data, "--expected", "expected")
    assert json.loads(command("export", "--with-feedback").stdout)["expected"] == {
        "supplier": "Acme",
        "total": 99.9,
    }
    parts = ((), ("--field", "supplier"), ("--field", "read.total"))
    assert [printed(*scoring, *part)["score"]["value"] for part in parts] == [0, 1, 0]
    assert len(printed("approvals")) == 1


def test_a_corrected_step_can_be_scored_though_the_output_is_something_else(tmp_path):
    file = write(tmp_path, READ, REVIEW, output="Booked {{.review.value.total}}")
    command("approve", Workflow.load(file).run_sync("Acme").run_id, "review", "--set", "total=99.9")
    assert json.loads(command("export").stdout)["expected"] == "Booked 99.9"
    command("export", "--out", data := tmp_path / "rated.jsonl")
    scoring = ("eval", file, "--data", data, "--expected", "expected", "--field")
    assert [printed(*scoring, field)["score"]["value"] for field in ("read.supplier", "read.total")] == [1, 0]
