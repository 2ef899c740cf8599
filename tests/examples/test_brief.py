import asyncio
import json
import runpy
from pathlib import Path

import pytest

from tests.support.commands import tuppence, tuppence_json
from tests.support.provider import Provider
from tuppence import ModelError, Workflow
from tuppence.testing import Replies, ScriptedModel

PLAN = {"topics": ["Why?", "How?", "When?"]}
READY, REVISE = {"verdict": "ready", "advice": "None."}, {"verdict": "revise", "advice": "Add a figure."}


def team(**changes):
    script = {
        "plan": PLAN,
        "research": lambda request: f"About {request.messages[-1].content}",
        "draft": Replies("First draft.", "Second draft.", "Third draft."),
        "critic": READY,
    }
    return ScriptedModel(steps=script | changes)


def drafts(model):
    return [request.messages[-1].content for request in model.requests if request.step.endswith("draft")]


def saved():
    return {file.name: file.read_text(encoding="utf-8") for file in Path().glob("briefs/*")}


@pytest.fixture
def flow(example):
    return Workflow.load(example("brief"))


def test_the_revised_brief_is_written_only_once_a_person_approves(flow):
    with team(critic=Replies(REVISE, READY)) as model:
        waiting = flow.run_sync("Electric cars")
        assert (waiting.status, saved()) == ("waiting", {})
        assert waiting.approvals[0].text == "Second draft.\n\nSave this brief in the folder briefs?"
        done = asyncio.run(flow.approve(waiting.run_id, "sign-off"))
    first, second = drafts(model)
    assert "About Why?\nAbout How?\nAbout When?" in first
    assert "last draft" not in first
    assert "Your last draft: First draft.\nThe critic's advice: Add a figure." in second
    assert saved() == {Path(done.output).name: "# Electric cars\n\nSecond draft.\n"}


def test_a_rejected_brief_is_not_written(flow):
    with team():
        rejected = asyncio.run(flow.reject(flow.run_sync("Electric cars").run_id, "sign-off"))
    assert (rejected.status, rejected.steps["publish"].status, saved()) == ("failed", "blocked", {})


def test_a_critic_that_is_never_content_gets_three_rounds(flow):
    with team(critic=REVISE) as model:
        assert flow.run_sync("Electric cars").approvals[0].text.startswith("Third draft.")
    assert len(drafts(model)) == 3


def test_one_topic_may_fail(flow):
    with team(**{"research[1]": ModelError("down")}) as model:
        assert flow.run_sync("Electric cars").status == "waiting"
    assert "Notes:\nAbout Why?\nAbout When?\n" in drafts(model)[0]


def test_two_failed_topics_stop_the_run_and_a_rerun_asks_only_for_them(flow):
    with team(**dict.fromkeys(("research[0]", "research[2]"), ModelError("down"))):
        failed = flow.run_sync("Electric cars")
    assert "2 of 3 topics failed" in failed.error
    with team() as model:
        assert asyncio.run(flow.rerun(failed.run_id)).status == "waiting"
    assert sorted(request.step for request in model.requests[:-2]) == ["research[0]", "research[2]"]


@pytest.mark.parametrize("title", ["../../up", "/rooted", "a\\b:c\0", "..", "", "CON", "電気自動車" * 100])
def test_any_title_gives_one_plain_file_in_the_folder(example, tmp_path, title):
    save = runpy.run_path(str(example("brief") / "actions.py"))["save"]
    folder = tmp_path / "deep" / "down" / "briefs"
    path = Path(save(str(folder), title, "Text."))
    assert save(str(folder), title, "Text.") == str(path)
    assert [file for file in (tmp_path / "deep").rglob("*") if file.is_file()] == [folder / path.name]
    assert path.stem.replace("-", "").isalnum()


def test_saving_replaces_neither_another_brief_nor_an_edit(example):
    save = runpy.run_path(str(example("brief") / "actions.py"))["save"]
    Path(save("briefs", "Cars", "One.")).write_text("Edited.")
    save("briefs", "Cars", "One.")
    save("briefs", "Cars", "Two.")
    assert sorted(saved().values()) == ["# Cars\n\nTwo.\n", "Edited."]


def test_a_rerun_pays_only_for_an_edited_prompt_and_what_its_new_output_changes(example):
    def script(asked):
        if asked.system.startswith("You write"):
            return "A vivid draft." if "vivid" in asked.system else "A draft."
        return {"List": json.dumps(PLAN), "Answer": "A note.", "Judge": json.dumps(READY)}[role(asked)]

    def role(asked):
        return asked.system.split()[0]

    def rerun_with(wording, code):
        file.write_text(original.replace("You write clear briefs", f"You write {wording} briefs"))
        provider.requests.clear()
        again = tuppence_json("rerun", first["run_id"], code=code)
        bill = provider.billed
        assert again["cost_usd"] == pytest.approx((bill.input_tokens + 2 * bill.output_tokens) / 1e6)
        return [role(asked) for asked in provider.requests]

    file = example("brief") / "workflow.yaml"
    original = file.read_text()
    with Provider(script) as provider:
        config = {"models": {"default": provider.model(price={"input": 1, "output": 2})}}
        Path("priced.yaml").write_text(json.dumps(config))
        first = tuppence_json("run", "brief", "Electric cars", "--config", "priced.yaml", code=3)
        tuppence("approve", first["run_id"], "sign-off")
        assert len(provider.requests) == 6
        assert rerun_with("plain", code=0) == ["You"]  # the same draft, so its approval stands too
        assert rerun_with("vivid", code=3) == ["You", "Judge"]
    assert list(saved().values()) == ["# Electric cars\n\nA draft.\n"]
