"""A workbook that 0.1 read differently does not repeat its rows' side effects."""

import re
import shutil

import pytest
from openpyxl import Workbook

from tests.support.batches import run_batch
from tests.support.flows import write
from tests.support.studies import command
from tuppence.errors import UsageError
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel

REFUND, FUNCTION = f"{__name__}:refund", f"{__name__}:function"
TOOL = {"id": "pay", "tool": {"call": REFUND}, "args": {"order": "{{.input.order}}"}}
ROWS = [["order", "customer", "postcode"], ["a", "Acme", 1500001], ["b", None, 1500002], ["c", "Bolt", 7]]
refunded = []


def refund(order: str):
    refunded.append(order)
    return "done"


def function(ctx):
    return "done"


def merge(sheet):
    sheet.merge_cells("B2:B3")


def format_code(sheet):
    sheet["C3"].number_format = "000-0000"


def format_date(sheet):
    sheet["C4"].number_format = "0.00"
    sheet["C4"]._style.numFmtId = 31  # Japanese, Chinese and Korean editions name this one by number alone


def edit(sheet):
    sheet["B3"] = "Crane"
    sheet.merge_cells("B4:B5")


def save(folder, change=None, rows=ROWS):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    if change:
        change(book.active)
    book.save(folder / "rows.xlsx")


@pytest.fixture
def begin(tmp_path):
    """Runs the first rows with the values that 0.1 read, and marks the batch as the migration does."""

    def run(step=TOOL, limit=2, upgraded=True, rows=ROWS, **keys):
        write(tmp_path, step, **keys)
        save(tmp_path, rows=rows)
        run_batch(tmp_path, "rows.xlsx", limit=limit)
        if upgraded:
            with open_store() as store:
                store.write_sync(lambda db: db.execute("UPDATE batches SET version_in_format_1 = version"))
        refunded.clear()

    with ScriptedModel("done"):
        yield run


def go_on(folder, **settings):
    run_batch(folder, "rows.xlsx", **settings)
    return sorted(refunded)


def refused(folder, rows="rows.xlsx"):
    with pytest.raises(UsageError, match="could repeat") as caught:
        run_batch(folder, rows)
    assert refunded == []
    return str(caught.value)


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.parametrize(("change", "line"), [(merge, 3), (format_code, 3), (format_date, 4)])
def test_it_is_refused_each_time_until_the_tool_is_called_safe(tmp_path, begin, change, line):
    begin(limit=3)
    save(tmp_path, change)
    before = (tmp_path / "out.csv").read_bytes()
    for _ in range(2):
        assert re.search(rf"rows.xlsx:{line}: .* steps: pay\.\n.* began \(2-4\)", refused(tmp_path))
    with pytest.raises(UsageError, match="could repeat"):
        command("batch", tmp_path, tmp_path / "rows.xlsx", "--dry-run")
    assert (tmp_path / "out.csv").read_bytes() == before
    write(tmp_path, {**TOOL, "safe": True})
    assert go_on(tmp_path) == [ROWS[line - 1][0]]


@pytest.mark.parametrize("move", [shutil.move, shutil.copy])
def test_so_is_the_workbook_under_another_name(tmp_path, begin, move):
    begin()
    save(tmp_path, merge)
    move(tmp_path / "rows.xlsx", tmp_path / "other.xlsx")
    assert "other.xlsx:3: " in refused(tmp_path, "other.xlsx")


def test_the_rows_that_were_begun_are_listed_where_they_are_now(tmp_path, begin):
    begin(limit=3)
    save(tmp_path, merge, [*ROWS[:3], ["new", "Dart", 1], [], ROWS[3]])
    assert "began (2-3, 6)" in refused(tmp_path)


def test_the_rest_can_be_a_fresh_batch(tmp_path, begin):
    begin()
    save(tmp_path, merge, [ROWS[0], ROWS[3], ["d", None, 8]])
    assert go_on(tmp_path, fresh=True) == ["c", "d"]


def test_a_header_of_two_rows_is_read_differently_too(tmp_path, begin):
    def stack(sheet):
        sheet.merge_cells("A1:A2")
        sheet.merge_cells("B1:C1")

    begin(rows=(rows := [["order", "buyer"], [None, "name", "code"], *ROWS[1:]]), limit=3)
    save(tmp_path, stack, rows)
    assert "rows.xlsx:2: " in refused(tmp_path)


@pytest.mark.parametrize(
    "step",
    [
        {"call": FUNCTION},
        {"call": FUNCTION, "reuse": True},
        {"tools": ["refund"]},
        {"tools": [{"name": "clerk", "tools": ["refund"]}]},
    ],
)
def test_functions_and_an_agent_s_tools_count_too(tmp_path, begin, step):
    begin({"id": "pay", **step}, tools={"refund": {"call": REFUND}})
    save(tmp_path, merge)
    assert "steps: pay." in refused(tmp_path)


@pytest.mark.parametrize(
    "step", [{"call": FUNCTION, "safe": True}, {"tools": [{"call": REFUND, "safe": True}]}, {}]
)
def test_rows_with_no_side_effect_run_again(tmp_path, begin, step):
    begin({"id": "pay", **step})
    save(tmp_path, merge)
    tally, _ = run_batch(tmp_path, "rows.xlsx")
    assert (tally.reused, tally.statuses["completed"]) == (1, 3)


@pytest.mark.parametrize(
    ("begun", "change"),
    [({}, edit), ({"limit": 1}, merge), ({"upgraded": False}, merge)],
    ids=["an edit", "a row that had not run", "a batch of this version"],
)
def test_other_changes_run_as_they_always_did(tmp_path, begin, begun, change):
    begin(**begun)
    save(tmp_path, change)
    assert go_on(tmp_path) == ["b", "c"]


def test_an_edited_workflow_runs_every_row_as_it_always_did(tmp_path, begin):
    begin()
    save(tmp_path, merge)
    write(tmp_path, TOOL, {"id": "more", "value": 1})
    assert go_on(tmp_path) == ["a", "b", "c"]
