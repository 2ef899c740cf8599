"""What a client learns from a refusal, and what it sends back."""

import json

import pytest

from tests.providers.calls import CITY, COMPATIBLE, EVERY, WEATHER, exchange, request
from tests.providers.test_dialects import ONE, SIGNED, USE_OTHER, add, agent, calls, error, piece
from tests.support.flows import flow, query
from tests.support.provider import Answer, Provider
from tuppence import Tool
from tuppence.providers import schemas


def in_turn(provider, *steps):
    chained = [
        {"id": f"s{n}", "on_error": "continue", **step, "depends_on": [f"s{n - 1}"] if n else []}
        for n, step in enumerate(steps)
    ]
    return flow(*chained, models={"default": provider.model(COMPATIBLE)}).run_sync("x")


def test_calls_in_flight_each_amend_their_request_and_later_ones_need_not():
    def script(asked):
        if "stream_options" in asked.body:
            return Answer(status=422, body={"detail": "Unknown field stream_options"}, delay=0.05)
        return error(400, USE_OTHER) if "max_tokens" in asked.body else "ok"

    with Provider(script) as provider:
        result = in_turn(provider, {"for_each": list("abcdef"), "input": "{{item}}"}, {"input": "last"})
    assert (result.steps["s0"].output, result.output) == (["ok"] * 6, "ok")
    assert sum(asked.prompt == "last" for asked in provider.requests) == 1
    assert sum(bool(asked.billed) for asked in provider.requests) == 7 == len(query("SELECT id FROM calls"))


@pytest.mark.parametrize(
    "refusal",
    [
        error(502, USE_OTHER),
        Answer("Half", end_after=1, error={"error": {"code": 400, "message": USE_OTHER}}),
    ],
)
def test_a_refusal_that_may_be_billed_changes_nothing(refusal):
    with Provider([refusal, "ok"]) as provider:
        in_turn(provider, {"retry_policy": {"max_attempts": 1}}, {"input": "next"})
    assert ["max_tokens" in asked.body for asked in provider.requests] == [True, True]


@pytest.mark.parametrize(
    ("field", "message"), [("stream_options", "Bad stream_options"), ("response_format", "Bad schema")]
)
def test_a_change_that_did_not_help_is_forgotten(field, message):
    with Provider(
        lambda asked: error(400, message) if asked.prompt == "bad" else '{"city": "Oslo"}'
    ) as provider:
        in_turn(provider, *({"input": text, "output_schema": CITY} for text in ("bad", "good")))
    assert [field in asked.body for asked in provider.requests] == [True, False, True]


def test_a_temperature_that_is_left_out_is_warned_of():
    with Provider([error(400, "Unsupported parameter: temperature"), "ok"]) as provider:
        result = in_turn(provider, {"temperature": 0})
    assert "takes no temperature" in result.steps["s0"].warnings[0]


def test_opaque_data_goes_back_after_a_resume_and_is_held_for():
    signed = {"google": {"thought_signature": "s" * 50_000}}
    details = [{"type": "reasoning.text", "index": 0, "text": text} for text in ("H", "m.")]
    thoughts = [{"reasoning_details": [detail]} for detail in details]
    with Provider(agent(*thoughts, piece(ONE, "add", id="x", extra_content=signed))) as provider:
        model = provider.model(COMPATIBLE, price={"input": 1, "output": 0})
        workflow = flow({"id": "a", "tools": [Tool(call=add)]}, models={"default": model})
        stopped = workflow.run_sync("x", budget=0.04)
        assert (stopped.status, len(provider.requests)) == ("over_budget", 1)
        assert workflow.resume_sync(stopped.run_id, budget=1).output == "2"
    _, second = provider.requests
    assert calls(second.body)[0]["extra_content"] == signed
    assert second.body["messages"][1]["reasoning_details"] == [details[0] | {"text": "Hm."}]


def test_a_fallback_is_not_sent_another_models_opaque_data():
    script = agent(piece(ONE, "add", id="x", extra_content=SIGNED))
    with Provider(lambda a: error(503, "Down") if a.number == 2 else script(a)) as provider:
        model = provider.model(COMPATIBLE, fallbacks=[provider.model("compatible:other")])
        assert flow({"id": "a", "tools": [add]}, models={"default": model}).run_sync("x").output == "2"
    assert "extra_content" not in calls(provider.requests[-1].body)[0]


def test_plain_parameters_are_never_much_longer_and_a_schema_may_refer_to_itself():
    node = {"type": "object", "properties": dict.fromkeys("abcdef", {"$ref": "#/$defs/node"})}  # noqa: RUF024
    schema = {**node, "$defs": {"node": node}}
    written = json.dumps(schemas.plain(schema))
    assert "$ref" not in written
    assert len(written) <= len(json.dumps(schema)) + 32
    assert schemas.plain({"type": "object"}) == {"type": "object", "properties": {}}


@pytest.mark.parametrize("model", EVERY)
def test_half_a_surrogate_pair_is_replaced_on_its_way_out_and_changes_nothing_else(model):
    _, asked = exchange(model, "{}", request("a\ud83d b\ud83d\ude42", output_schema=CITY))
    assert (asked.prompt, asked.system) == ("a\ufffd b🙂", "")


@pytest.mark.parametrize("model", EVERY)
def test_a_pair_that_a_stream_splits_is_joined_and_a_half_is_replaced(model):
    deltas = []
    answer = Answer(["a\ud83d", "\ude42 \ud83d", "b \ude42"], [("get_weather", {"city": "x"})], "Hm \ud83d.")
    reply, _ = exchange(model, answer, request(tools=(WEATHER,)), deltas.append)
    assert reply.text == "".join(deltas) == "a🙂 \ufffdb \ufffd"
    json.dumps(reply.carried, ensure_ascii=False).encode()


def test_broken_text_in_input_arguments_results_and_answers_fails_nothing():
    def look(word: str) -> dict:
        return {"found\ud83d": f"{word} \udc00"}

    answers = [Answer(tool_calls=[("look", '{"word": "a\\ud83d"}')]), '{"city": "b\\ud83d"}']
    with Provider(answers) as provider:
        step = {"id": "a", "tools": [look], "output_schema": CITY}
        result = flow(step, models={"default": provider.model(COMPATIBLE)}).run_sync({"row": "c\ud83d"})
    assert (result.error, result.output) == (None, {"city": "b\ufffd"})
    sent = json.dumps(provider.requests[1].body, ensure_ascii=False)
    assert all(text in sent for text in ("c\ufffd", "a\ufffd \ufffd"))
    sent.encode()


@pytest.mark.parametrize(
    "refusal",
    [
        "max_tokens=4096 is not supported",
        "Invalid value for max_tokens: use 2048",
        "max_tokens: use 9 or less",
    ],
)
def test_a_limit_whose_size_is_refused_is_not_sent_under_a_name_that_may_be_ignored(refusal):
    with Provider([error(400, refusal), "ok"]) as provider:
        assert refusal in in_turn(provider, {}).steps["s0"].error
    assert len(provider.requests) == 1
