"""The money on the pages: that it keeps its basis, and is what the commands and the API say."""

import contextlib
import json
import re
import shutil
import sqlite3
import time
from pathlib import Path

import pytest

from tests.support.commands import tuppence, until
from tests.support.flows import flow, query
from tests.support.gateway import gateway
from tests.support.ledger import call, record
from tests.support.pages import MODELS, sheet, two_models, words
from tests.support.provider import Answer, Provider
from tests.support.server import serving
from tuppence.money import Money, to_nano
from tuppence.server import dashboard
from tuppence.server.dashboard import formats
from tuppence.store import pruning
from tuppence.store.history import runs
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel

LUNA = "openai:gpt-6-luna"


def made(model, cost, step="answer", tokens=1000, **more):
    return call(model, cost, step=step, at=time.time(), input_tokens=tokens, **more)


def shown(figures, amount="cost_usd", basis="cost_basis"):
    return str(Money(to_nano(figures[amount]), figures[basis]))


@pytest.mark.parametrize("odd", [{"cost": 7 * 10**6}, {"cost": 7 * 10**6, "estimated": 1}, {"cost": None}])
def test_the_pages_the_commands_and_the_api_give_the_same_figures(server, odd):
    record(
        made(LUNA, 10**8, "sort", 10**6),
        made("anthropic:claude-sonnet-5", 3 * 10**9, "reply", 10**6),
        made("acme:odd", step="check", **odd),
        call(LUNA, 9 * 10**9, at=time.time() - 40 * 86_400),
    )
    since = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 29 * 86_400))
    command = json.loads(tuppence("costs", "--since", since, "--json").stdout)
    saving = command.pop("saving")
    assert server.http.get("/v1/metrics", params={"since": since}).json() == command
    overview, page = words(server, "/"), words(server, "/flow?name=app&step=reply&model=" + LUNA)
    saved = Money.of(to_nano(saving["saved_usd"]), saving["cost_basis"] == "estimated")
    advice, models = words(server, "/savings"), words(server, "/spend?by=model")
    for said in (overview, page, advice, models):
        assert f"Spend {shown(command, 'total_usd')} " in said
    for said in (advice, page):
        assert f"Against the dearest model {saved} less" in said
    for step in command["groups"]:
        assert f"{step['key']} 1 {step['input_tokens']:,} in · 0 out {shown(step)} " in page
        assert f"{step['key']} in app 1 {step['input_tokens']:,} in · 0 out {shown(step)} " in overview
        assert step["cost_share_basis"] == command["cost_basis"]
    for model in server.http.get("/v1/metrics", params={"since": since, "by": "model"}).json()["groups"]:
        assert f"{model['key']} 1 {model['input_tokens']:,} in · 0 out {shown(model)} " in models
    moved = json.loads(tuppence("reprice", "--since", since, "--assign", f"reply={LUNA}", "--json").stdout)
    after = ("repriced_usd", "repriced_basis")
    assert f"Step reply {shown(moved['groups'][0], *after)} in place of $3.00 93% less" in page
    assert f"All steps {shown(moved, *after)} in place of {shown(moved, 'total_usd')}" in page


def test_no_template_can_print_a_cost_without_its_basis():
    with pytest.raises(TypeError):
        formats.amount(0)
    templates = list(Path(dashboard.__file__).with_name("templates").iterdir())
    bare = re.compile(r"\w\.(cost|nano|spent|baseline)\b(?![(.])")  # not a macro, or an object's field
    assert bare.search("{{ saving.spent }}") and bare.search("{{ report.spent.cost }}")
    assert len(templates) > 10 and bare.search("{{ step.cost | dollars }}")
    assert [file.name for file in templates if bare.search(file.read_text(encoding="utf-8"))] == []


def test_a_model_with_no_price_is_never_zero_and_the_page_says_how_to_give_one(server):
    with ScriptedModel("four"):
        flow({"id": "odd", "model": "openai:unheard-of"}).run_sync("x", run_id="r")
    for page in ("/flows", "/flow?name=test", "/runs/r", "/spend", "/"):
        said = words(server, page)
        assert "$0" not in said and 'prices: "openai:unheard-of": {input:' in said, page
    record(*(made(f"acme:m{n}", 10**9, workflow=f"w{n}") for n in range(12)))
    assert re.search("Share odd in test 1 .* Share test 1 ", words(server, "/"))  # first in both tables


def test_a_partial_cost_keeps_its_mark_in_a_range_and_gives_no_share_or_shade(server):
    flow({"id": "small", "value": "1"}, {"id": "big", "value": "1"}).run_sync(run_id="r")
    record(*(made(*each, workflow="test") for each in [(LUNA, 1000, "small"), (LUNA, 5000, "big")]))
    record(made("acme:new", None, "big", 550_000, workflow="test"))
    page = f"/flow?name=test&model={LUNA}&step=big"
    assert "551,000 in · 0 out ≥ $0.000005 – ≥ $0.000005" in words(server, page)
    assert not re.search(r"\d%", words(server, page).partition("Graph")[2].partition("Calls by model")[0])
    assert "heat" not in server.http.get(page).text
    assert tuppence("costs").stdout.count("100%") == 1  # of the calls, and none of the cost


@pytest.mark.parametrize("model", ["local:small", "acme:large", LUNA])
def test_a_step_with_a_cost_and_no_tokens_gives_no_percentage(server, model):
    record(made("acme:flat", 10**9, "flat", 0), made("acme:large", 10**6))
    swapped = words(server, f"/flow?name=app&step=flat&model={model}").partition("Step flat")[2]
    assert "in place of $1.00" in swapped and "%" not in swapped.partition("With flat")[0]


def test_every_model_that_the_page_suggests_gives_a_figure():
    with ScriptedModel("four"):
        two_models().run_sync("four")
    more = {"added": {"model": "openai:new", "price": {"input": 1, "output": 1}}, "unpriced": "openai:none"}
    with serving(flow({"id": "sort", "model": "cheap"}, models=MODELS | more)) as server:
        listed = server.http.get("/flow?name=test").text.partition("<datalist")[2].partition("</datalist")[0]
        assert "added" in (suggested := re.findall('value="([^"]*)"', listed))
        assert all("in place of" in words(server, f"/flow?name=test&model={name}") for name in suggested)


def test_refused_runs_show_as_blocked_and_are_in_no_average(server):
    with ScriptedModel("four"):
        two_models().run_sync("four", budget=0.0001)
        assert "nothing has ended" not in words(server, "/flow?name=test")
        two_models(daily_budget=0.0001).run_sync("four")
        two_models().run_sync("four")
    assert re.search(r"\$0.022 a run .* Blocked by a budget 2 ", words(server, "/flow?name=test"))
    assert "test 2 blocked" in words(server, "/")


def test_a_served_workflow_shows_its_budgets_before_its_first_run():
    monthly = [{"name": "team", "limit": 70, "per": "month"}]
    with serving(two_models(budget=5, daily_budget=10, budgets=monthly)) as server:
        said = words(server, "/")
    expected = ["test each run $0 of $5.00", "test today $0 of $10.00", "team this month $0 of $70.00"]
    assert [text for text in expected if text not in said] == []


def test_pruning_leaves_the_cost_of_a_run_as_it_was(server):
    with ScriptedModel("four"):
        for n in range(8):
            two_models().run_sync("word " * n, run_id=f"r{n}")
    before = re.search(r"\$\S+ a run", words(server, "/flow?name=test"))[0]
    with open_store() as store:
        pruning.prune(store, store.read_sync(lambda db: [runs.get(db, f"r{n}") for n in range(5)]), 0, None)
    assert f"{before} Runs 8 16 model calls 5 runs pruned" in words(server, "/flow?name=test")


def test_the_gateways_calls_are_not_called_traced_and_its_aliases_can_be_swapped_in(tmp_path):
    spare = {"spare": {"model": "openai:small", "price": {"input": 1, "output": 1}}}
    with Provider("hi") as provider, gateway(provider, tmp_path, models=spare) as served:
        trace = served.chat().headers["x-tuppence-trace"]
        until(lambda: query("SELECT 1 FROM spans"))
        for page in ("/", "/runs", "/flow?name=gateway", f"/traces/{trace}"):
            tags = re.findall(r'class="tag">(\w+)', served.http.get(page).text)
            assert set(tags) == {"gateway"}, page
        assert "in place of" in words(served, "/flow?name=gateway&model=spare")


def test_runs_that_an_earlier_release_pruned_are_counted_from_their_calls(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "released" / "store-1.sqlite", db := tmp_path / "old.db")
    with contextlib.closing(sqlite3.connect(db, isolation_level=None)) as old:
        [(workflow,)] = old.execute("DELETE FROM runs WHERE id = 'completed' RETURNING workflow").fetchall()
    assert query("SELECT workflow, kind, number FROM pruned", db=db) == [(workflow, "run", 1)]


def test_a_budget_does_not_call_an_estimate_exact_and_a_run_under_it_is_not_without_one():
    with Provider(Answer("hi", no_usage=True)) as provider:
        models = {"default": provider.model("compatible:m", price={"input": 1, "output": 1}, max_tokens=10)}
        capped = flow({"id": "say"}, models=models, budgets=[{"name": "all", "limit": 1, "per": "total"}])
        with serving(capped) as server:
            run = server.http.post("/v1/runs", json={"workflow": "test", "input": "x", "wait": True}).json()
            [cost], [budget] = sheet(server, "/spend", "spend"), sheet(server, "/budgets", "budgets")
            assert (cost["Cost basis"], cost["Cost (USD)"]) == ("estimated", budget["Spent (USD)"])
            assert "exact" not in budget.values()
            assert "no budget of its own" in words(server, f"/runs/{run['run_id']}")


def test_a_workflow_s_budget_is_written_as_dollars_on_the_form_that_starts_it():
    with serving(flow({"id": "a", "value": "1"}, budget=0.00005)) as server:
        assert "test (budget $0.00005)" in words(server, "/start")
