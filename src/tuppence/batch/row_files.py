"""The files of a batch's rows: those in a folder, or those that a column's cells name.

A row keeps its cells as they were written, for the results. What they name is noted beside them, so that a
row whose file has changed is a changed row.
"""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

from tuppence.files import references
from tuppence.files.facts import BadFile
from tuppence.files.file import File
from tuppence.json_types import Json, JsonObject
from tuppence.workflow.values import spellings

FOUND = "tuppence_files"  # by column: a reference or a list of them, or why the row must fail

# Those that cannot be read are rows too, and fail, so that no document goes missing in silence.
# What follows the last point in "Invoice 12.03.2031" or "No. 7" is no extension.
_DOCUMENT = re.compile(r"(\.(png|jpe?g|jfif|webp|gif|pdf|hei[cf]|avif|tiff?|bmp|\d*|.*\W.*))?", re.IGNORECASE)
_CLUTTER = re.compile(r"\.|~\$|(__MACOSX|thumbs\.db|desktop\.ini)$", re.IGNORECASE)


def in_folder(folder: Path, left_out: list[str]) -> Iterator[str]:
    """Its documents at any depth, in order of their names."""

    def refuse(error: OSError) -> None:
        raise BadFile(f"{error.filename} cannot be read: {error.strerror}")

    for top, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not _CLUTTER.match(name))
        for name in sorted(name for name in names if not _CLUTTER.match(name)):
            path = Path(top, name).relative_to(folder)
            if _DOCUMENT.fullmatch(path.suffix):
                yield path.as_posix()
            else:
                left_out.append(path.as_posix())


class RowFiles:
    def __init__(self, base: Path, columns: Collection[str], needed: Collection[str]) -> None:
        self._base, self._columns, self._needed = base.absolute(), columns, needed

    def noted(self, values: JsonObject) -> JsonObject:
        found: JsonObject = {}
        for name in self._columns:
            for column in spellings(name, values):
                try:
                    found[column] = self._read(values[column], column, name in self._needed)
                except BadFile as refusal:
                    found[column] = str(refusal)
        return {**values, FOUND: found}

    def files(self, values: JsonObject) -> Iterator[File]:
        """Raises if one of them cannot be used."""
        for column, found in _found(values).items():
            if isinstance(found, str):
                raise BadFile(found)
            cells = cell if isinstance(cell := values[column], list) else [cell]
            for named, file in zip(cells, found if isinstance(found, list) else [found], strict=True):
                if isinstance(named, str) and isinstance(file, dict):
                    yield File._checked_before(self._path(named), named, references.stated_facts(file))

    def _read(self, cell: Json, column: str, needed: bool) -> Json:
        if isinstance(cell, list):
            return [self._read(member, column, True) for member in cell]
        if references.is_reference(cell):
            return cell
        if cell is None or not str(cell).strip():
            if needed:
                raise BadFile(f"the column '{column}' names no file")
            return None
        if not isinstance(cell, str) or "\0" in cell:
            raise BadFile(f"the column '{column}' has {str(cell)[:60]!r}, which is not a path")
        if re.match(r"\W*\w{2,}://", cell):
            raise BadFile(f"the column '{column}' has an address, which is never fetched. Download the file")
        file = File(path := self._path(cell), cell.strip())
        return references.reference(file._facts, path.name)

    def _path(self, cell: str) -> Path:
        """As it is written, or else without what a spreadsheet, Windows or a Mac did to it."""
        tidied = os.path.expanduser(cell.strip().strip("\"'").replace("\\", "/"))
        forms = cell, tidied, unicodedata.normalize("NFC", tidied), unicodedata.normalize("NFD", tidied)
        paths = [self._base / form for form in forms]
        return next(filter(os.path.exists, paths), paths[1])


def cells_of(values: JsonObject) -> JsonObject:
    return {name: cell for name, cell in values.items() if name != FOUND} if FOUND in values else values


def with_references(values: JsonObject) -> JsonObject:
    return cells_of(values) | _found(values) if FOUND in values else values


def fault_of(values: JsonObject) -> str | None:
    return next((found for found in _found(values).values() if isinstance(found, str)), None)


def _found(values: JsonObject) -> JsonObject:
    return found if isinstance(found := values.get(FOUND), dict) else {}
