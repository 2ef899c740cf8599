"""The hash that the ledger keeps of each request, whether or not a cache is on."""

from dataclasses import fields, replace

import openai
import pytest

from tests.support.batches import run_batch, write_rows
from tests.support.flows import flow, write
from tests.support.gateway import HI, gateway, ledger
from tests.support.keys import bearer, new_key
from tests.support.provider import KEY, Provider
from tuppence.files.facts import FileFacts
from tuppence.gate.cache_keys import next_key
from tuppence.gate.call import Call
from tuppence.gate.caller import Caller
from tuppence.providers.protocol import Controls, FilePart, Message, Request, ToolCall, ToolOffer, text_parts
from tuppence.tracing.tracer import Tracer
from tuppence.workflow.definition import ModelSpec

ASK = Request((Message("user", text_parts("Hello")),), 100)
SPEC = ModelSpec(model="openai:gpt-6-luna")
CHANGES = {
    "messages": (Message("user", text_parts("Hello \ud83d")),),
    "max_tokens": 101,
    "temperature": 0.0,
    "output_schema": {"type": "object"},
    "tools": (ToolOffer("find", "", {}),),
    "reasoning_effort": "low",
    "extra_body": {"seed": 1},
    "logprobs": True,
    "controls": Controls({"top_p": 0.5}, (), None, False),
}
WITH_FILES = {"max_image_size": 100, "pdf": "text"}


def key(request=ASK, **settings):
    return next_key(Call(request, SPEC.model_copy(update=settings)), Caller(None))


def pattern():
    """The ledger's hashes as letters, such as "aab"."""
    hashes = [call.request_hash for call in ledger()]
    assert {len(hash) for hash in hashes} == {16}
    return "".join("abcdefgh"[list(dict.fromkeys(hashes)).index(hash)] for hash in hashes)


def test_every_part_of_a_request_that_can_change_the_answer_changes_its_key():
    keys = [key(), *(key(replace(ASK, **{name: value})) for name, value in CHANGES.items())]
    for hash in "ab":
        part = FilePart(FileFacts(hash * 64, "application/pdf", 1))
        shown = replace(ASK, messages=(Message("user", (part,)),), files=(part,))
        keys += [key(shown), *(key(replace(shown, **{name: value})) for name, value in WITH_FILES.items())]
    assert len(set(keys)) == len(keys)
    # A new field belongs in `content_of` and in CHANGES, unless it cannot change the answer.
    others = {field.name for field in fields(Request)} - {*CHANGES, "files", *WITH_FILES}
    assert others == {"step", "tier", "start_by", "marks", "file_tokens", "on_begun"}
    assert key(replace(ASK, **dict.fromkeys(others, "other"))) == key()


def test_it_covers_what_the_replay_hash_leaves_out():
    def turn(call_id, carried):
        result = Message("tool", text_parts("1"), answers=ToolCall(call_id, "f", "{}"))
        return replace(ASK, messages=(Message("assistant", (), carried=carried), result))

    assert len({key(turn("a", None)), key(turn("b", None)), key(turn("a", {"signed": 1}))}) == 3


@pytest.mark.parametrize(
    "setting",
    [
        {"model": "openai:gpt-6-sol"},
        {"base_url": "http://127.0.0.1:1/v1"},
        {"deployment": "second"},
        {"region": "eu"},
        {"api_key_env": "OTHER_ACCOUNT"},
        {"context_window": 2048},
    ],
)
def test_another_model_or_address_has_another_key(setting):
    assert key(**setting) != key()


def test_the_address_is_the_one_that_the_call_would_reach(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    before = key()
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    assert before != key() == key(base_url="http://127.0.0.1:1/v1/")


def test_new_weights_under_an_old_name_have_another_key(tmp_path):
    (file := tmp_path / "tuned.gguf").write_bytes(b"first")
    before = key(model=f"local:{file}")
    file.write_bytes(b"second")
    assert key(model=f"local:{file}") != before


def test_prices_limits_and_tiers_leave_the_key_alone():
    assert key(price="free", tier="flex", concurrency=2, fallbacks=("other",)) == key()


def test_runs_have_it_and_a_later_round_is_no_duplicate():
    with Provider("Hi") as provider:
        models = {"default": provider.model("compatible:m")}
        for text in ("one", "one", "two"):
            flow({"id": "a"}, models=models).run_sync(text)
        flow({"id": "b", "repeat": {"max": 2}}, id="other", models=models).run_sync("one")
    assert pattern() == "aabac"


def test_the_gateway_has_it_for_each_key(tmp_path):
    ann, bob = bearer(new_key("ann")), bearer(new_key("bob"))
    with Provider("Hi") as provider, gateway(provider, tmp_path) as served:
        body = {"model": "house", "messages": HI}
        for headers, more in [(ann, {}), (ann, {"stream": True, "user": "u"}), (bob, {}), (ann, {"seed": 1})]:
            assert served.post("/v1/chat/completions", body | more, **headers).status_code == 200
    assert pattern() == "aabc"


def test_calls_that_the_cache_must_keep_apart_are_no_repeats(tmp_path):
    with Provider("Hi") as provider:
        models = {"apart": provider.model("compatible:m", cache={"for": "1d", "each": "user"})}
        with gateway(provider, tmp_path, models=models) as served:
            body = {"model": "apart", "messages": HI}
            for more in ({"user": "ann"}, {"user": "bob"}, {}, {}):
                served.post("/v1/chat/completions", body | more)
            for control in ("no-cache", "no-store"):
                served.post("/v1/chat/completions", body | {"user": "ann"}, **{"cache-control": control})
    assert pattern() == "abcdef"


def test_a_fresh_batch_repeats_only_its_own_calls(tmp_path):
    with Provider("Hi") as provider:
        models = {"default": provider.model("compatible:m")}
        write(tmp_path, {"id": "a", "input": "{{ input.text }}"}, models=models)
        write_rows(tmp_path, "xx")
        for fresh in (False, True):
            run_batch(tmp_path, fresh=fresh)
    assert pattern() == "aabb"


def test_a_traced_app_has_it():
    with Provider("Hi") as provider, Tracer("app") as tracer:
        client = tracer.wrap(openai.OpenAI(base_url=provider.url, api_key=KEY))
        client.chat.completions.create(model="gpt-6-luna", messages=HI)
        list(client.chat.completions.create(model="gpt-6-luna", messages=HI, stream=True))
        client.chat.completions.create(model="gpt-6-sol", messages=HI)
        client.chat.completions.create(model="gpt-6-luna", messages=HI, temperature=0)
    assert pattern() == "aabc"
