import asyncio
import json
import random
from dataclasses import replace

import pytest

from tests.support.flows import flow, query
from tuppence import Context
from tuppence.costs.estimate import calls, rendering, sizes
from tuppence.costs.estimate.ceiling import ceilings
from tuppence.engine import resources
from tuppence.gate.bounds import input_bound
from tuppence.providers.protocol import ModelError, Reply, ToolCall, Usage
from tuppence.store.history.past_runs import EarlierTurns
from tuppence.workflow.definition import RetryPolicy
from tuppence.workflow.templates import render_value
from tuppence.workflow.values import to_text


def priced(name, rate, **more):
    return {"model": f"openai:{name}", "price": {"input": rate, "output": 3 * rate}, "max_tokens": 60, **more}


MODELS = {
    "default": priced("a", 1),
    "dear": priced("b", 7, max_tokens=90),
    "backed": priced("c", 2, fallbacks=["dear"]),
    "free": {"model": "openai:d", "price": "free", "max_tokens": 200},
}
TOPICS = {"type": "array", "items": {"type": "string"}}
PLAN = {"type": "object", "properties": {"topics": TOPICS | {"maxItems": 3}}, "required": ["topics"]}
OPEN_PLAN = {"type": "object", "properties": {"topics": TOPICS}}
STATE = {"state": {"type": "object", "properties": {"log": {"type": "array"}}}, "reducers": {"log": "append"}}


def estimate(*steps, input="", **keys):
    return ceilings(flow(*steps, **{"models": MODELS, **keys})._definition(), input)


def test_a_models_own_examples_raise_the_ceiling_as_an_agents_do():
    examples = [{"input": "long " * 500, "output": "short"}]
    on_model, on_step = {"model": priced("a", 1, examples=examples)}, {"examples": examples}
    assert estimate({"id": "a", **on_model})[0].no_retries >= estimate({"id": "a", **on_step})[0].no_retries


class Greedy:
    """Bills every call at its hold, fills every answer to 8 bytes a token, and fails at the given rate."""

    def __init__(self, seed, faults):
        self.random, self.faults = random.Random(seed), faults

    async def prepare(self, on_progress):
        pass

    async def complete(self, request, on_text):
        usage, room = Usage(input_bound(request), request.max_tokens), 8 * request.max_tokens
        fault = self.random.random() < self.faults and self.random.choice(["lost", "lost", "empty", "wrong"])
        if fault == "lost":
            raise ModelError("the stream broke", "passing", billed=True)
        if fault == "empty":
            return Reply("", usage=usage)
        if request.output_schema and not fault:
            return Reply(json.dumps({"topics": ["t" * (room - 30), "u", "v"]}), usage=usage)
        return Reply(self.random.choice("xyz") * room, usage=usage)


def random_model(rng, depth=2):
    kind = rng.choice(["model", "model", "cascade", "agree", "by"]) if depth else "model"
    if kind == "model":
        return rng.choice(list(MODELS))
    a, b, c = (random_model(rng, depth - 1) for _ in range(3))
    return {
        "cascade": {"cascade": [a, b], "accept": "false"},
        "agree": {"agree": [a, b], "otherwise": c},
        "by": {"by": "tone", "choices": {"dry": a}, "default": b},
    }[kind]


def random_steps(rng, prefix, depth):
    steps = []
    for number in range(rng.randint(1, 3)):
        parents = [step for step in steps if rng.random() < 0.7]
        step = {"id": f"{prefix}{number}", "depends_on": [parent["id"] for parent in parents]}
        names = ["input", "state.log", *step["depends_on"]]
        plans = [f"{p['id']}.topics" for p in parents if "output_schema" in p and "for_each" not in p]
        if rng.random() < 0.3:
            step["for_each"] = rng.choice([["a", "{{.input}}"], "regions", *plans, *plans])
            names.append("item")
        if rng.random() < 0.2:
            step["repeat"] = {"max": rng.randint(1, 3)}
            names.append("previous")
        forms = ["{{.N}}", "Read {{.N}} and {{.N}}", "{{ N | tojson }}", "{% if N %}{{ N ~ N }}{% endif %}"]
        quote = rng.choice(forms).replace("N", rng.choice(names[-2:] + names))
        kind = rng.choice(["agent"] * 4 + ["value"] + ["steps", "workflow"] * depth)
        if kind == "value":
            step["value"] = {"a": quote, "b": [quote]}
        elif rng.random() < 0.7:
            step["input"] = quote
        if kind == "agent":
            step |= {"model": random_model(rng), "instructions": rng.choice([None, quote])}
            step |= {"output_schema": PLAN} if rng.random() < 0.4 else {}
        elif kind == "steps":
            step["steps"] = random_steps(rng, f"{step['id']}x", depth - 1)
        elif kind == "workflow":
            step["workflow"] = random_flow(rng, depth - 1)._definition()
        for key, value, chance in (
            ("retry_policy", {"max_attempts": rng.randint(1, 3), "initial_delay": 0}, 0.4),
            ("on_error", "continue", 0.3),
            ("writes", ["log"], 0.3),
            ("when", f"{rng.choice(['input', *step['depends_on']])} != 1", 0.1),
        ):
            step |= {key: value} if rng.random() < chance else {}
        steps.append(step)
    if prefix == "s" and depth and rng.random() < 0.15:
        steps.append({"id": "ask", "approval": "Go on?"})
    return steps


def random_flow(rng, depth=1):
    variables = {"tone": rng.choice(["dry", "warm"]), "regions": ["north", "é" * 50]}
    return flow(*random_steps(rng, "s", depth), models=MODELS, variables=variables, **STATE)


def overspent(seeds, monkeypatch):
    """The seeds whose run, or one of whose steps, was billed above its ceiling."""
    monkeypatch.setattr("tuppence.engine.steps.retries.RetryPolicy", lambda: RetryPolicy(initial_delay=0))
    for seed in seeds:
        rng = random.Random(seed)
        workflow, input = random_flow(rng), rng.choice(["", 'a "b"\n' * 40, "漢" * 300])
        whole, steps = ceilings(workflow._definition(), input)
        assert not whole.reasons, seed
        faults = rng.choice([0, 0.3, 0.6, 0.9])
        monkeypatch.setattr(resources, "stand_ins", [Greedy(seed, faults)])
        result = workflow.run_sync(input)
        while result.status == "waiting":
            result = asyncio.run(workflow.approve(result.run_id, result.approvals[0].id))
        bills = dict(query("SELECT step, sum(cost) FROM calls WHERE run_id = ? GROUP BY step", result.run_id))
        assert faults or result.status == "completed", result.error
        ceiling = "most" if faults else "no_retries"
        if sum(bills.values()) > getattr(whole, ceiling) or any(
            bill > getattr(steps[place], ceiling) for place, bill in bills.items()
        ):
            yield seed


def test_no_random_run_costs_more_than_its_ceiling(monkeypatch):
    assert list(overspent(range(100), monkeypatch)) == []


@pytest.mark.parametrize(
    ("target", "name", "mistake"),
    [
        (sizes, "BYTES_PER_TOKEN", 7),
        (calls, "with_fallbacks", lambda _, spec: [spec]),
        (calls, "_one_after_another", lambda parts: calls._combined(max, parts)),
        (calls.AgentCost, "worst", property(lambda q: q._route(q._agent.model, True)._replace(retry=0))),
        (calls.AgentCost, "worst", property(lambda q: q._route(q._agent.model, False))),
    ],
    ids=["quoted answers", "fallbacks", "cascades", "retries", "re-asks"],
)
def test_the_random_runs_catch_a_ceiling_that_forgets(target, name, mistake, monkeypatch):
    monkeypatch.setattr(target, name, mistake)
    assert next(overspent(range(100), monkeypatch), None) is not None


def test_a_step_that_fails_every_attempt_costs_exactly_its_ceiling(monkeypatch):
    class Broken(Greedy):
        async def complete(self, request, on_text):
            raise ModelError("the stream broke", "passing", billed=True)

    retried = {"retry_policy": {"max_attempts": 2, "initial_delay": 0}}
    workflow = flow(
        {"id": "g", "steps": [{"id": "a", "model": "backed", **retried}], **retried}, models=MODELS
    )
    monkeypatch.setattr(resources, "stand_ins", [Broken(0, 1)])
    workflow.run_sync("hi")
    assert query("SELECT count(*), sum(cost) FROM calls") == [
        (8, ceilings(workflow._definition(), "hi")[0].most)
    ]


def test_an_approval_gives_failed_steps_their_attempts_again():
    assert (
        estimate({"id": "a"}, {"id": "ask", "approval": "Go?"})[0].most == 2 * estimate({"id": "a"})[0].most
    )


@pytest.mark.parametrize("count", [0, 3, 5000])
def test_a_list_in_the_input_is_counted(count):
    whole, _ = estimate({"id": "a", "for_each": "input.rows"}, input={"rows": ["row"] * count})
    assert (whole.most, whole.reasons) == (count * estimate({"id": "a"}, input="row")[0].most, set())


def test_a_list_of_unknown_length_gets_a_ceiling_per_item():
    each = {"id": "a", "depends_on": "plan", "for_each": "plan.topics"}
    whole, steps = estimate({"id": "plan", "output_schema": OPEN_PLAN}, each)
    assert whole.reasons == {"the length of the list `plan.topics` is not known"}
    assert 3 * steps["a"].per_item == estimate({"id": "plan", "output_schema": PLAN}, each)[1]["a"].most > 0


def lookup(city: str) -> str:
    return city


def asking(city: str, ctx: Context) -> str:
    return city


QUOTING = {"id": "b", "depends_on": "a"}


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([{"id": "a", "call": lookup}], "a Python step"),
        ([{"id": "a", "tools": [asking]}], "may ask a model"),
        ([{"id": "a", "tools": [{"name": "b", "model": "openai:gpt-nothing"}]}], "no price is known"),
        ([{"id": "a", "model": "free", "tools": [asking]}], "may ask a model"),
        ([{"id": "a", "tool": lookup, "args": {"city": "x"}}, QUOTING], "the result of the tool in a"),
        ([{"id": "a", "approval": "Go?"}, QUOTING], "a person's comment"),
        ([{"id": "a"}, QUOTING | {"input": "{{ a | replace('x', a) }}"}], "the filter `replace`"),
        ([{"id": "a", "model": "openai:gpt-nothing"}], "no price is known for openai:gpt-nothing"),
        ([{"id": "a", "input": "{{.input.name}}"}], "there is no field 'name'"),
    ],
)
def test_where_there_is_no_ceiling_it_says_why(steps, reason):
    assert reason in " ".join(estimate(*steps)[0].reasons)


class GreedyWithTools(Greedy):
    """Calls its first tool as often as it may, and is billed for as much as its window takes."""

    def __init__(self, window, calls_at_once):
        self.window, self.calls_at_once = window, calls_at_once

    async def complete(self, request, on_text):
        usage = Usage(min(self.window, input_bound(request)), request.max_tokens)
        if not request.tools:
            return Reply("x" * 8 * request.max_tokens, usage=usage)
        tool = request.tools[0]
        arguments = json.dumps(dict.fromkeys(tool.parameters["properties"], "x" * 400))
        calls = tuple(ToolCall(f"c{n}", tool.name, arguments) for n in range(self.calls_at_once))
        return Reply("", usage=usage, tool_calls=calls)


def flood(city: str) -> str:
    """Find a city."""
    return "é" * 100_000


@pytest.mark.parametrize(("tool", "at_once"), [(flood, 1), ({"name": "helper", "model": "dear"}, 64)])
def test_a_paid_agent_with_tools_has_a_ceiling_that_a_greedy_model_nearly_reaches(monkeypatch, tool, at_once):
    models = MODELS | {"default": priced("a", 1, context_window=20_000)}
    step = {
        "id": "a",
        "tools": [tool],
        "max_turns": 3,
        "on_error": "continue",
        "retry_policy": {"max_attempts": 1},
    }
    whole, _ = estimate(step, input="Go", models=models)
    monkeypatch.setattr(resources, "stand_ins", [GreedyWithTools(20_000, at_once)])
    flow(step, models=models).run_sync("Go")
    [(spent,)] = query("SELECT sum(cost) FROM calls")
    assert not whole.reasons
    assert 0.9 * whole.most < spent <= whole.most


def test_that_ceiling_follows_max_turns_and_the_limit_on_a_result():
    def ceiling(turns, **model):
        models = {"default": priced("a", 1, **model)}
        return estimate({"id": "a", "tools": [lookup], "max_turns": turns}, models=models)[0].no_retries

    full_call = (20_000 + 3 * 60) * 1000
    for turns in (2, 5000):
        assert ceiling(turns, context_window=20_000) == ceiling(1) + (turns - 1) * full_call
    assert ceiling(2) > 64 * 32_000_000 * 1000


def test_free_models_have_a_ceiling_of_nothing_whatever_they_read():
    each = {"id": "b", "depends_on": "a", "for_each": "a", "model": "free", "tools": [lookup]}
    whole, _ = estimate({"id": "a", "tool": lookup, "args": {"city": "x"}}, each)
    assert (whole.most, whole.reasons) == (0, set())


def test_truncating_a_tools_result_gives_a_ceiling():
    quoting = QUOTING | {"input": "{{ a | truncate(2000) }}"}
    whole, _ = estimate({"id": "a", "tool": lookup, "args": {"city": "x"}}, quoting)
    assert not whole.reasons
    assert whole.most >= estimate({"id": "b"}, input="😀" * 2000)[0].most


def test_a_nested_budget_is_a_ceiling():
    inner = flow({"id": "a", "call": lookup}, budget=0.5)._definition()
    whole, _ = estimate({"id": "each", "for_each": [1, 2], "workflow": inner})
    assert (whole.most, whole.reasons) == (1_000_000_000, set())


def test_a_step_that_this_input_skips_costs_nothing():
    _, steps = estimate({"id": "a", "when": "input == 'yes'"}, QUOTING, input="no")
    assert [step.most for step in steps.values()] == [0, 0]


def test_remembered_turns_are_counted():
    definition = flow({"id": "a", "memory": 1}, models=MODELS)._definition()
    first, later = (
        ceilings(definition, "", EarlierTurns(history, {}))[0]
        for history in ([], [["x" * 9000, ""], ["y" * 68, ""]])
    )
    assert later.no_retries - first.no_retries == 100_000


def test_a_list_that_the_input_lacks_is_given_as_a_reason():
    whole, _ = estimate({"id": "a", "for_each": "{{.input.rows}}", "input": "hi"}, input={"items": []})
    assert any("with this input" in reason and "no field 'rows'" in reason for reason in whole.reasons)


def test_a_million_rounds_are_multiplied_out():
    def rounds(count):
        return estimate({"id": "a", "input": "{{.previous}}", "repeat": {"max": count}})[0].most

    assert rounds(1_000_000) == rounds(1) + 999_999 * (rounds(2) - rounds(1))


@pytest.mark.parametrize(
    "template",
    [
        "{{ a | upper }} {{ a.strip() }} {{ a | truncate(9) }} {{ a[2:] }} {{ a | length }}",
        "{% for t in p.topics %}{{ loop.index }}. {{ t }} {{ a }}{% else %}none{% endfor %}",
        "{{ p.topics | join(a) }}{{ p.topics[:2] }}{{ p.topics | first }}{{ p.topics | sort | tojson }}",
        "{{ p.gone | default(a) }}{{ a if p else p }}{{ [a, p] }}{{ p or a }}",
        {"key": ["{{ p | tojson }}", " {{.a}} ", "{{.p}}\n"]},
    ],
)
@pytest.mark.parametrize("text", ["ΐ" * 40, '"\\\n\x01' * 20, ""])
def test_a_template_makes_no_more_than_its_bound(template, text):
    values = {"a": text, "p": {"topics": [text] * 3}}
    names = {
        "a": replace(sizes.exact(text), value=sizes.UNKNOWN),
        "p": sizes.narrowed(sizes.structure(sizes.exact(values["p"]).json), PLAN, PLAN),
    }
    bound, made = rendering.value(template, names), render_value(template, values)
    assert not bound.unknowns
    assert len(to_text(made).encode()) <= bound.text
    assert len(to_text([made]).encode()) - 2 <= bound.json
