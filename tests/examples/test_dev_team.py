from tests.support.commands import tuppence_json
from tests.support.flows import statuses
from tuppence import ModelError, Workflow
from tuppence.testing import ScriptedModel

SPEC = {"signature": "def is_odd(n: int) -> bool", "requirements": ["True if odd.", "Takes negatives."]}


def work(request):
    return {"analyse": SPEC, "tests": {"assertions": list("abc")}}.get(request.step, f"<{request.step}>")


def test_each_member_gets_the_work_that_it_builds_on(example):
    with ScriptedModel(work) as model:
        result = Workflow.load(example("dev-team")).run_sync("Is a number odd?")
    asked = {request.step: request.messages[-1].content for request in model.requests}
    assert asked["code"] == "Write `def is_odd(n: int) -> bool`. True if odd. Takes negatives."
    assert asked["docs"] == asked["code"].replace("Write", "Document")
    assert asked["tests"] == "<code>"
    assert asked["review"].startswith("Code: <code>\nDocs: <docs>\nTests: a; b; c\n")
    page = "## Code|<code>|## Docs|<docs>|## Tests|```python\na\nb\nc\n```|## Review|<review>"
    assert result.output.split("\n\n") == page.split("|")
    phases = tuppence_json("costs", "--by", "phase")["groups"]
    assert {phase["key"]: phase["calls"] for phase in phases} == {"design": 1, "build": 2, "verify": 2}


def test_without_code_the_docs_are_still_written_but_nothing_is_tested_or_reviewed(example):
    with ScriptedModel(work, steps={"code": ModelError("down")}):
        result = Workflow.load(example("dev-team")).run_sync("Is a number odd?")
    assert list(statuses(result).values()) == ["completed", "failed", "completed", "blocked", "blocked"]
