"""The queries behind the lists."""

import asyncio

import pytest

from tests.support.flows import flow
from tests.support.ledger import read
from tests.tracing.samples import START, send, span
from tuppence.store import activity
from tuppence.store.history import runs
from tuppence.store.history.runs import RunRow
from tuppence.store.spending import spend
from tuppence.store.store import open_store


@pytest.fixture
def history():
    """Thirty runs and ten traces, several to each second."""
    rows = [
        RunRow(
            f"r{n:02}",
            "ab"[n % 2],
            "d",
            "completed" if n % 10 else "failed",
            START + n // 3,
            f"ticket {n}",
            "{}",
        )
        for n in range(30)
    ]
    rows[4] = rows[4]._replace(input_preview="100% Wrong", attributes='{"customer":"M\\u00fcller"}')
    with open_store() as store:
        store.write_sync(
            lambda db: [runs.create(db, r._replace(duration=n + 1), "{}") for n, r in enumerate(rows)]
        )
        send(store, [span(1, trace=f"{n + 1:032x}", start=n, end=n + 1) for n in range(10)])


def every_page(**filters):
    found, cursor = read(lambda db: activity.page(db, 4, **filters))
    while cursor:
        more, cursor = read(lambda db, cursor=cursor: activity.page(db, 4, before=cursor, **filters))
        found += more
    return [entry.id for entry in found]


def test_paging_gives_each_run_and_trace_once_and_in_order(history):
    assert every_page() == [entry.id for entry in read(lambda db: activity.page(db, 40))[0]]
    assert len(set(every_page())) == 40
    assert len(every_page(kind="trace")) == len(every_page(workflow="shop")) == 10
    assert every_page(status="failed", workflow="a") == ["r20", "r10", "r00"]


@pytest.mark.parametrize("search", ["% wrong", "%", "Müller", "MÜLLER wrong"])
def test_a_search_goes_on_past_what_one_page_reads(history, monkeypatch, search):
    monkeypatch.setattr("tuppence.store.search.SEARCHED", 5)
    assert read(lambda db: activity.page(db, 4, search=search))[0] == []
    assert every_page(search=search) == ["r04"]
    assert len(every_page(search="ticket")) == 29


def test_health_is_that_of_the_newest(history, monkeypatch):
    assert read(lambda db: activity.health(db, 0, activity.Flow("a", "run"))) == (15, 3, 15, 29)
    monkeypatch.setattr(activity, "SAMPLE", 5)
    assert read(lambda db: activity.health(db, 0, activity.Flow("a", "run"))) == (5, 1, 25, 29)


def test_only_undecided_requests_of_unended_runs_are_counted():
    asking = flow({"id": "one", "approval": "1?"}, {"id": "two", "approval": "2?"})
    asking.run_sync(run_id="r")
    assert read(activity.open_requests) == 2
    for step, left in (("one", 1), ("two", 0)):
        asyncio.run(asking.approve("r", step))
        assert read(activity.open_requests) == len(read(lambda db: activity.asking(db, 9, 0))) == left


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("index", "work"),
    [
        ("runs_not_completed", lambda db: activity.page(db, 9, status="waiting")),
        ("runs_not_completed", lambda db: activity.page(db, 9, status="interrupted", workflow="a")),
        ("runs_not_completed", lambda db: activity.asking(db, 9, 0)),
        ("traces_failed", lambda db: activity.page(db, 9, status="failed")),
        ("traces_failed", lambda db: activity.page(db, 9, status="failed", workflow="shop")),
        ("events_of_approval", activity.open_requests),
        ("calls_unusual", lambda db: activity.lines_to_reprice(db, spend.Selection(86_400))),
    ],
)
def test_rare_rows_are_found_by_their_own_index(index, work):
    class Explaining:
        def __init__(self, db):
            self.db, self.plans = db, []

        def execute(self, sql, values=()):
            self.plans += [row[3] for row in self.db.execute(f"EXPLAIN QUERY PLAN {sql}", values)]
            return self.db.execute(sql, values)

    plans = read(lambda db: (explaining := Explaining(db), work(explaining))[0].plans)
    assert any(index in plan for plan in plans), plans
    assert not any("calls_by_time" in plan for plan in plans)
