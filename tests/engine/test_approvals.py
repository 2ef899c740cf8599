import asyncio

import pytest

from tests.support.flows import QUICK, events, flow, statuses
from tuppence import Tool, UsageError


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
    from tuppence.engine.approvals.deciding import Review, prepare
    from tuppence.store.store import open_store

    async def last(ctx):
        while not query("SELECT 1 FROM events WHERE type = 'approval_requested'"):
            await asyncio.sleep(0.01)
        with open_store(db) as store:  # this blocks the loop, so the mail is still unread when the step ends
            store.write_sync(await prepare(store, ctx.run_id, "ok", Review(True)))

    assert flow({"id": "ok", "approval": "?"}, {"id": "last", "call": last}).run_sync().status == "completed"


def test_a_step_that_has_not_asked_cannot_be_approved():
    workflow = flow({"id": "ok", "approval": "?"}, {"id": "later", "depends_on": "ok", "approval": "?"})
    with pytest.raises(UsageError, match=r"later has not asked for approval. Waiting: \w+ \(ok\)"):
        asyncio.run(workflow.approve(workflow.run_sync().run_id, "later"))


def test_a_groups_timeout_does_not_get_round_its_approval(act, acted):
    inner = [{"id": "ask", "approval": "?"}, {"id": "slow", "call": lambda ctx: asyncio.sleep(60)}]
    result = flow({"id": "ok", "steps": inner, "timeout": "1s", "on_error": "continue"}, act).run_sync()
    assert (result.status, result.approvals, acted) == ("failed", [], [])


def test_a_rejected_tool_step_blocks_what_follows_and_a_rerun_asks_again(act, acted):
    def pay():
        acted.append("paid")

    workflow = flow({"id": "ok", "tool": Tool(call=pay, approval=True), "on_error": "continue"}, act)
    assert (asyncio.run(workflow.reject(workflow.run_sync().run_id, "ok")).status, acted) == ("failed", [])
    done = asyncio.run(workflow.approve(workflow.run_sync().run_id, "ok"))
    assert (asyncio.run(workflow.rerun(done.run_id)).status, acted) == ("waiting", ["paid", None])


def test_an_item_that_is_still_in_line_can_be_approved():
    async def work(ctx):
        if ctx.item == 0:
            await workflow.approve(ctx.run_id, "g[1]/ok")

    inner = [{"id": "ok", "approval": "?"}, {"id": "work", "depends_on": "ok", "call": work}]
    workflow = flow({"id": "g", "for_each": [0, 1], "concurrency": 1, "steps": inner})
    assert asyncio.run(workflow.approve(workflow.run_sync().run_id, "g[0]/ok")).status == "completed"


def test_a_request_whose_text_was_edited_replaces_the_old_one():
    waiting = flow({"id": "ok", "approval": "Old?"}).run_sync()
    edited = flow({"id": "ok", "approval": "New?"})
    assert [request.text for request in edited.resume_sync(waiting.run_id).approvals] == ["New?"]
    with pytest.raises(UsageError, match="no longer waits"):
        asyncio.run(edited.approve(waiting.run_id, waiting.approvals[0].id))


def test_approving_items_one_by_one_journals_only_what_moves():
    workflow = flow({"id": "g", "for_each": list(range(20)), "steps": [{"id": "ok", "approval": "?"}]})
    result = workflow.run_sync()
    while result.approvals:
        result = asyncio.run(workflow.approve(result.run_id, result.approvals[0].id))
    assert len(events(result.run_id, "step_started")) == 1 + 20 * 2 + 20 * 3


@pytest.mark.parametrize("grouped", [False, True])
def test_approving_leaves_a_failed_step_in_another_branch_for_resume(grouped):
    tries = []

    def charge(ctx):
        tries.append(ctx.attempt)
        assert len(tries) > 1

    steps = [{"id": "charge", "call": charge}, {"id": "review", "approval": "Go?"}]
    workflow = flow({"id": "both", "steps": steps}) if grouped else flow(*steps)
    assert workflow.run_sync(run_id="r").status == "waiting"
    approved = asyncio.run(workflow.approve("r", "review"))
    assert (approved.status, tries) == ("failed", [1])
    assert "charge: AssertionError" in approved.error
    assert (workflow.resume_sync("r").status, tries) == ("completed", [1, 2])
