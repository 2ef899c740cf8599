"""A traced app's graph, and the pages of its traces."""

import re
import time

import pytest

from tests.support.flows import flow
from tests.support.ledger import read
from tests.support.pages import MODELS, link, words
from tests.tracing import samples
from tests.tracing.samples import LUNA, TRACE, costing, span
from tuppence.server.dashboard import graphs
from tuppence.store import pruning
from tuppence.store.store import open_store
from tuppence.store.tracing import traces
from tuppence.testing import ScriptedModel

FAILED = {"status": {"code": 2, "message": "HTTP 429"}}


@pytest.fixture(autouse=True)
def today(monkeypatch):
    monkeypatch.setattr(samples, "START", int(time.time()) - 1000)


def send(listed, app="shop"):
    with open_store() as store:
        samples.send(store, listed, app)


def in_turn(number, *names):
    trace = f"{number:032x}"
    steps = [span(n + 2, 1, name, trace=trace, start=n, end=n + 1) for n, name in enumerate(names)]
    return [span(1, name="request", trace=trace, end=len(names)), *steps]


def drawn(app="shop"):
    return graphs.of_app(read(lambda db: traces.graph(db, app)))


def test_the_graph_has_the_true_order_with_counts_and_a_way_back(server):
    send([each for n in range(1, 100) for each in in_turn(n, "write", "critique", "publish")])
    send(in_turn(100, "write", "critique", "write", "critique", "publish", "publish"))
    graph = drawn()
    assert {edge: graph.labels[edge] for edge in graph.edges} == {
        ("request", "write"): "100",
        ("write", "critique"): "101",
        ("critique", "publish"): "100",
    }
    assert [(*edge, graph.labels[edge]) for edge in graph.loops] == [
        ("critique", "write", "1"),
        ("publish", "publish", "1"),
    ]
    assert server.http.get("/flow?name=shop").text.count('class="loop"') == 2


def test_steps_that_run_beside_a_long_one_still_follow_each_other():
    times = {"long": (0, 9), "first": (0, 2), "second": (2, 4), "last": (9, 10)}
    send([span(n, 99, name, start=at[0], end=at[1]) for n, (name, at) in enumerate(times.items(), 1)])
    assert set(drawn().edges) == {("first", "second"), ("second", "last"), ("long", "last")}


@pytest.mark.parametrize("order", [1, -1])
def test_both_services_agree_with_a_trace_that_crosses_them(server, order):
    front = [span(1, name="request", end=4)]
    back = [span(2, 1, "search", costing(0.25), end=2), span(3, 1, "reply", costing(0.5), start=2, end=4)]
    for listed, app in [(front, "front"), (back, "back")][::order]:
        send(listed, app)
    for app in ("front", "back"):
        assert "$0.75 a trace, with its other services Traces 1 " in words(server, f"/flow?name={app}")
        assert TRACE in server.http.get(f"/runs?workflow={app}").text
    assert drawn("back").edges == [("search", "reply")]
    assert "Runs and traces 1 " in words(server, "/")
    with open_store() as store:
        pruning.prune(store, [], time.time(), None)
    assert "$0.75 a trace Traces 1 " in words(server, "/flow?name=back")


def test_an_app_and_a_workflow_of_one_name_are_kept_apart(server):
    with ScriptedModel("four"):
        flow({"id": "sort", "model": "cheap"}, id="shop", models=MODELS).run_sync("four")
    send([span(1, name="dear", attributes=costing(3))])
    workflow, app = words(server, "/flow?name=shop"), words(server, "/flow?name=shop&kind=trace")
    assert "Spend $0.002 " in workflow and "dear $" not in workflow
    assert "Spend $3.00 " in app and "dear $3.00 · 100%" in app and "sort" not in app
    assert re.search(r"shop traced 1 .*\$3.00 .* shop 1 .*\$0.002", words(server, "/flows"))


@pytest.mark.parametrize(("second", "status"), [("same", "completed"), ("another", "failed")])
def test_a_call_that_succeeds_on_a_retry_does_not_fail_its_trace(server, second, status):
    def attempt(number, request, **more):
        attributes = LUNA | {"gen_ai.operation.name": "chat", "tuppence.request.hash": request}
        return span(number, 1, "chat gpt-6-luna", attributes, start=number, end=number + 1, **more)

    send([span(1, name="answer", end=5), attempt(2, "same", **FAILED), attempt(3, second)])
    said = words(server, f"/traces/{TRACE}")
    assert f"shop answer {status}" in said and ("succeeded on a retry" in said) == (status == "completed")
    assert [s for s in ("completed", "failed") if TRACE in server.http.get(f"/runs?status={s}").text] == [
        status
    ]
    assert f"Error rate {'0%' if status == 'completed' else '100%'}" in words(server, "/flow?name=shop")


def test_its_session_is_only_that_session(server):
    for n, user in enumerate(("user-1", "user-10"), 1):
        send([span(1, name=f"asked-{n}", attributes={"session.id": user}, trace=f"{n:032x}")])
    listed = words(server, link(server, f"/traces/{1:032x}", "Its session"))
    assert "asked-1" in listed and "asked-2" not in listed


def test_a_large_trace_opens_on_its_failure_at_its_true_depth(server):
    wide = [span(n, 1, "item") for n in range(2, 590)]
    deep = [
        span(n, n - 1 if n > 590 else 1, start=1, end=2, **(FAILED if n == 599 else {}))
        for n in range(590, 600)
    ]
    send([span(1, end=2), *wide, *deep])
    for address in (f"/traces/{TRACE}", link(server, f"/traces/{TRACE}?step={1:016x}", "Go to the failure")):
        page = server.http.get(address if address[0] == "/" else f"/traces/{TRACE}{address}").text
        assert re.search(f'id="bar-{599:016x}"[^>]*aria-current', page) and "HTTP 429" in page
        assert len(set(re.findall(r'class="indent" width="([\d.]+)', page))) == 10
