"""The entries of `budgets`: whom they bind, and what becomes of their spend when they are edited."""

import asyncio
import json
import time
from datetime import UTC, datetime

import pytest

from tests.support.flows import flow, query, write
from tests.support.provider import Answer, Provider
from tests.support.server import serving
from tests.support.studies import command
from tuppence import UsageError, Workflow
from tuppence.gate.budgets import register
from tuppence.providers.protocol import Usage
from tuppence.store import pruning
from tuppence.store.spending import accounts, budgets
from tuppence.store.spending.accounts import Account
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel
from tuppence.workflow.budgets import Budget
from tuppence.workflow.loading import current_budgets

# Each call costs three cents, which is also its worst case.
MODELS = {"default": {"model": "openai:m", "price": {"input": 0, "output": 30}, "max_tokens": 1000}}
ONE_CALL = {"limit": 0.05, "per": "month"}
PAUSING = {"id": "a"}, {"id": "ok", "depends_on": "a", "approval": "?"}, {"id": "b", "depends_on": "ok"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for id in ("one", "two"):
        write(tmp_path, {"id": "a"}, name=f"{id}.yaml", id=id, models=MODELS)
    with ScriptedModel("word" * 1000):
        yield tmp_path


def configure(*entries, name="config.yaml"):
    with open(name, "w") as file:
        json.dump({"budgets": entries}, file)


def run(workflow="one", config="config.yaml", **attributes):
    return Workflow.load(f"{workflow}.yaml", config=config or ()).run_sync("x", attributes=attributes)


def passes(*args, **attributes):
    return {"completed": True, "over_budget": False}[run(*args, **attributes).status]


def shown(*args, keys=("name", "value", "limit_usd", "spent_usd")):
    rows = json.loads(command("budgets", "--json", *args).stdout)["budgets"]
    return [tuple(row[key] for key in keys) for row in rows]


def test_a_configurations_entry_is_shared_and_the_stop_names_it_and_its_reset(folder):
    configure({"name": "company", **ONE_CALL})
    assert passes("one")
    stopped, today = run("two"), datetime.now(UTC)
    first = f"{today.year + today.month // 12}-{today.month % 12 + 1:02}-01"
    assert (stopped.status, stopped.needed_usd) == ("over_budget", None)
    assert "$0.03 of the $0.05 in the monthly budget 'company' is spent" in stopped.error
    assert f"It resets on {first} at 00:00 UTC" in stopped.error
    assert shown(keys=("spent_usd", "held_usd", "resets_at")) == [(0.03, 0, f"{first}T00:00:00+00:00")]
    assert passes("two", None)


def test_a_workflows_entry_covers_it_and_what_it_nests_and_nothing_else(folder):
    for id in ("one", "two"):
        write(folder, {"id": "a"}, name=f"{id}.yaml", id=id, models=MODELS, budgets=[ONE_CALL])
    steps = {"id": "own"}, {"id": "inner", "workflow": "one.yaml", "depends_on": "own"}
    write(folder, *steps, name="outer.yaml", id="outer", models=MODELS, budgets=[{"limit": 1, "per": "day"}])
    assert [passes(id, None) for id in ("outer", "one", "two", "two")] == [True, False, True, False]
    assert shown(keys=("workflow_id", "spent_usd")) == [("one", 0.03), ("outer", 0.06), ("two", 0.03)]


def test_python_takes_budgets(folder):
    def capped(limit):
        return flow({"id": "a"}, models=MODELS, budgets=[{"limit": limit, "per": "total"}])

    assert capped(0.05).run_sync("x").status == "completed"
    assert "Waiting will not renew it" in (stopped := capped(0.05).run_sync("x")).error
    assert capped(0.06).resume_sync(stopped.run_id).status == "completed"


def test_each_value_has_its_own_account_whatever_its_text(folder):
    configure({**ONE_CALL, "each": "user"})
    values = ["7", "7 ", "a b", "a", '"a"', "A", "\0\ud800", "%", "😀" * 1000, "😀" * 1000 + "!"]
    assert all(passes(user=value) for value in values)
    assert not any(passes(user=value) for value in [*values, 7, 7.0])
    assert "for user '7' is spent" in run(user=7).error
    assert all(passes(**lacking) for lacking in ({}, {}, {"user": ""}, {"user": ""}, {"user": None}))
    assert [row[3] for row in shown()] == [0.03] * len(values)
    command("budgets")


def test_where_takes_a_list_and_needs_every_attribute(folder):
    configure({**ONE_CALL, "where": {"plan": ["free", 0], "eu": True}})
    assert passes(plan="free", eu=True)
    assert not passes(plan="0", eu="true")
    assert passes(plan="paid", eu=True) and passes(plan="free")


def test_required_refuses_only_the_calls_that_might_belong(folder):
    configure({**ONE_CALL, "each": "user", "where": {"plan": "free"}, "required": True})
    assert "requires the attribute 'user'" in run(plan="free").error
    assert "requires the attribute 'plan'" in run(user="ann").error
    assert query("SELECT count(*) FROM calls") == [(0,)]
    assert passes(plan="paid") and passes(plan="free", user="ann")


@pytest.mark.parametrize("each", [{}, {"each": "user"}])
def test_editing_an_entry_loses_no_spend_and_counts_none_twice(folder, each):
    entry, other = {"limit": 1, "per": "month", **each}, {"limit": 9, "per": "day", "name": "other"}
    edits = [
        [entry, other],
        [other, entry | {"limit": 2}],
        [entry | {"name": "named"}],
        [entry | {"name": "renamed"}],
        [entry | {"per": "week"}],
        [entry],
    ]
    for count, entries in enumerate(edits, 1):
        configure(*entries)
        assert passes("one" if count % 2 else "two", user="ann")
        assert [row[3] for row in shown() if row[0] != "other"] == [pytest.approx(0.03 * count)]


def test_an_entry_added_in_mid_period_counts_its_workflows_earlier_calls(folder):
    assert passes("one", None, user="ann") and passes("two", None, user="bob")
    configure({**ONE_CALL, "each": "user"})
    assert shown("one.yaml", "--config", "config.yaml") == [(None, "ann", 0.05, 0.03)]
    assert not passes("one", user="ann")
    assert passes("one", user="bob")


def test_an_entry_added_while_a_call_is_in_flight_pays_for_it():
    entry = Budget(limit=1, per="day")

    async def main(provider):
        models = {"default": provider.model(price={"input": 0, "output": 30}, max_tokens=1000)}
        running = asyncio.create_task(flow({"id": "a"}, models=models).run("x"))
        while not provider.in_flight:
            await asyncio.sleep(0.01)
        with open_store() as store:
            await register(store, [entry], "test")
        during = shown(keys=("spent_usd", "held_usd"))
        answer.append(True)
        await running
        return during

    async def script(_):
        while not answer:
            await asyncio.sleep(0.01)
        return Answer("Hi", usage=Usage(1, 100))

    answer = []
    with Provider(script) as provider:
        assert asyncio.run(main(provider)) == [(0, 0.03)]
    assert shown(keys=("spent_usd", "held_usd")) == [(0.003, 0)]


def test_entries_with_other_names_in_other_files_share_nothing(folder):
    for name in ("live", "trial"):
        configure({"name": name, **ONE_CALL}, name=f"{name}.yaml")
    assert [passes("one", f"{name}.yaml") for name in ("live", "trial", "trial")] == [True, True, False]
    assert shown() == [("live", None, 0.05, 0.03), ("trial", None, 0.05, 0.03)]


def test_configurations_add_up_and_a_later_name_replaces_an_earlier(folder):
    configure({"name": "all", "limit": 0, "per": "day"}, ONE_CALL, name="tuppence.yaml")
    configure({"name": "all", "limit": 1, "per": "day"})
    assert [passes(), passes()] == [True, False]
    assert shown() == [("all", None, 1, 0.03), (None, None, 0.05, 0.03)]


@pytest.mark.parametrize("place", ["one.yaml", "inner.yaml", "config.yaml", "tuppence.yaml"])
@pytest.mark.parametrize(("before", "after"), [([], [0.06]), ([1], [])])
def test_a_resumed_run_is_bound_by_the_entries_of_today(folder, place, before, after):
    def limit(amounts):
        entries = {place: [{"limit": amount, "per": "week"} for amount in amounts]}
        write(folder, *PAUSING, name="inner.yaml", id="inner", budgets=entries.get("inner.yaml", []))
        nesting = {"id": "inner", "workflow": "inner.yaml"}
        write(folder, nesting, name="one.yaml", models=MODELS, budgets=entries.get("one.yaml", []))
        for name in ("config.yaml", "tuppence.yaml"):
            configure(*entries.get(name, []), name=name)

    limit(before)
    id = run().run_id
    if place == "inner.yaml" and not before:  # the ledger files a nested call under the outer workflow
        limit([0.02])
    else:
        limit([0.05])
    command("approve", id, "ok", code=4)
    command("resume", id, "--budget", 5, code=4)
    limit(after)
    command("resume", id)


def test_an_edit_reaches_a_run_between_two_of_its_steps(folder, monkeypatch):
    monkeypatch.setattr(current_budgets, "CHECK_S", 0)
    configure({"limit": 1, "per": "day"})
    write(folder, {"id": "a"}, {"id": "b", "depends_on": "a"}, name="one.yaml", models=MODELS)
    with ScriptedModel(lambda _: configure({"limit": 0.05, "per": "day"}) or "word" * 1000):
        assert not passes()
    assert query("SELECT count(*) FROM calls") == [(1,)]


def test_a_server_follows_its_files_and_outlives_a_broken_one(folder, caplog):
    configure(ONE_CALL, name="tuppence.yaml")
    with serving("one.yaml") as server:

        def status():
            return server.settled(server.http.post("/v1/runs", json={"input": "x"}).json()["run_id"])[
                "status"
            ]

        assert [status(), status()] == ["completed", "over_budget"]
        moved = [f"{key} [{{limit: 1, per: day}}]" for key in ("budget:", "gateway:\n  budgets:")]
        for broken in ("budgets: [", "", "budget_s: []", "budgets: [{limit: 1}]", "budgets:", *moved, None):
            file = folder / "tuppence.yaml"
            file.unlink() if broken is None else file.write_text(broken)
            assert status() == "over_budget", broken
        assert "The budgets stay as they were" in caplog.text
        file.write_text(json.dumps({"budgets": [{**ONE_CALL, "limit": 0.06}], "assign": {"a": "default"}}))
        assert [status(), status()] == ["completed", "over_budget"]
        configure(name="tuppence.yaml")
        assert status() == "completed"


def test_an_unpriced_model_is_refused_only_where_an_entry_applies(folder):
    write(folder, {"id": "a"}, name="one.yaml", models={"default": "openai:unheard-of"})
    configure({**ONE_CALL, "each": "user"})
    assert passes()
    with pytest.raises(UsageError, match="no known price"):
        run(user="ann")
    configure(ONE_CALL)
    assert (
        "no known price" in command("check", "one.yaml", "--config", "config.yaml", "--json", code=2).stdout
    )


def batch(folder, users, *flags, code):
    (folder / "rows.csv").write_text("User,n\n" + "".join(f"{user},{n}\n" for n, user in enumerate(users)))
    words = "one.yaml", "rows.csv", "--out", "out.jsonl", "--config", "config.yaml", "--concurrency", 1
    command("batch", *words, *flags, code=code)
    return [json.loads(line)["status"] for line in (folder / "out.jsonl").read_text().splitlines()]


def test_one_customers_budget_stops_only_that_customers_rows(folder):
    configure({**ONE_CALL, "each": "user"})
    users = ["ann"] * 25 + ["bob"] + ["ann"] * 24
    statuses = batch(folder, users, code=4)
    assert [n for n, status in enumerate(statuses) if status != "over_budget"] == [0, 25]
    configure({"limit": 2, "per": "month", "each": "user"})
    assert set(batch(folder, users, code=0)) == {"completed"}


@pytest.mark.parametrize("each", [{}, {"each": "team"}])
def test_a_budget_that_all_rows_share_stops_the_batch(folder, each):
    configure(ONE_CALL | each)
    statuses = batch(folder, "abcd", "--attribute", "team=a", code=4)
    assert statuses == ["completed", "over_budget", "pending", "pending"]


def test_prune_drops_the_periods_that_are_over_and_keeps_this_one():
    now, entries = time.time(), [Budget(limit=1, per=per) for per in ("day", "week", "month", "total")]
    payers = [*(budgets.account_of(entry, "ann") for entry in entries), Account.of_workflow("w")]
    with open_store() as store:
        for at in (now, now - 40 * 86_400):
            store.write_sync(lambda db: accounts.add(db, [(payer.key(at), 5, 0) for payer in payers]))  # noqa: B023
        pruning.prune(store, [], now + 90 * 86_400, None)
    assert {name for (name,) in query("SELECT name FROM accounts")} == {payer.key(now) for payer in payers}


def test_prune_forgets_only_the_entries_with_nothing_spent(folder):
    configure({"name": "used", **ONE_CALL}, {"name": "idle", **ONE_CALL, "each": "user"})
    assert passes()
    (folder / "config.yaml").unlink()
    command("prune", "--older-than", "0")
    assert shown() == [("used", None, 0.05, 0.03)]


def test_the_table_is_bounded_and_has_daily_budgets(folder):
    write(folder, {"id": "a"}, name="one.yaml", id="one", models=MODELS, daily_budget=3)
    configure({"limit": 1, "per": "day", "each": "user"})
    assert all(passes(user=user) for user in [*range(22), 21])
    lines = command("budgets").stdout.splitlines()
    assert lines[1].split()[:8] == ["-", "user", "21", "day", "$1.00", "$0.06", "$0", "$0.94"]
    assert lines[21].split()[:6] == ["daily_budget", "workflow", "one", "day", "$3.00", "$0.69"]
    assert lines[22].startswith("Not shown: 2 more")
    assert len(shown()) == 23


def test_a_step_reads_its_attributes_and_metrics_filter_by_them(folder):
    reading = flow({"id": "a", "call": lambda ctx: ctx.attributes, "metadata": {"kind": "read"}})
    assert reading.run_sync(attributes={"user": 7}).output == {"user": 7, "kind": "read"}
    for user, plan in ((7, "a=b"), ("7", "free"), (8, "free")):
        run("one", None, user=user, plan=plan)
    with serving("one.yaml") as server:

        def metrics(*pairs, **more):
            return server.http.get("/v1/metrics", params={"attribute": pairs, **more})

        wanted = [("user=7",), ("user=7", "plan=a=b"), ("user=9",), ()]
        assert [metrics(*pairs).json()["total_usd"] for pairs in wanted] == [0.06, 0.03, 0, 0.09]
        for by in ("plan", "day", "model"):
            assert metrics("user=7", by=by, since="9d").json()["calls"] == 2
        assert "did you mean 'user'" in metrics("usr=7").json()["error"]
        assert metrics("user").status_code == 400
