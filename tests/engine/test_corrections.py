import asyncio
import sys
import time

import pytest
from pydantic import BaseModel, field_validator

from tests.support.flows import flow, query
from tuppence import UsageError, WorkflowError
from tuppence.cli.runs.asking import ask
from tuppence.engine.approvals.corrections import BadCorrection, corrected
from tuppence.engine.approvals.listing import waiting
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel
from tuppence.workflow.fields import Shape

LINE = {"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]}
SCHEMA = {
    "type": "object",
    "properties": {
        "supplier": {"type": "string"},
        "total": {"type": "number", "minimum": -1000},
        "pages": {"type": "integer"},
        "paid": {"type": "boolean"},
        "due": {"type": ["string", "null"], "format": "date"},
        "currency": {"enum": ["EUR", "USD"]},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
    },
    "required": ["supplier", "total"],
    "$defs": {"line": LINE},
}
READ = {"supplier": "Acme", "total": 9990, "lines": [{"amount": 1}]}
FIXED = {**READ, "total": 99.9}


@pytest.fixture(autouse=True)
def model():
    with ScriptedModel(lambda request: READ) as scripted:
        yield scripted


def invoices(schema=SCHEMA, **review):
    return flow(
        {"id": "read", "input": "Read it", "output_schema": schema},
        {"id": "review", "depends_on": "read", "approval": "Right?", "edit": "read", **review},
    )


def approve(workflow, run, **keys):
    return asyncio.run(workflow.approve(run.run_id, "review", **keys))


def listed(db):
    with open_store(db) as store:
        return store.read_sync(lambda tx: [one.to_json() for one in waiting(tx)])


@pytest.mark.databases("sqlite", "postgres")
def test_a_correction_becomes_the_value_and_is_kept_with_its_author(db):
    run = (workflow := invoices(timeout="3d")).run_sync()
    assert (run.approvals[0].value, run.approvals[0].schema) == (READ, SCHEMA)
    assert [(one["run_id"], one["value"], one["deadline"]) for one in listed(db)] == [
        (run.run_id, READ, run.approvals[0].deadline)
    ]
    with pytest.raises(UsageError, match="nothing was decided: total must be a number"):
        approve(workflow, run, set={"total": "99.9O"})
    assert len(listed(db)) == 1

    done = approve(workflow, run, set={"total": 99.9}, comment="cents", by="ana")
    assert done.output == {"approved": True, "comment": "cents", "value": FIXED}
    assert done.steps["read"].output == READ
    (decision,) = done.decisions
    assert (decision["by"], decision["changes"]) == (
        "ana",
        [{"field": "total", "before": 9990, "after": 99.9}],
    )
    assert decision["at"] < run.approvals[0].deadline
    assert query("SELECT step, given_by, comment FROM feedback") == [("read", "ana", "cents")]
    assert (listed(db), query("SELECT * FROM waits")) == ([], [])


@pytest.mark.parametrize(
    ("field", "typed", "meant"),
    [
        *[("total", text, 99.9) for text in ("99.90", "99,90", "099.90", " 99.9 ", "€99,90", "99.90 EUR")],
        *[("total", text, 1234.5) for text in ("1,234.50", "1.234,50", "1\xa0234,50", "1'234.50")],
        ("total", "(5.00)", -5),
        ("total", "010", 10),
        ("total", "0.125", 0.125),
        ("total", "1.2340", 1.234),
        ("total", "9.990E+01", 99.9),
        ("supplier", "099.90", "099.90"),
        ("supplier", "null", "null"),
        ("pages", "3.0", 3),
        ("paid", "Yes", True),
        ("due", "2031-01-31", "2031-01-31"),
        ("currency", "eur", "EUR"),
        ("lines", '[{"amount": 2}]', [{"amount": 2}]),
    ],
)
def test_what_is_typed_is_read_by_the_fields_schema(field, typed, meant):
    value = corrected(READ, Shape(SCHEMA), None, {field: typed}, None)
    assert (value, type(value[field])) == ({**READ, field: meant}, type(meant))


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        *[
            ({"total": text}, "must be a number")
            for text in ("", "nan", "inf", "1e999", "9 9", "1_0", "null")
        ],
        ({"total": "1,234"}, "Write 1234 or 1.2340"),
        ({"total": "12.000"}, "Write 12000 or 12.0000"),
        ({"total": True}, "not of type 'number'"),
        ({"total": float("nan")}, "not a number that JSON"),
        ({"total": "-2000"}, "less than the minimum"),
        ({"totl": "1"}, "did you mean 'total'"),
        ({"pages": "1.5"}, "not of type 'integer'"),
        ({"due": "31/01/2031"}, "not a valid date"),
        ({"currency": "GBP"}, "not one of"),
        ({"lines.5.amount": "1"}, "the list has 1 items"),
        ({"lines": '[{"amount": 1, "amonut": 2}]'}, "no field 'amonut'"),
        ({"supplier.name": "x"}, "text has no fields"),
        ({"supplier": "x" * 1_000_001}, "at most 1,000,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_typo_is_refused(fields, said):
    with pytest.raises(BadCorrection, match=said):
        corrected(READ, Shape(SCHEMA), None, fields, None)


def test_items_are_set_and_added_by_their_place():
    fields = {"Lines[0].amount": "2,5", "lines.1.amount": "3"}
    assert corrected(READ, Shape(SCHEMA), None, fields, None)["lines"] == [{"amount": 2.5}, {"amount": 3}]


def test_the_first_decision_stands():
    run = (workflow := invoices()).run_sync()
    approve(workflow, run, set={"total": 99.9}, comment="first", by="ana")
    for other in ({"set": {"total": 1}}, {"value": READ}):
        with pytest.raises(UsageError, match="already been approved by ana, with other corrections"):
            approve(workflow, run, **other)
    assert approve(workflow, run, value=FIXED, comment="first").warnings == []
    again = approve(workflow, run, set={"total": "99,90"}, comment="second")
    assert again.warnings == ["review has already been approved by ana, so this comment was not kept"]
    assert "those corrections stand" in approve(workflow, run).warnings[0]
    assert (again.output["comment"], len(query("SELECT * FROM feedback"))) == ("first", 1)


@pytest.mark.databases("sqlite", "postgres")
def test_of_reviewers_who_disagree_at_once_one_wins():
    run = (workflow := invoices()).run_sync()

    async def race():
        tries = (workflow.approve(run.run_id, "review", set={"total": n}) for n in range(4))
        return await asyncio.gather(*tries, return_exceptions=True)

    (won,) = [n for n, end in enumerate(asyncio.run(race())) if not isinstance(end, UsageError)]
    assert workflow.resume_sync(run.run_id).output["value"]["total"] == won
    assert len(query("SELECT * FROM feedback")) == 1


def test_a_rerun_keeps_the_correction_unless_it_asks_again(model):
    done = approve(workflow := invoices(), workflow.run_sync(), set={"total": 99.9})
    kept = asyncio.run(workflow.rerun(done.run_id))
    assert (kept.output, kept.decisions) == (done.output, done.decisions)
    asked = asyncio.run(workflow.rerun(done.run_id, ask_again=True))
    assert (asked.approvals[0].value, len(model.requests)) == (READ, 1)


def test_a_pydantic_models_validators_check_the_correction():
    class Invoice(BaseModel):
        supplier: str
        total: float

        @field_validator("supplier")
        @classmethod
        def known(cls, name):
            assert name.title() in ("Acme", "Globex"), "unknown supplier"
            return name.title()

    run = (workflow := invoices(Invoice)).run_sync()
    with pytest.raises(UsageError, match="unknown supplier"):
        approve(workflow, run, set={"supplier": "Acne"})
    assert approve(workflow, run, set={"supplier": "globex"}).output["value"]["supplier"] == "Globex"


def test_each_item_is_reviewed_against_its_part_of_the_schema():
    run = (workflow := invoices(for_each="read.lines", edit="item")).run_sync()
    with pytest.raises(UsageError, match="'amount' is a required"):
        approve(workflow, run, value={})
    assert approve(workflow, run, set={"amount": "2"}).output[0]["value"] == {"amount": 2}


def test_a_value_with_no_schema_keeps_its_fields_and_kinds():
    made = {"id": "made", "value": {"code": "007", "count": 1}}
    workflow = flow(made, {"id": "review", "depends_on": "made", "approval": "?", "edit": "made"})
    with pytest.raises(UsageError, match="count must be a number"):
        approve(workflow, run := workflow.run_sync(), set={"count": "many"})
    assert approve(workflow, run, set={"code": "008", "count": "2"}).output["value"] == {
        "code": "008",
        "count": 2,
    }


def test_the_person_at_the_terminal_can_correct_fields(monkeypatch):
    run = invoices().run_sync()
    typed = iter(["what?", "e", "total = 99,90", "oops", "", "cents"])
    monkeypatch.setattr("builtins.input", lambda: next(typed))
    monkeypatch.setitem(sys.modules, "termios", None)
    review = ask(run.approvals[0])
    assert (review.approved, review.fields, review.comment) == (True, {"total": "99,90"}, "cents")


def test_an_approval_without_edit_takes_no_correction():
    workflow = flow({"id": "review", "approval": "?"})
    with pytest.raises(UsageError, match="has no `edit`"):
        approve(workflow, workflow.run_sync(), set={"total": 1})


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"edit": "raed"}, "did you mean 'read'"),
        ({"edit": "read.totl"}, "did you mean 'total'"),
        ({"edit": True}, "must name the value"),
        ({"edit": "read | upper"}, "must name the value"),
        ({"on_timeout": "approve"}, "needs a `timeout`"),
    ],
)
def test_faults_in_the_keys(keys, said):
    with pytest.raises(WorkflowError, match=said):
        invoices(**keys).check()


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.parametrize(("keys", "status"), [({}, "failed"), ({"on_timeout": "approve"}, "completed")])
def test_a_deadline_holds_though_no_process_was_running(keys, status, db, monkeypatch):
    run = (workflow := invoices(timeout="3d", **keys)).run_sync()
    assert workflow.resume_sync(run.run_id).approvals == run.approvals
    clock = time.time
    monkeypatch.setattr(time, "time", lambda: clock() + 3 * 86_400)
    assert listed(db) == []
    with pytest.raises(UsageError, match="by its timeout"):
        approve(workflow, run, set={"total": 1})
    ended = workflow.resume_sync(run.run_id)
    (decision,) = ended.decisions
    assert (ended.status, decision["timed_out"], decision["at"]) == (status, True, run.approvals[0].deadline)
    assert query("SELECT * FROM waits") == []
    assert asyncio.run(invoices(timeout="3d").rerun(run.run_id)).status == "waiting"
