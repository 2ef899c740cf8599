import json
from types import SimpleNamespace

import pytest

from tests.tracing.samples import START, TRACE, costing, send, span
from tuppence.store.tracing import traces


def trace_id(n):
    return f"{n:032x}"


@pytest.fixture
def read(store):
    for n in (1, 2, 3):
        day = {"trace": trace_id(n)}
        at = n * 86_400
        said = {
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief."}]),
            "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [{"content": f"question {n}"}]}]),
            "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [{"content": "yes"}]}]),
        }
        send(store, [span(4, 3, "chat gpt-6-luna", costing(n / 100) | said, start=at + 2, end=at + 3, **day)])
        send(
            store,
            [
                span(3, 1, "reply", start=at + 2, end=at + 4, **day),
                span(5, 1, "search", start=at, end=at + 2, status={"code": 2 * (n == 3)}, **day),
                span(2, 1, "classify", costing(0.001), start=at, end=at + 1, **day),
                span(1, None, "request", {"session.id": f"s{n % 2}"}, start=at, end=at + 5, **day),
            ],
        )
    send(store, [span(1, trace=trace_id(9))], app="other")
    return lambda function, *args, **options: store.read_sync(lambda db: function(db, *args, **options))


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ({}, [3, 2, 1, 9]),
        ({"app": "shop", "limit": 1, "offset": 1}, [2]),
        ({"since": START + 86_400, "until": START + 3 * 86_400}, [2, 1]),
        ({"session": "s1"}, [3, 1]),
        ({"app": "\0\ud800", "offset": 10**30}, []),
    ],
)
def test_traces_are_listed_newest_first(read, options, found):
    assert [int(row.id, 16) for row in read(traces.recent, **options)] == found


def test_a_trace_has_its_spans_as_a_tree_with_their_calls(read):
    trace = read(traces.get, trace_id(2))
    assert [(s.depth, s.name, s.call and s.call.cost) for s in trace.spans] == [
        (0, "request", None),
        (1, "search", None),
        (1, "classify", 1_000_000),
        (1, "reply", None),
        (2, "chat gpt-6-luna", 20_000_000),
    ]
    assert (trace.summary.name, trace.summary.cost) == ("request", 21_000_000)
    assert read(traces.get, "nothing\0") is None


def test_only_the_calls_and_texts_of_the_spans_asked_for_are_read(store):
    send(store, [span(n, None, None, costing(0.01), start=n, end=n) for n in range(1, 501)])
    fetched = []

    def read(db):
        def execute(sql, values):
            fetched.extend(db.execute(sql, values).fetchall())
            return db.execute(sql, values)

        return traces.get(SimpleNamespace(execute=execute), TRACE, limit=3, offset=10, texts_of="")

    trace = store.read_sync(read)
    assert [(s.name, s.call.cost, bool(s.attributes)) for s in trace.spans] == [
        (f"step-{n}", 10_000_000, n == 11) for n in (11, 12, 13)
    ]
    assert len(fetched) == 8  # the summary, three spans, their calls, and one span's texts


def test_apps_are_listed_by_name(read):
    assert read(traces.apps) == ["other", "shop"]


def test_a_graph_of_endless_names_has_the_busiest_and_those_that_cost(store, monkeypatch):
    monkeypatch.setattr(traces, "MAX_STEPS", 5)
    send(store, [span(n, name=f"GET /orders/{n}") for n in range(1, 100)])
    send(store, [span(100, name="reply", attributes=costing(1)), span(101, name="x"), span(102, name="x")])
    names = [step.name for step in store.read_sync(lambda db: traces.graph(db, "shop")).steps]
    assert (len(names), names[0], names[-1]) == (7, "reply", "x")


def test_the_graph_shows_nesting_and_order(read):
    graph = read(traces.graph, "shop")
    assert [step.name for step in graph.steps] == ["reply", "classify", "request", "search"]
    assert graph.steps[0] == traces.TracedStep("reply", 3, 60_000_000)
    assert graph.contains == {("request", name): 3 for name in ("classify", "search", "reply")}
    assert graph.enters == {("request", "classify"): 3, ("request", "search"): 3}
    assert graph.follows == {("classify", "reply"): 3, ("search", "reply"): 3}


def test_a_steps_captured_prompts_come_with_their_answers(read):
    newest, _ = read(traces.exchanges, "shop", "reply", 2)
    assert [tuple(m.values()) for m in newest.messages] == [("system", "Be brief."), ("user", "question 3")]
    assert newest.answer == "yes"
    assert read(traces.exchanges, "shop", "classify") == []
