import random
from collections import Counter

import pytest

from tests.support.ledger import NOON, call, read, record
from tuppence.errors import UsageError
from tuppence.store.spending import ledger, spend, unsent
from tuppence.store.spending.spend import Selection
from tuppence.store.store import open_store

DAY = 86_400
KEYS = {
    "step": lambda c: (c.step, c.workflow),
    "model": lambda c: (c.model, None),
    "workflow": lambda c: (c.workflow, None),
    "day": lambda c: (ledger.day_of(c.started_at), None),
}


def groups(by, **selection):
    return spend.grouped(read(lambda db: spend.lines(db, Selection(**selection), by)), by)


def test_any_selection_agrees_with_adding_up_the_calls():
    pick = random.Random(4).choice
    moments = [NOON + quarter * DAY // 4 for quarter in range(16)]  # every fourth is a midnight
    calls = [
        call(pick(["a:x", "b:y"]), pick([None, 7, 900]), workflow=pick("vw"), step=pick("st"), run=pick("qr"),
             at=pick(moments), input_tokens=pick([0, 50, 250_000]), overhead=pick([0, 1]))
        for _ in range(400)
    ]  # fmt: skip
    record(*calls)
    for _ in range(200):
        since, until = pick([None, *moments]), pick([None, *moments])
        only = Selection(since, until, pick([None, "v"]), pick([None, None, "q"]))
        chosen = [
            c
            for c in calls
            if (since or 0) <= c.started_at < (until or 2 * NOON)
            and only.workflow in (None, c.workflow)
            and only.run in (None, c.run_id)
        ]
        by, counts, costs = pick(list(KEYS)), Counter(), Counter()
        for c in chosen:
            counts[KEYS[by](c)] += 1
            costs[KEYS[by](c)] += c.cost or 0
        found = groups(by, **only._asdict())
        assert {(g.key, g.workflow): (g.calls, g.cost) for g in found} == {
            key: (counts[key], costs[key]) for key in counts
        }
        split = read(lambda db, only=only: spend.lines_by_length(db, only))
        assert spend.total(split) == spend.total(read(lambda db, only=only: spend.lines(db, only)))
        assert all(line.input_tokens / line.calls in (0, 50, 250_000) for line in split)


@pytest.mark.databases("sqlite")
def test_whole_days_never_read_the_calls():
    record(call(), call(at=NOON + DAY))

    def statements(db):
        db.set_trace_callback((seen := []).append)
        for by in spend.GROUPINGS:
            assert spend.total(spend.lines(db, Selection(NOON + DAY // 2, workflow="app"), by)).calls == 1
        db.set_trace_callback(None)
        return seen

    assert [sql.split("FROM ")[1].split()[0] for sql in read(statements)] == ["spend", "holds"] * 4


def test_calls_group_by_an_attribute_with_those_that_lack_it_apart():
    record(call(cost=5, labels={"a.b": 7}), call(cost=4, labels={"a.b": "7", "x": 1}), call(cost=1))
    assert [(g.key, g.calls, g.cost) for g in groups("a.b")] == [("7", 2, 9), (None, 1, 1)]


def test_a_group_has_the_calls_that_a_filter_on_its_value_finds():
    record(*(call(cost=1, labels={"customer": value}) for value in (7, 7.0, "7", 7.5)))
    assert [(g.key, g.calls) for g in groups("customer")] == [("7", 3), ("7.5", 1)]
    assert [g.calls for g in groups("model", attributes=(("customer", "7"),))] == [3]


@pytest.mark.parametrize(("typed", "meant"), [("custmer", "customer"), ("Models", "model")])
def test_a_misspelt_attribute_gets_a_hint(typed, meant):
    record(call(labels={"customer": "acme"}))
    with pytest.raises(UsageError, match=f"did you mean '{meant}'"):
        groups(typed)


def test_each_group_says_how_far_it_can_be_trusted():
    record(call("a:x", 9), call("b:y", 5, estimated=1), call("c:z", None))
    assert [(g.basis, g.unpriced) for g in groups("model")] == [
        ("exact", set()),
        ("estimated", set()),
        ("partial", {"c:z"}),
    ]


@pytest.mark.databases("sqlite", "postgres")
def test_what_a_student_saved_just_before_midnight_belongs_to_that_day():
    midnight = NOON + DAY // 2
    answers = [unsent.UnsentCall(*call(at=at)[:8], "student", 7) for at in (midnight - 0.1, midnight)]
    with open_store() as store:
        store.write_sync(lambda db: unsent.record(db, answers))
    saved = read(lambda db: unsent.by_students(db, Selection(workflow="app"), "answer"))
    assert {day: money.nano for day, money in saved.items()} == {"2026-01-01": 7, "2026-01-02": 7}
