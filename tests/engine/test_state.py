import asyncio
import itertools
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, field_validator, model_validator

from tests.support.flows import QUICK, flow
from tuppence import Agent, Context, Tool, Workflow
from tuppence.testing import Replies, ScriptedModel

SCHEMA = {
    "type": "object",
    "properties": {
        "items": {"type": "array"},
        "total": {"type": "number", "default": 10},
        "facts": {"type": "object"},
        "title": {"type": "string"},
    },
}
REDUCERS = {"items": "append", "total": "sum", "facts": "merge"}


class Plan(BaseModel):
    city: str


class State(BaseModel):
    query: str
    plan: Plan | None = None
    items: list[str] = []
    total: float = 10
    facts: dict[str, int] = {}
    title: str = ""

    @field_validator("title")
    @classmethod
    def short(cls, title):
        assert len(title) < 10, "too long"
        return title


def after(delay, value):
    async def step(ctx):
        await asyncio.sleep(delay)
        return value

    return step


@pytest.mark.parametrize("delays", list(itertools.permutations([0, 0.02, 0.04])))
def test_contributions_fold_once_in_the_order_of_declaration_whatever_the_timing(delays):
    root = {"id": "root", "value": "root", "writes": "items"}
    branches = [
        {"id": id, "depends_on": "root", "call": after(d, id), "writes": "items"}
        for id, d in zip("abc", delays, strict=True)
    ]
    sees = [
        {"id": f"after-{ids}", "depends_on": list(ids), "value": "{{state.items}}"} for ids in ("cab", "b")
    ]
    result = flow(root, *branches, *sees, state=SCHEMA, reducers=REDUCERS).run_sync()
    assert result.output == {"after-cab": ["root", "a", "b", "c"], "after-b": ["root", "b"]}
    assert result.state == {"items": ["root", "a", "b", "c"], "total": 10, "facts": {}, "title": None}


def test_several_fields_come_from_the_output_and_items_each_contribute():
    step = {"id": "a", "for_each": [1, 2], "value": {"total": "{{item}}", "facts": {"last": "{{item}}"}}}
    result = flow({**step, "writes": ["total", "facts"]}, state=SCHEMA, reducers=REDUCERS).run_sync()
    assert (result.state["total"], result.state["facts"]) == (13, {"last": 2})


def test_one_field_without_a_reducer_takes_the_whole_list():
    assert flow(
        {"id": "a", "for_each": [1, 2], "value": "{{item}}", "writes": "items"}, state=SCHEMA
    ).run_sync().state["items"] == [1, 2]


def test_rounds_and_inner_steps_see_earlier_writes():
    inner = [{"id": "add", "value": "{{state.total}}", "writes": "total"}]
    loop = {"id": "loop", "steps": inner, "repeat": {"until": "state.total >= 80", "max": 9}}
    result = flow(loop, state=SCHEMA, reducers=REDUCERS).run_sync()
    assert (result.state["total"], len(result.steps["loop"].steps)) == (80, 3)


def test_parallel_writes_without_a_reducer_are_refused_and_stay_refused():
    steps = [
        {"id": id, "when": "input", "call": after(d, id), "writes": "title"}
        for id, d in (("a", 0.05), ("b", 0))
    ]
    workflow = flow(*steps, state=SCHEMA)
    result = workflow.run_sync("yes")
    assert "b and a both write state.title" in result.error
    assert workflow.resume_sync(result.run_id).error == result.error


def test_items_that_assign_one_field_conflict():
    def assign(ctx):
        ctx.state.title = ctx.item

    result = flow(
        {"id": "a", "for_each": ["x", "y"], "call": assign, "writes": "title"}, state=SCHEMA
    ).run_sync()
    assert "a[0] and a[1] both write state.title" in result.error


def test_a_python_step_assigns_typed_state():
    workflow = Workflow("weather", state=State)

    @workflow.step(writes=["plan"])
    async def planner(ctx):
        ctx.state.plan = await ctx.ask(
            Agent(instructions="Plan {{not a template}}", output_schema=Plan), ctx.input
        )

    workflow.add_step("action", call=lambda ctx: ctx.state.plan.city.upper(), depends_on=["planner"])
    with ScriptedModel({"city": "Oslo"}) as model:
        result = workflow.run_sync("Rain in Oslo?")
    assert (result.output, result.state.plan, result.state.query) == ("OSLO", Plan(city="Oslo"), None)
    assert model.requests[0].messages[0].content == "Plan {{not a template}}"
    assert result.to_json()["state"]["plan"] == {"city": "Oslo"}


def assign(state):
    state.items, state.total, state.facts = ["new"], 1, {"new": 1}


def in_place(state):
    state.items.append("new")
    state.total += 1
    state.facts["new"] = 1


def rebuild(state):
    state.items, state.total, state.facts = state.items + ["new"], 1 + state.total, state.facts | {"new": 1}  # noqa: RUF005


@pytest.mark.parametrize("type", [SCHEMA, State])
@pytest.mark.parametrize("change", [assign, in_place, rebuild])
def test_however_a_step_adds_to_a_reduced_field_it_counts_once(type, change):
    fields = list(REDUCERS)
    first = {"id": "first", "value": {"items": "old", "total": -9, "facts": {"old": 1}}, "writes": fields}
    both = [
        {"id": id, "depends_on": "first", "call": lambda ctx: change(ctx.state), "writes": fields}
        for id in "ab"
    ]
    state = flow(first, *both, state=type, reducers=REDUCERS).run_sync().to_json()["state"]
    assert [state[field] for field in fields] == [["old", "new", "new"], 3, {"old": 1, "new": 1}]


@pytest.mark.parametrize("type", [SCHEMA, State])
def test_a_write_must_be_declared_and_fit_the_type(type):
    def set_title(ctx):
        ctx.state.title = ctx.input

    assert (
        "set state.title, which is not in its `writes`"
        in flow({"id": "a", "call": set_title}, state=type).run_sync("x").error
    )
    assert (
        "does not fit the state"
        in flow({"id": "a", "call": set_title, "writes": "title"}, state=type).run_sync(5).error
    )


def test_a_failed_attempts_writes_are_discarded_and_the_models_validators_apply():
    async def name_it(ctx):
        ctx.state.items.append("tried")
        ctx.state.title = await ctx.ask(None, "title?")

    step = {"id": "a", "call": name_it, "writes": ["items", "title"], "retry_policy": QUICK}
    with ScriptedModel(Replies("far too long a title", "short")):
        state = flow(step, state=State).run_sync().state
    assert (state.items, state.title) == (["tried"], "short")


class Ledger(BaseModel, validate_assignment=True):
    id: UUID = Field(default_factory=uuid4)
    owner: str = Field("nobody", alias="ownerName")
    total: int = 10
    best: int = 3
    money: Decimal = Decimal("0.10")
    tasks: dict[str, str] = {"a": "todo", "b": "todo"}


def test_a_model_that_validates_assignments_and_has_aliases_and_decimals_keeps_every_write():
    def first(ctx):
        ctx.state.owner, ctx.state.best = "Ann", ctx.state.total

    def each(ctx):
        ctx.state.total += 1
        ctx.state.money += Decimal("0.10")
        ctx.state.tasks |= {ctx.item: "done"}

    reducers = {"total": "sum", "money": "sum", "tasks": "merge"}
    steps = (
        {"id": "first", "call": first, "writes": ["owner", "best"]},
        {"id": "each", "call": each, "for_each": ["a", "b"], "writes": list(reducers)},
    )
    state = flow(*steps, state=Ledger, reducers=reducers).run_sync().state
    assert (state.owner, state.best, state.total, state.money) == ("Ann", 10, 12, Decimal("0.30"))
    assert state.tasks == {"a": "done", "b": "done"}


def test_a_default_from_a_factory_is_the_same_after_a_resume():
    workflow = flow({"id": "ok", "approval": "Send {{state.id}}?"}, state=Ledger)
    waiting = workflow.run_sync()
    done = asyncio.run(workflow.approve(waiting.run_id, "ok"))
    assert (done.status, done.state.id) == ("completed", waiting.state.id)
    assert workflow.run_sync().state.id != done.state.id


class Span(BaseModel):
    start: int
    end: int

    @model_validator(mode="after")
    def ordered(self):
        assert self.start < self.end, "backwards"
        return self


def test_a_validator_of_the_whole_model_applies_once_it_is_whole():
    steps = (
        {"id": "a", "value": 5, "writes": "start"},
        {"id": "b", "depends_on": "a", "value": "{{input}}", "writes": "end"},
    )
    assert flow(*steps, state=Span).run_sync(9).state == Span(start=5, end=9)
    failed = flow(*steps, state=Span).run_sync(1)
    assert ("backwards" in failed.error, failed.state.start, failed.state.end) == (True, 5, None)


def test_a_write_that_would_be_lost_is_an_error():
    def replace(ctx):
        ctx.state = ctx.state.model_copy()

    def tool(ctx: Context):
        ctx.state.title = "x"

    assert "cannot be replaced" in flow({"id": "a", "call": replace}, state=State).run_sync().error
    assert "a tool may only read" in flow({"id": "a", "tool": Tool(call=tool)}, state=State).run_sync().error


def test_a_structured_answer_has_its_models_defaults():
    class Trip(BaseModel):
        city: str
        days: int = 2

    with ScriptedModel({"city": "Oslo"}):
        assert flow({"id": "a", "output_schema": Trip}, output="{{a.days}}").run_sync("x").output == 2
