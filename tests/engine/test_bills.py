"""A run's ledger equals the provider's bill, and `prices` in a configuration reaches every command."""

import json
import re
import time
from datetime import date

import pytest
from genai_prices.data_snapshot import get_snapshot

from tests.support.commands import tuppence, tuppence_json
from tests.support.flows import events, flow, write
from tests.support.ledger import call, record
from tests.support.provider import FORMATS, KEY, KEY_ENV, Answer, Provider
from tests.support.server import serving_process
from tests.tracing.samples import START, otlp, span, usage
from tuppence.batch.version import version_of
from tuppence.cli.costs import totals
from tuppence.money import to_nano
from tuppence.providers import price_age, prices
from tuppence.providers.protocol import Usage
from tuppence.workflow import loading
from tuppence.workflow.definition import ModelSpec

ANSWER = Answer("Yes.", usage=Usage(10, 5))
STEP = {"id": "ask", "input": "Hi"}
SONNET = "anthropic:claude-sonnet-4-6"


@pytest.fixture
def reporting(monkeypatch):
    """Gives the loopback provider's usage more fields."""
    monkeypatch.setenv(KEY_ENV, KEY)

    def add(api, **fields):
        plain = FORMATS[api]

        def richer(said):
            parts = plain(said)
            for event in parts[2]:
                if isinstance(event, dict) and (counts := event.get("usage") or event.get("usageMetadata")):
                    counts.update(fields)
            return parts

        monkeypatch.setitem(FORMATS, api, richer)

    return add


def test_openrouters_stated_cost_is_settled_and_stops_the_run_at_its_budget(reporting):
    reporting("/chat/completions", cost=0.00521)
    steps = [{"id": f"s{n}", "input": "Hi", "depends_on": [f"s{n - 1}"] if n else []} for n in range(5)]
    with Provider(ANSWER) as provider:
        model = provider.model("openrouter:openai/gpt-4o", max_tokens=50)
        result = flow(*steps, models={"default": model}, budget=0.005).run_sync("")
    assert (result.status, result.cost_usd, result.cost_basis) == ("over_budget", 0.00521, "exact")
    [asked] = provider.requests
    assert asked.body["provider"] == {"max_price": {"prompt": 2.5, "completion": 10}}
    assert "max_price" not in str(events(result.run_id, "call_started"))


@pytest.mark.parametrize("price", [{}, {"price": {"input": 0.01, "output": 0.01}}])
def test_without_a_budget_openrouter_may_use_any_host(reporting, price):
    with Provider(ANSWER) as provider:
        model = provider.model("openrouter:openai/gpt-4o") | price
        assert flow(STEP, models={"default": model}).run_sync("").status == "completed"
    assert "provider" not in provider.requests[0].body


def test_a_stated_cost_prices_a_model_that_is_not_listed(reporting):
    reporting("/chat/completions", cost=0.002)
    with Provider(ANSWER) as provider:
        result = flow(STEP, models={"default": provider.model("openrouter:new/model")}).run_sync("")
    assert (result.cost_usd, result.cost_basis, result.steps["ask"].warnings) == (0.002, "exact", [])
    assert "provider" not in provider.requests[0].body


def test_a_stated_cost_counts_against_the_budget_of_a_model_that_is_listed_as_free(reporting):
    reporting("/chat/completions", cost=0.02)
    sold = next(seller for seller in get_snapshot().providers if seller.id == "openrouter").models
    free = next(m.id for m in sold if prices.is_free(ModelSpec(model=f"openrouter:{m.id}")) and "/" in m.id)
    with Provider(ANSWER) as provider:
        result = flow(STEP, models={"default": provider.model(f"openrouter:{free}")}, budget=0.01).run_sync(
            ""
        )
    assert (result.status, result.cost_usd) == ("over_budget", 0.02)


def test_a_call_served_in_the_us_costs_a_tenth_more_and_its_hold_allows_for_that(reporting):
    reporting("/messages", inference_geo="us")
    with Provider(ANSWER) as provider:
        result = flow(STEP, models={"default": provider.model(SONNET)}).run_sync("")
    assert (result.cost_usd, result.cost_basis) == (0.0001155, "exact")
    assert prices.worst_case(ModelSpec(model=SONNET), 0, 1000) == to_nano(0.0165)


def test_a_unit_with_no_price_is_named_wherever_the_cost_is_shown(reporting):
    reporting("/messages", server_tool_use={"map_requests": 2})
    with Provider(ANSWER) as provider:
        result = flow(STEP, models={"default": provider.model(SONNET)}, budget=1).run_sync("")
    assert (result.cost_usd, result.cost_basis) == (0.000105, "partial")
    assert (result.unpriced_models, result.unpriced_units) == ([SONNET], ["map_requests"])
    assert "map_requests" in tuppence("show", result.run_id).stdout
    assert "map_requests" in tuppence("costs").stdout
    assert "$0.000105 + unpriced" in tuppence("runs").stdout


def test_a_step_whose_known_cost_is_an_estimate_says_so_beside_what_is_unpriced(reporting):
    reporting("/messages", server_tool_use={"map_requests": 2})
    retried = STEP | {"retry_policy": {"max_attempts": 2, "initial_delay": 0.001}}
    answers = iter([Answer(status=502), ANSWER])
    with Provider(lambda asked: next(answers)) as provider:
        result = flow(retried, models={"default": provider.model(SONNET)}).run_sync("")
    lines = tuppence("show", result.run_id).stdout.splitlines()
    [step] = [line for line in lines if line.startswith("ask: ")]
    assert re.search(r"~\$[\d.]+ \+ unpriced", step)


def test_a_configuration_prices_models_that_have_no_price_of_their_own(tmp_path):
    with Provider(ANSWER) as provider:
        house = provider.model("compatible:house", max_tokens=10)
        inner = write(tmp_path, STEP, name="inner.yaml")
        own = {"id": "own", "input": "Hi", "model": house | {"price": {"input": 10, "output": 0}}}
        file = write(tmp_path, own, {"id": "nested", "workflow": inner.name}, models={"default": house})
        before = loading.load(file)
        config = tmp_path / "tuppence.yaml"
        config.write_text(
            'prices: {"compatible:house": {input: 1, output: 2}, "acme:x": {input: 5, output: 0}}'
        )
        result = tuppence_json("run", file, "", "--budget", "1")
    assert [step["cost_usd"] for step in result["steps"]] == [0.0001, 0.00002]
    assert tuppence_json("estimate", file, "")["ceiling_usd"] > 0
    assert tuppence_json("reprice", "--to", "acme:x", "--config", config)["repriced_usd"] == 0.0001
    assert '"prices"' not in before.frozen
    assert version_of(loading.load(file)) == version_of(before)


def test_a_server_prices_spans_and_swaps_by_its_configuration(tmp_path):
    (config := tmp_path / "own.yaml").write_text(
        'prices: {"openai:gpt-6-luna": {input: 1, output: 2}, "acme:x": {input: 7, output: 7}}'
    )
    with serving_process("--config", config) as server:
        now = int(time.time()) - START  # the page shows only the last 30 days
        body = otlp([span(1, attributes=usage(1000, 100), start=now - 1, end=now)])
        server.http.post("/v1/traces", content=body, headers={"content-type": "application/json"})
        assert server.http.get("/v1/metrics").json()["total_usd"] == 0.0012
        [app] = tuppence_json("costs", "--by", "workflow")["groups"]
        page = server.http.get("/flow", params={"name": app["key"], "model": "acme:x"})
        assert "$0.0077" in page.text


def test_geminis_tier_sets_its_price(reporting):
    api = next(api for api in FORMATS if "generatecontent" in api)
    reporting(api, serviceTier="priority")
    spec = ModelSpec(model="google:gemini-4-neon")
    with Provider(ANSWER) as provider:
        result = flow(STEP, models={"default": provider.model(spec.model)}).run_sync("")
    assert to_nano(result.cost_usd) == round(prices.cost(spec, ANSWER.usage) * 1.8)
    assert result.cost_basis == "exact"


def test_costs_says_when_the_price_data_is_old(monkeypatch, capsys):
    record(call())
    monkeypatch.setattr(price_age, "last_checked", lambda: date(2020, 1, 1))
    totals.costs(as_json=True)
    said = capsys.readouterr()
    assert "days old" in said.err
    assert json.loads(said.out)["calls"] == 1
