import time

import pytest

from tests.support.commands import tuppence, tuppence_json
from tests.support.flows import flow, write
from tests.support.ledger import NOON, call, record
from tests.support.provider import KEY, KEY_ENV, Provider
from tuppence import Tracer
from tuppence.testing import ScriptedModel

LADDER = {"small": (5000, 0.002), "medium": (3000, 0.003), "large": (2000, 0.025)}


def assert_the_known_answer():
    found = tuppence_json("costs", "--by", "model")
    assert (found["total_usd"], found["cost_basis"]) == (69, "exact")
    assert {group["key"].partition(":")[2]: group["call_share"] for group in found["groups"]} == {
        "small": 0.5,
        "medium": 0.3,
        "large": 0.2,
    }
    assert (found["saving"]["baseline_usd"], found["saving"]["saved_share"]) == (250, 0.724)
    text = tuppence("costs", "--by", "model").stdout
    assert "would cost $250.00, against $69.00: $181.00 (72%) saved" in text
    return text


def test_traced_calls_with_only_a_cost_give_the_known_saving():
    with Tracer("bot", queue_size=20_000) as tracer:
        for model, (count, usd) in LADDER.items():
            for _ in range(count):
                with tracer.trace("answer") as span:
                    span.record_cost(provider="acme", model=model, cost_usd=usd)
    assert "8,000 of the calls are each taken to cost $0.025" in assert_the_known_answer()


def test_a_workflows_own_prices_give_the_known_saving():
    # A thousandth of the calls, at a thousand times the price. Each has one token in and one out.
    models = {
        name: {"model": f"openai:{name}", "price": {"input": 0, "output": usd * 1e9}}
        for name, (_, usd) in LADDER.items()
    }
    steps = [{"id": name, "model": name, "for_each": ["x"] * (n // 1000)} for name, (n, _) in LADDER.items()]
    with ScriptedModel("ok"):
        flow(*steps, models=models).run_sync()
    assert "its price in the workflow test" in assert_the_known_answer()


def test_a_total_with_an_unpriced_model_is_partial_and_names_it():
    record(call("acme:known", 10**9), call("acme:new", None))
    found = tuppence_json("costs")
    assert (found["total_usd"], found["cost_basis"], found["unpriced_models"]) == (1, "partial", ["acme:new"])
    assert "The total is partial: no price is known for acme:new." in tuppence("costs").stdout


def test_a_price_that_doubles_leaves_old_totals_alone():
    def run(rate):
        model = {"model": "openai:own", "price": {"input": rate, "output": rate}}
        with ScriptedModel("ok"):
            return flow({"id": "a", "model": model}).run_sync("hi").run_id

    runs = [run(1), run(2)]
    assert [tuppence_json("costs", "--run", id)["total_usd"] for id in runs] == [2e-6, 4e-6]


def test_a_period_is_an_age_or_whole_utc_days():
    record(call(cost=1), call(cost=10, at=NOON + 86_400), call(cost=100, at=time.time() - 60))
    days = tuppence_json("costs", "--by", "day", "--since", "2026-01-02", "--until", "2026-01-02")["groups"]
    assert [(day["key"], day["cost_usd"]) for day in days] == [("2026-01-02", 1e-8)]
    assert tuppence_json("costs", "--since", "1h")["total_usd"] == 1e-7


def test_names_stay_text_in_the_table():
    record(call(labels={"customer": "a\x1b[2J\nb"}, estimated=1))
    text = tuppence("costs", "--by", "customer").stdout
    assert "a\\x1b[2J b" in text
    assert "~$0.000001" in text


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["costs", "--since", "2026-02-30"], "a UTC date such as"),
        (["costs", "--since", "1d", "--until", "2d"], "the period is empty"),
        (["costs", "--workflow", "apps"], "did you mean 'app'"),
        (["costs", "--run", "none"], "there is no run none"),
        (["reprice"], "say what to move"),
    ],
)
def test_bad_arguments_are_explained(args, message):
    record(call())
    assert message in tuppence(*args, code=2).stderr


def test_reprice_takes_aliases_prices_and_moves_from_a_configuration(tmp_path):
    record(call(step="a", input_tokens=1_000_000), call(step="b", cost=5 * 10**8, input_tokens=1_000_000))
    (config := tmp_path / "c.yaml").write_text(
        "models:\n  house: {model: 'openai:x', price: {input: 3, output: 3}}\nassign: {a: house}\n"
    )
    assert tuppence_json("reprice", "--config", config)["repriced_usd"] == 3.5
    text = tuppence("reprice", "--config", config, "--to", "house").stdout
    assert "$6.00" in text
    assert "same token counts on every model, and tells nothing about quality" in text


@pytest.mark.parametrize(
    ("price", "flags", "said"),
    [("free", [], True), ("free", ["-q"], False), ("free", ["--json"], False), (None, [], False)],
)
def test_only_a_free_run_ends_with_a_hosted_price(tmp_path, monkeypatch, price, flags, said):
    monkeypatch.setenv(KEY_ENV, KEY)
    with Provider() as provider:
        model = {
            "model": "compatible:m",
            "base_url": f"{provider.url}/v1",
            "api_key_env": KEY_ENV,
            "price": price,
        }
        done = tuppence("run", write(tmp_path, {"id": "a", "model": model}), "hi", *flags)
    assert ("The same tokens would cost about $0.0" in done.stderr) == said
    assert "same tokens" not in done.stdout


def test_a_saving_says_when_it_is_estimated_or_spans_workflows():
    record(call("acme:small", 10**9, workflow="one", estimated=1), call("acme:large", 5 * 10**9))
    assert "saved" not in tuppence("costs").stdout  # neither workflow chose between models
    text = tuppence("costs", "--against", "acme:large").stdout
    assert "would cost ~$10.00, against ~$6.00: ~$4.00 (40%) saved" in text
    assert "app: always using acme:large would cost $5.00, against $5.00" in text
    assert "Together" not in tuppence("costs", "--workflow", "one", "--against", "acme:small").stdout


def test_each_workflow_is_compared_with_its_own_dearest_model():
    for workflow, prices in {"one": {"a": 1, "b": 3}, "two": {"c": 10, "d": 100}, "three": {"a": 1}}.items():
        record(*(call(f"acme:{model}", usd * 10**9, workflow=workflow) for model, usd in prices.items()))
    saving = tuppence_json("costs")["saving"]
    assert [(each["workflow_id"], each["against"], each["saved_usd"]) for each in saving["workflows"]] == [
        ("two", "acme:d", 90),
        ("one", "acme:b", 2),
    ]
    assert (saving["baseline_usd"], saving["spent_usd"], saving["saved_usd"]) == (206, 114, 92)
    assert "Together, these 2 workflows would cost $206.00, against $114.00" in tuppence("costs").stdout


@pytest.mark.databases("sqlite", "postgres")
def test_a_call_with_no_usage_is_not_blamed_on_its_models_price():
    with Tracer("bot") as tracer:
        for model in ("openai:gpt-4o", "openai:gpt-4o", "acme:new"):
            with tracer.trace("answer") as span:
                span.record_cost(model=model)
    said = "known for acme:new; 2 calls to openai:gpt-4o came with neither token counts nor a cost"
    assert said in tuppence("costs").stdout
    assert said in tuppence("reprice", "--to", "openai:gpt-4o-mini").stdout


def test_goagents_server_file_can_name_the_model_to_compare_with(tmp_path):
    record(call(input_tokens=5))
    (file := tmp_path / "server.yaml").write_text("llm: {provider: ollama, model: own}\napi: {}")
    saving = tuppence_json("costs", "--config", file, "--against", "default")["saving"]
    assert (saving["workflows"][0]["against"], saving["baseline_usd"]) == ("ollama:own", 0)
