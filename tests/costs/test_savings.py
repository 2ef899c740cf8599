import json
import time

import anthropic
import openai
import pytest
from typer.testing import CliRunner

from tests.support import ledger as rows
from tests.support.flows import flow
from tests.support.gateway import gateway
from tests.support.ledger import NOON, record
from tests.support.prompt_cache import Claude, prose
from tests.support.provider import KEY, Answer, Provider
from tuppence.cli.app import app
from tuppence.costs.savings.report import savings_report
from tuppence.providers import prices
from tuppence.providers.protocol import Usage
from tuppence.store.spending import ledger, unsent
from tuppence.store.spending.spend import Selection
from tuppence.store.store import open_store
from tuppence.tracing.tracer import Tracer
from tuppence.workflow.definition import ModelSpec

SONNET, LUNA, POLICY = "anthropic:claude-sonnet-4-6", "openai:gpt-6-luna", prose(1500)
PLAIN = Usage(2000, 100)  # $0.0075 on Sonnet, of which $0.0045 is for a prefix of 1,500 tokens
DAY = 86_400


def call(request, after=0, model=SONNET, usage=PLAIN, tier=None, **more):
    spec = ModelSpec(model=model, tier=tier)
    cost = more.pop("cost", prices.charge(spec, usage, service_tier=tier).cost)
    counts = {name: getattr(usage, name) for name in ledger.TOKENS}
    hashes = {"request_hash": request and str(request), "prefix_hash": "p", "prefix_tokens": 1500}
    return rows.call(model, cost, at=NOON + after, tier=tier, **counts | hashes | more)


def say(*flags):
    return CliRunner().invoke(app, ["savings", *flags], catch_exceptions=False)


def savings(*flags):
    return json.loads(say("--json", *flags).stdout)


def amounts(levers, figure="usd"):
    return [(lever["lever"], pytest.approx(lever[figure], abs=1e-7)) for lever in levers]


def possible(lever):
    return next((one for one in savings()["possible"] if one["lever"] == lever), {"calls": 0, "usd": 0})


def test_the_levers_add_up_without_counting_anything_twice():
    record(*(call(f"r{n % 7}", after=n) for n in range(10)))
    found = savings()
    marked, read = (
        2 * 0.0075 + 0.25 * 0.0045,
        0.0075 - 0.9 * 0.0045,
    )  # the first two calls, and each later one
    left = (marked + 5 * read) / 2
    assert amounts(found["possible"]) == [
        ("prompt_cache", 0.075 - marked - 8 * read),
        ("tier", left),
        ("cache", 3 * read),
    ]
    assert amounts(found["possible"], "alone_usd")[1:] == [("tier", 0.075 / 2), ("cache", 3 * 0.0075)]
    assert found["possible_usd"] == pytest.approx(0.075 - left)
    assert (found["saved"], found["total_usd"]) == ([], 0.075)
    assert [lever["steps"][0]["setting"] for lever in found["possible"]] == [
        "prompt_cache: true",
        "tier: batch",
        "cache: 7d",
    ]
    assert not any(lever["guess"] for lever in found["possible"])


def test_what_was_saved_and_what_was_paid_make_the_bill_with_no_lever():
    sent = [call(f"r{n}", n, usage=Usage(2000, 100, cached_tokens=1500), tier="batch") for n in range(8)]
    record(*sent)
    hits = [unsent.UnsentCall(f"u{n}", *sent[0][1:8], "cache", sent[0].cost) for n in range(2)]
    with open_store() as store:
        store.write_sync(lambda db: unsent.record(db, hits))
    found = savings()
    assert amounts(found["saved"]) == [
        ("prompt_cache", 10 * 0.00405),
        ("tier", 10 * 0.001725),
        ("cache", 2 * 0.001725),
    ]
    assert found["saved_usd"] + found["total_usd"] == pytest.approx(10 * 0.0075)
    assert found["possible"] == []


@pytest.mark.parametrize(
    ("calls", "repeats"),
    [
        ([call("a"), call("a", 6 * DAY), call("a", 6.5 * DAY, step="other")], 2),
        ([call("a"), call("a", 8 * DAY)], 0),
        ([call("b"), call("a", 6 * DAY), call("a", 8 * DAY), call("a", 14 * DAY)], 1),
        ([call("a", overhead=ledger.FAILED), call("a", DAY)], 0),
        ([call("a"), call("a", DAY, overhead=ledger.REPLAY)], 0),
        ([call(None), call(None, DAY)], 0),
    ],
)
def test_a_repeat_is_a_request_that_had_a_good_answer_in_the_last_week(calls, repeats):
    record(*calls)
    assert possible("cache")["calls"] == repeats


@pytest.mark.parametrize(
    "calls",
    [
        [call(n + 1, 301 * n) for n in range(9)],
        [call(n + 1, n, prefix_hash=str(n)) for n in range(9)],
        [call(n + 1, n, model="anthropic:claude-haiku-4-5") for n in range(9)],
        [call(n + 1, n, model=LUNA) for n in range(9)],
        [call(n + 1, n) for n in range(2)],
    ],
)
def test_marks_are_not_advised_where_they_would_not_pay(calls):
    record(*calls)
    assert possible("prompt_cache")["usd"] == 0


def test_marks_that_lose_money_are_shown_as_a_loss_and_advised_against():
    record(*(call(n + 1, 600 * n, usage=Usage(2000, 100, cache_write_tokens=2000)) for n in range(4)))
    assert amounts(savings()["saved"]) == [("prompt_cache", -4 * 0.0015)]
    [step] = possible("prompt_cache")["steps"]
    assert (step["setting"], step["usd"]) == ("prompt_cache: false", pytest.approx(4 * 0.0015))


def test_a_price_that_has_changed_since_distorts_nothing():
    record(call("a", cost=3_000_000))
    assert amounts(savings()["possible"]) == [("tier", 0.0015)]


def test_less_reasoning_is_called_a_guess():
    record(call("a", model=LUNA, usage=Usage(100, 2000, reasoning_tokens=1900)))
    assert [(one["lever"], one["guess"]) for one in savings()["possible"]] == [
        ("tier", False),
        ("reasoning_effort", True),
    ]
    assert "Less reasoning: ~$" in (shown := say().stdout)
    assert "(a guess)" in shown
    assert "reasoning_effort: low" in shown


def test_what_cannot_be_judged_is_said():
    record(
        call("a", model="acme:x", cost=None),
        call("b", model="acme:y", cost=5),
        call("b", 1, model="acme:y", cost=5),
        call(None),
    )
    found = savings()
    assert (found["cost_basis"], possible("cache")["usd"]) == ("partial", 5e-9)
    assert [
        part in note
        for note, part in zip(found["notes"], ("acme:x", "acme:y", "1 of the calls"), strict=True)
    ] == [True] * 3


def test_a_saving_that_is_not_known_is_not_shown_as_zero():
    record(sent := call("a", model="acme:x", cost=None), call("b", estimated=1))
    with open_store() as store:
        store.write_sync(lambda db: unsent.record(db, [unsent.UnsentCall("u", *sent[1:8], "cache", None)]))
    found, shown = savings(), say().stdout
    [lever] = found["saved"]
    assert (found["saved_usd"], lever["usd"], lever["steps"][0]["usd"]) == (None, None, None)
    assert "Saved so far: unpriced\n  The cache  unpriced  1 call" in shown
    assert "anything on the calls whose cost is known" in shown
    assert "only estimated are left out: 1." in shown


def test_filters():
    record(
        *(
            call("a", n * DAY, workflow="ab"[n // 3], run=f"r{n // 2}", labels={"team": n % 2})
            for n in range(5)
        )
    )

    def repeats(found):
        return sum(lever["calls"] for lever in found["possible"] if lever["lever"] == "cache")

    flags = [(), ("--since", "2026-01-03"), ("--until", "2026-01-02"), ("--workflow", "a"), ("--run", "r1")]
    assert [repeats(savings(*given)) for given in flags] == [4, 2, 1, 2, 1]
    assert (
        repeats(rows.read(lambda db: savings_report(db, Selection(attributes=(("team", "0"),)))).to_json())
        == 2
    )


@pytest.mark.parametrize(("finish", "repeats"), [("stop", 2), ("length", 0), ("refusal", 0)])
def test_an_answer_that_the_cache_would_not_keep_has_no_repeats(finish, repeats):
    with Provider(Answer("Some words", finish=finish)) as provider:
        workflow = flow({"id": "a"}, models={"default": provider.model(price={"input": 1, "output": 2})})
        for _ in range(3):
            workflow.run_sync("The same")
    assert possible("cache")["calls"] == repeats


@pytest.mark.parametrize(("finish", "repeats"), [("stop", 2), ("length", 0), ("refusal", 0)])
@pytest.mark.parametrize("stream", [False, True])
def test_nor_has_one_in_a_traced_app(finish, repeats, stream):
    asked = {"model": "gpt-6-luna", "messages": [{"role": "user", "content": "Hi"}], "stream": stream}
    with Provider(Answer("Some words", finish=finish)) as provider, Tracer("shop") as tracer:
        client = tracer.wrap(openai.OpenAI(base_url=provider.url, api_key=KEY))
        for _ in range(3):
            list(client.chat.completions.create(**asked))
    assert (savings()["notes"], possible("cache")["calls"]) == ([], repeats)


def test_the_cache_is_not_advised_once_it_is_on_unless_repeats_are_still_paid_for():
    def repeats_after(*requests, **cache):
        workflow = flow({"id": "a", **cache}, models={"default": provider.model(LUNA)})
        for request in requests:
            workflow.run_sync(request)
        return possible("cache")["calls"]

    with Provider() as provider:
        assert repeats_after(*"aabb") == 2
        assert repeats_after(*"aabb", cache="7d") == 0
        assert repeats_after(*"cc") == 1


def test_a_prompt_cache_that_changes_no_price_is_not_called_a_saving():
    with Provider(Answer("ok", usage=Usage(2000, 10, cached_tokens=1500))) as provider:
        flow({"id": "a"}, models={"default": provider.model(price={"input": 1, "output": 2})}).run_sync("Hi")
    assert savings()["saved"] == []


def test_an_empty_ledger():
    record()
    assert "No calls yet" in say().stderr
    assert savings()["possible"] == []


def talk(client, turns, name):
    said = []
    for turn in range(turns):
        said.append({"role": "user", "content": prose(400, f"{name} {turn}")})
        client.messages.create(model="claude-sonnet-4-6", max_tokens=9, system=POLICY, messages=said)
        said.append({"role": "assistant", "content": "ok"})


@pytest.mark.parametrize(("talks", "turns"), [(12, 1), (3, 6)])
def test_what_it_foresees_for_a_traced_app_is_what_the_gateway_then_saves(tmp_path, db, talks, turns):
    with Provider(direct := Claude()) as provider, Tracer("shop", db=db) as tracer:
        client = tracer.wrap(anthropic.Anthropic(base_url=provider.url.removesuffix("/v1"), api_key=KEY))
        for n in range(talks):
            talk(client, turns, f"{time.time()} {n}")
    [lever] = savings("--db", str(db))["possible"]
    with Provider(marked := Claude()) as provider, gateway(provider, tmp_path) as served:
        for n in range(talks):
            talk(served.anthropic, turns, n)
    assert (lever["lever"], lever["guess"]) == ("prompt_cache", turns > 1)
    assert lever["usd"] == pytest.approx(float(direct.dollars - marked.dollars), rel=0.1)


def test_each_kind_of_traffic_is_given_its_own_line(tmp_path):
    asked = {"model": "gpt-6-luna", "messages": [{"role": "user", "content": "Hi"}]}
    with Provider() as provider, gateway(provider, tmp_path) as served, Tracer("shop") as tracer:
        traced = tracer.wrap(openai.OpenAI(base_url=provider.url, api_key=KEY))
        for _ in range(2):
            flow({"id": "a"}, models={"default": provider.model(LUNA)}).run_sync("Hi")
            for client in (traced, served.openai):
                client.chat.completions.create(**asked)
    lines = {(step["workflow_id"], step["setting"]) for one in savings()["possible"] for step in one["steps"]}
    assert lines == {
        ("test", "cache: 7d"),
        ("test", "tier: flex"),
        ("gateway", "gateway: {cache: 7d}"),
        ("gateway", "tier: flex"),
        ("shop", "gateway: {cache: 7d}"),
        ("shop", 'service_tier="flex"'),
    }
