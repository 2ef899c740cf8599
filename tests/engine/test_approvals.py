import asyncio

import pytest

from tests.support.flows import QUICK, events, flow, statuses
from tuppence import UsageError


@pytest.fixture
def acted():
    return []


@pytest.fixture
def act(acted):
    return {"id": "act", "depends_on": "ok", "call": lambda ctx: acted.append(ctx.input)}


def test_approving_twice_acts_once(act, acted):
    workflow = flow({"id": "ok", "approval": "Send {{input}}?"}, act)
    waiting = workflow.run_sync("it")
    assert (waiting.status, waiting.approvals[0].text, acted) == ("waiting", "Send it?", [])
    assert workflow.resume_sync(waiting.run_id).approvals == waiting.approvals

    async def twice():
        await asyncio.gather(*(workflow.approve(waiting.run_id, "ok", comment="go") for _ in range(2)))
        return await workflow.approve(waiting.run_id, "ok")

    assert (asyncio.run(twice()).status, acted) == ("completed", [{"approved": True, "comment": "go"}])
    with pytest.raises(UsageError, match="already been approved"):
        asyncio.run(workflow.reject(waiting.run_id, "ok"))


@pytest.mark.parametrize(
    "gate",
    [
        {"approval": "?"},
        {"approval": "?", "retry_policy": QUICK},
        {"steps": [{"id": "inner", "approval": "?"}], "on_error": "continue", "retry_policy": QUICK},
        {"steps": [{"id": "inner", "approval": "?"}], "on_error": "continue", "for_each": [1]},
        {"steps": [{"id": "inner", "approval": "?"}], "on_error": "continue", "repeat": {"max": 2}},
    ],
)
def test_nothing_downstream_of_a_rejection_runs_by_any_path(gate, act, acted):
    workflow = flow({"id": "ok", **gate}, {"id": "side", "value": 1}, {**act, "depends_on": ["side", "ok"]})
    waiting = workflow.run_sync()
    rejected = asyncio.run(workflow.reject(waiting.run_id, waiting.approvals[0].id, comment="too dear"))
    assert statuses(rejected) == {"ok": "failed", "side": "completed", "act": "blocked"}
    assert rejected.error.endswith("rejected: too dear")
    assert workflow.resume_sync(waiting.run_id).error == rejected.error
    with pytest.raises(UsageError, match="already been rejected"):
        asyncio.run(workflow.approve(waiting.run_id, waiting.approvals[0].id))
    assert (asyncio.run(workflow.rerun(waiting.run_id)).status, acted) == ("waiting", [])


def test_with_on_error_a_rejection_is_an_answer(act, acted):
    workflow = flow({"id": "ok", "approval": "?", "on_error": "continue"}, act)
    asyncio.run(workflow.reject(workflow.run_sync().run_id, "ok"))
    assert acted == [{"approved": False, "comment": ""}]


def test_a_repeated_command_never_approves_the_next_request():
    workflow = flow({"id": "ok", "approval": "Again?", "repeat": {"max": 2}})
    first = workflow.run_sync()
    second = asyncio.run(workflow.approve(first.run_id, "ok"))
    with pytest.raises(UsageError, match=f"asked 2 times.*{second.approvals[0].id}"):
        asyncio.run(workflow.approve(first.run_id, "ok"))
    assert asyncio.run(workflow.approve(first.run_id, first.approvals[0].id)).status == "waiting"
    assert asyncio.run(workflow.approve(first.run_id, second.approvals[0].id)).status == "completed"


def test_a_decision_reaches_a_run_that_is_still_executing():
    async def main():
        acted = asyncio.Event()

        async def act(ctx):
            acted.set()

        async def slow(ctx):
            await acted.wait()

        group = {
            "id": "g",
            "steps": [{"id": "ok", "approval": "?"}, {"id": "act", "depends_on": "ok", "call": act}],
        }
        workflow = flow(group, {"id": "slow", "call": slow})
        async for event in (stream := workflow.stream()):
            if event.type == "step_finished" and event.step == "g" and event.data["status"] == "waiting":
                await asyncio.sleep(0.05)
                assert (await workflow.approve(event.run_id, "ok")).status == "running"
        return stream.result

    result = asyncio.run(main())
    assert (result.status, len(events(result.run_id, "run_started"))) == ("completed", 1)


def test_a_decision_that_comes_as_the_run_parks_is_not_lost(db):
    from tests.support.flows import query
    from tuppence.engine.stored import decide
    from tuppence.store.store import open_store

    async def last(ctx):
        while not query("SELECT 1 FROM events WHERE type = 'approval_requested'"):
            await asyncio.sleep(0.01)
        with open_store(db) as store:  # this blocks the loop, so the mail is still unread when the step ends
            store.write_sync(lambda tx: decide(tx, ctx.run_id, "ok", True, ""))

    assert flow({"id": "ok", "approval": "?"}, {"id": "last", "call": last}).run_sync().status == "completed"


def test_a_step_that_has_not_asked_cannot_be_approved():
    workflow = flow({"id": "ok", "approval": "?"}, {"id": "later", "depends_on": "ok", "approval": "?"})
    with pytest.raises(UsageError, match=r"later has not asked for approval. Waiting: \w+ \(ok\)"):
        asyncio.run(workflow.approve(workflow.run_sync().run_id, "later"))
