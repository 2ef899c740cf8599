"""What the pages say, read over HTTP."""

import asyncio
import json
import re
import shlex
import time
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support.commands import tuppence
from tests.support.flows import QUICK, flow, query, stored, write
from tests.support.ledger import call, record
from tests.support.pages import MODELS, link, two_models, words
from tests.support.random_flows import answer, random_flow
from tests.support.server import serving
from tests.tracing.samples import TRACE, costing, otlp, span
from tuppence import Tracer, Workflow, events
from tuppence.engine.stored import cancel
from tuppence.providers.protocol import ModelError
from tuppence.server import dashboard
from tuppence.server.dashboard.pages import NAVIGATION
from tuppence.server.dashboard.timeline import timeline_of
from tuppence.status import Status
from tuppence.store.database.location import without_secrets
from tuppence.store.history import runs
from tuppence.store.store import open_store
from tuppence.store.texts import unpack
from tuppence.store.tracing import traces
from tuppence.testing import Replies, ScriptedModel, tool_call

PAGES = ["/start", *(path for pages in NAVIGATION.values() for path in pages.values())]


def critical(server, address):
    return re.findall(r'id="bar-([^"]*)" class="on-path"', server.http.get(address).text)


def test_an_empty_store_says_what_to_do(server):
    assert all("tuppence init research" in words(server, page) for page in ("/", "/flows", "/runs"))
    hints = {"/gateway": "exec", "/keys": "keys create", "/evals": "eval"}
    assert all(f"tuppence {hint}" in words(server, page) for page, hint in hints.items())
    assert "teacher: MODEL" in words(server, "/students") and "per: month" in words(server, "/budgets")
    assert "Nothing is waiting" in words(server, "/approvals")
    assert "tuppence serve workflow.yaml" in words(server, "/start")


def test_the_overview_has_spend_budgets_errors_and_the_saving(server):
    with ScriptedModel(Replies("four", "four", ModelError("no"))):
        for _ in range(2):
            two_models(budget=5, daily_budget=10).run_sync("four")
    said = words(server, "/")
    assert "Spend $0.022 $0.022 today" in said
    assert "Error rate 50% 1 of the latest 2" in said
    assert "Against the dearest model $0.018 less 45% below" in words(server, "/savings")
    assert "test today $0.022 of $10.00" in said
    assert "fullest recent run $0.022 of $5.00" in said


def test_a_mistyped_address_gives_a_browser_a_page(server):
    reply = server.http.get("/run/abc", headers={"Accept": "text/html,*/*"})
    assert (reply.status_code, "There is no page at /run/abc" in reply.text) == (404, True)


def test_captured_messages_read_as_text_unless_they_hold_more(server):
    asked = [{"role": "user", "content": "In stock?"}, {"role": "assistant", "tool_calls": [{"id": "c1"}]}]
    with Tracer("bot", capture=True) as tracer, tracer.trace("reply") as traced:
        traced.record_cost(cost_usd=1, prompt=asked, answer="Yes.")
    said = words(server, f"/traces/{traced.trace_id}")
    assert re.search(r'User In stock\? Assistant \{.*"c1".*\} Assistant Yes\.', said)


def test_a_period_leaves_older_calls_out(server):
    record(call(cost=10**9, at=time.time()), call(cost=2 * 10**9, at=time.time() - 10 * 86_400))
    assert "Spend $1.00" in words(server, "/?days=7")
    assert "Spend $3.00 $1.00 today" in words(server, "/?days=30&by=workflow")


def test_estimated_and_unpriced_costs_are_marked(server):
    with ScriptedModel(steps={"lost": ModelError("cut", billed=True), "odd": "fine"}):
        flow({"id": "lost", "model": "cheap"}, models=MODELS).run_sync("x", run_id="lost")
        assert re.search(r"Spend ≈ \$.* estimated", words(server, "/"))
        flow({"id": "odd", "model": "openai:unheard-of"}).run_sync("x", run_id="odd")
    assert re.search(r"Spend ≈ \$[\d.]+ \+ unpriced .* some unpriced", words(server, "/"))
    assert "Estimated: its usage never arrived" in words(server, "/runs/lost?step=lost")
    assert "no price for openai:unheard-of" in words(server, "/runs/odd")


def test_a_flow_has_shares_ranges_and_the_cost_on_another_model(server):
    with ScriptedModel(steps={"sort": "four", "reply": Replies("four", "eight ch")}):
        for _ in range(2):
            two_models().run_sync("four")
    assert "reply 2 2 in · 3 out $0.05 93% $0.02 – $0.03" in words(server, "/flow?name=test")
    assert "$0.009 in place of $0.054 83% less" in words(server, "/flow?name=test&step=reply&model=cheap")
    assert "no price is known for acme:x" in words(server, "/flow?name=test&model=acme:x")
    assert re.search(r'class="node agent heat4"><title>reply', server.http.get("/flow?name=test").text)


def test_a_step_shows_its_prompts_attempts_tools_and_routing(server):
    def weather(city: str):
        return f"Rain in {city}"

    router = {"by": "input", "choices": {"hard": "strong"}, "default": "cheap"}
    step = {
        "id": "ask",
        "model": router,
        "instructions": "Be brief.",
        "tools": [weather],
        "retry_policy": QUICK,
    }
    with ScriptedModel(
        Replies(ModelError("busy", "passing"), tool_call("weather", city="Oslo"), "Take a coat")
    ):
        flow(step, models=MODELS).run_sync("hard", run_id="r")
    said = words(server, "/runs/r?step=ask")
    expected = [
        "Attempts 2",
        "Output Take a coat",
        "chose openai:large : input is 'hard'",
        "attempt failed busy",
    ]
    expected += ["system Be brief. user hard", 'arguments { "city": "Oslo" } result Rain in Oslo']
    assert [text for text in expected if text not in said] == []


def test_the_critical_path_follows_what_each_step_waited_for(server):
    async def last(request):
        while len(model.requests) < 4:  # until the other branch has got as far as it can
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)
        return "done"

    steps = [{"id": "quick"}, {"id": "aside", "depends_on": "quick"}, {"id": "each", "for_each": "[1, 2]"}]
    with ScriptedModel("done", steps={"each[0]": last}) as model:
        flow(*steps, {"id": "end", "depends_on": ["quick", "each"]}).run_sync("x", run_id="r")
    assert critical(server, "/runs/r") == ["each", "each%5B0%5D", "end"]


@pytest.mark.parametrize("seed", range(10))
def test_every_step_of_any_workflow_has_a_page_and_the_costs_add_up(server, seed):
    workflow = random_flow(seed)
    with ScriptedModel(answer):
        result = workflow.run_sync("go", run_id="r")
        while result.approvals:
            assert result.approvals[0].id in words(server, "/runs/r")
            result = asyncio.run(workflow.approve("r", result.approvals[0].id))
        asyncio.run(workflow.rerun("r"))
    for (run,) in query("SELECT id FROM runs"):
        record = stored(run)
        for step in [*record.progress.steps][::3] + [place for place, _, _ in record.definition.walk()][::2]:
            assert "Close" in words(server, f"/runs/{run}?step={quote(step)}")
    table = words(server, "/runs/r").partition("Cost by step")[2].partition("Input")[0]
    shown = sum(map(float, re.findall(r"\$([\d.]+)", table)))
    assert shown == pytest.approx(result.cost_usd, rel=0.01)
    assert "Graph" in words(server, "/flow?name=random")


def test_a_trace_has_a_waterfall_and_its_app_a_graph_even_with_loops(server):
    sent = [span(1, name="top", end=9), span(2, 1, "slow", costing(0.5), end=5), span(3, 1, "fast", end=2)]
    sent += [span(4, 1, "end", costing(0.25), start=5, end=9), span(5, 4, "top", start=6, end=7)]
    server.http.post("/v1/traces", content=otlp(sent), headers={"content-type": "application/json"})
    assert [int(id, 16) for id in critical(server, f"/traces/{TRACE}")] == [1, 2, 4, 5]
    assert "slow 1 0 in · 0 out $0.50 67%" in words(server, f"/traces/{TRACE}")
    tracer = Tracer("loop")
    with tracer.trace("a"), tracer.trace("b"), tracer.trace("a"), tracer.trace("a") as inner:
        inner.record_cost(cost_usd=1)
    tracer.shutdown()
    assert server.http.get("/flow?name=loop").text.count('class="box"') == 2


def test_a_run_with_many_items_and_a_huge_output_makes_a_small_page(server):
    each = {"id": "each", "for_each": "input", "value": "{{ 1 / item }}", "on_error": "continue"}
    flow(each, {"id": "huge", "value": "{{ 'x' * 5000000 }}"}).run_sync(list(range(-400, 200)), run_id="r")
    pages = [server.http.get(f"/runs/r?step={step}").text for step in ("", "each", "each[599]", "huge")]
    assert max(map(len, pages)) < 100_000
    assert 'id="bar-each%5B400%5D"' in pages[0]  # the one that failed
    assert "each[599]" in words(server, "/runs/r?step=each&part=550")
    whole = server.http.get(link(server, "/runs/r?step=huge", "Download all"))
    assert (whole.text == "x" * 5_000_000, whole.headers["content-type"][:10]) == (True, "text/plain")
    assert whole.headers["content-disposition"].startswith("attachment")


def test_a_workflow_that_is_not_served_gets_commands_and_no_buttons(server):
    waiting = flow({"id": "ask", "approval": "Go?"}).run_sync(run_id="r")
    assert "Blocked or waiting 1 approval to decide" in words(server, "/")
    assert f"tuppence approve r {waiting.approvals[0].id}" in words(server, "/approvals")
    with ScriptedModel("four"):
        two_models().run_sync("x", run_id="short", budget=0.0001)
    assert re.search(r"tuppence resume short --budget [\d.]+ --db \S+", words(server, "/runs/short"))
    assert not any(
        re.search('formaction="[^"]*/(approve|resume)', server.http.get(p).text)
        for p in ("/approvals", "/runs/short")
    )


def test_a_run_whose_process_died_shows_as_interrupted(server):
    flow({"id": "a", "value": "1"}).run_sync(run_id="r")
    with open_store() as store:
        store.write_sync(lambda db: db.execute("UPDATE runs SET status = 'running'"))
        store.write_sync(
            lambda db: db.execute("DELETE FROM events WHERE type IN ('step_finished', 'run_stopped')")
        )
    assert "Blocked or waiting 1 run interrupted" in words(server, "/")
    assert "a interrupted Close" in words(server, "/runs/r?step=a")
    assert "Nothing matches" in words(server, "/runs?status=running")
    assert 'id="run-r"' in server.http.get("/runs?status=interrupted").text


def test_bad_addresses_get_a_page_that_helps(server):
    with ScriptedModel("four"):
        two_models().run_sync("x", run_id="first-run")
    assert "Did you mean first-run?" in words(server, "/runs/first-ru", 404)
    assert "It may have been pruned" in words(server, "/runs/gone", 404)
    assert "pruned" not in words(server, "/runs/first-run?step=repl", 404)
    assert "reply" in words(server, "/runs/first-run?step=repl", 404)
    assert "'test'" in words(server, "/flow?name=tesst", 404)
    assert "no trace" in words(server, "/traces/%00", 404)
    assert "one of 7, 30, 90, 365" in words(server, "/?days=soon", 400)
    names = ["days", "by", "q", "status", "kind", "workflow", "before", "id", "from", "step", "model", "row"]
    names += ["event", "part", "request", "number", "self", "path", "where", "is", "csv", "key", "outcome"]
    pages = ("/", "/runs", "/approvals", "/flow", "/runs/first-run", "/runs/first-run/event")
    for page in (*pages, "/spend", "/gateway"):
        for value in ("nan", "-1", "9" * 14, "1e999", "%00%ff%25'", "a:b"):
            for some in (
                names[::3],
                names[1::3],
                names[2::3],
                ["q", "workflow", "model"],
                ["row", "from", "number"],
                ["by", "where", "is", "before", "key"],
            ):
                address = f"{page}?name=test&" + "&".join(f"{name}={value}" for name in some)
                response = server.http.get(address)
                assert response.status_code in (200, 400, 404) and "</main>" in response.text, address


def test_the_reference_has_every_route_of_the_api_and_no_page(server):
    said, paths = words(server, "/docs"), server.http.get("/openapi.json").json()["paths"]
    assert all(f"{method.upper()} {path} " in said for path in paths for method in paths[path])
    assert "/v1/runs" in paths and not set(PAGES) & set(paths)


def test_pages_write_nothing(server):
    flow({"id": "ask", "approval": "Go?"}).run_sync(run_id="r")
    before = query("SELECT * FROM runs"), query("SELECT * FROM events")
    assert all(server.http.get(page).is_success for page in (*PAGES, "/runs/r"))
    assert (query("SELECT * FROM runs"), query("SELECT * FROM events")) == before


def test_resume_is_offered_only_where_a_page_may_give_the_budget_that_is_needed(tmp_path):
    inner = write(tmp_path, {"id": "ask", "model": "cheap"}, id="inner", models=MODELS, budget=0.0001)
    flows = [
        two_models(id="roomy", budget=5),
        two_models(id="tight", budget=0.0001),
        flow({"id": "nested", "workflow": str(inner)}, id="outer", budget=5),
    ]
    with ScriptedModel("four"), serving(*flows) as server:
        for name, budget, offered in [
            ("roomy", 0.0001, True),
            ("tight", None, False),
            ("outer", None, False),
        ]:
            run = server.http.post("/v1/runs", json={"workflow": name, "budget": budget, "wait": True}).json()
            page = server.http.get(f"/runs/{run['run_id']}").text
            assert (run["status"], 'name="resume"' in page) == ("over_budget", offered)
            assert ("cannot raise" in page) != offered
            assert float(re.search(r"--budget ([\d.]+)", page)[1]) >= run["needed_usd"]


def test_a_page_shows_no_event_that_its_own_read_cannot_see():
    run_id = flow({"id": "ask", "approval": "Go?"}).run_sync().run_id

    def status(db):
        with timeline_of(db, runs.get(db, run_id)) as timeline:
            return timeline.progress.status

    def overtaken(db):
        runs.get(db, run_id)  # from here on, this read sees the store as it is now
        store.write_sync(lambda tx: cancel(tx, run_id))
        return store.read_sync(status), status(db)

    with open_store() as store:
        assert store.read_sync(overtaken) == ("cancelled", "waiting")


def traced_pair():
    """The id of a trace with a priced call and an unpriced one."""
    tracer = Tracer("bot", capture=True)
    with tracer.session():
        for name, cost in (("priced", 0.01), ("unknown", None)):
            with tracer.trace(name) as made:
                made.record_cost(model=f"house:{name}", input_tokens=5, cost_usd=cost, prompt=f"to {name}")
    tracer.shutdown()
    return query("SELECT id FROM traces")[0][0]


def test_what_has_no_price_is_given_no_share(server):
    for page in (f"/traces/{traced_pair()}", "/", "/flow?name=bot"):
        said = words(server, page)
        assert "no price" in said and not re.search(r"(no price|\$0.01) (· )?\d+%", said)


def test_a_traces_page_unpacks_only_the_span_that_it_shows(server, monkeypatch):
    address, unpacked = f"/traces/{traced_pair()}", []
    monkeypatch.setattr(traces, "unpack", lambda db, text: unpacked.append(text) or unpack(db, text))
    ((second,),) = query("SELECT id FROM spans WHERE name = 'unknown'")
    assert "to priced" in words(server, address)
    assert "to unknown" in words(server, f"{address}?step={second}")
    assert len(unpacked) == 4  # attributes and content, for each page


def test_the_budget_that_is_offered_finishes_the_run():
    steps = [{"id": f"s{n}", "model": "cheap", "depends_on": [f"s{n - 1}"] * bool(n)} for n in range(6)]
    with (
        ScriptedModel("a longer answer, of ten tokens or so"),
        serving(flow(*steps, models=MODELS)) as server,
    ):
        run = server.http.post("/v1/runs", json={"budget": 0.0001, "wait": True}).json()["run_id"]
        offered = re.search(r'name="budget"[^>]* value="([\d.]+)"', server.http.get(f"/runs/{run}").text)[1]
        resumed = server.http.post(f"/v1/runs/{run}/resume", json={"budget": float(offered), "wait": True})
    assert resumed.json()["status"] == "completed"


def test_a_rejected_run_has_no_resume():
    with serving(flow({"id": "ask", "approval": "Go?"})) as server:
        run = server.http.post("/v1/runs", json={"wait": True}).json()["run_id"]
        server.http.post(f"/v1/runs/{run}/reject", json={"step": "ask", "wait": True})
        said = words(server, f"/runs/{run}")
    assert "Resume" not in said and "A rejection is final" in said and "Rerun" in said


def test_an_edited_workflow_is_said_and_a_rerun_uses_it(tmp_path):
    def reply(request):
        if len(model.requests) == 1:
            raise ModelError("there is no such model")
        return "fine"

    file = write(tmp_path, {"id": "ask", "model": "openai:mistyped"})
    with ScriptedModel(reply) as model:
        with serving(file) as server:
            run = server.http.post("/v1/runs", json={"wait": True}).json()["run_id"]
            assert "has changed" not in words(server, f"/runs/{run}")
            write(tmp_path, {"id": "ask", "model": "openai:right"})
            assert re.search(
                f"has changed.* restart it.* tuppence rerun {run}", words(server, f"/runs/{run}")
            )
        with serving(file) as server:
            assert re.search("has changed.* Rerun", words(server, f"/runs/{run}"))
            again = server.settled(server.http.post(f"/runs/{run}/rerun").json()["run_id"])
    assert (again["status"], again["steps"][0]["model"]) == ("completed", "openai:right")


def test_a_failed_run_opens_on_the_prompt_that_failed(server):
    each = {"id": "each", "for_each": "['pears', 'plums']", "input": "Weigh {{.item}}", "model": "cheap"}
    with ScriptedModel("fine", steps={"group/each[1]": ModelError("no")}):
        flow({"id": "group", "steps": [each]}, models=MODELS).run_sync("x", run_id="r")
    assert re.search(
        r"<details[^>]* open>((?!</details>).)*Weigh plums", server.http.get("/runs/r").text, re.S
    )
    assert "Input x" in words(server, "/runs/r" + link(server, "/runs/r", "Close").partition("#")[0])


@pytest.mark.parametrize("search", ["müller", "refund invoice", "STRASSE 9", "mu\u0308ller 7731"])
def test_a_search_finds_words_in_any_case_order_and_place(server, search):
    echo = flow({"id": "echo", "value": "1"})
    echo.run_sync("Refund for MÜLLER GmbH, invoice 7731. " + "More. " * 2000 + "Straße 9", run_id="wanted")
    echo.run_sync("Refund for Miller", run_id="other")
    assert re.findall(r'id="run-(\w+)"', server.http.get("/runs", params={"q": search}).text) == ["wanted"]


@pytest.mark.databases("sqlite")
def test_a_command_from_a_page_works_as_it_is_pasted(tmp_path):
    db = tmp_path / "another folder" / "other.db"
    Workflow.load(write(tmp_path, {"id": "ask", "approval": "Go?"})).run_sync(run_id="r", db=db)
    with serving(db=db) as server:
        pasted = re.search("tuppence (approve .*?) tuppence reject", words(server, "/approvals"))[1]
    tuppence(*shlex.split(pasted))
    assert stored("r", db).row.status == "completed"


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (
            "postgresql://me:se@cret@db:5432/app?sslmode=require",
            "postgresql://me@db:5432/app?sslmode=require",
        ),
        ("postgresql://db/app?password=secret&user=me", "postgresql://db/app?user=me"),
        ("postgresql://db/app?password=se@cret", "URL"),
    ],
)
def test_a_command_on_a_page_has_no_password(url, shown):
    assert without_secrets(url) == shown


def test_the_period_is_kept_from_page_to_page(server):
    server.http.get("/?days=7")
    server.http.get("/?days=90", headers={"Tuppence-Showing": ","})  # another tab, updating itself
    assert re.search(r'aria-current="true">7 days', server.http.get("/flows").text)


def test_the_reference_has_fields_and_an_example_that_works():
    with serving(flow({"id": "echo", "value": "{{.input}}"}, id="parrot")) as server:
        said = words(server, "/docs")
        address, body = re.search(r"curl -X POST (\S+) .*? -d '(.*?)'", said).groups()
        assert server.http.post(address, json=json.loads(body)).json()["response"] == "Where is my order?"
    assert f"Base URL {server.url} Workflows parrot" in said
    assert re.search("/agent Ask.*? Body, as application/json message ", said)
    assert "Body, as application/json wait" in said.partition("/resume")[2].partition("/approve")[0]


def test_templates_name_only_statuses_and_events_that_exist():
    """A page fails on a wrong name only when it reaches that branch."""
    written = "".join(file.read_text() for file in Path(dashboard.__file__).parent.glob("templates/*.html"))
    assert set(re.findall(r"\bStatus\.(\w+)", written)) <= set(Status.__members__)
    assert set(re.findall(r"\bevents\.(\w+)", written)) <= set(vars(events))
