import asyncio
import subprocess
import sys
import uuid

import pytest

import tuppence
from tests.support.flows import flow, query, write
from tests.support.provider import Provider
from tuppence import Agent, Workflow, WorkflowError
from tuppence.testing import ScriptedModel


def test_importing_the_package_loads_no_heavy_library():
    heavy = "{'pydantic', 'asyncio', 'jinja2', 'openai', 'rich', 'opentelemetry'}"
    code = f"import sys, tuppence; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_exported_name_exists():
    assert [getattr(tuppence, name).__name__ for name in tuppence.__all__] == tuppence.__all__


def test_stream_gives_the_text_as_it_comes_and_then_the_result():
    async def main(provider):
        stream = flow({"id": "a"}, models={"default": provider.model("compatible:m")}).stream("x")
        return [event async for event in stream], stream.result

    with Provider("one two three") as provider:
        events, result = asyncio.run(main(provider))
    pieces = [event.data["text"] for event in events if event.type == "text"]
    assert (len(pieces), "".join(pieces), events[-1].type) == (3, result.output, "run_stopped")


def test_leaving_a_stream_cancels_its_run():
    async def main():
        async for event in flow({"id": "a", "call": lambda ctx: asyncio.sleep(60)}).stream():
            if event.type == "step_started":
                break
        await asyncio.sleep(0.5)

    asyncio.run(main())
    assert query("SELECT status FROM runs") == [("cancelled",)]


def test_run_sync_works_inside_a_running_loop():
    async def notebook():
        return flow({"id": "a", "value": "{{input}}!"}).run_sync("hi")

    assert asyncio.run(notebook()).output == "hi!"


def test_a_sync_step_can_ask_a_model():
    workflow = Workflow("w", agents={"poet": {"instructions": "Be {{tone}}."}}, variables={"tone": "brief"})

    @workflow.step
    def write_verse(ctx):
        return ctx.ask_sync("poet", ctx.input)

    with ScriptedModel(lambda request: request.messages[0].content):
        assert workflow.run_sync("x", variables={"tone": "grand"}).output == "Be grand."


def test_a_loaded_workflow_takes_overrides_and_more_steps(tmp_path):
    path = write(tmp_path, {"id": "a", "input": "{{tone}}"}, variables={"tone": "x"})
    workflow = Workflow.load(path, models={"default": "ollama:big"}, variables={"tone": "warm"})
    workflow.add_step("b", depends_on="a", agent=Agent(instructions="Shout."))
    outer = Workflow("outer").add_step("inner", workflow=workflow)
    with ScriptedModel(lambda request: request.prompt + "!"):
        assert (workflow.run_sync().steps["b"].model, outer.run_sync().output) == ("ollama:big", "warm!!")


def test_all_faults_are_raised_at_once_and_a_workflow_can_then_be_mended():
    workflow = (
        Workflow("w").add_step("b", depends_on="a", value=1).add_step("c", value="{{a}}", depends_on="b")
    )
    with pytest.raises(WorkflowError, match="'a'"):
        workflow.check()
    assert workflow.add_step("a", value=7).run_sync().output == 7
    with pytest.raises(WorkflowError) as raised:
        Workflow("w").add_step("a", depend_on="b").add_step("b", agent="nobody").run_sync()
    assert len(raised.value.faults) == 2


def test_memory_keeps_nothing(tmp_path):
    workflow = flow({"id": "a", "value": 1})
    assert [workflow.run_sync(db=":memory:", run_id="same").output for _ in range(2)] == [1, 1]
    assert list(tmp_path.iterdir()) == []


def test_the_scripted_model_fails_a_step_that_it_has_no_reply_for():
    with ScriptedModel(steps={"a": "ok"}):
        assert (
            flow({"id": "a"}, {"id": "b"}).run_sync("x").error
            == "b: the scripted model has no reply for the step b"
        )


def test_ids_may_be_numbers_and_workflows_nest_at_any_depth():
    inner = flow({"id": "a", "value": "deep"})
    outer = flow({"id": "g", "steps": [{"id": "w", "workflow": inner}]})
    result = outer.run_sync(run_id=7, conversation=uuid.uuid4())
    assert (result.run_id, result.output) == ("7", "deep")


def test_what_would_hang_or_pay_twice_is_refused():
    async def nested(ctx):
        return flow({"id": "a", "value": 1}).run_sync()

    async def twice():
        stream = flow({"id": "a", "value": 1}).stream()
        return [[event async for event in stream] for _ in range(2)]

    assert "use `await`" in flow({"id": "a", "call": nested}).run_sync().error
    with pytest.raises(tuppence.UsageError, match="read once"):
        asyncio.run(twice())


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        ({"call": lambda: 1}, "one argument"),
        ({"approval": "?", "on_timeout": "approve"}, "needs a `timeout`"),
    ],
)
def test_a_step_that_could_not_work_as_written_is_found_before_the_run(step, fault):
    with pytest.raises(WorkflowError, match=fault):
        flow({"id": "a", **step}).check()


def test_a_streams_events_give_money_in_dollars():
    async def main(provider):
        model = provider.model("compatible:m", price={"input": 1, "output": 1})
        steps = {"id": "a", "max_tokens": 10}, {"id": "b", "depends_on": "a"}
        stream = flow(*steps, models={"default": model}).stream("x", budget=0.002)
        return {event.type: event.data async for event in stream}, stream.result

    with Provider("one") as provider:
        data, result = asyncio.run(main(provider))
    assert (data["run_started"]["budget_usd"], data["run_stopped"]["needed_usd"]) == (
        0.002,
        result.needed_usd,
    )
    assert 0 < result.cost_usd == data["call_finished"]["cost_usd"] < data["call_started"]["hold_usd"] < 0.002
    assert not any(each.keys() & {"budget", "needed", "hold", "cost"} for each in data.values())


def test_text_where_an_object_was_meant_names_both_cures():
    error = flow({"id": "a", "value": "{{.input.subject}}"}).run_sync("text").error
    assert "start the run with --input-json, or give the earlier step an `output_schema`" in error
