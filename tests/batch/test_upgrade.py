"""A workbook that 0.1 read differently does not repeat its rows' side effects."""

import pytest
from openpyxl import Workbook

from tests.support.batches import run_batch
from tests.support.flows import write
from tests.support.studies import command
from tuppence.errors import UsageError
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel

REFUND = f"{__name__}:refund"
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


def edit(sheet):
    sheet["B3"] = "Crane"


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

    def run(step=TOOL, limit=2, upgraded=True, **keys):
        write(tmp_path, step, **keys)
        save(tmp_path)
        run_batch(tmp_path, "rows.xlsx", limit=limit)
        if upgraded:
            with open_store() as store:
                store.write_sync(lambda db: db.execute("UPDATE batches SET version_before_upgrade = version"))
        refunded.clear()

    with ScriptedModel("done"):
        yield run


def go_on(folder, **settings):
    run_batch(folder, "rows.xlsx", **settings)
    return sorted(refunded)


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.parametrize(("change", "line"), [(merge, 2), (format_code, 3)])
def test_it_is_refused_each_time_until_the_tool_may_be_reused(tmp_path, begin, change, line):
    begin()
    save(tmp_path, change)
    before = (tmp_path / "out.csv").read_bytes()
    for _ in range(2):
        with pytest.raises(UsageError, match=rf"rows.xlsx:{line}: .* changed: 1\. .* of: pay\."):
            go_on(tmp_path)
    with pytest.raises(UsageError, match="would repeat"):
        command("batch", tmp_path, tmp_path / "rows.xlsx", "--dry-run")
    assert (refunded, (tmp_path / "out.csv").read_bytes()) == ([], before)
    write(tmp_path, {**TOOL, "reuse": True})
    assert go_on(tmp_path) == ["c"]


def test_the_rest_can_be_a_fresh_batch(tmp_path, begin):
    begin()
    save(tmp_path, merge, [ROWS[0], ROWS[3], ["d", None, 8]])
    assert go_on(tmp_path, fresh=True) == ["c", "d"]


def test_a_header_of_two_rows_is_read_differently_too(tmp_path, begin):
    def stack(sheet):
        sheet.merge_cells("A1:A2")
        sheet.merge_cells("B1:C1")

    begin()
    save(tmp_path, stack, [["order", "buyer"], [None, "name", "code"], *ROWS[1:]])
    with pytest.raises(UsageError, match=r"rows.xlsx:1: .* changed: 2\."):
        go_on(tmp_path)


@pytest.mark.parametrize(
    ("step", "refused"),
    [
        ({"call": f"{__name__}:function"}, True),
        ({"tools": ["refund"]}, True),
        ({"tools": [{"name": "clerk", "tools": ["refund"]}]}, True),
        ({"call": f"{__name__}:function", "safe": True}, False),
        ({"tools": [{"call": REFUND, "reuse": True}]}, False),
        ({"input": "{{.input.order}}"}, False),
    ],
)
def test_only_what_could_have_a_side_effect_counts(tmp_path, begin, step, refused):
    begin({"id": "pay", **step}, tools={"refund": {"call": REFUND}})
    save(tmp_path, merge)
    if refused:
        with pytest.raises(UsageError, match="of: pay"):
            go_on(tmp_path)
    else:
        assert run_batch(tmp_path, "rows.xlsx")[0].statuses["completed"] == 3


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
