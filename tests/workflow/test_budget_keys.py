"""Reading `budgets`, and their periods."""

from datetime import datetime

import pytest

from tuppence import WorkflowError
from tuppence.store.spending.accounts import Period
from tuppence.workflow.definition import Definition, Overrides
from tuppence.workflow.loading import load
from tuppence.workflow.loading.configuration import read_configuration

GOOD = "budgets:\n  - {name: a, limit: 1, per: day, where: {v: [1.10, 7, x]}}\n"


def read(tmp_path, text, place):
    workflow, config = tmp_path / "workflow.yaml", tmp_path / "config.yaml"
    workflow.write_text((text if place == "workflow" else "") + "\nsteps: [{id: a, value: 1}]")
    config.write_text(text)
    if place == "alone":
        return read_configuration([config])[0]
    return load(workflow, Overrides(configs=[config] if place == "config" else []))


each_place = pytest.mark.parametrize("place", ["workflow", "config", "alone"])


@each_place
def test_an_entry_is_read_and_survives_being_stored(tmp_path, place):
    definition = read(tmp_path, GOOD, place)
    assert definition.budgets[0].where == {"v": ("1.10", "7", "x")}
    assert Definition.thaw(definition.frozen).every_budget == definition.every_budget


@each_place
@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("{limit: 1}", "`per` is missing"),
        ("{per: day}", "`limit` is missing"),
        ("{limit: 1, per: year}", "'day', 'week', 'month' or 'total'"),
        ("{limit: -1, per: day}", "`limit` must be"),
        ("{limit: $5, per: day}", "`limit` must be a number"),
        ("{limit: .nan, per: day}", "`limit` must be"),
        ("{limit: 1, per: day, eech: user}", "did you mean 'each'"),
        ("{limit: 1, per: day, each: [a, b]}", "`each` must be text"),
        ("{limit: 1, per: day, each: }", "`each` is empty"),
        ("{limit: 1, per: day, <<: {each: }}", "`each` is empty"),
        ("{limit: 1, per: day, where: user}", "`where` must be keys and values"),
        ("{limit: 1, per: day, where: {a: []}}", "no call would match"),
        ("{limit: 1, per: day, where: {a: {b: c}}}", "a value or a list of values"),
        ("{limit: 1, per: day, where: {a: }}", "none may be empty"),
        ("{limit: 1, per: day, required: true}", "no `each` or `where`"),
        ("{limit: 1, per: day, covers: other}", "unknown key 'covers'"),
        ("{limit: 1, per: day, name: a}", "two budgets are called 'a'"),
        ("5", "entry 2 of `budgets` must be keys and values"),
    ],
)
def test_a_wrong_entry_is_reported_at_its_line(tmp_path, place, entry, said):
    with pytest.raises(WorkflowError) as raised:
        read(tmp_path, f"{GOOD}  - {entry}\n", place)
    [fault] = raised.value.faults
    assert said in str(fault)
    assert (fault.file, fault.line) == (str(tmp_path / f"{place.replace('alone', 'config')}.yaml"), 3)


@each_place
@pytest.mark.parametrize("value", ["", "5", "{limit: 1, per: day}"])
def test_budgets_must_be_a_list(tmp_path, place, value):
    with pytest.raises(WorkflowError, match=":1: `budgets` must be a list"):
        read(tmp_path, f"budgets: {value}", place)


@pytest.mark.parametrize(
    ("period", "at", "start", "reset"),
    [
        ("day", "2028-02-28T23:59:59", "2028-02-28", "2028-02-29"),
        ("week", "2027-01-03T23:59:59", "2026-12-28", "2027-01-04"),
        ("week", "2027-01-04T00:00:00", "2027-01-04", "2027-01-11"),
        ("month", "2026-12-31T23:59:59", "2026-12-01", "2027-01-01"),
        ("month", "2028-02-01T00:00:00", "2028-02-01", "2028-03-01"),
    ],
)
def test_periods(period, at, start, reset):
    def moment(text):
        return datetime.fromisoformat(f"{text}Z" if "T" in text else f"{text}T00:00Z").timestamp()

    assert Period(period).label(moment(at)) == f"{period} {start}"
    assert Period(period).resets_at(moment(at)) == moment(reset)
