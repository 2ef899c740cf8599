import openai
import pytest

from tests.support.flows import QUICK, flow
from tests.support.provider import Answer
from tests.support.server import serving
from tuppence.providers.protocol import Usage
from tuppence.server.api.chat_stream import answering_step

HI = [{"role": "user", "content": "hi"}]
DRAFT, FINAL = {"id": "draft"}, {"id": "final", "depends_on": "draft", "retry_policy": QUICK}


@pytest.fixture(scope="module")
def client(priced, tmp_path_factory):
    models = {"default": priced}
    cascade = {"cascade": [priced, priced | {"model": "ollama:big"}], "accept": "'big' in output"}
    workflows = (
        flow({"id": "ask", "memory": True, "retry_policy": QUICK}, id="chat", models=models),
        flow(DRAFT, FINAL, id="two", models=models),
        flow({"id": "ask", "model": cascade}, id="cascade"),
        flow(DRAFT, id="poor", models=models, budget=0.001),
        flow({"id": "gate", "approval": "Go?"}, id="gated"),
    )
    with (
        serving(*workflows, db=tmp_path_factory.mktemp("chat") / "store.db", api_key="secret") as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="secret") as client,
    ):
        yield client


def pieces(client, model):
    chunks = client.chat.completions.create(model=model, messages=HI, stream=True)
    return [chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].delta.content]


def test_served_workflows_are_the_models(client):
    assert [model.id for model in client.models.list()] == ["chat", "two", "cascade", "poor", "gated"]
    assert client.models.retrieve("two").id == "two"
    with pytest.raises(openai.NotFoundError) as error:
        client.chat.completions.create(model="gpt-6-luna", messages=HI)
    assert error.value.code == "model_not_found"
    with pytest.raises(openai.AuthenticationError) as error:
        client.with_options(api_key="wrong").models.list()
    assert error.value.code == "invalid_api_key"


def test_usage_covers_every_call_of_the_run(client, script):
    script.answer = lambda asked: Answer("done", usage=Usage(10, 3))
    raw = client.chat.completions.with_raw_response.create(model="two", messages=HI, temperature=0)
    reply = raw.parse()
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("done", "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.cost_usd) == (
        20,
        6,
        0.00062,
    )
    assert raw.headers["x-tuppence-ignored"] == "temperature"


def test_no_message_is_dropped(client, sent):
    said = [("system", "Be brief."), ("assistant", "Hello"), ("user", "a"), ("user", "b"), ("assistant", "c")]
    messages = [{"role": role, "content": text} for role, text in said]
    messages.append({"role": "user", "content": [{"type": "text", "text": "d"}]})
    client.chat.completions.create(model="chat", messages=messages)
    assert [message["content"] for message in sent()[0].messages[1:]] == [
        "Hello",
        "a\n\nb",
        "c",
        "Be brief.\n\nd",
    ]
    forgetful = client.chat.completions.with_raw_response.create(model="two", messages=messages)
    assert forgetful.headers["x-tuppence-ignored"] == "history"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n": 2}, "n must be 1"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "client's tools"),
        ({"response_format": {"type": "json_object"}}, "output_schema"),
        ({"messages": [{"role": "assistant", "content": "hi"}]}, "must be the user's"),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "only text"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "as a data URL"),
    ],
)
def test_what_a_workflow_cannot_honour_is_refused(client, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.chat.completions.create(**{"model": "chat", "messages": HI, **options})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("model", "status", "code", "calls"),
    [("chat", 500, "failed", 1), ("poor", 402, "over_budget", 0), ("gated", 409, "waiting", 0)],
)
def test_the_sdk_does_not_retry_a_run_that_gave_no_answer(
    client, script, sent, stream, model, status, code, calls
):
    script.answer = lambda asked: Answer(status=400)
    with pytest.raises(openai.APIStatusError) as raised:
        client.chat.completions.create(model=model, messages=HI, stream=stream)
    error = raised.value
    assert (error.status_code, error.code, len(sent())) == (status, code, calls)
    assert error.response.request.headers["x-stainless-retry-count"] == "0"
    assert error.request_id in error.message


def test_only_the_last_steps_text_is_streamed_and_usage_follows(client, script):
    script.answer = lambda asked: Answer(
        ["one ", "two"] if asked.prompt == "draft" else "draft", finish="length"
    )
    assert pieces(client, "two") == ["one ", "two"]
    *_, end, last = client.chat.completions.create(
        model="two", messages=HI, stream=True, stream_options={"include_usage": True}
    )
    assert (end.choices[0].finish_reason, last.choices, last.usage.total_tokens > 0) == ("length", [], True)


def test_an_answer_that_a_cascade_discards_is_not_streamed(client, script):
    script.answer = lambda asked: Answer(["from ", asked.model])
    assert pieces(client, "cascade") == ["from ", "big"]


def test_reasoning_that_was_streamed_as_text_ends_the_stream_in_an_error_but_only_once(client, script):
    script.answer = lambda asked: Answer(["Teal, ", "or rust.\n", "</think>\n\n", "Rust."])
    with pytest.raises(openai.APIError) as raised:
        pieces(client, "chat")
    assert (raised.value.code, pieces(client, "chat")) == ("answer_changed", ["Rust."])
    script.answer = lambda asked: "No reasoning"
    assert [pieces(client, "chat") for _ in range(2)] == [["No reasoning"], ["No ", "reasoning"]]


def test_a_retry_that_repeats_the_start_goes_on_from_there(client, script):
    answers = iter([Answer(["one ", "two ", "x"], break_after=2), Answer(["one t", "wo three"])])
    script.answer = lambda asked: next(answers)
    assert pieces(client, "chat") == ["one ", "two ", "three"]


def test_a_retry_that_says_something_else_is_an_error_and_not_a_mixture(client, script):
    answers = iter([Answer(["Yes, ", "x"], break_after=1), Answer(["No, ", "never."])])
    script.answer = lambda asked: next(answers)
    seen = []
    with pytest.raises(openai.APIError, match="another answer"):
        for chunk in client.chat.completions.create(model="chat", messages=HI, stream=True):
            seen.append(chunk.choices[0].delta.content)
    assert "".join(seen) == "Yes, "


@pytest.mark.parametrize(
    ("steps", "output", "path"),
    [
        ([DRAFT, FINAL], None, "final"),
        ([DRAFT, FINAL], "{{.draft}}", "draft"),
        ([DRAFT, FINAL], {"response": "{{.final}}", "more": 1}, "final"),
        ([{"id": "group", "steps": [DRAFT, FINAL]}], None, "group/final"),
        ([DRAFT, FINAL], "Answer: {{.final}}", None),
        ([DRAFT, FINAL], "{{ final | upper }}", None),
        ([DRAFT, {"id": "beside"}], None, None),
        ([DRAFT | {"repeat": {"max": 2}}], None, None),
        ([DRAFT | {"for_each": "input"}], None, None),
        ([DRAFT | {"on_error": "continue"}], None, None),
    ],
)
def test_a_step_is_streamed_only_if_its_text_is_sure_to_be_the_answer(steps, output, path):
    keys = {"output": output} if output else {}
    assert answering_step(flow(*steps, **keys)._definition()) == path
