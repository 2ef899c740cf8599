"""The records of a text file, one at a time, with the line that each starts on."""

import csv
import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from tuppence.errors import UsageError
from tuppence.json_types import Json, JsonObject
from tuppence.workflow.values import MAX_TEXT

MAX_NESTING = 100

_FENCE = re.compile(r"```\w*")  # around text that was copied from a chat or a README
_DOS_END = "\x1a"  # some old programs end a file with it
_BETWEEN = re.compile(r"[\[,]\s*")  # before a value of an array
_AS_JSON = "Write one JSON object a line, or one array of objects"

Cell = str | float


class MergedCell(NamedTuple):
    """A cell of a sheet that covers several rows or columns."""

    value: Cell
    top: int
    bottom: int
    columns: range


class Record(NamedTuple):
    line: int
    cells: Sequence[Cell]  # a merged cell's value is only at its top left
    merged: Sequence[MergedCell] = ()  # those that cover a part of it
    hidden: bool = False


class DateText(str):
    """A workbook's date or time, as ISO 8601 text."""


class Formula(str):
    """The text of a workbook's formula that was saved with no result."""


class UncalculatedFormula(int):
    """A formula's result of 0 in a workbook that asks to be calculated anew. Some programs save only that."""


def lines(path: Path, encoding: str | None) -> Iterator[str]:
    """The lines of a text file. An `encoding` of None means UTF-8, in a command with no --encoding."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8", errors="surrogateescape", newline="") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_TEXT + 1), ""), 1):
                if len(line) > MAX_TEXT:
                    raise UsageError(f"{path}:{number}: the line has more than {MAX_TEXT:,} characters")
                if re.search("[\udc80-\udcff]", line) or (number == 1 and "\0" in line):
                    _not_text(f"{path}:{number}", encoding)
                yield "" if line == _DOS_END else line.removeprefix("\ufeff")
    except UnicodeError:
        _not_text(str(path), encoding)
    except LookupError:
        raise UsageError(f"there is no encoding {encoding}. Try utf-8, cp1252 or utf-16") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UsageError(f"{path}: not a gzip file, or a damaged one") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot read the file: {error.strerror}") from None


def _not_text(place: str, encoding: str | None) -> NoReturn:
    otherwise = (
        "name its encoding, such as --encoding cp1252 (Excel's CSV) or --encoding utf-16 (its Unicode text)"
        if encoding
        else "end its name in .gz if it is gzipped"
    )
    raise UsageError(
        f"{place}: this is not {(encoding or 'utf-8').upper()} text. Save the file as UTF-8, or {otherwise}"
    ) from None


def delimited(path: Path, encoding: str, **dialect: Any) -> Iterator[Record]:
    csv.field_size_limit(max(MAX_TEXT, csv.field_size_limit()))
    reader, line = csv.reader(lines(path, encoding), **dialect), 1
    try:
        for cells in reader:
            yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise UsageError(
            f"{path}:{line}: a quoted value that starts here does not end where its cell does. "
            'Put quotes around the whole value, and write a quote inside it as ""'
        ) from None


def objects(path: Path, encoding: str | None) -> Iterator[tuple[int, JsonObject]]:
    """The objects in a file of JSON Lines or of one JSON array, each with its line."""
    for number, value in _values(path, lines(path, encoding)):
        if not isinstance(value, dict):
            raise UsageError(f"{path}:{number}: not a JSON object. {_AS_JSON}")
        if _too_deep(value):
            raise UsageError(f"{path}:{number}: the JSON is nested more than {MAX_NESTING} deep")
        yield number, value


def _values(path: Path, found: Iterator[str]) -> Iterator[tuple[int, Json]]:
    decoder = json.JSONDecoder(parse_constant=lambda _: None, parse_float=_finite)
    texts = ("\n" if _FENCE.fullmatch(line.strip()) else line.rstrip() + "\n" for line in found)
    first = True
    for number, text in enumerate(texts, 1):
        if text.isspace():
            continue
        try:
            if first and re.fullmatch(r"\s*\[\s*([{\]].*)?", text, re.DOTALL):
                yield from _members(decoder, _joined(path, chain([text], texts)), number)
            else:
                yield number, decoder.decode(text.strip())
        except json.JSONDecodeError as error:
            place = f"{path}:{number + error.lineno - 1}"
            raise UsageError(f"{place}: not JSON ({error.msg}: column {error.colno}). {_AS_JSON}") from None
        except RecursionError:
            raise UsageError(f"{path}:{number}: the JSON is nested more than {MAX_NESTING} deep") from None
        except ValueError as error:
            raise UsageError(f"{path}:{number}: {error}") from None
        first = False


def _joined(path: Path, texts: Iterator[str]) -> str:
    whole = io.StringIO()
    for text in texts:
        whole.write(text)
        if whole.tell() > MAX_TEXT:
            raise UsageError(
                f"{path}: a JSON array has at most {MAX_TEXT:,} characters. Write one JSON object a line"
            )
    return whole.getvalue()


def _members(decoder: json.JSONDecoder, array: str, line: int) -> Iterator[tuple[int, Json]]:
    """An array's values. It is decoded once to find faults, and again by value to find their lines."""
    start, end = 0, 0
    for _ in range(len(decoder.decode(array))):
        before, start = start, next(_BETWEEN.finditer(array, end)).end()
        line += array.count("\n", before, start)
        value, end = decoder.raw_decode(array, start)
        yield line, value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is too large a number")
    return number


def _too_deep(value: JsonObject) -> bool:
    level: list[JsonObject | list[Json]] = [value]
    for _ in range(MAX_NESTING):
        inner = (member for of in level for member in (of.values() if isinstance(of, dict) else of))
        if not (level := [member for member in inner if isinstance(member, dict | list)]):
            return False
    return True
