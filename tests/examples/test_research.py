import asyncio

from tests.support.commands import tuppence_json
from tests.support.flows import statuses
from tuppence import ModelError, Workflow
from tuppence.testing import Replies, ScriptedModel

REPORT = {"summary": "Worth it.", "key_findings": list("abcde"), "priorities": list("xyz")}
SCRIPT = {"analyse": {"subject": "beekeeping"}, "report": REPORT}


def points(request):
    return {"points": [f"{request.step} {n}." for n in (1, 2, 3)]}


def test_three_researchers_work_at_once_and_the_editor_reads_them_all(example):
    together = asyncio.Barrier(3)

    async def researcher(request):
        await asyncio.wait_for(together.wait(), 60)
        assert request.messages[-1].content.endswith(" beekeeping?")
        return points(request)

    with ScriptedModel(researcher, steps=SCRIPT) as model:
        result = Workflow.load(example("research")).run_sync("Should I keep bees?")
    assert result.output == REPORT
    labels = {"Benefit": "benefits", "Risk": "risks", "Step": "first-steps"}
    notes = [f"{label}: {step} {n}." for label, step in labels.items() for n in (1, 2, 3)]
    assert model.requests[-1].messages[-1].content.splitlines() == ["Subject: beekeeping", *notes]


def test_a_failed_researcher_holds_the_report_back_until_a_resume(example):
    flow = Workflow.load(example("research"))
    with ScriptedModel(points, steps=SCRIPT | {"risks": Replies(ModelError("down"), points)}) as model:
        failed = flow.run_sync("Should I keep bees?")
        assert (failed.status, statuses(failed)["report"]) == ("failed", "blocked")
        assert flow.resume_sync(failed.run_id).output == REPORT
    assert [request.step for request in model.requests[4:]] == ["risks", "report"]


def test_the_embedded_model_writes_a_report_on_the_request(example):
    request = "Should a small software company move to remote work?"
    report = tuppence_json("run", example("research"), request)["output"]
    assert "remote" in report["summary"].lower()
    assert len(report["key_findings"]) >= 4
    assert len(report["priorities"]) >= 2
    assert "heat pump" not in str(report).lower()  # the subject of the prompts' examples
