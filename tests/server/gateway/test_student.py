"""An unchanged app gets a student from one line of the gateway's configuration."""

import json

import openai
import pytest

from tests.support.commands import until
from tests.support.flows import query
from tests.support.gateway import gateway
from tests.support.provider import Provider
from tests.support.students import SCHEMA, intent_of, messages, students, teacher
from tuppence.gate.student.workers import begin_loading
from tuppence.tracing.tracer import Tracer

pytestmark = pytest.mark.usefixtures("repeatable_students")

MODEL, CLAUDE = "gpt-6.2-sol", "claude-sonnet-4-6"
ROUTERS = {
    name: {"teacher": f"{by}:{name}", "agreement": 0.8}
    for by, name in (("openai", MODEL), ("anthropic", CLAUDE))
}
OFFERED = {"offered": ["openai:*", "anthropic:*"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "intent", "schema": SCHEMA}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
PDF = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AA"}}


@pytest.fixture(autouse=True)
def loaded():
    begin_loading(None)[1].result()


def turns(text, system="Sort it."):
    return [{"role": "system", "content": system}, {"role": "user", "content": text}]


def until_unsent(provider, ask):
    """The first answer for which the provider was not asked, with its text."""
    for text in messages(300):
        before, answer = len(provider.requests), ask(text)
        if len(provider.requests) == before:
            return answer, text
    raise AssertionError("the student never answered")


def test_a_students_answer_has_each_providers_shape(tmp_path):
    with (
        Provider(lambda asked: intent_of(asked.prompt)) as provider,
        gateway(provider, tmp_path, routers=ROUTERS, **OFFERED) as served,
    ):
        chat = served.openai.chat.completions
        raw, text = until_unsent(
            provider, lambda text: chat.with_raw_response.create(model=MODEL, messages=turns(text))
        )
        assert (raw.parse().choices[0].message.content, raw.parse().model) == (intent_of(text), MODEL)
        assert (
            raw.headers["x-tuppence-answered-by"] == "student" and float(raw.headers["x-tuppence-cost"]) == 0
        )

        def streamed(text):
            chunks = chat.create(model=MODEL, messages=turns(text), stream=True)
            return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)

        def responded(text):
            with served.openai.responses.stream(model=MODEL, instructions="Sort it.", input=text) as stream:
                return stream.get_final_response().output_text

        def messaged(text):
            asked = {"model": CLAUDE, "max_tokens": 20, "system": "Sort it.", "messages": turns(text)[1:]}
            with served.anthropic.messages.stream(**asked) as stream:
                return stream.get_final_text()

        for ask in (streamed, responded, messaged):
            answer, text = until_unsent(provider, ask)
            assert answer == intent_of(text)
    assert len(students()) == 2 and query("SELECT count(*) FROM unsent_calls WHERE saved > 0") == [(4,)]


def test_a_traced_app_is_not_charged_for_a_students_answer(tmp_path):
    with (
        Provider(lambda asked: intent_of(asked.prompt)) as provider,
        gateway(provider, tmp_path, routers=ROUTERS, **OFFERED) as served,
        Tracer("app", db=tmp_path / "traces.db") as tracer,
    ):
        chat = tracer.wrap(openai.OpenAI(base_url=f"{served.url}/v1", api_key="any")).chat.completions
        until_unsent(provider, lambda text: chat.create(model=MODEL, messages=turns(text)))
    assert query("SELECT count(*) FROM calls", db=tmp_path / "traces.db") == [(len(provider.requests),)]


def test_each_step_has_its_own_student_and_other_calls_have_none(tmp_path):
    text = messages(1)[0]
    prose = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"properties": {"why": {}}}}}
    others = [
        {"tools": [{"type": "function", "function": {"name": "look"}}]},
        {"response_format": prose},
        *({"messages": turns([{"type": "text", "text": text}, part])} for part in (IMAGE, PDF)),
        {"logprobs": True},
        {"n": 2},
    ]
    with Provider(teacher) as provider, gateway(provider, tmp_path, routers=ROUTERS, **OFFERED) as served:
        for other in others:
            assert served.chat(MODEL, **{"messages": turns(text)} | other).status_code == 200
        assert not students()
        for system in ("Sort it on day 1.", "Sort it on day 2.", "Judge it."):
            served.chat(MODEL, messages=turns(text, system), response_format=FORMAT)
        served.chat(MODEL, messages=turns(text, "Judge it."), response_format=FORMAT, logit_bias={"7": 100})
    assert sorted(each.tally.seen for each in students()) == [1, 1, 2]


def test_it_starts_from_captured_calls(tmp_path):
    with Provider(teacher) as provider:
        with gateway(provider, tmp_path, capture=True, **OFFERED) as served:
            for text in messages(60, 1):
                served.chat(MODEL, messages=turns(text), response_format=FORMAT)
            for text, other in zip(
                messages(3, 3), ({"temperature": 2}, {"stop": "a"}, {"n": 2}), strict=True
            ):
                served.chat(MODEL, messages=turns(text), response_format=FORMAT, **other)
            for text, part in zip(messages(2, 4), (IMAGE, PDF), strict=True):
                parts = [{"type": "text", "text": text}, part]
                assert served.chat(MODEL, messages=turns(parts), response_format=FORMAT).status_code == 200
        with gateway(provider, tmp_path, routers=ROUTERS, **OFFERED) as served:

            def ask(text):
                return served.chat(MODEL, messages=turns(text), response_format=FORMAT).json()

            ask(messages(1, 2)[0])
            assert until(lambda: students()[0].tally.recalled) == 60
            reply, text = until_unsent(provider, ask)
    assert json.loads(reply["choices"][0]["message"]["content"]) == {"intent": intent_of(text)}
