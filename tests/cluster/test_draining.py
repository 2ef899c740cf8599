import asyncio

import pytest

from tests.support.flows import flow
from tests.support.provider import Answer, Provider
from tuppence import Agent
from tuppence.engine.run import Run
from tuppence.engine.start import Start
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel


@pytest.fixture
def run():
    with open_store() as store:
        yield Run(store)


def drained(run, workflow):
    assert asyncio.run(run.start(workflow._definition(), Start("x", "r"))).status == "interrupted"


def test_a_function_finishes_and_the_next_does_not_start(run):
    done = []

    async def first(ctx):
        run.drain()
        await asyncio.sleep(0.05)
        done.append("first")

    workflow = flow(
        {"id": "a", "call": first}, {"id": "b", "depends_on": "a", "call": lambda ctx: done.append("b")}
    )
    drained(run, workflow)
    assert done == ["first"]
    assert (workflow.resume_sync("r").status, done) == ("completed", ["first", "b"])


def test_a_function_stops_at_its_next_call_and_its_last_is_not_repeated(run):
    async def twice(ctx):
        return await ctx.ask(Agent(), "one") + await ctx.ask(Agent(), "two")

    async def answer(request):
        if request.prompt == "one":
            run.drain()
            await asyncio.sleep(0.05)
        return request.prompt

    with ScriptedModel(answer) as model:
        drained(run, workflow := flow({"id": "a", "call": twice, "timeout": 600}))
        assert len(model.requests) == 1
        assert (workflow.resume_sync("r").output, len(model.requests)) == ("onetwo", 2)


def test_a_tool_finishes_and_is_not_called_again(run):
    calls = []

    async def look() -> str:
        run.drain()
        await asyncio.sleep(0.05)
        calls.append(1)
        return "seen"

    with Provider([Answer(tool_calls=[("look", {})]), "done"]) as provider:
        workflow = flow({"id": "a", "tools": [look]}, models={"default": provider.model("ollama:m")})
        drained(run, workflow)
        assert (len(provider.requests), calls) == (1, [1])
        assert (workflow.resume_sync("r").output, len(provider.requests), calls) == ("done", 2, [1])


def test_calls_that_wait_their_turn_do_not_hold_it_up(run):
    async def answer(request):
        run.drain()
        return "ok"

    model = {"model": "ollama:m", "requests_per_minute": 1}
    with ScriptedModel(answer) as scripted:
        drained(run, flow({"id": "a", "for_each": ["1", "2", "3"]}, models={"default": model}))
    assert (len(scripted.requests), run.progress.spend.estimated) == (1, False)
