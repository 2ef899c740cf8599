"""Traffic that a gateway has captured, optimised like a workflow."""

import json
import re
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import students
from tests.support.commands import tuppence
from tests.support.gateway import Served, gateway, ledger, variables
from tests.support.provider import Answer, Provider
from tests.support.server import serving, serving_process
from tests.support.studies import command, moves, optimize, options, report
from tuppence.errors import StepError, UsageError
from tuppence.evaluate.tool_calls import ToolCalls, same_calls
from tuppence.providers.forwarding.apis import RESPONSES
from tuppence.providers.protocol import Usage
from tuppence.store.spending.ledger import REPLAY
from tuppence.store.store import open_store

STRONG, CHEAP, CLAUDE = "gpt-4o", "openai:gpt-4o-mini", "anthropic:claude-haiku-4-5"
ORDER = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
TOOL = {"name": "find", "parameters": ORDER}
NUMBERS = range(101, 125)
FROM_GATEWAY = "--app", "gateway", "--config", "gateway.yaml"


def chat(n, /, **more):
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    return "/v1/chat/completions", {
        "model": STRONG,
        "messages": [
            {"role": "system", "content": "Find it."},
            {"role": "user", "content": f"order {n}"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": "no id"},
        ],
        "tools": [{"type": "function", "function": TOOL}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "order", "schema": ORDER}},
        "temperature": 0.3,
        "max_completion_tokens": 100,
        **more,
    }


def responses(n, **more):
    return "/v1/responses", {
        "model": STRONG,
        "instructions": "Find it.",
        "input": [
            {"role": "user", "content": f"order {n}"},
            {"type": "function_call", "call_id": "c1", "name": "find", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1", "output": "no id"},
        ],
        "tools": [{"type": "function", **TOOL}],
        "text": {"format": {"type": "json_schema", "name": "order", "schema": ORDER}},
        "max_output_tokens": 100,
        **more,
    }


def messages(n, **more):
    return "/v1/messages", {
        "model": "claude-opus-4-5",
        "system": "Find it.",
        "messages": [
            {"role": "user", "content": f"order {n}"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "find", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "no id"}]},
        ],
        "tools": [{"name": "find", "input_schema": ORDER}],
        "output_config": {"format": {"type": "json_schema", "schema": ORDER}},
        "max_tokens": 100,
        **more,
    }


def number(asked):
    return re.search(r"order (\d+)", json.dumps(asked.body))[1]


def finding(asked):
    return Answer(tool_calls=[("find", {"id": f"A{number(asked)}", "all": True})])


def unless_strong(other):
    return lambda asked: finding(asked) if asked.model == STRONG else other(asked)


@pytest.fixture
def provider(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with Provider(lambda asked: provider.does(asked)) as provider:
        provider.does = finding
        for name, value in variables(provider).items():
            monkeypatch.setenv(name, value)
        yield provider


def capture(provider, requests, headers=None, **keys):
    headers = {"x-tuppence-attributes": "step=find", **(headers or {})}
    with gateway(provider, Path.cwd(), capture=True, **keys) as served:
        for request in requests:
            assert served.post(*request, **headers).status_code == 200
    return len(provider.requests)


def written():
    return yaml.safe_load(Path("cheaper.yaml").read_text())


@pytest.mark.parametrize(("ask", "candidate"), [(chat, CHEAP), (responses, CHEAP), (messages, CLAUDE)])
def test_requests_are_replayed_whole_and_count_as_covered(provider, ask, candidate):
    requests = [ask(n, stream=bool(n % 2)) for n in NUMBERS]
    sent = capture(provider, requests, {"anthropic-beta": "a-beta"})
    found = report(*FROM_GATEWAY, "--out", "cheaper.yaml", candidates=candidate)
    assert (found["coverage"]["covered"], found["coverage"]["total"], found["left_out"]) == (24, 24, {})
    assert found["summary"][0].startswith(f"find can move to {candidate}.")
    assert written() == {"assign": {"find": candidate}}
    replayed = sorted(provider.requests[sent:], key=number)
    assert [asked.body for asked in replayed] == [
        ask(n, model=candidate.partition(":")[2])[1] for n in NUMBERS
    ]
    assert {asked.headers["anthropic-beta"] for asked in replayed} == {"a-beta"}
    paid = [call for call in ledger() if call.workflow == "optimize:gateway"]
    assert [call.overhead for call in paid] == [REPLAY] * 24
    assert found["spent_usd"] == pytest.approx(sum(call.cost for call in paid) / 1e9)
    assert report(*FROM_GATEWAY, "--out", "cheaper.yaml", candidates=candidate) == found
    assert len(provider.requests) == sent + 24


@pytest.mark.parametrize("judge", [(), ("--judge", f"openai:{STRONG}")])
def test_a_tool_call_is_compared_by_its_name_and_arguments(provider, judge):
    capture(provider, map(chat, NUMBERS))
    said = {
        "gpt-4o-mini": lambda n: Answer("Let me look.", [("find", f'{{"all":true,  "id": "A{n}"}}')]),
        "gpt-4.1-mini": lambda n: Answer(tool_calls=[("cancel", {"id": f"A{n}", "all": True})]),
        "gpt-4.1-nano": lambda n: Answer(tool_calls=[("find", {"id": f"a{n}", "all": True})]),
        "gpt-5-nano": lambda n: json.dumps({"id": f"A{n}"}),
    }
    provider.does = lambda asked: said[asked.model](number(asked))
    found = report(*FROM_GATEWAY, *judge, candidates=",".join(f"openai:{name}" for name in said))
    assert [options(found, "find")[f"openai:{name}"]["quality"]["value"] for name in said] == [1, 0, 0, 0]
    assert moves(found) == {"find": CHEAP}


def test_the_order_of_calls_does_not_count_but_their_number_does():
    def turn(*names):
        return ToolCalls(tool_calls=[{"name": name, "arguments": {}} for name in names])

    assert same_calls(turn("a", "b"), turn("b", "a"))
    assert same_calls(turn("a", "a", "b"), turn("a", "b", "b")) is False


def test_a_custom_tool_is_compared_by_its_input():
    item = {"type": "custom_tool_call", "call_id": "c", "name": "run", "input": "ls"}
    assert RESPONSES.tool_calls([{"response": {"output": [item]}}])[0].arguments == '{"input": "ls"}'


def test_a_judge_sees_the_history_but_never_an_answer_that_breaks_the_schema(provider):
    provider.does = lambda asked: '{"id": "old"}'
    capture(provider, map(chat, NUMBERS))
    said = {STRONG: '{"better": "same"}', "gpt-4o-mini": '{"id": "new"}', "gpt-5-nano": '{"id": 7}'}
    provider.does = lambda asked: said[asked.model]
    found = report(*FROM_GATEWAY, "--judge", f"openai:{STRONG}", candidates=f"{CHEAP},openai:gpt-5-nano")
    assert [option["quality"]["value"] for option in options(found, "find").values()][:2] == [1, 0]
    assert "does not fit the schema" in found["notes"][0]
    judged = [asked.prompt for asked in provider.requests if "<task>" in asked.prompt]
    assert len(judged) == 48
    assert all("Find it." in task and "no id" in task for task in judged)


def test_a_function_is_given_the_tool_calls(provider):
    capture(provider, map(chat, NUMBERS))
    provider.does = lambda asked: Answer(tool_calls=[("find", {"id": "other"})])
    Path("named.py").write_text("def find(output):\n    return output['tool_calls'][0]['name'] == 'find'\n")
    assert moves(report(*FROM_GATEWAY, "--score", "named.py:find", candidates=CHEAP)) == {"find": CHEAP}


def test_a_chat_request_is_translated_for_another_provider(provider):
    sent = capture(provider, map(chat, NUMBERS))
    assert moves(report(*FROM_GATEWAY, candidates=CLAUDE)) == {"find": CLAUDE}
    assert {(a.api, a.body["tools"][0]["name"]) for a in provider.requests[sent:]} == {("/messages", "find")}


@pytest.mark.parametrize(
    ("other", "candidate", "cause"),
    [
        (
            lambda n: responses(n, previous_response_id="resp_1"),
            CHEAP,
            "they depend on state at the provider",
        ),
        (responses, CLAUDE, f"no candidate can take them: {CLAUDE} does not speak the Responses API"),
        (
            lambda n: chat(n, logit_bias={"1": 1}),
            CLAUDE,
            "no candidate can take them: `logit_bias` cannot be",
        ),
        (lambda n: chat(n, n=2), CHEAP, "they use `n`"),
    ],
)
def test_a_step_with_calls_that_cannot_be_replayed_is_covered_in_part_and_not_moved(
    provider, other, candidate, cause
):
    sent = capture(provider, [*map(chat, NUMBERS), *map(other, range(8))])
    done = optimize(*FROM_GATEWAY, "--out", "cheaper.yaml", candidates=candidate)
    shown = " ".join(done.stdout.split())
    assert shown.startswith("This covers only 75.0% of the app's calls (24 of 32)")
    assert f"left out, because {cause}" in shown
    assert "do not move it as a whole" in shown
    assert "cheaper.yaml does not move find" in done.stderr
    assert (written(), len(provider.requests)) == ({"assign": {}}, sent + 24)


def test_a_failed_call_lowers_the_coverage_and_does_not_keep_its_step_from_moving(provider):
    provider.does = lambda asked: finding(asked) if number(asked) != "1" else Answer("")
    capture(provider, map(chat, [1, *NUMBERS]))
    found = report(*FROM_GATEWAY, "--out", "cheaper.yaml", candidates=CHEAP)
    assert found["summary"][0].startswith("This covers only 96.0%")
    assert written() == {"assign": {"find": CHEAP}}


def test_a_candidate_that_cannot_take_the_protocol_is_not_tried(provider):
    sent = capture(provider, map(responses, NUMBERS))
    found = report(*FROM_GATEWAY, candidates=CLAUDE)
    assert (found["verdict"], found["coverage"]["covered"]) == ("nothing_to_weigh", 0)
    assert len(provider.requests) == sent
    found = report(*FROM_GATEWAY, candidates=f"{CLAUDE},{CHEAP}")
    assert [*options(found, "find")] == [CHEAP, f"cascade: {CHEAP}, then openai:{STRONG}"]
    assert found["notes"][0].startswith(f"find: {CLAUDE} was not tried, as it cannot take 24 of the 24")


def test_a_refused_setting_is_a_note_and_a_bad_key_is_an_error(provider):
    capture(provider, map(chat, NUMBERS))
    provider.does = lambda asked: Answer(status=400, body={"error": {"message": "no temperature here"}})
    found = report(*FROM_GATEWAY, candidates=CHEAP)
    assert found["steps"][0]["reason"] == "no candidate takes its requests"
    assert "no temperature here" in found["notes"][0]
    provider.does = lambda asked: Answer(status=401, body={"error": {"message": "bad key"}})
    with pytest.raises(StepError, match="gave no reply on any row"):
        report(*FROM_GATEWAY, candidates=CHEAP)


def test_a_passing_fault_does_not_count_against_a_model(provider):
    sent = capture(provider, map(chat, NUMBERS))
    provider.does = lambda asked: Answer(status=503) if asked.number == sent + 1 else finding(asked)
    assert options(report(*FROM_GATEWAY, candidates=CHEAP), "find")[CHEAP]["quality"]["value"] == 1


def test_replays_keep_to_the_budget_and_go_on_with_a_higher_one(provider):
    sent = capture(provider, map(chat, NUMBERS))
    assert report(*FROM_GATEWAY, candidates=CHEAP, budget=0.0004, code=4)["status"] == "over_budget"
    assert 0 < sum(call.cost for call in ledger()[sent:]) <= 400_000
    assert moves(report(*FROM_GATEWAY, candidates=CHEAP)) == {"find": CHEAP}
    assert len(provider.requests) == sent + 24


def test_a_cap_on_all_calls_binds_replays(provider):
    sent = capture(provider, map(chat, NUMBERS))
    Path("cap.yaml").write_text("budgets: [{name: company, limit: 0.00001, per: day}]")
    assert "company" in report(*FROM_GATEWAY, "--config", "cap.yaml", candidates=CHEAP, code=4)["error"]
    assert len(provider.requests) == sent


def asked_with_the_file(provider, requests):
    """What the provider gets from a gateway that has the written file after its own."""
    sent, headers = len(provider.requests), {"x-tuppence-attributes": "step=find"}
    with serving(config=[Path("gateway.yaml"), Path("cheaper.yaml")]) as server:
        for request in requests:
            assert Served(server, None).post(*request, **headers).status_code == 200
    return provider.requests[sent:]


@pytest.mark.databases("sqlite", "postgres")
def test_a_cascade_falls_back_on_the_apps_own_model_and_does_not_ask_it_again(provider):
    sent = capture(provider, map(chat, NUMBERS))
    provider.does = unless_strong(lambda asked: finding(asked) if int(number(asked)) % 4 else "not JSON")
    with pytest.raises(UsageError, match=f"for openai:{STRONG}: "):
        command("optimize", *FROM_GATEWAY)
    found = report(*FROM_GATEWAY, "--out", "cheaper.yaml", candidates=CHEAP, quality=0.8)
    assert written() == {"assign": {"find": {"cascade": [CHEAP, f"openai:{STRONG}"]}}}
    assert 0.5 < found["steps"][0]["check"]["saving"] < 0.9
    assert "its answer is not JSON" in found["notes"][0]
    assert [asked.model for asked in provider.requests[sent:]] == ["gpt-4o-mini"] * 24
    asked = asked_with_the_file(provider, [chat(201), chat(204)])
    assert [each.model for each in asked] == ["gpt-4o-mini", "gpt-4o-mini", STRONG]


def test_a_cascade_is_charged_for_moving_up_from_an_answer_that_the_app_cuts_off(provider):
    provider.does = lambda asked: Answer("yes", finish="length")
    capture(provider, (chat(n, response_format=None) for n in NUMBERS))
    plain, cascade = options(report(*FROM_GATEWAY, candidates=CHEAP), "find").values()
    assert plain["quality"]["value"] == 1 and plain["saving"] > 0 > cascade["saving"]


def thinking(asked):
    effort = asked.body.get("reasoning_effort", "medium")
    thought = {"high": 90, "medium": 40, "low": 10, "none": 0}[effort]
    said = {"id": number(asked) if asked.model == STRONG and effort != "none" else "?"}
    return Answer(json.dumps(said), usage=Usage(10, thought + 2, reasoning_tokens=thought))


@pytest.mark.parametrize("name", [STRONG, "smart", "assigned"])
def test_less_reasoning_keeps_the_other_settings_of_the_apps_model(provider, name):
    provider.does, smart = thinking, {"model": f"openai:{STRONG}", "temperature": 0.5}
    keys = {"assign": {"find": smart}} if name == "assigned" else {"models": {"smart": smart}}
    asks = [chat(n, model="smart" if name == "smart" else STRONG, temperature=None) for n in NUMBERS]
    capture(provider, asks, **keys)
    found = report(*FROM_GATEWAY, "--out", "cheaper.yaml", candidates=CHEAP)
    assert moves(found) == {"find": f"openai:{STRONG} with reasoning_effort low"}
    (body,) = (asked.body for asked in asked_with_the_file(provider, asks[:1]))
    assert (body["reasoning_effort"], body["temperature"]) == ("low", None if name == STRONG else 0.5)


def test_an_effort_that_the_app_sets_is_not_tried_lower(provider):
    provider.does = thinking
    sent = capture(provider, (chat(n, reasoning_effort="high") for n in NUMBERS))
    assert "the app sets the effort itself" in " ".join(report(*FROM_GATEWAY, candidates=CHEAP)["notes"])
    assert STRONG not in {asked.model for asked in provider.requests[sent:]}


def test_nothing_is_built_on_an_alias_whose_settings_are_not_given(provider):
    capture(provider, (chat(n, model="smart") for n in NUMBERS), models={"smart": f"openai:{STRONG}"})
    found = report("--app", "gateway", candidates=CHEAP)
    assert [*options(found, "find")] == [CHEAP]
    assert "give the gateway's own file with --config" in found["notes"][0]


def test_a_student_is_written_for_an_app_and_a_hopeless_model_is_dropped(provider, repeatable_students):
    def sorting(text):
        said = [{"role": "system", "content": "Sort it."}, {"role": "user", "content": text}]
        return "/v1/chat/completions", {"model": STRONG, "messages": said}

    provider.does = lambda asked: students.intent_of(asked.prompt) if asked.model == STRONG else "?"
    earlier = f"openai:{STRONG}"
    sent = capture(provider, map(sorting, students.messages(240)), assign={"find": {"model": earlier}})
    found = report(*FROM_GATEWAY, "--out", "cheaper.yaml", candidates=CHEAP, quality=0.8)
    assert written() == {"assign": {"find": {"teacher": earlier, "agreement": 0.9}}}
    assert found["steps"][0]["check"]["quality"]["value"] == pytest.approx(0.9)
    assert (options(found, "find")[CHEAP]["dropped_after"], len(provider.requests)) == (20, sent + 20)
    assert len(asked_with_the_file(provider, map(sorting, students.messages(120, seed=1)))) < 100


def test_a_router_is_weighed_with_all_its_calls_and_written_in_full(provider):
    routers = {"first": {"cascade": ["house", f"openai:{STRONG}"]}}
    free = {"house": provider.model("compatible:llama", price="free")}
    capture(provider, map(chat, NUMBERS), models=free, routers=routers)
    provider.does = unless_strong(lambda asked: finding(asked) if int(number(asked)) % 2 else "not JSON")
    found = report(*FROM_GATEWAY, "--out", "cheaper.yaml", candidates="first")
    assert 0.2 < found["steps"][0]["check"]["saving"] < 0.8
    assert written() == {"assign": {"find": {"cascade": [free["house"], f"openai:{STRONG}"]}}}


def test_calls_that_no_model_was_asked_for_are_not_forgotten(provider):
    capture(provider, map(chat, [101, *NUMBERS]), cache="1h")
    found = report(*FROM_GATEWAY, candidates=CHEAP)
    assert found["notes"][0].startswith("find: the cache answered 1 more of its calls")
    assert found["steps"][0]["assignable"]
    with open_store(None) as store:
        store.write_sync(lambda db: db.execute("UPDATE unsent_calls SET answered_by = 'student'"))
    found = report(*FROM_GATEWAY, candidates=CHEAP)
    assert (found["left_out"], found["steps"][0]["assignable"]) == ({"a student answered them": 1}, False)


def test_an_input_is_never_overwritten(provider):
    capture(provider, [chat(1)])
    with pytest.raises(UsageError, match="one of this command's inputs"):
        report(*FROM_GATEWAY, "--out", "gateway.yaml", candidates=CHEAP)


APP = """
import openai

def work(client):
    tools = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}]
    for n in range(101, 125):
        for task in ("Find it.", "Explain it."):
            said = [{"role": "system", "content": task}, {"role": "user", "content": f"order {n}"}]
            reply = client.chat.completions.create(model="gpt-4o", messages=said, tools=tools, max_tokens=99)
            assert n == int(reply.choices[0].message.tool_calls[0].function.arguments[9:12])

if __name__ == "__main__":
    work(openai.OpenAI())
"""


@pytest.mark.parametrize("app", ["gateway", "app.py"])
def test_an_unchanged_app_pays_less_with_the_written_file(provider, app):
    def run(*configs):
        """Which model did each task, and the bill."""
        asked, paid = len(provider.requests), len(ledger()) if provider.requests else 0
        given = [word for config in configs for word in ("--config", config)]
        if app == "gateway":
            with serving_process(*given) as server:
                exec(APP, program := {"__name__": "app"})
                program["work"](Served(server, None).openai)
                server.process.terminate()
                server.process.wait()
        else:
            tuppence("exec", *given, "--", sys.executable, app)
        return {(a.system, a.model) for a in provider.requests[asked:]}, sum(c.cost for c in ledger()[paid:])

    Path("app.py").write_text(APP)
    Path("gateway.yaml").write_text(f"gateway: {{models: ['openai:{STRONG}'], capture: true}}")
    provider.does = unless_strong(lambda asked: finding(asked) if asked.system == "Find it." else "No idea")
    _, before = run("gateway.yaml")
    done = optimize("--app", app, "--config", "gateway.yaml", "--out", "cheaper.yaml", candidates=CHEAP)
    assert (
        f"{'serve' if app == 'gateway' else 'exec'} --config gateway.yaml --config cheaper.yaml"
        in done.stderr
    )
    did, after = run(*["gateway.yaml"] * (app == "gateway"), "cheaper.yaml")
    assert did == {("Find it.", "gpt-4o-mini"), ("Explain it.", STRONG)}
    assert after / before == pytest.approx(0.53, abs=0.02)
