import base64
import io
import json
import random
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from PIL import Image

from tests.support.flows import query
from tests.support.gateway import HI, PRICE, gateway, ledger
from tests.support.provider import Answer, Provider
from tuppence.providers import images
from tuppence.providers.forwarding import apis
from tuppence.providers.forwarding.billable import billable_content
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.protocol import Usage

GPT, CLAUDE = "gpt-6.2-sol", "claude-sonnet-5"
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}}
TOOL_IN_A_MESSAGE = [{"role": "user", "content": "hi", "tools": [{"type": "web_search"}]}]


def budget(limit, **keys):
    return {"budgets": [{"name": "company", "limit": limit, "per": "month", **keys}]}


def says(*parts):
    return [{"role": "user", "content": list(parts)}]


def png(width, height):
    noise = random.Random(0).randbytes(width * height)
    Image.frombytes("L", (width, height), noise).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def hold_of(tmp_path, path, body, counted=None, limit=1000):
    """What is set aside for a request, as a reply without usage is charged that."""

    def script(asked):
        if "tokens" in asked.path:
            return Answer(body={"input_tokens": counted}) if counted else Answer(status=404)
        return Answer(body={})

    with Provider(script) as provider, gateway(provider, tmp_path, **budget(limit)) as served:
        reply = served.post(path, body)
    assert reply.status_code == 200, reply.text
    return ledger()[-1], provider.requests[-1].body, reply.headers


@pytest.mark.databases("sqlite", "postgres")
def test_calls_at_once_pass_no_customer_s_budget(tmp_path):
    with (
        Provider(Answer(usage=Usage(100, 100), delay=0.02)) as provider,
        gateway(provider, tmp_path, **budget(0.01, each="user")) as served,
        ThreadPoolExecutor(30) as pool,
    ):
        replies = list(pool.map(lambda n: served.chat(user=f"u{n % 3}", max_tokens=100), range(60)))
    for user in ("u0", "u1", "u2"):
        assert sum(asked.body["user"] == user for asked in provider.requests) == 8  # at $0.0011 each
    assert {reply.status_code for reply in replies} == {200, 402}
    assert query("SELECT sum(held), max(spent) FROM accounts") == [(0, 8_800_000)]


def test_a_refusal_has_each_api_s_shape_and_no_sdk_sends_it_again(tmp_path):
    with Provider() as provider, gateway(provider, tmp_path, **budget(0.0001)) as served:
        with pytest.raises(openai.APIStatusError, match=r"company.*resets on") as first:
            served.openai.chat.completions.create(model=GPT, messages=HI)
        with pytest.raises(anthropic.APIStatusError, match="company") as second:
            served.anthropic.messages.create(model=CLAUDE, messages=HI, max_tokens=100)
    assert (first.value.type, second.value.body["error"]["type"]) == ("insufficient_quota", "billing_error")
    for error in (first.value, second.value):
        assert error.status_code == 402
        assert error.request.headers["x-stainless-retry-count"] == "0"
        assert "retry-after" not in error.response.headers
    assert not provider.requests


def test_a_required_attribute_and_an_unpriced_model_are_refused(tmp_path):
    with (
        Provider() as provider,
        gateway(provider, tmp_path, **budget(1, each="user", required=True)) as served,
    ):
        assert "requires the attribute 'user'" in served.chat().text
        assert "no known price" in served.chat("a-new-model", user="ann").text
    assert not provider.requests


@pytest.mark.parametrize(
    ("path", "body", "key", "limit"),
    [
        (CHAT, {"model": GPT, "messages": HI}, "max_completion_tokens", 32_000),
        (CHAT, {"model": "gpt-4o", "messages": HI, "max_tokens": None}, "max_completion_tokens", 16_000),
        (CHAT, {"model": "house", "messages": HI, "max_tokens": -1}, "max_tokens", 16_000),
        (RESPONSES, {"model": GPT, "input": HI}, "max_output_tokens", 32_000),
    ],
)
def test_under_a_budget_an_output_limit_is_added(path, body, key, limit, tmp_path):
    call, sent, headers = hold_of(tmp_path, path, body)
    assert {name: value for name, value in sent.items() if "max" in name} == {key: limit}
    assert int(headers["x-tuppence-max-tokens"]) == call.output_tokens == limit


def test_the_added_limit_is_the_highest_that_fits(tmp_path):
    call, sent, _ = hold_of(tmp_path, CHAT, {"model": "house", "messages": HI, "n": 2}, limit=0.05)
    assert 50_000_000 - 20_000 < call.cost <= 50_000_000
    assert call.output_tokens == 2 * sent["max_tokens"]


def test_an_alias_s_limit_is_used_and_without_a_budget_none_is_added(tmp_path):
    with Provider() as provider:
        models = {"short": provider.model("compatible:s", price=PRICE, max_tokens=70, temperature=0)}
        with gateway(provider, tmp_path, models=models, **budget(1, each="user")) as served:
            served.chat("short", user="ann"), served.chat("short", max_tokens=90), served.chat()
    sent = [(asked.max_tokens, asked.body.get("temperature")) for asked in provider.requests]
    assert sent == [(70, 0), (90, 0), (None, None)]


@pytest.mark.parametrize(
    ("reason", "limits"),
    [
        ("max_tokens is too large: 16000. This model supports at most 4096", [16_000, 4096, 4096]),
        ("This model's maximum context length is 8192 tokens", [16_000, 4000, 16_000, 4000]),
    ],
)
def test_a_limit_of_ours_that_the_model_refuses_is_lowered(reason, limits, tmp_path):
    def script(asked):
        return Answer(status=400, body={"error": {"message": reason}}) if asked.max_tokens > 5000 else "ok"

    with Provider(script) as provider, gateway(provider, tmp_path, **budget(1)) as served:
        assert [served.chat().headers["x-tuppence-max-tokens"] for _ in "ab"] == [str(limits[-1])] * 2
        assert served.chat(max_tokens=9000).status_code == 400  # the app's own is not ours to change
    assert [asked.max_tokens for asked in provider.requests] == [*limits, 9000]


def test_an_image_is_bounded_by_its_size_in_pixels_and_not_in_bytes(tmp_path):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": png(560, 560)}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [image]}
    call, _, _ = hold_of(tmp_path, MESSAGES, {"model": CLAUDE, "max_tokens": 1, "messages": says(result)})
    assert 400 < call.input_tokens < 1100


def test_an_image_at_an_address_is_bounded_as_the_largest(tmp_path):
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    call, _, _ = hold_of(tmp_path, CHAT, {"model": "gpt-4o-mini", "max_tokens": 1, "messages": says(image)})
    assert 48_169 < call.input_tokens < 49_000


@pytest.mark.parametrize(
    ("model", "size", "detail", "published"),
    [
        (CLAUDE, (1000, 1000), None, 1296),
        (CLAUDE, None, None, 4784),
        ("gpt-4.1", (4000, 2000), "high", 1445),
        ("gpt-4o", None, "low", 85),
        ("gpt-4.1-nano", (1024, 1024), None, 2520),
        ("gpt-5.4", (4000, 4000), "high", 3001),
        (GPT, (1024, 1024), "auto", 1230),
        (GPT, None, "auto", 36_001),
        ("gemini-3-flash", (100, 100), None, 2240),
    ],
)
def test_the_bound_of_an_image_is_near_above_the_published_figure(model, size, detail, published):
    assert published <= images.tokens(model, size, detail) <= 1.3 * published


@pytest.mark.parametrize(
    ("path", "body", "counted", "tokens"),
    [
        (MESSAGES, {"model": CLAUDE, "messages": says(PDF), "max_tokens": 1}, 20_000, 23_000),
        (MESSAGES, {"model": CLAUDE, "messages": says(PDF), "max_tokens": 1}, None, 1_000_000),
        (RESPONSES, {"model": GPT, "input": HI, "previous_response_id": "resp_1"}, 20_000, 23_000),
        (RESPONSES, {"model": GPT, "input": [{"id": "msg_1"}]}, None, 1_050_000),
        (
            RESPONSES,
            {"model": GPT, "input": says({"type": "input_file", "file_url": "https://a"})},
            9,
            1_050_000,
        ),
        (CHAT, {"model": "gpt-4o", "messages": says({"type": "file", "file": {"file_id": "f"}})}, 9, 128_000),
    ],
)
def test_input_that_the_body_hides_is_counted_or_fills_the_window(path, body, counted, tokens, tmp_path):
    assert hold_of(tmp_path, path, body, counted)[0].input_tokens == tokens


def test_a_long_prompt_is_counted_before_it_is_refused(tmp_path):
    body = {"model": CLAUDE, "max_tokens": 100, "messages": says({"type": "text", "text": "word " * 80_000})}
    assert hold_of(tmp_path, MESSAGES, body, counted=80_000, limit=0.5)[0].input_tokens == 89_000


@pytest.mark.parametrize(
    ("path", "plain", "more", "factor"),
    [
        (CHAT, {"model": GPT, "max_tokens": 9000}, {"service_tier": "priority"}, 1.7),
        (CHAT, {"model": GPT, "max_tokens": 9000}, {"n": 3}, 2.9),
        (CHAT, {"model": "gpt-audio", "max_tokens": 9000}, {"modalities": ["text", "audio"]}, 6),
        (MESSAGES, {"model": CLAUDE, "max_tokens": 0}, {"cache_control": {"ttl": "1h"}}, 1.6),
        (MESSAGES, {"model": CLAUDE, "max_tokens": 9}, {"context_management": {"edits": ["compact_1"]}}, 2),
    ],
)
def test_what_makes_a_call_dearer_is_held(path, plain, more, factor, tmp_path):
    usual, dearer = (hold_of(tmp_path, path, {**body, "messages": HI})[0] for body in (plain, plain | more))
    assert dearer.cost >= factor * usual.cost


def test_searches_are_given_a_limit_that_fits(tmp_path):
    body = {"model": GPT, "input": HI, "max_output_tokens": 100, "tools": [{"type": "web_search"}]}
    call, sent, headers = hold_of(tmp_path, RESPONSES, body, limit=0.4)
    assert sent["max_tool_calls"] == int(headers["x-tuppence-max-tool-calls"]) == 2
    assert call.output_tokens == 300
    body |= {"messages": [], "tools": [{"type": "web_search", "max_uses": 1}]}  # fields of another API
    assert hold_of(tmp_path, RESPONSES, body)[1]["max_tool_calls"] == 5
    tool = {"type": "web_search_20260318", "name": "web_search"}
    body = {"model": CLAUDE, "messages": HI, "max_tokens": 100, "tools": [tool]}
    assert hold_of(tmp_path, MESSAGES, body)[1]["tools"] == [{**tool, "max_uses": 5}]


def test_a_tool_that_translation_leaves_out_does_not_upset_a_budget_s_refusal(tmp_path):
    with Provider("ok") as provider, gateway(provider, tmp_path, **budget(0.0001)) as served:
        refusal = served.chat(CLAUDE, messages=TOOL_IN_A_MESSAGE)
    assert (refusal.status_code, provider.requests) == (402, [])


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        (RESPONSES, {"model": GPT, "tools": [{"type": "code_interpreter"}]}, "`code_interpreter`"),
        (RESPONSES, {"model": GPT, "tools": [{"type": "namespace", "tools": [{"type": "new"}]}]}, "`new`"),
        (RESPONSES, {"model": GPT, "prompt": {"id": "pmpt_1"}}, "`prompt`"),
        (RESPONSES, {"model": GPT, "service_tier": "scale"}, "`service_tier: scale`"),
        (MESSAGES, {"model": CLAUDE, "tools": [{"type": "web_search", "max_uses": 600}] * 2}, "1,000 times"),
        (RESPONSES, {"model": GPT, "tools": [{"type": "web_search"}] * 201}, "1,000 times"),
        (MESSAGES, {"model": CLAUDE, "messages": TOOL_IN_A_MESSAGE}, "inside a message"),
        (MESSAGES, {"model": CLAUDE, "mcp_servers": [{"url": "x"}]}, "`mcp_servers`"),
        (MESSAGES, {"model": CLAUDE, "fallbacks": [{"model": "x"}]}, "`fallbacks`"),
        (CHAT, {"model": "house", "messages": says({"type": "video_url"})}, "`context_window`"),
    ],
)
def test_what_has_no_bound_is_refused_by_name_only_under_a_budget(path, body, named, tmp_path):
    with Provider(Answer(body={})) as provider, gateway(provider, tmp_path, **budget(99, each="a")) as served:
        refusal = served.post(path, body, x_tuppence_attributes="a=1")
        assert (refusal.status_code, provider.requests) == (400, [])
        assert named in refusal.json()["error"]["message"]
        assert served.post(path, body).status_code == 200


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png", "data": [1] * 9000}},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png", "data": png(1, 1)}},
        {"type": "image_url", "image_url": {"url": "https://example.com/a"}, "source": {"data": png(1, 1)}},
        {"type": "input_audio", "input_audio": {"data": "AAAA", "other": [1] * 9000}},
    ],
)
def test_a_field_that_the_provider_may_ignore_never_lowers_the_bound(part):
    def bound(part):
        body = {"messages": says(part)}
        size = len(json.dumps(body, separators=(",", ":")))
        return billable_content(
            Forwarded((), 0, api=apis.CHAT, body=body, size=size, headers={}), GPT
        ).input_tokens

    kind = part["type"]
    first = dict([next(iter(part[kind].items()))])
    assert bound(part) >= bound({"type": kind, kind: first})


def test_a_header_that_widens_the_window_widens_the_bound(tmp_path):
    body = {
        "model": "claude-sonnet-4-5",
        "max_tokens": 1,
        "messages": says({"type": "text", "text": "x" * 300_000}),
    }
    with Provider(Answer(body={})) as provider, gateway(provider, tmp_path, **budget(100)) as served:
        served.post(MESSAGES, body)
        served.post(MESSAGES, body, anthropic_beta="other,context-1m-2025-08-07")
    usual, wide = (call.input_tokens for call in ledger())
    assert usual == 200_000
    assert wide > 300_000


def test_a_call_that_could_never_fit_is_told_what_to_change(tmp_path):
    with Provider(Answer(body={})) as provider, gateway(provider, tmp_path, **budget(0.015)) as served:
        never, _, later = (served.chat(max_tokens=limit) for limit in (2000, 1000, 1000))
    assert (never.status_code, later.status_code) == (402, 402)
    assert ["lower its output limit" in reply.text for reply in (never, later)] == [True, False]
