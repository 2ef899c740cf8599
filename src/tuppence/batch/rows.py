"""A file of rows, read as people save it: CSV, TSV, JSON Lines or xlsx. A folder has a row for each file."""

import csv
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from tuppence.batch import exported, records, row_files
from tuppence.batch.decimals import DecimalMarks
from tuppence.batch.header import Header, filled, find_header
from tuppence.batch.oddities import Oddities, sheet_notes
from tuppence.batch.records import Cell, Record
from tuppence.batch.workbook import Workbook, refuse_long_row
from tuppence.engine.start import Start
from tuppence.errors import Fault, UsageError
from tuppence.json_types import Json, JsonObject
from tuppence.workflow.definition import Definition
from tuppence.workflow.findings import suggest
from tuppence.workflow.values import as_fields, listed, spellings

MAX_COLUMNS = 10_000

_FORMATS = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".xlsx": "xlsx"}
_READ_AS = {**_FORMATS, ".txt": "tsv", ".tab": "tsv", ".json": "jsonl", ".xlsm": "xlsx"}


class Row(NamedTuple):
    line: int
    values: JsonObject  # by the names in `Rows.columns`


def format_of(path: Path, writing: bool = False) -> str:
    if found := (_FORMATS if writing else _READ_AS).get(path.suffix.lower()):
        return found
    if not (writing or path.suffix or path.exists()):
        raise UsageError(f"there is no folder {path}")
    doing = "Results are written to" if writing else "Rows are read from"
    folder = "" if writing else ", or from a folder of images and PDFs"
    raise UsageError(f"{path}: unknown kind of file. {doing} .csv, .tsv, .jsonl and .xlsx files{folder}")


class Rows:
    """Iterating reads the file, a row at a time, and raises `UsageError` at the first fault.

    The `wanted` columns must exist, in any letter case. Some faults show only at the end of the file, and
    only then are `columns` and `notes` complete, so read it all before spending anything.
    """

    workbook = Workbook

    def __init__(
        self,
        path: Path,
        wanted: Collection[str] = (),
        encoding: str = "utf-8",
        numeric: Collection[str] = (),
        paths: Collection[str] = (),
    ) -> None:
        """The cells of the columns in `paths` name files."""
        self.path = path
        self.format = "folder" if path.is_dir() else format_of(path)
        if self.format == "folder":
            paths = [*paths][:1] or ["file"]
        self._paths = paths
        self._files = row_files.RowFiles(path if self.format == "folder" else path.parent, paths, wanted)
        self.columns: dict[str, None] = {}  # in the file's order
        self.fields: dict[str, None] = {}  # of the rows' inputs. Only an export's are not its columns
        self.notes: list[str] = []  # choices that were made in reading it
        self.wanted = wanted
        self._encoding, self._numeric = encoding, numeric

    def __iter__(self) -> Iterator[Row]:
        self.columns, self.fields, self.notes, taken, uncaptured = {}, {}, [], 0, 0
        oddities, marks = Oddities(self.wanted), DecimalMarks(self.path, self._numeric)
        for row in {"jsonl": self._objects, "folder": self._folder}.get(self.format, self._table)():
            row.values.pop(row_files.FOUND, None)
            self.columns.update(dict.fromkeys(row.values))
            if is_export := exported.is_row(row.values):
                row = Row(row.line, exported.read(row.values, self.format, f"{self.path}:{row.line}"))
                if row.values[exported.MARK] == exported.MISSING:
                    uncaptured += 1
                    continue
                if not (row.values[exported.MARK] or row.values["input"]):  # a total, say
                    continue
                self.fields.update(dict.fromkeys(self.fields_of(row.values)))
            if max(len(self.columns), len(self.fields)) > MAX_COLUMNS:
                raise UsageError(f"{self.path}:{row.line}: there are more than {MAX_COLUMNS:,} columns")
            if not is_export:
                oddities.see(*row)
                marks.see(*row)
                row = Row(row.line, self._files.noted(row.values)) if self._paths else row
            taken += 1
            yield row
        if uncaptured and not taken:
            raise UsageError(f"{self.path}: no row has an input, since the calls were not captured")
        if uncaptured:
            self.notes.append(
                f"calls in {self.path} that were not captured, and are left out: {uncaptured:,}"
            )
        if not taken:
            below = " below its header" if self.columns else ""
            raise UsageError(f"{self.path}: the file has no rows{below}")
        self._require(list(self.fields | self.columns), None)
        if exported.MARK not in self.columns:
            self.fields = self.columns
        self.notes += [*oddities.notes(self.path), *marks.notes()]

    def start_of(self, values: JsonObject, definition: Definition) -> Start:
        """An exported row starts as its run did, and the workflow sees none of its other columns."""
        if exported.is_row(values):
            return exported.start_of(values, definition)
        return Start(self.input_of(values), files=[*self._files.files(values)])

    def fields_of(self, values: JsonObject) -> JsonObject:
        """The values that go into a row's input, as the file spells them."""
        return (
            as_fields(exported.input_of(values))
            if exported.is_row(values)
            else row_files.with_references(values)
        )

    def input_of(self, values: JsonObject) -> Json:
        """A row as its run's input, in which the wanted columns are spelt as the workflow spells them."""
        if exported.is_row(values):
            return exported.input_of(values)
        values = row_files.with_references(values)
        if not (absent := [name for name in self.wanted if name not in values]):
            return values
        columns = {name: spellings(name, values) for name in absent}
        given = {}
        for column, value in values.items():
            names = [name for name in absent if columns[name] == [column]]
            for name in [*names, column] if column in self.wanted or not names else names:
                given[name] = value
        return given

    def _require(self, columns: list[str], line: int | None) -> None:
        faults = []
        for name in self.wanted:
            found = spellings(name, columns)
            alike = [column for column in columns if column in found]
            if not alike:
                hint = suggest(name, columns, "columns")
                if exported.MARK in columns and [*self.fields] == ["input"]:
                    hint = "the inputs of this export are plain text, which a workflow reads as {{.input}}"
                faults.append(Fault(f"there is no column '{name}'", str(self.path), line, hint))
            elif len(alike) > 1 and line:
                message = f"{len(alike)} columns are named '{name}'"
                faults.append(Fault(message, str(self.path), line, "rename all but the one to be read"))
        if faults:
            raise UsageError("\n".join(map(str, faults)))

    def _folder(self) -> Iterator[Row]:
        (column,), others, line = self._paths, list[str](), 0
        self._require([column], None)
        for line, name in enumerate(row_files.in_folder(self.path, others), 1):
            yield Row(line, {column: name})
        if not line:
            raise UsageError(f"{self.path}: the folder has no image or PDF")
        if others:
            self.notes.append(
                f"files in {self.path} that are no image or PDF are left out: {listed(others, 5)}"
            )

    def _objects(self) -> Iterator[Row]:
        return (Row(*found) for found in records.objects(self.path, self._encoding) if found[1])

    def _table(self) -> Iterator[Row]:
        if not (found := self._best_sheet() if self.format == "xlsx" else self._best_dialect()):
            return
        header, read = found
        top, heads = header.tiers[-1].line, header.heads
        repeats = [*(tier.cells for tier in header.tiers), ["```"]]
        if exported.is_header(heads):
            heads = [*map(exported.column_named, heads)]
        else:
            self._require([head for head in heads if head], top)
        if header.titles:
            self.notes.append(f"line {top} of {self.path} is taken as the header; what is above is left out")
        names = _named(heads, header.used)
        self.columns = dict.fromkeys(names.values())
        firsts: dict[str, int] = {}  # the first line for each note
        for record in read():
            line, cells = record.line, record.cells
            present = filled(cells)
            if line <= top or not present or (len(names) > 1 and cells in repeats):
                continue
            if present[-1] >= len(heads) and self.format != "xlsx":
                raise UsageError(
                    f"{self.path}:{line}: the row has {present[-1] + 1} values, and the header on line {top} "
                    f"has {len(heads)}. Put quotes around a value that has the separator in it"
                )
            if record.merged:
                present = filled(cells := _spread(record, heads, top))
                refuse_long_row(self.path, line, cells)
            for note in sheet_notes(record, heads) if self.format == "xlsx" else ():
                firsts.setdefault(note, line)
            if not names.keys() >= set(present):
                names = _named(heads, {*names, *present})
            yield Row(line, {name: cells[at] if at < len(cells) else "" for at, name in names.items()})
        self.notes += (note.format(file=self.path, line=line) for note, line in firsts.items())

    def _best_sheet(self) -> tuple[Header, Callable[[], Iterator[Record]]] | None:
        book = self.workbook(self.path)
        headers = {
            name: header
            for name in book.sheets
            if (header := find_header(book.records(name), self.wanted, in_cells=True))
        }
        if not headers:
            return None
        name = max(headers, key=lambda name: (headers[name].fit[0], bool(headers[name].used)))
        if len(headers) > 1:
            self.notes.append(f"{self.path} has {len(headers)} sheets, of which only '{name}' is read")
        return headers[name], partial(book.records, name)

    def _best_dialect(self) -> tuple[Header, Callable[[], Iterator[Record]]] | None:
        read = partial(records.delimited, self.path, self._encoding)
        headers = {
            separator: header
            for separator in ("\t,;|" if self.format == "tsv" else ",;\t|")
            if (header := find_header(_without_sep_line(read(delimiter=separator)), self.wanted))
        }
        if not headers:
            return None
        separator = max(headers, key=lambda separator: headers[separator].fit)
        first, *heads = map(str, headers[separator].tiers[0].cells)
        if not heads and not self.wanted and any(header.used - {0} for header in headers.values()):
            self.notes.append(
                f"{self.path} is read as one column, '{first[:60]}'. If that is a title, delete it"
            )
        spaced = bool(heads) and all(head.startswith(" ") for head in heads)
        read = partial(read, delimiter=separator, skipinitialspace=spaced, strict=True)
        if separator == "\t":
            try:
                deque(read(), maxlen=0)
            except UsageError:  # many programs write tabs with no quoting, so a quote is only a character
                read = partial(read, quoting=csv.QUOTE_NONE)
        header = find_header(_without_sep_line(read()), self.wanted)
        return (header, read) if header else None


def _without_sep_line(found: Iterator[Record]) -> Iterator[Record]:
    """A first line such as `sep=;` is meant for Excel."""
    first = next(found, Record(1, []))
    return found if "".join(map(str, first.cells)).lower().startswith("sep=") else chain([first], found)


def _spread(record: Record, heads: list[str], top: int) -> list[Cell]:
    """A row's cells, with the value of a merged cell under every heading that it covers."""
    cells, headed = dict(enumerate(record.cells)), set(filled(heads))
    for merged in record.merged:
        if merged.top > top:
            columns = [at for at in merged.columns[: len(heads)] if at in headed] or merged.columns[:1]
            cells.update(dict.fromkeys(columns, merged.value))
    return [cells.get(at, "") for at in range(max(cells) + 1)]


def _named(heads: list[str], used: set[int]) -> dict[int, str]:
    """A unique name for each column that has a heading or a value."""
    names: dict[int, str] = {}
    unclaimed, taken = set(heads), set(heads)
    for at in sorted({*filled(heads), *used}):
        head = heads[at] if at < len(heads) else ""
        if head and head in unclaimed:
            unclaimed.remove(name := head)
        else:
            name = f"{head or 'column'}_{at + 1}"
            while name in taken:
                name += "_"
        taken.add(name)
        names[at] = name
    return names
