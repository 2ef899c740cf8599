import asyncio
from itertools import pairwise

import pytest

from tests.support.flows import QUICK, events, flow, query
from tests.support.provider import Answer, Provider
from tuppence import ModelError
from tuppence.testing import Replies, ScriptedModel

PRICE = {"input": 1, "output": 2}


def on(provider, *steps, **model):
    return flow(
        *(steps or [{"id": "a"}]), models={"default": provider.model("compatible:m", price=PRICE, **model)}
    )


def refusal(status, message, **error):
    return Answer(
        status=status, body={"error": {"message": message, **error}}, headers=error.pop("headers", {})
    )


def test_both_waits_that_a_provider_asks_for_are_obeyed():
    with Provider([*(Answer(status=429, headers={"Retry-After": s}) for s in "27"), "done"]) as provider:
        result = on(provider).run_sync("x")
    first, second = (b.at - a.at for a, b in pairwise(provider.requests))
    assert (result.output, result.cost_basis, result.steps["a"].attempts) == ("done", "exact", 3)
    assert first >= 2
    assert second >= 7
    assert query("SELECT count(*) FROM calls") == [(1,)]


def test_no_credit_is_one_request_and_a_stop_that_can_be_resumed():
    with Provider([refusal(429, "No credit", code="insufficient_quota"), "done"]) as provider:
        workflow = on(provider, {"id": "a", "retry_policy": QUICK, "on_error": "continue"})
        stopped = workflow.run_sync("x")
        assert (stopped.status, stopped.cost_usd, len(provider.requests)) == ("failed", 0, 1)
        assert workflow.resume_sync(stopped.run_id).output == "done"


def test_a_rate_limit_worded_as_a_quota_is_retried():
    with Provider(
        [refusal(429, "Quota exceeded for this minute", code="rate_limit_exceeded"), "done"]
    ) as provider:
        assert on(provider).run_sync("x").output == "done"


def test_a_wait_of_hours_ends_the_retries():
    with Provider([Answer(status=429, headers={"Retry-After": "7200"})]) as provider:
        assert "a wait of 7200s" in on(provider).run_sync("x").error
    assert len(provider.requests) == 1


@pytest.mark.parametrize(("status", "requests"), [(500, 3), (400, 1)])
def test_with_no_policy_only_passing_faults_get_three_attempts(status, requests):
    with Provider([Answer(status=status)]) as provider:
        assert on(provider).run_sync("x").status == "failed"
    assert len(provider.requests) == requests


def test_a_groups_retries_do_not_multiply_with_its_steps_own():
    group = {"id": "g", "retry_policy": QUICK, "steps": [{"id": "fine"}, {"id": "down"}]}
    with ScriptedModel("ok", steps={"down": ModelError("busy", "passing")}) as model:
        assert flow(group).run_sync("x").error == "g: down: busy"
    assert sorted(request.step for request in model.requests) == ["g/down"] * 3 + ["g/fine"]


def test_backoff_grows_to_its_limit_with_jitter():
    policy = {"max_attempts": 5, "initial_delay": "20ms", "backoff_multiplier": 3, "max_delay": "200ms"}
    result = flow(
        {"id": "a", "call": lambda ctx: 1 / 0, "retry_policy": policy, "for_each": [0] * 6}
    ).run_sync()
    delays = sorted(failure["delay"] for failure in events(result.run_id, "attempt_failed"))
    assert all(0.016 <= delay <= 0.024 for delay in delays[:6])
    assert all(0.048 <= delay <= 0.072 for delay in delays[6:12])
    assert all(0.144 <= delay <= 0.2 for delay in delays[12:])
    assert len(delays) == 24
    assert len(set(delays)) > 4


def test_a_stream_that_stalls_is_charged_at_its_hold_and_the_retry_at_its_usage():
    with Provider([Answer("word " * 40, stall_after=20), "done"]) as provider:
        result = on(provider, {"id": "a", "timeout": "3s"}).run_sync("x")
    hold = events(result.run_id, "call_started")[0]["hold"]
    usage = provider.requests[1].billed
    exact = usage.input_tokens * 1000 + usage.output_tokens * 2000
    assert (result.output, result.cost_basis) == ("done", "estimated")
    assert query("SELECT cost, estimated FROM calls ORDER BY started_at") == [(hold, 1), (exact, 0)]
    assert query("SELECT * FROM holds") == []
    assert query("SELECT DISTINCT held, spent FROM accounts") == [(0, hold + exact)]


def test_a_timeout_is_per_attempt():
    async def slow_at_first(ctx):
        await asyncio.sleep(60 if ctx.attempt < 3 else 0)
        return ctx.attempt

    step = {"id": "a", "call": slow_at_first, "timeout": "200ms"}
    assert flow(step).run_sync().error == "a: timed out after 0.2s"
    assert flow({**step, "retry_policy": QUICK}).run_sync().output == 3


@pytest.mark.parametrize("limit", ["model", "run", "budget"])
def test_a_timeout_stands_still_while_a_call_waits_its_turn(limit):
    async def slow(request):
        await asyncio.sleep(0.25)
        return "ok"

    model = {"model": "openai:m", "price": {"input": 0, "output": 1}, "max_tokens": 1000}
    keys = {"model": {}, "run": {"concurrency": 1}, "budget": {"budget": 0.0015}}[limit]
    model |= {"concurrency": 1} if limit == "model" else {}
    step = {"id": "g", "for_each": list("abcdefgh"), "timeout": "1.2s", "retry_policy": {"max_attempts": 1}}
    with ScriptedModel(slow):
        result = flow(
            {**step, "concurrency": 8, "steps": [{"id": "a"}]}, models={"default": model}, **keys
        ).run_sync()
    assert (result.output, result.duration_s >= 2) == (["ok"] * 8, True)


def test_a_groups_timeout_stops_its_steps():
    result = flow(
        {"id": "g", "timeout": "100ms", "steps": [{"id": "a", "call": lambda ctx: asyncio.sleep(60)}]}
    ).run_sync()
    assert (result.error, result.steps["g"].steps["g/a"].status) == ("g: timed out after 0.1s", "cancelled")


def test_a_fallback_answers_in_the_same_attempt_and_its_reply_is_reused():
    with Provider([Answer(status=503)]) as down, Provider("from the spare") as spare:
        workflow = on(down, fallbacks=[spare.model("compatible:spare", price=PRICE)])
        result = workflow.run_sync("x")
        again = asyncio.run(workflow.rerun(result.run_id))
    step = result.steps["a"]
    assert (step.output, step.model, step.attempts) == ("from the spare", "compatible:spare", 1)
    assert step.warnings == ["fell back from compatible:m to compatible:spare"]
    assert (again.output, len(down.requests), len(spare.requests)) == ("from the spare", 1, 1)


def test_after_a_timeout_the_fallback_goes_first():
    async def hang(request):
        await asyncio.sleep(60)

    models = {"default": {"model": "ollama:slow", "fallbacks": ["ollama:spare"]}}
    with ScriptedModel(Replies(hang, "ok")):
        assert (
            flow({"id": "a", "timeout": "200ms"}, models=models).run_sync("x").steps["a"].model
            == "ollama:spare"
        )


def test_when_every_fallback_fails_the_error_names_each():
    models = {"default": {"model": "ollama:a", "fallbacks": ["ollama:b"]}}
    with ScriptedModel(Replies(ModelError("first is gone"), ModelError("second is gone"))):
        assert flow({"id": "a"}, models=models).run_sync("x").error == "a: first is gone; then second is gone"


def test_a_retry_asks_again_for_the_reply_that_was_unusable_and_not_the_latest():
    async def late(request):
        await asyncio.sleep(0.05)
        return "fine"

    async def both(ctx):
        return await asyncio.gather(ctx.ask(None, "a"), ctx.ask(None, "b"))

    script = {"a": Replies("", "better"), "b": late}
    with ScriptedModel(lambda request: script[request.prompt]) as model:
        assert flow({"id": "s", "call": both, "retry_policy": QUICK}).run_sync().output == ["better", "fine"]
    assert [request.prompt for request in model.requests] == ["a", "b", "a"]


def test_on_error_makes_no_null_of_a_missing_key_or_a_long_wait():
    step = {"id": "a", "for_each": list("abcd"), "concurrency": 1, "on_error": "continue"}
    assert "needs a key" in flow(step, models={"default": "openai:gpt-6-luna"}).run_sync().error
    with Provider([Answer(status=429, headers={"Retry-After": "600"}), "ok"]) as provider:
        stopped = on(provider, step).run_sync()
        assert (stopped.status, len(provider.requests)) == ("failed", 1)
        assert on(provider, step).resume_sync(stopped.run_id).output == ["ok"] * 4


def test_a_groups_policy_heeds_the_kind_of_fault_inside_it():
    group = flow({"id": "g", "retry_policy": QUICK, "steps": [{"id": "a"}]})
    with ScriptedModel(ModelError("bad key")) as model:
        assert (group.run_sync("x").status, len(model.requests)) == ("failed", 1)
    with ScriptedModel(Replies(ModelError("busy", "passing", retry_after=0.2), "ok")):
        assert events(group.run_sync("x").run_id, "attempt_failed")[0]["delay"] == 0.2


def test_a_groups_policy_does_not_repeat_a_permanent_fault_for_the_sake_of_a_passing_one():
    group = flow({"id": "g", "retry_policy": QUICK, "steps": [{"id": "a"}, {"id": "b"}]})
    with ScriptedModel(steps={"a": ModelError("too long"), "b": ModelError("busy", "passing")}) as model:
        assert group.run_sync("x").status == "failed"
    assert sorted(request.step for request in model.requests) == ["g/a", "g/b"]


def test_an_exception_that_is_meant_to_pass_leaves_the_run():
    with pytest.raises(pytest.fail.Exception):
        flow({"id": "a", "call": lambda ctx: pytest.fail("from a step")}).run_sync()
