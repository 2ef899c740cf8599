"""One run's calls in each provider's batch API."""

import io
import json

import pytest

from tests.support.flows import events, flow, query
from tests.support.jobs import MODELS, JobProvider, age_jobs, nothing_is_left
from tests.support.provider import KEY, Answer
from tuppence.providers.protocol import Usage

USED = Usage(1000, 40)
each_api = pytest.mark.parametrize("api", MODELS)


def asking(provider, api, step=(), tier="batch", **settings):
    model = provider.model(MODELS[api], max_tokens=50, tier=tier, **settings)
    return flow({"id": "a", **dict(step)}, models={"default": model})


def fan(provider, api, **settings):
    return asking(provider, api, {"for_each": "input"}, **settings)


def echo(asked):
    return Answer(asked.prompt.upper(), usage=USED)


@each_api
@pytest.mark.databases("sqlite", "postgres")
def test_a_run_waits_with_its_hold_and_is_charged_half(api):
    with JobProvider(echo) as provider:
        normal = asking(provider, api, tier=None).run_sync("hello")
        waiting = (work := asking(provider, api)).run_sync("hello", budget=1)
        assert (waiting.status, waiting.queued, waiting.cost_usd) == ("waiting", True, 0)
        held = events(waiting.run_id, "call_started")[0]["hold"]
        assert held == pytest.approx(events(normal.run_id, "call_started")[0]["hold"] / 2, abs=1)
        assert work.resume_sync(waiting.run_id).status == "waiting"
        assert query("SELECT DISTINCT held FROM accounts WHERE held > 0") == [(held,)]
        assert query("SELECT owner FROM runs WHERE id = ?", waiting.run_id) == [(None,)]
        provider.end()
        done = work.resume_sync(waiting.run_id)
    assert (done.output, done.queued, provider.sizes) == ("HELLO", False, [1])
    assert (done.cost_usd, done.cost_basis) == (pytest.approx(normal.cost_usd / 2), "exact")
    assert query("SELECT tier, cost FROM calls WHERE run_id = ?", done.run_id) == [
        ("batch", round(done.cost_usd * 1e9))
    ]
    assert nothing_is_left()
    assert not provider.files


@each_api
def test_a_line_is_the_request_that_a_live_call_sends(api):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    step = {"instructions": "Count.", "output_schema": schema}
    settings = {"reasoning_effort": "low", "extra_body": {"top_k": 3}}
    with JobProvider('{"n": 2}', takes=0) as provider:
        for tier in (None, "batch"):
            assert asking(provider, api, step, tier, **settings).run_sync("naïve\u2028\n").output == {"n": 2}
    live, line = (asked.body for asked in provider.requests)
    assert line == {key: value for key, value in live.items() if key not in ("stream", "service_tier")}
    assert line["top_k"] == 3


@pytest.mark.parametrize("tier", [None, "batch"])
@pytest.mark.parametrize(
    ("model", "dropped"),
    [
        ("anthropic:claude-sonnet-5", ["temperature"]),
        ("openai:gpt-4.1-mini", []),
        (MODELS["google"], []),
    ],
)
def test_a_setting_that_the_model_does_not_take_is_warned_of_once(model, dropped, tier):
    with JobProvider("ok", takes=0) as provider:
        models = {"default": provider.model(model, temperature=0.5, max_tokens=50, tier=tier)}
        result = flow({"id": "a", "for_each": "input"}, models=models).run_sync(["x", "y"])
    assert result.output == ["ok", "ok"]
    said = [event["message"] for event in events(result.run_id, "warning")]
    assert said == [f"{model} takes no {setting}; none was sent" for setting in dropped]


def test_a_cascade_gets_its_probability_from_a_job():
    with JobProvider(Answer("sure", probabilities=[0.9]), takes=0) as provider:
        cheap = provider.model("openai:gpt-4.1-mini", tier="batch")
        result = flow({"id": "a", "model": {"cascade": [cheap, cheap], "confidence": 0.8}}).run_sync("hi")
    assert (result.output, provider.sizes) == ("sure", [1])


def look_up(city: str) -> str:
    """The weather in a city."""
    look_up.calls.append(city)
    return "rain"


@each_api
def test_each_turn_of_a_tool_loop_is_a_job(api):
    look_up.calls = []
    script = [Answer(tool_calls=[("look_up", {"city": "Hull"})], reasoning="Hm"), "Wet\u2028again"]
    with JobProvider(script, takes=0) as provider:
        result = asking(provider, api, {"tools": [look_up]}).run_sync("Weather?")
    assert (result.output, look_up.calls, provider.sizes) == ("Wet\u2028again", ["Hull"], [1, 1])
    assert provider.requests[1].messages[-1] == {"role": "tool", "content": "rain"}
    assert "signed" in json.dumps(provider.requests[1].body)


@each_api
def test_only_the_calls_that_failed_for_a_passing_reason_are_sent_again(api):
    def script(asked):
        status = {"bad": 400, "unlucky": 500 if asked.job is provider.jobs[0] else 200}.get(asked.prompt, 200)
        return echo(asked) if status == 200 else Answer(status=status)

    with JobProvider(script, takes=0) as provider:
        work = asking(provider, api, {"for_each": "input", "on_error": "continue"})
        result = work.run_sync(["good", "bad", "unlucky"])
    assert result.output == ["GOOD", None, "UNLUCKY"]
    assert [sorted(job.prompts) for job in provider.jobs] == [["bad", "good", "unlucky"], ["unlucky"]]
    assert query("SELECT count(*), sum(estimated) FROM calls") == [(2, 0)]
    assert nothing_is_left()


@each_api
def test_an_expired_job_s_unanswered_calls_go_in_the_next(api):
    with JobProvider(echo) as provider:
        id = (work := fan(provider, api)).run_sync(["a", "b", "c"]).run_id
        provider.end("expired", answered=1)
        assert work.resume_sync(id).status == "waiting"
        provider.end()
        result = work.resume_sync(id)
    assert result.output == ["A", "B", "C"]
    # Gemini gives no results for such a job, so what it may have billed is counted at its worst case.
    lost = api == "google"
    assert provider.sizes == [3, 2 + lost]
    assert query("SELECT count(*), sum(estimated) FROM calls") == [(3 + lost, lost)]


@each_api
def test_a_call_that_always_fails_is_given_up_and_can_be_resumed(api):
    with JobProvider(Answer(status=500), takes=0) as provider:
        result = (work := asking(provider, api)).run_sync("a")
        assert (result.status, result.cost_usd, provider.sizes) == ("failed", 0, [1, 1, 1])
        assert "failed in its batch job: scripted status 500" in result.error
        provider.script = echo
        assert work.resume_sync(result.run_id).output == "A"


@each_api
def test_at_the_deadline_the_job_is_cancelled_and_the_rest_go_to_the_normal_tier(api):
    with JobProvider(echo) as provider:
        provider.cancels_at_once = False
        id = (work := fan(provider, api, deadline="1h")).run_sync(["a", "b", "c"]).run_id
        provider.run(provider.jobs[0], 1)
        age_jobs(3600)
        assert work.resume_sync(id).status == "waiting"  # until it has ended, any call may yet be billed
        assert (provider.jobs[0].cancelling, provider.live) == (True, [])
        provider.end("cancelled")
        result = work.resume_sync(id)
    assert (result.output, provider.sizes, len(provider.live)) == (["A", "B", "C"], [3], 2)
    (_, slow), (_, normal) = query("SELECT count(*), max(cost) FROM calls GROUP BY tier ORDER BY 1")
    assert (normal, result.cost_usd) == (2 * slow, pytest.approx(5 * slow / 1e9))
    assert "missed the deadline" in str(events(id, "warning"))


@each_api
def test_a_job_that_someone_cancels_at_the_provider_is_not_sent_again_unasked(api):
    with JobProvider(echo) as provider:
        work = asking(provider, api, {"for_each": "input", "on_error": "continue"})
        id = work.run_sync(["a", "b"]).run_id
        provider.end("cancelled", answered=1)
        result = work.resume_sync(id)
        assert (result.status, provider.sizes) == ("failed", [2])
        assert "cancelled at the provider" in result.error
        provider.takes = 0
        assert (work.resume_sync(id).output, provider.sizes) == (["A", "B"], [2, 1])


def test_a_line_that_makes_a_whole_job_fail_is_left_out_of_the_next():
    with JobProvider(echo) as provider:
        work = asking(provider, "openai", {"for_each": "input", "on_error": "continue"})
        id = work.run_sync(["a", "b", "c"]).run_id
        line = provider.jobs[0].prompts.index("b") + 1
        provider.end("failed", errors=[{"code": "invalid_request", "line": line, "message": "No such field"}])
        provider.takes = 0
        assert work.resume_sync(id).output == ["A", None, "C"]


@pytest.mark.parametrize("api", ["openai", "google"])
def test_a_job_that_is_refused_whole_fails_its_calls_with_the_reason(api):
    with JobProvider(echo) as provider:
        id = (work := asking(provider, api, {"on_error": "continue"})).run_sync("a").run_id
        provider.end("failed", errors=[{"message": "Enqueued token limit reached"}])
        result = work.resume_sync(id)
    assert (result.status, result.cost_usd, provider.sizes) == ("failed", 0, [1])
    assert "Enqueued token limit reached" in result.error


@each_api
@pytest.mark.parametrize("answer", [Answer("Hi", no_usage=True), Answer(body={"odd": 1})])
def test_a_result_that_does_not_say_what_it_used_is_charged_its_hold(api, answer):
    with JobProvider([answer, Answer("Hi", usage=USED)], takes=0) as provider:
        result = asking(provider, api).run_sync("a")
    hold = events(result.run_id, "call_started")[0]["hold"]
    assert query("SELECT cost FROM calls WHERE estimated = 1") == [(hold,)]


@each_api
@pytest.mark.parametrize("always", [False, True])
def test_a_schema_that_the_provider_turns_down_goes_into_the_prompt(api, always):
    def script(asked):
        in_prompt = "integer" in str(asked.messages)
        return (
            '{"n": 2}' if in_prompt and not always else Answer(status=400, body={"message": "Invalid schema"})
        )

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    with JobProvider(script, takes=0) as provider:
        result = asking(provider, api, {"output_schema": schema}).run_sync("a")
    assert (result.output, provider.sizes) == (None if always else {"n": 2}, [1, 1])
    assert ("Invalid schema" in (result.error or "")) == always


def test_a_failure_in_a_job_goes_to_the_fallback():
    def script(asked):
        return Answer(status=400) if hasattr(asked, "job") else "Fallen back"

    with JobProvider(script, takes=0) as provider:
        work = asking(provider, "openai", fallbacks=[provider.model(MODELS["anthropic"])])
        assert (work.run_sync("a").output, provider.sizes) == ("Fallen back", [1])


def test_a_job_is_split_at_the_provider_s_limit(monkeypatch):
    monkeypatch.setattr("tuppence.providers.clients.jobs.openai.OpenAIJobs.max_calls", 2)
    with JobProvider(echo, takes=0) as provider:
        assert fan(provider, "openai").run_sync(list("abcde")).output == list("ABCDE")
    assert sorted(provider.sizes) == [1, 2, 2]


def test_the_providers_own_sdks_agree_with_the_loopback_provider():
    from anthropic import Anthropic
    from google import genai
    from openai import OpenAI

    def file(line):
        return io.BytesIO(json.dumps(line).encode())

    with JobProvider("Hi", takes=0) as provider:
        root, turns = provider.url.removesuffix("/v1"), [{"role": "user", "content": "a"}]

        with OpenAI(base_url=provider.url, api_key=KEY) as client:
            line = {"custom_id": "c", "method": "POST", "url": "/v1/responses", "body": {"input": turns}}
            uploaded = client.files.create(file=file(line), purpose="batch")
            job = client.batches.create(
                input_file_id=uploaded.id, endpoint="/v1/responses", completion_window="24h"
            )
            assert [one.status for one in client.batches.list()] == ["completed"]
            assert '"Hi"' in client.files.content(client.batches.cancel(job.id).output_file_id).text

        with Anthropic(base_url=root, api_key=KEY) as client:
            batches = client.messages.batches
            job = batches.create(requests=[{"custom_id": "c", "params": {"model": "m", "messages": turns}}])
            assert [one.request_counts.succeeded for one in batches.list()] == [1]
            assert [r.result.message.content[0].text for r in batches.results(batches.cancel(job.id).id)] == [
                "Hi"
            ]

        with genai.Client(
            vertexai=False, api_key=KEY, http_options={"base_url": root, "api_version": "v1beta"}
        ) as client:
            line = {"key": "c", "request": {"contents": [{"role": "user", "parts": [{"text": "a"}]}]}}
            uploaded = client.files.upload(file=file(line), config={"mime_type": "application/jsonl"})
            job = client.batches.create(model="m", src=uploaded.name, config={"display_name": "ours"})
            assert [(one.display_name, one.state) for one in client.batches.list()] == [
                ("ours", "JOB_STATE_SUCCEEDED")
            ]
            client.batches.cancel(name=job.name)
            assert b'"Hi"' in client.files.download(file=client.batches.get(name=job.name).dest.file_name)
