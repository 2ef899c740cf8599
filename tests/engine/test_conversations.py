import asyncio
import threading

import pytest

from tests.support.flows import flow
from tuppence import ModelError
from tuppence.engine import stored
from tuppence.engine.run import Run
from tuppence.engine.start import Start
from tuppence.store.database import owners
from tuppence.store.history import runs, turns
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel


def said(request):
    return [message.content for message in request.messages]


def shout(request):
    return ModelError("no") if request.prompt == "fail" else request.prompt.upper()


def test_a_conversation_remembers_a_bounded_window_of_its_own_turns():
    workflow = flow({"id": "reply", "memory": 2}, output={"response": "{{reply}}", "extra": 1})
    with ScriptedModel(shout) as model:
        for message in ("a", "b", "fail", "c"):
            workflow.run_sync(message, conversation="one")
        workflow.run_sync("other", conversation="two")
        workflow.run_sync("alone")
        flow({"id": "reply", "memory": True}, id="another").run_sync("elsewhere", conversation="one")
        workflow.run_sync("d", conversation="one")
    assert [said(request) for request in model.requests[-4:]] == [
        ["other"],
        ["alone"],
        ["elsewhere"],
        ["b", "B", "c", "C", "d"],
    ]


def test_turns_at_once_are_taken_in_order():
    async def slow(request):
        await asyncio.sleep(0.1 if request.prompt == "a" else 0)
        return request.prompt.upper()

    async def main():
        workflow = flow({"id": "reply", "memory": True})
        await asyncio.gather(*(workflow.run(message, conversation="c") for message in "abc"))

    with ScriptedModel(slow) as model:
        asyncio.run(main())
    assert [said(request) for request in model.requests] == [
        ["a"],
        ["a", "A", "b"],
        ["a", "A", "b", "B", "c"],
    ]


def test_a_first_turn_step_runs_once_and_keeps_its_output():
    workflow = flow(
        {"id": "topic", "once": True}, {"id": "reply", "depends_on": "topic", "value": "{{topic}} {{input}}"}
    )
    with ScriptedModel(shout) as model:
        outputs = [
            workflow.run_sync(message, conversation=id).output for id, message in ("1a", "1b", "2c", "1d")
        ]
    assert (outputs, len(model.requests)) == (["A a", "A b", "C c", "A d"], 2)


def test_a_rerun_remembers_what_its_turn_did_and_adds_no_turn():
    workflow = flow({"id": "reply", "memory": True})
    with ScriptedModel(shout) as model:
        second = [workflow.run_sync(message, conversation="c") for message in "abc"][1]
        assert asyncio.run(workflow.rerun(second.run_id)).output == "B"
        workflow.run_sync("d", conversation="c")
    assert len(model.requests) == 4
    assert said(model.requests[-1]) == ["a", "A", "b", "B", "c", "C", "d"]


@pytest.mark.parametrize("broken", [(stored.Definition, "thaw"), (turns, "recall"), (turns, "finish")])
def test_a_served_turn_that_meets_an_internal_error_does_not_hold_up_the_next(broken, monkeypatch):
    workflow = flow({"id": "reply", "value": "{{input}}"})
    start = Start("a", "first", conversation="c", placement="server")

    async def main():
        with open_store() as store:
            await store.write(lambda db: stored.submit(db, workflow._definition(), start))
            with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
                patched.setattr(*broken, lambda *_, **__: 1 / 0)
                await Run(store).resume("first", recovering=True)
            assert (await store.read(lambda db: runs.get(db, "first"))).status == "failed"
        assert (await workflow.run("b", conversation="c")).output == "b"

    asyncio.run(main())


def test_a_turn_remembers_one_that_ended_while_it_was_looking(monkeypatch):
    looking, first_ended, is_alive = threading.Event(), threading.Event(), owners.is_alive

    def late(*args):
        if not looking.is_set():
            looking.set()
            first_ended.wait(20)
        return is_alive(*args)

    async def reply(request):
        await asyncio.to_thread(looking.wait, 20)
        return request.prompt.upper()

    async def main():
        workflow = flow({"id": "reply", "memory": True})
        first, second = (asyncio.create_task(workflow.run(text, conversation="c")) for text in "ab")
        await first
        first_ended.set()
        await second

    monkeypatch.setattr(owners, "is_alive", late)
    with ScriptedModel(reply) as model:
        asyncio.run(main())
    assert said(model.requests[-1]) == ["a", "A", "b"]
