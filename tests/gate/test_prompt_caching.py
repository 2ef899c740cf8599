import asyncio
import time
from functools import partial

import pytest

from tests.support.batches import results, run_batch, write_rows
from tests.support.clouds import Cloud, loopback_only  # noqa: F401
from tests.support.flows import QUICK, events, flow, query, write
from tests.support.jobs import JobProvider
from tests.support.prompt_cache import Claude, marks_in, prose
from tests.support.provider import Answer, Provider
from tuppence import Agent, Workflow
from tuppence.batch.version import version_of
from tuppence.engine.model_warnings import review
from tuppence.engine.steps import root
from tuppence.gate import prompt_caching
from tuppence.workflow.definition import Overrides
from tuppence.workflow.loading import load

SONNET = "anthropic:claude-sonnet-4-6"
POLICY = prose(1500)
ITEMS = ["north", "south", "east", "west"]
FAN = {"id": "a", "for_each": ITEMS, "instructions": POLICY}


def echo(asked):
    return asked.prompt.split()[-1]


def run(claude, *steps, model=SONNET, input="Hello", budget=None, settings=(), **keys):
    with Provider(claude) as provider:
        models = {"default": provider.model(model, **dict(settings))}
        result = flow(*steps, models=models, **keys).run_sync(input, budget=budget)
    return result, provider.requests


def spent():
    return query("SELECT sum(cost) FROM calls")[0][0]


def look_up(order: str) -> str:
    """Find an order."""
    return prose(300, order)


def looks_up(times):
    def script(asked):
        done = sum(message["role"] == "tool" for message in asked.messages)
        return (
            Answer(tool_calls=[("look_up", {"order": f"o{done}"})], reasoning="Hm")
            if done < times
            else "Done"
        )

    return script


def test_a_fan_out_writes_its_prefix_once_and_then_reads_it():
    result, _ = run(claude := Claude(echo, thinking=0.1), FAN)
    assert result.output == ITEMS
    assert claude.kinds == ["w", "r", "r", "r"]
    assert spent() == claude.nano
    assert claude.dollars < claude.uncached_dollars * 41 / 100


def test_the_rest_go_when_the_first_reply_begins_and_not_when_it_ends():
    def script(asked):
        return Answer("First", stall_after=0) if asked.number == 1 else "ok"

    with Provider(claude := Claude(script)) as provider:
        workflow = flow(FAN, models={"default": provider.model(SONNET)})

        async def until_all_are_sent():
            running = asyncio.ensure_future(workflow.run("Hello"))
            while len(provider.requests) < 4:
                assert not running.done()
                await asyncio.sleep(0.01)
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

        asyncio.run(asyncio.wait_for(until_all_are_sent(), prompt_caching.PATIENCE_S / 2))
    assert claude.kinds == ["w", "r", "r", "r"]


def test_if_the_first_call_fails_the_next_takes_its_place():
    claude = Claude(lambda asked: Answer(status=529) if asked.number == 1 else "ok", thinking=0.05)
    run(claude, FAN | {"retry_policy": QUICK})
    assert claude.kinds == ["w", "r", "r", "r"]


def test_a_first_call_that_never_begins_holds_the_rest_only_so_long(monkeypatch):
    monkeypatch.setattr(prompt_caching, "PATIENCE_S", 0.05)

    async def script(asked):
        while asked.number == 1 and len(provider.requests) < 4:
            await asyncio.sleep(0.01)
        return "ok"

    with Provider(script) as provider:
        assert flow(FAN, models={"default": provider.model(SONNET)}).run_sync("Hello").output == ["ok"] * 4


@pytest.mark.parametrize(
    "step",
    [
        {"input": POLICY + "Ticket: {{.item}}"},
        {"input": "{{.handbook}}\nTicket: {{.item}}"},
        {"input": "{{.input}}\n" + POLICY + "{{ item | upper }} {{.item}}"},
        {"instructions": POLICY + "You work in the {{.item}}."},
        {"instructions": "Be brief.", "examples": [{"input": POLICY, "output": "ok"}]},
        {"instructions": prose(700), "input": prose(700, "rubric") + "{{.item}}"},
        {"instructions": POLICY, "output_schema": {"type": "string"}},
        {"input": "é€ " * 2000 + "{{.item}}"},
    ],
)
def test_any_fixed_start_is_shared_and_the_model_reads_the_same_text(step):
    step, variables = {"id": "a", "for_each": ITEMS, **step}, {"handbook": POLICY}
    _, plain = run(Claude('"ok"'), step | {"prompt_cache": False}, variables=variables)
    _, marked = run(claude := Claude('"ok"', thinking=0.02), step, variables=variables)
    assert claude.kinds == ["w", "r", "r", "r"]
    assert claude.usages[-1].cached_tokens > 0.95 * claude.usages[-1].input_tokens
    assert sorted(str(asked.messages) for asked in marked) == sorted(str(asked.messages) for asked in plain)


def test_tools_alone_can_be_the_prefix():
    tool = {"call": look_up, "description": POLICY}
    run(claude := Claude(), {"id": "a", "for_each": ITEMS, "tools": [tool], "max_turns": 1})
    assert claude.kinds == ["w", "r", "r", "r"]


def test_a_start_that_no_template_shows_is_learnt():
    async def ask(ctx):
        return await ctx.ask(None, POLICY + ctx.input)

    run(claude := Claude(thinking=0.05), {"id": "a", "for_each": ITEMS, "call": ask})
    assert sorted(claude.kinds) == ["", "r", "r", "w"]


def test_instructions_that_differ_for_each_item_are_not_marked():
    async def ask(ctx):
        return await ctx.ask(Agent(instructions=f"{ctx.input}: {POLICY}"), "Go")

    run(
        claude := Claude(),
        FAN | {"instructions": "{{.item}}\n" + POLICY},
        {"id": "b", "for_each": ITEMS, "call": ask},
    )
    assert claude.kinds == [""] * 8


@pytest.mark.parametrize(
    ("rows", "settings", "kinds"), [(6, {}, "wrrrrr"), (1, {}, ""), (6, {"limit": 1}, "")]
)
def test_a_batch_shares_its_prefix_unless_it_has_one_row(tmp_path, rows, settings, kinds):
    with Provider(claude := Claude(echo, thinking=0.05)) as provider:
        write(
            tmp_path,
            {"id": "a", "input": POLICY + "{{.input.text}}"},
            models={"default": provider.model(SONNET)},
        )
        write_rows(tmp_path, texts := [f"t{n}" for n in range(rows)])
        tally, _ = run_batch(tmp_path, **settings)
    assert "".join(claude.kinds) == kinds
    assert results(tmp_path, "output") == texts[: tally.rows]
    assert tally.spent == claude.nano


def test_every_call_in_a_job_is_marked_and_none_waits_for_a_reply(tmp_path):
    claude = Claude(echo)
    with JobProvider(partial(claude.at_once, in_a_job=True), takes=0) as provider:
        step = {"id": "a", "input": POLICY + "{{.input.text}}"}
        write(tmp_path, step, models={"default": provider.model(SONNET, tier="batch")})
        write_rows(tmp_path, ITEMS)
        run_batch(tmp_path)
    assert (provider.sizes, provider.live, claude.kinds) == ([4], [], ["w", "r", "r", "r"])
    assert (results(tmp_path, "output"), spent()) == (ITEMS, claude.nano)
    assert query("SELECT DISTINCT prefix_tokens FROM calls") == [(pytest.approx(1500, abs=2),)]


def test_each_turn_of_a_tool_loop_reads_the_one_before():
    result, _ = run(claude := Claude(looks_up(3)), {"id": "a", "instructions": POLICY, "tools": [look_up]})
    assert (result.output, claude.kinds) == ("Done", ["w", "rw", "rw", "rw"])
    assert [u.cached_tokens for u in claude.usages[1:]] == [u.input_tokens for u in claude.usages[:-1]]
    assert spent() == claude.nano


def test_a_turn_of_more_blocks_than_the_provider_looks_back_still_reads():
    def script(asked):
        return (
            Answer(tool_calls=[("look_up", {"order": f"o{n}"}) for n in range(15)])
            if asked.number == 1
            else "ok"
        )

    run(claude := Claude(script), {"id": "a", "tools": [look_up]}, input=POLICY)
    assert claude.usages[1].cached_tokens == claude.usages[0].input_tokens


def converse(claude, turns, **step):
    with Provider(claude) as provider:
        for turn in range(turns):
            workflow = flow({"id": "a", "memory": True, **step}, models={"default": provider.model(SONNET)})
            workflow.run_sync(prose(1100, f"turn {turn}"), conversation="c")


def test_a_conversation_reads_its_earlier_turns():
    converse(claude := Claude(), 3)
    assert [u.cached_tokens for u in claude.usages] == [0, *(u.input_tokens for u in claude.usages[:-1])]
    assert spent() == claude.nano


def test_a_conversation_with_long_pauses_is_not_marked_again(monkeypatch):
    monkeypatch.setattr(root, "LIFETIME_S", 0)
    converse(claude := Claude(), 3)
    assert claude.kinds == ["w", "", ""]


def test_a_conversation_that_forgets_its_start_has_only_its_instructions_marked():
    converse(claude := Claude(), 4, memory=1, instructions=POLICY)
    assert claude.kinds == ["w", "rw", "r", "r"]


@pytest.mark.parametrize(
    ("step", "script"),
    [
        ({}, "ok"),
        ({"for_each": ["one"]}, "ok"),
        ({"retry_policy": QUICK}, lambda asked: Answer(status=529) if asked.number < 3 else "ok"),
        ({"output_schema": {"type": "integer"}}, lambda asked: "no" if asked.number == 1 else "7"),
    ],
)
def test_a_lone_call_is_never_marked(step, script):
    result, requests = run(Claude(script), {"id": "a", "instructions": POLICY, **step})
    assert result.status == "completed"
    assert not any(marks_in(asked.body) for asked in requests)


def test_separate_runs_are_marked_once_they_repeat_within_the_lifetime(monkeypatch):
    with Provider(claude := Claude()) as provider:
        workflow = flow({"id": "a", "instructions": POLICY}, models={"default": provider.model(SONNET)})
        for text in ITEMS[:3]:
            workflow.run_sync(text)
        monkeypatch.setattr(prompt_caching, "LIFETIME_S", 0)
        workflow.run_sync("much later")
    assert claude.kinds == ["", "w", "r", ""]


@pytest.mark.parametrize(
    ("model", "tokens", "marked"),
    [
        (SONNET, 700, False),
        (SONNET, 1024, True),
        ("anthropic:claude-sonnet-5-5", 512, True),
        ("anthropic:claude-haiku-4-5", 2500, False),
        ("anthropic:claude-haiku-4-5", 4096, True),
    ],
)
def test_a_prefix_is_marked_if_it_is_long_enough_for_its_model(model, tokens, marked):
    _, requests = run(claude := Claude(), FAN | {"instructions": prose(tokens)}, model=model)
    assert {marks_in(asked.body) for asked in requests} == {int(marked)}
    assert claude.kinds[-1] == "r" * marked
    assert spent() == claude.nano


@pytest.mark.parametrize(
    "model", ["openai:gpt-6-luna", "google:gemini-4-neon", "openrouter:openai/gpt-6-luna", "compatible:m"]
)
def test_a_provider_that_caches_by_itself_gets_the_same_body_as_ever(model):
    _, usual = run("ok", FAN, model=model)
    _, off = run("ok", FAN, model=model, settings={"prompt_cache": False})
    assert sorted(str(asked.body) for asked in usual) == sorted(str(asked.body) for asked in off)
    assert not any("cache" in str(asked.body) for asked in usual)


def test_a_fan_out_waits_for_such_a_provider_too():
    begun = []

    async def script(asked):
        if asked.number == 1:
            await asyncio.sleep(0.1)
            begun.append(time.monotonic())
        return "ok"

    _, requests = run(script, FAN, model="openai:gpt-6-luna")
    assert min(asked.at for asked in requests[1:]) > begun[0]


@pytest.mark.parametrize(
    ("step", "keys"),
    [
        ({"prompt_cache": False}, {}),
        ({"agent": "quiet"}, {"agents": {"quiet": {"prompt_cache": False}}}),
        ({}, {"settings": {"prompt_cache": False}}),
        ({}, {"settings": {"price": {"input": 3, "output": 15}}}),
        ({}, {"settings": {"price": {"input": 3, "output": 15, "cached_input": 0.3}}}),
    ],
)
def test_it_is_off_when_asked_or_when_the_price_lacks_its_rates(step, keys):
    _, requests = run(claude := Claude(), FAN | step, **keys)
    assert not any(marks_in(asked.body) for asked in requests)
    assert spent() == claude.nano


@pytest.mark.parametrize(
    "price", [None, {"input": 3, "output": 15, "cached_input": 0.3, "cache_write": 3.75}]
)
def test_a_hold_covers_a_write_of_a_token_for_each_byte(price):
    result, _ = run(claude := Claude(), FAN, budget=1, settings={"max_tokens": 1, "price": price})
    assert claude.kinds[0] == "w"
    assert min(started["hold"] for started in events(result.run_id, "call_started")) > len(POLICY) * 3750
    assert spent() == claude.nano


def test_marks_change_neither_the_journal_nor_a_batchs_version(tmp_path):
    step, seen = FAN | {"instructions": None, "input": POLICY + "{{.item}}"}, []
    with Provider(Claude()) as provider:
        for keys in ({}, {"prompt_cache": False}):
            file = write(tmp_path, step | keys, models={"default": provider.model(SONNET, **keys)})
            run_id = Workflow.load(file).run_sync("Hello").run_id
            requests = sorted(str(started["request"]) for started in events(run_id, "call_started"))
            hashes = {finished["key"] for finished in events(run_id, "call_finished")}
            seen.append((requests, hashes, version_of(load(file, Overrides()))))
    assert [marks_in(asked.body) for asked in provider.requests] == [1] * 4 + [0] * 4
    assert seen[0] == seen[1]


def test_a_server_that_refuses_marks_gets_none_from_then_on():
    refusal = Answer(
        status=400, body={"error": {"message": "system.0.cache_control: Extra inputs are not permitted"}}
    )
    result, requests = run(Claude(lambda asked: refusal if marks_in(asked.body) else "ok"), FAN)
    assert result.output == ["ok"] * 4
    assert [marks_in(asked.body) for asked in requests] == [1, 0, 0, 0, 0]


def test_a_fallback_has_a_cache_of_its_own():
    with Provider(Answer(status=500)) as down, Provider(claude := Claude(thinking=0.02)) as up:
        flow(FAN, models={"default": down.model("openai:gpt-6-luna", fallbacks=[up.model(SONNET)])}).run_sync(
            "Hi"
        )
    assert claude.kinds == ["w", "r", "r", "r"]
    assert not any(marks_in(asked.body) for asked in down.requests)


STEPS = [
    (FAN, "ok", ["w", "r", "r", "r"]),
    (FAN | {"for_each": None, "tools": [look_up]}, looks_up(2), ["w", "rw", "rw"]),
]


@pytest.mark.parametrize(("step", "script", "kinds"), STEPS)
def test_claude_on_openrouter(step, script, kinds):
    run(claude := Claude(script), step, model="openrouter:anthropic/claude-sonnet-4.6", budget=5)
    assert (claude.kinds, spent()) == (kinds, claude.nano)


@pytest.mark.parametrize(("step", "script", "kinds"), STEPS)
@pytest.mark.parametrize(
    "model",
    [
        "azure:claude-sonnet-5",
        "bedrock:global.anthropic.claude-sonnet-5",
        "vertex:claude-sonnet-4-5@20250929",
    ],
)
def test_claude_on_a_cloud(monkeypatch, model, step, script, kinds):
    variables = {"AWS_REGION": "us-east-1", "GOOGLE_CLOUD_LOCATION": "global", "GOOGLE_CLOUD_PROJECT": "shop"}
    for name, value in (variables | {"CLOUD_KEY": "dummy-cloud-key"}).items():
        monkeypatch.setenv(name, value)
    with Cloud((claude := Claude(script)).at_once) as cloud:
        entry = {"model": model, "base_url": cloud.url, "api_key_env": "CLOUD_KEY"}
        flow(step, models={"default": entry}).run_sync("Hello")
    assert (claude.kinds, spent()) == (kinds, claude.nano)


@pytest.mark.parametrize("model", [SONNET, "compatible:m"])
def test_the_ledger_has_each_calls_prefix_even_when_nothing_is_cached(model):
    steps = [{"id": id, "for_each": ITEMS, "input": prose(1500, id) + "{{.item}}" * 100} for id in "ab"]
    run("ok", *steps, model=model, settings={"prompt_cache": False})
    found = query("SELECT count(*), min(prefix_tokens), max(prefix_tokens) FROM calls GROUP BY prefix_hash")
    assert found == [(4, pytest.approx(1500, abs=2), pytest.approx(1500, abs=2))] * 2


@pytest.mark.parametrize(
    ("step", "culprit"),
    [
        ({"input": "{{.input}}\n" + POLICY}, ".input"),
        ({"input": "{{ input | upper }}\n{{.handbook}}"}, "input | upper"),
        ({"input": {"ticket": "{{.input}}", "rules": POLICY}}, ".input"),
        ({"instructions": "For {{.input}}.", "examples": [{"input": POLICY, "output": "ok"}]}, ".input"),
        ({"for_each": ITEMS, "instructions": "In the {{.item}}.", "input": POLICY}, ".item"),
        ({"input": POLICY + "{{.input}} Thank you."}, None),
        ({"input": "{{.input}}" + prose(200)}, None),
        ({"input": "{{.handbook}}" + POLICY + "{{.input}}"}, None),
        ({"for_each": ITEMS, "input": "{{.input}}" + POLICY + "{{.item}}"}, None),
        ({"input": "{{.input}}" + POLICY, "prompt_cache": False}, None),
    ],
)
def test_check_notes_changing_text_before_a_long_fixed_part(tmp_path, step, culprit):
    file = write(tmp_path, {"id": "a", "model": SONNET, **step}, variables={"handbook": POLICY})
    note = (
        f"in the step a, `{culprit}` changes from call to call and stands before about 1,500 tokens of fixed "
        "text, which a provider then cannot cache. Put the fixed text first"
    )
    assert review(load(file, Overrides())) == ([note] if culprit else [])


def test_check_notes_a_price_that_rules_marks_out(tmp_path):
    file = write(tmp_path, FAN, models={"default": {"model": SONNET, "price": {"input": 3, "output": 15}}})
    [note] = review(load(file, Overrides()))
    assert "Give its `price` a `cached_input` and a `cache_write`" in note
