"""Any table of a page as CSV. It is read from the page itself, so the two cannot differ.

A cell gives its text, unless it holds `<data>` or `<time>`. Each of those gives its exact value, in a column
of its own if it has a `data-part` or a `data-unit`. A cost also has a column for its `data-basis`.
"""

import csv
import io
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from tuppence.batch.formulas import is_formula
from tuppence.errors import UsageError

MAX_ROWS, MAX_COLUMNS = 10_000, 500
# A spreadsheet would make these numbers, and lose digits.
_ALTERED = re.compile(r"\s*(0\d+|\d{16,}|\d+[eE]\d+)\s*")


@dataclass
class _Cell:
    drawn: bool  # a title's: its column has only a picture
    words: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)  # by what follows the column's title

    def by_column(self) -> dict[str, str]:
        text = " ".join("".join(self.words).split())
        return self.values or ({} if text in ("", "–") else {"": _as_text(text)})


class _TableReader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[list[_Cell]] = []
        self._cell: _Cell | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append(cell := _Cell("drawn" in (dict(attrs).get("class") or "")))
            self._cell = cell
        elif self._cell and tag in ("data", "time"):
            given = {name: value or "" for name, value in attrs}
            part = f" {given['data-part']}" if "data-part" in given else ""
            unit = "UTC" if tag == "time" else given.get("data-unit")
            value = given["datetime" if tag == "time" else "value"]
            self._cell.values[part + (f" ({unit})" if unit else "")] = (
                _as_text(value) if "data-text" in given else value
            )
            if "data-basis" in given:
                self._cell.values[f"{part} basis"] = given["data-basis"]
        elif self._cell and tag in ("small", "div"):
            self._cell.words.append(" ")

    def handle_endtag(self, tag: str) -> None:
        if tag in ("td", "th"):
            self._cell = None

    def handle_data(self, data: str) -> None:
        if self._cell:
            self._cell.words.append(data)


def as_csv(page: str, name: str) -> tuple[str, str] | None:
    """The file's name and text, if a table has this `data-name`. The first mark tells Excel of UTF-8."""
    if not (found := re.search(f'<table data-name="{re.escape(name)}".*?</table>', page, re.S)):
        return None
    (reader := _TableReader()).feed(found[0])
    titles = [" ".join("".join(cell.words).split()) for cell in reader.rows[0]]
    rows = [[cell.by_column() for cell in row] for row in reader.rows[1:]]
    columns = [
        (at, ending)
        for at in range(len(titles))
        if not reader.rows[0][at].drawn
        for ending in dict.fromkeys(ending for row in rows for ending in row[at]) or [""]
    ]
    if len(columns) > MAX_COLUMNS:  # each attribute's name makes one, and clients choose those
        raise UsageError(f"this table has over {MAX_COLUMNS} columns. Search for fewer rows")
    writer = csv.writer(out := io.StringIO())
    writer.writerow(_as_text(titles[at] + ending) for at, ending in columns)
    writer.writerows([row[at].get(ending, "") for at, ending in columns] for row in rows)
    cut = f"-first-{MAX_ROWS}" if len(rows) >= MAX_ROWS else ""
    return f"tuppence-{name}{cut}.csv", f"\ufeff{out.getvalue()}"


def _as_text(text: str) -> str:
    return f"'{text}" if is_formula(text) or _ALTERED.fullmatch(text) else text
