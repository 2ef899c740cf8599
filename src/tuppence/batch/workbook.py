"""The cells of an xlsx workbook, a row at a time.

The XML is read here because openpyxl's reader refuses a whole file over one odd colour or font, knows no
strict workbook, gives no merged ranges as it streams, and drops the escape from a literal `_x000D_`.
"""

import contextlib
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, XMLPullParser
from xml.parsers import expat

from tuppence.batch.cells import CellReader, text_of
from tuppence.batch.records import Cell, MergedCell, Record
from tuppence.errors import UsageError
from tuppence.workflow.values import MAX_TEXT

MAX_WORKBOOK_BYTES = 1_000_000_000  # unpacked
MAX_ROW_BYTES, MAX_ROW_ELEMENTS = 64_000_000, 1_000_000  # of XML, in one row or one text

_CHUNK = 16_384  # bytes
_LAST_ROW = 2**31  # far beyond Excel's, which some programs ignore
_MOST_MERGED = 50_000  # cells of one row, which only ranges that overlap can reach
_Range = tuple[int, int, int, int]  # the first row and column, and the last. Columns count from 0
_TRUE = ("1", "true")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ParseError,
    expat.ExpatError,
    LookupError,
    ValueError,
    OverflowError,
    RuntimeError,
)


class Workbook:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._merges: dict[str, list[_Range]] = {}
        self._parts: dict[str, str] = {}
        with self._opened() as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise UsageError(
                    f"{path}: it unpacks to more than {MAX_WORKBOOK_BYTES:,} bytes. Save it as CSV"
                )
            # Names of parts have no letter case, and some programs write them with backslashes.
            self._parts = {name.replace("\\", "/").lstrip("/").lower(): name for name in archive.namelist()}
        main = dict(self._links("").values()).get("officeDocument", "xl/workbook.xml")
        links = self._links(main)
        self.sheets: dict[str, str] = {}  # the part of each visible one, by its name
        for sheet in self._elements(main, "sheet"):
            id = next((value for name, value in sheet.items() if name.endswith("}id")), "")
            kind, part = links.get(id, ("", ""))
            if kind == "worksheet" and sheet.get("state", "visible") == "visible":
                self.sheets[sheet.get("name", "")] = part
        parts = {"sharedStrings": "xl/sharedstrings.xml", "styles": "xl/styles.xml"} | dict(links.values())
        self._cells = CellReader(
            [*map(text_of, self._elements(parts["sharedStrings"], "si", optional=True))],
            list(self._elements(parts["styles"], "numFmts", optional=True)),
            list(self._elements(parts["styles"], "cellXfs", optional=True)),
            any(found.get("date1904") in _TRUE for found in self._elements(main, "workbookPr")),
            any(found.get("fullCalcOnLoad") in _TRUE for found in self._elements(main, "calcPr")),
        )

    def records(self, sheet: str) -> Iterator[Record]:
        """The rows that the sheet has. The size that it states is often wrong, and is not read."""
        part, line = self.sheets[sheet], 0
        with self._reading():
            if part not in self._merges:  # they are listed after the rows
                ranges = (_range(found.get("ref", "")) for found in self._elements(part, "mergeCell"))
                self._merges[part] = sorted(filter(None, ranges), reverse=True)
            coming, current = list(self._merges[part]), list[MergedCell]()
            for row in self._elements(part, "row"):
                line = int(float(row.get("r") or line + 1))
                if not 0 <= line <= _LAST_ROW:
                    raise ValueError(f"{line} is not a row")
                cells = self._row(row)
                while coming and coming[-1][0] <= line:
                    top, left, bottom, right = coming.pop()
                    value = cells.get(left, "") if top == line else ""
                    current.append(MergedCell(value, top, bottom, range(left, right + 1)))
                current = [merged for merged in current if merged.bottom >= line]
                if sum(len(merged.columns) or 1 for merged in current) > _MOST_MERGED:
                    raise UsageError(f"{self._path}:{line}: merged cells overlap here. Unmerge them")
                width = max(cells, default=0) + 1
                for merged in current:  # what a merged cell hides is not shown, and so is not read
                    for at in merged.columns[merged.top == line : width]:
                        cells.pop(at, None)
                values = [cells.get(at, "") for at in range(max(cells, default=-1) + 1)]
                refuse_long_row(self._path, line, values)
                yield Record(line, values, tuple(current), row.get("hidden") in _TRUE)

    def _row(self, row: Element) -> dict[int, Cell]:
        cells, at = {}, -1
        for cell in row.iterfind("c"):
            at = _place(ref)[1] if (ref := cell.get("r")) else at + 1
            if (value := self._cells.value(cell)) != "":
                cells[at] = value
        return cells

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the name of each part that this one refers to, by its id."""
        folder, name = posixpath.split(part)
        links = {}
        for link in self._elements(posixpath.join(folder, "_rels", f"{name}.rels"), "Relationship", not part):
            target = posixpath.join("/", folder, unquote(link.get("Target", "")).replace("\\", "/"))
            kind = link.get("Type", "").rpartition("/")[2]
            links[link.get("Id", "")] = kind, posixpath.normpath(target).lstrip("/").lower()
        return links

    def _elements(self, part: str, tag: str, optional: bool = False) -> Iterator[Element]:
        if part in self._parts or not optional:
            with self._opened() as archive, archive.open(self._parts[part]) as file:
                yield from _streamed(file, tag)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        with self._reading(), zipfile.ZipFile(self._path) as archive:
            yield archive

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except _TooLarge:
            raise UsageError(
                f"{self._path}: a row or a text takes more than {MAX_ROW_BYTES:,} bytes or "
                f"{MAX_ROW_ELEMENTS:,} elements of XML"
            ) from None
        except OSError as error:
            raise UsageError(f"{self._path}: cannot read the file: {error.strerror}") from None
        except _DAMAGE as error:
            raise UsageError(
                f"{self._path}: not an xlsx workbook, or one that is damaged or has a password. Save it anew"
            ) from error


def refuse_long_row(path: Path, line: int, cells: Sequence[Cell]) -> None:
    """A small workbook can show one long text in any number of cells."""
    if sum(len(cell) for cell in cells if isinstance(cell, str)) > MAX_TEXT:
        raise UsageError(f"{path}:{line}: the row has more than {MAX_TEXT:,} characters")


class _TooLarge(Exception):
    """More of the XML would have to be in memory at once than any row needs."""


def _streamed(file: IO[bytes], tag: str) -> Iterator[Element]:
    """The elements of a name, with no namespaces in them. Nothing else stays in memory."""
    parser: Any = XMLPullParser(("start", "end"))
    prolog = expat.ParserCreate()
    prolog.StartDoctypeDeclHandler = _refuse_doctype
    open: list[Element] = []
    inside = held_elements = held_bytes = 0
    started = False
    while chunk := file.read(_CHUNK):
        if not (started := started or bool(open)):
            prolog.Parse(chunk)
        parser.feed(chunk)
        held_bytes += len(chunk)
        for event, element in parser.read_events():
            if event == "start":
                element.tag = element.tag.rpartition("}")[2]
                open.append(element)
                inside += element.tag == tag
                held_elements += 1
                continue
            open.pop()
            if element.tag == tag:
                inside -= 1
                yield element
            if open and not inside:
                open[-1].remove(element)
                held_elements, held_bytes = len(open), 0
        if held_elements > MAX_ROW_ELEMENTS or held_bytes > MAX_ROW_BYTES:
            raise _TooLarge
    parser.close()


def _refuse_doctype(*_: object) -> None:
    raise ValueError("a workbook has no DOCTYPE, whose entities could expand beyond every limit")


def _place(ref: str) -> tuple[int, int]:
    """The row and the column of a cell such as B7."""
    if not (found := re.fullmatch(r"\$?([A-Z]{1,3})\$?(\d+)", ref.upper())):
        raise ValueError(f"{ref} is not a cell")
    return int(found[2]), sum(26**at * (ord(letter) - 64) for at, letter in enumerate(found[1][::-1])) - 1


def _range(ref: str) -> _Range | None:
    """None unless it runs from one cell to another. The cells' own values can be read all the same."""
    try:
        first, last = ref.split(":")
        return *_place(first), *_place(last)
    except ValueError:
        return None
