"""The gateway's calls on the pages, and the count of those that it refused."""

import time

from tests.support.commands import until
from tests.support.flows import query
from tests.support.gateway import gateway, ledger
from tests.support.pages import link, sheet, two_models, words
from tests.support.provider import Answer, Provider
from tuppence import Tracer
from tuppence.server.dashboard import gateway as gateway_page
from tuppence.store import pruning
from tuppence.store.store import open_store
from tuppence.store.tracing import call_log
from tuppence.testing import ScriptedModel


def test_refused_calls_are_counted_by_cause_and_shown_and_pruned(tmp_path):
    budgets = [{"name": "plan", "limit": 0.000001, "per": "total", "each": "customer", "required": True}]
    with Provider("hi") as provider, gateway(provider, tmp_path, budgets=budgets) as served:
        assert "Blocked" not in words(served, "/")
        statuses = [served.chat(attributes="customer=acme").status_code for _ in range(3)]
        statuses += [
            served.chat().status_code,
            *(served.chat(f"typo-{n}", "customer=acme").status_code for n in range(2)),
        ]
        assert statuses == [402, 402, 402, 400, 400, 400]
        until(lambda: query("SELECT sum(number) FROM refusals") == [(6,)])
        assert "6 gateway calls refused since yesterday" in words(served, "/")
        rows = {row["Why"]: row for row in sheet(served, "/gateway", "refused")}
        counts = {why: row["Calls"] for why, row in rows.items()}
        assert counts == {"Over budget": "3", "An attribute is missing": "1", "No price": "2"}
        assert "'acme'" in rows["Over budget"]["Why message"] and "typo-1" in rows["No price"]["Why message"]
        [budget] = sheet(served, "/budgets", "budgets")
        assert (budget["Budget"], budget["Refused"]) == ("plan, each customer", "3")
    assert provider.requests == query("SELECT 1 FROM spans") == []
    with open_store() as store:
        pruning.prune(store, [], time.time(), "another")
        assert query("SELECT 1 FROM refusals")
        pruning.prune(store, [], time.time(), None)
    assert query("SELECT 1 FROM refusals") == []


def test_the_list_has_each_call_as_the_ledger_does_and_a_provider_s_error_is_no_refusal(
    tmp_path, monkeypatch
):
    def script(asked):
        return (
            Answer(status=400, body={"error": {"message": "no such thing"}})
            if asked.prompt == "fail"
            else "hi"
        )

    with Tracer("bot") as tracer, tracer.trace("traced") as span:
        span.record_cost(cost_usd=1)
    with Provider(script) as provider, gateway(provider, tmp_path, cache="1h") as served:
        for customer in ("M%C3%BCller", "acme"):
            served.chat(attributes=f"customer={customer}")
        served.chat(messages=[{"role": "user", "content": "fail"}])
        until(lambda: len(query("SELECT 1 FROM spans")) == 4)
        failed, cached, paid = sheet(served, "/gateway", "calls")
        [charged] = [call for call in ledger() if call.workflow == "gateway"]
        assert (paid["Id"], float(paid["Cost (USD)"])) == (charged.id, charged.cost / 1e9)
        assert [row["Outcome"] for row in (failed, cached, paid)] == ["failed", "cache", "answered"]
        assert {row["Model"] for row in (failed, cached, paid)} == {"compatible:llama"}
        assert "no such thing" in failed["Outcome error"]
        assert f"Spend {charged.money} Sent to a model 1 Answered without one 1 " in words(served, "/gateway")
        assert "Refused 0" in words(served, "/gateway")
        for only, row in (("q=MÜLLER", paid), ("outcome=failed", failed), ("outcome=not_sent", cached)):
            assert [each["Id"] for each in sheet(served, f"/gateway?{only}", "calls")] == [row["Id"]]
        monkeypatch.setattr(gateway_page, "ROWS", 2)
        older = "/gateway" + link(served, "/gateway", "Older")
        assert [row["Id"] for row in sheet(served, older, "calls")] == [charged.id]
        monkeypatch.setattr(call_log, "SEARCHED", 1)
        assert "Nothing matches so far" in words(served, "/gateway?q=müller")


def test_the_spend_is_of_the_gateway_alone_and_says_that_no_filter_applies(tmp_path):
    with ScriptedModel("hi"):
        two_models(id="gateway").run_sync("x")
    with Provider("hi") as provider, gateway(provider, tmp_path) as served:
        served.chat()
        until(lambda: query("SELECT 1 FROM spans"))
        assert f"Spend {ledger()[-1].money} Sent to a model 1 " in words(served, "/gateway")
        assert "whatever the search or the key" in words(served, "/gateway?key=nobody")
