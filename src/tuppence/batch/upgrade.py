"""Keeps an upgrade from repeating side effects.

0.1 read some cells of a workbook wrongly. Rows that it ran with those now look edited, and an edited row's
tools and functions run again. To tell them from real edits, the workbook is read once more as 0.1 read it.
"""

import contextlib
import datetime
import re
import warnings
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from tuppence.batch import register
from tuppence.batch.records import Cell, Formula, Record
from tuppence.batch.rows import Rows
from tuppence.batch.spool import Spool
from tuppence.batch.workbook import Workbook
from tuppence.errors import UsageError
from tuppence.store.database.backend import Connection
from tuppence.store.history import batches, runs
from tuppence.store.scratch.spool import RowEntry
from tuppence.workflow.definition import Definition, Tool
from tuppence.workflow.values import listed


def refuse_repeats(db: Connection, definition: Definition, version: str, rows: Rows, spool: Spool) -> None:
    """Raises if a row that 0.1 began is now read differently, and the workflow may have side effects."""
    if rows.format != "xlsx" or not (steps := [*_steps_with_side_effects(definition)]):
        return
    # The rows of an edited workflow would have run again in 0.1 too.
    if not (old_batches := batches.left_by_format_1(db, definition.id, version)):
        return
    try:
        then = Spool(_OldRows(rows.path, rows.wanted))
    except Exception:  # openpyxl raises all kinds. What 0.1 could not read, it did not run
        return
    with contextlib.closing(then):
        found = register.recognise(db, definition.id, rows.path, then)
        if not found or found.batch not in old_batches:
            return
        entries = map(then.entry, range(1, then.count + 1))
        begun = [row for row in entries if runs.find(db, register.run_id_of(found.batch, version, row))]
    if misread := next((row for row in begun if not spool.has(row.fingerprint)), None):
        raise UsageError(
            f"{rows.path}:{misread.line}: Tuppence 0.1 misread a merged or formatted cell when it ran this "
            "row. The batch is refused, because running such rows again could repeat the tools and functions "
            f"of these steps: {listed(steps, 5)}.\n"
            f"To go on, delete all the rows that 0.1 began ({', '.join(_ranges(begun))}), and add --fresh. "
            "Or, if those tools and functions have no side effects, give each of them `safe: true`"
        )


def _ranges(rows: list[RowEntry]) -> Iterator[str]:
    """Their lines in the sheet, as in 2-40."""
    for _, group in groupby(enumerate(rows), lambda placed: placed[1].number - placed[0]):
        first, *rest = (row.line for _, row in group)
        yield f"{first}-{rest[-1]}" if rest else str(first)


def _steps_with_side_effects(definition: Definition) -> Iterator[str]:
    """The steps with a tool or function that is not `safe`. `reuse` is not enough, as inputs may change."""
    for place, step, owner in definition.walk():
        refs = (owner.agent_of(step).tools or ()) if step.kind == "agent" else filter(None, [step.tool])
        tools = (tool for ref in refs for tool in owner.tools_behind(ref) if isinstance(tool, Tool))
        if not step.safe and (step.call or not all(tool.safe for tool in tools)):
            yield place


class _OldWorkbook(Workbook):
    def records(self, sheet: str) -> Iterator[Record]:
        both = zip(self._rows(sheet, results=False), self._rows(sheet, results=True), strict=True)
        for line, (written, shown) in enumerate(both, 1):
            yield Record(line, [*map(_old_value, written, shown)])

    def _rows(self, sheet: str, results: bool) -> Iterator[tuple[Any, ...]]:
        from openpyxl import load_workbook

        warnings.filterwarnings("ignore", module="openpyxl")  # of styles and charts that it leaves out
        book = load_workbook(self._path, read_only=True, data_only=results, keep_links=False)
        with contextlib.closing(book):
            book[sheet].reset_dimensions()
            yield from book[sheet].iter_rows()


class _OldRows(Rows):
    workbook = _OldWorkbook


def _old_value(written: Any, shown: Any) -> Cell:
    if (value := shown.value) is None:
        never_calculated = written.data_type == "f" and shown.data_type == "n"
        return Formula(getattr(written.value, "text", written.value) or "") if never_calculated else ""
    if isinstance(value, str):
        return re.sub("_x(00[01][0-9A-Fa-f])_", lambda found: chr(int(found[1], 16)), value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().removesuffix("T00:00:00")
    if type(value) is int and re.fullmatch("00+", shown.number_format):
        return str(value).zfill(len(shown.number_format))
    return value if isinstance(value, int | float) else str(value)
