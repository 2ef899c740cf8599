"""The pages for spend, advice, budgets, keys, students and evals say what their commands say."""

import json
import threading
import time

import pytest

from tests.support import evals
from tests.support.flows import flow
from tests.support.jobs import JobProvider
from tests.support.ledger import call, record
from tests.support.pages import link, sheet, two_models, words
from tests.support.provider import Provider
from tests.support.server import serving
from tests.support.showcase import add_history, add_keys_and_students
from tests.support.studies import command
from tuppence import Tracer
from tuppence.money import Money, to_nano
from tuppence.server.dashboard import advice
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel

SINCE = "--since", time.strftime("%Y-%m-%d", time.gmtime(time.time() - 29 * 86_400))


def said(*args):
    return json.loads(command(*args, "--json").stdout)


def usd(cell):
    return pytest.approx(float(cell), abs=1e-9)


def test_a_customer_s_spend_is_the_command_s_and_leads_to_its_steps(server):
    add_history(days=3, awkward=True)
    record(call(at=time.time()))  # of no customer
    groups = {
        group["key"] or "(not set)": group for group in said("costs", "--by", "customer", *SINCE)["groups"]
    }
    rows = sheet(server, "/spend?by=customer", "spend")
    assert len(rows) == len(groups) > 7
    for row in rows:
        group = groups[row["Customer"]]
        figures = int(row["Calls"]), int(row["Tokens in"]), usd(row["Cost (USD)"]), row["Cost basis"]
        assert figures == (group["calls"], group["input_tokens"], group["cost_usd"], group["cost_basis"])
    assert "Spend by customer" in words(server, "/spend")
    for name, label in (("acme", "<data[^>]*>acme"), ("(not set)", r"\(not set")):
        steps = sheet(server, "/spend" + link(server, "/spend", label), "spend")
        assert sum(float(row["Cost (USD)"]) for row in steps) == pytest.approx(groups[name]["cost_usd"])
    assert "Did you mean 'customer'" in words(server, "/spend?by=custmer").replace("did", "Did")


def test_the_advice_is_the_command_s_and_is_not_worked_out_again_until_a_call_is_added(server, monkeypatch):
    readings, report = [], advice.savings_report
    monkeypatch.setattr(advice, "savings_report", lambda *args: readings.append(1) or report(*args))
    add_history(days=5)
    found = said("savings", *SINCE)
    possible, saved = (Money(to_nano(found[f"{name}_usd"])) for name in ("possible", "saved"))
    overview, page = words(server, "/"), words(server, "/savings")
    assert f"Could have been saved in 30 days {possible} " in overview
    assert f"Could have been saved {possible} " in page and f"Saved so far ≈ {saved} " in page
    steps = {(s["step"], s["setting"]): s["usd"] for lever in found["possible"] for s in lever["steps"]}
    rows = sheet(server, "/savings", "possible")
    assert steps and steps == {(row["Step"], row["Setting"]): usd(row["Saving (USD)"]) for row in rows}
    assert f"{found['possible'][0]['steps'][0]['setting']} Copy" in overview
    assert len(readings) == 1
    record(call(cost=10**12, at=time.time()))
    assert "Spend $1,0" in words(server, "/savings") and len(readings) == 2


def test_the_month_is_what_the_command_gives_from_its_first_day(server):
    add_history(days=40)
    month = said("costs", "--since", time.strftime("%Y-%m-01", time.gmtime()))
    name = time.strftime("%B", time.gmtime())
    assert f"Spent in {name} {Money(to_nano(month['total_usd']))} Forecast for the month ≈ $" in words(
        server, "/"
    )


def test_a_forecast_says_that_it_leaves_out_what_has_no_price(server):
    record(call(cost=10**9, at=time.time() - 2 * 86_400), call(cost=None, at=time.time()))
    assert "Forecast for the month, for the calls that have a price ≈ $" in words(server, "/")


def test_each_customer_s_budget_is_the_command_s_and_the_full_one_is_on_the_first_page(server):
    workflow = two_models(budgets=[{"name": "plan", "limit": 25, "per": "total", "each": "customer"}])
    record(call(cost=2499 * 10**7, workflow="test", labels={"customer": "big"}))
    with ScriptedModel("four"):
        for customer in ("big", *"abcdefg"):
            workflow.run_sync("four", attributes={"customer": customer})
    expected = {f"plan, customer {each['value']}": each["spent_usd"] for each in said("budgets")["budgets"]}
    assert expected == {
        row["Budget"]: usd(row["Spent (USD)"]) for row in sheet(server, "/budgets", "budgets")
    }
    assert len(expected) == 8 and "5 of 8" in words(server, "/budgets")
    assert "plan, customer g" in words(server, "/budgets?q=customer+g") and "customer g" not in words(
        server, "/"
    )
    assert "1 budget at its limit 1 run stopped by a budget" in words(server, "/")


def test_a_student_s_figures_and_the_keys_are_the_commands(server):
    add_history(days=3)
    with open_store() as store:
        store.write_sync(add_keys_and_students)
    server.http.headers["Authorization"] = "Bearer tup_kim"
    found = {each["step"]: each for each in said("students")["students"]}
    rows, first = {row["Step"]: row for row in sheet(server, "/students", "students")}, found["classify"]
    figures = [
        float(rows["classify"][name])
        for name in ("Answered", "Agreement", "Agreement at least", "Saved (USD)")
    ]
    expected = first["share_answered"], first["agreement"], first["agreement_interval"][0], first["saved_usd"]
    assert figures == pytest.approx(expected, abs=1e-6)
    assert (rows["check"]["Agreement"], rows["check"]["State"]) == ("", "learning")
    assert f"waiting for {found['check']['waiting_for']}" in words(server, "/students/s2")
    labels = [float(row["Agreement"]) for row in sheet(server, "/students/s1", "labels")]
    assert labels == pytest.approx([label["agreement"] for label in first["labels"]], abs=1e-6)
    assert "saved by the student" in words(server, "/students/s1")
    assert "no student none" in words(server, "/students/none", 404)

    keys = {row["Name"]: row for row in sheet(server, "/keys", "keys")}
    assert {(k["name"], k["role"], k["status"]) for k in said("keys", "list")} == {
        (name, row["Role"], row["Status"]) for name, row in keys.items()
    }
    [spent] = [group for group in said("costs", "--by", "key")["groups"] if group["key"]]
    assert usd(keys["web-app"]["Spend (USD)"]) == spent["cost_usd"]


def test_two_evals_stand_side_by_side_with_the_command_s_verdict(server, tmp_path):
    with Provider(evals.sorting(wrong={0})) as provider:
        good = evals.evaluated(*evals.sorter(tmp_path, provider, rows=15))
        bad = evals.evaluated(
            *evals.sorter(tmp_path, provider, evals.BROKEN, rows=15), "--against", "last", code=1
        )
        file, *rest = evals.sorter(tmp_path, provider)
        other = evals.evaluated(file, "--data", evals.tickets(tmp_path, 2, start=90), *rest[2:])
    address = f"/evals/{bad['eval_id']}"
    assert (
        words(server, address).count(bad["checks"][0]["message"]) == 2
    )  # as it was stored, and worked out anew
    for name in ("broke", "fixed"):
        rows = [(int(row["Line"]), row["Before"]) for row in sheet(server, address, name)]
        assert rows and rows == [(row["line"], row["output_before"]) for row in bad["against"][name]]
    listed = [
        (row["Workflow eval"].lstrip("'"), float(row["Score"])) for row in sheet(server, "/evals", "evals")
    ]
    assert listed == [(each["eval_id"], each["score"]["value"]) for each in (other, bad, good)]
    assert "no row in common" in words(server, f"{address}?against={other['eval_id']}")
    assert "Before" not in words(server, f"{address}?against=none")
    assert "no finished eval gone" in words(server, f"{address}?against=gone", 404)


def test_a_step_that_suits_a_student_is_named_and_no_page_tries_one(server, monkeypatch):
    monkeypatch.setattr("tuppence.costs.savings.student.try_student", None)
    with Tracer("bot", capture=True) as tracer:
        for n in range(200):
            with tracer.trace("sort") as span:
                asked = {"prompt": f"ticket {n}", "answer": evals.label_of(n)}
                span.record_cost(model="acme:large", input_tokens=9, cost_usd=0.01, **asked)
    for page in ("/", "/savings"):
        assert "not tried yet the step cost $2.00 routers: {large: {teacher: acme:large}}" in words(
            server, page
        )


def test_the_pages_open_while_every_call_is_still_being_read(server, monkeypatch):
    record(call(cost=10**9, at=time.time()))
    gate, report = threading.Event(), advice.savings_report
    monkeypatch.setattr(advice, "savings_report", lambda *args: gate.wait() and report(*args))
    try:
        assert all("Reading the calls" in server.http.get(page).text for page in ("/", "/savings"))
    finally:
        gate.set()
    assert "Nothing found" in words(server, "/")


@pytest.mark.databases("sqlite")
def test_a_store_in_memory_has_advice_too():
    with serving(db=":memory:") as server:
        assert "No model was called" in server.http.get("/savings").text


def test_calls_in_a_batch_job_are_shown_as_waiting(server):
    with JobProvider(lambda asked: "done") as provider:
        model = provider.model("anthropic:claude-sonnet-5", tier="batch")
        waiting = flow({"id": "ask", "for_each": "input", "model": model}).run_sync(["a", "b"])
        assert "Blocked or waiting 2 calls waiting in batch jobs" in words(server, "/")
        assert waiting.run_id in server.http.get(link(server, "/", "2 calls waiting")).text
