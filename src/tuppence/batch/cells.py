"""The value of a workbook's cell, and the escapes that its text is stored with."""

import contextlib
import datetime
import math
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from tuppence.batch.records import Cell, DateText, Formula, UncalculatedFormula

_NOT_XML = "\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff"
_TO_ESCAPE = re.compile(f"[{_NOT_XML}]|_(?=x[0-9A-Fa-f]{{4}}[_{_NOT_XML}])")
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
# Formats that a workbook names by number alone. These are the dates of East Asia and Thailand.
_LOCAL_DATES = dict.fromkeys((*range(27, 37), *range(50, 59), *range(71, 79), 81), "yyyy-mm-dd")
_CODE = re.compile(r"(?!0(?: 000)+$)0[0 -]*0")  # the format of a postcode or the like, and not of thousands


def escaped(text: str) -> str:
    """Text as a workbook stores it: `_x000D_` is a carriage return, unless its own `_` is escaped."""
    return _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _unescaped(text: str) -> str:
    text, count = _ESCAPE.subn(lambda found: chr(int(found[1], 16)), text)
    # An emoji is escaped as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if count else text


def text_of(string: Element) -> str:
    """A string's text, from all its runs of formatting and without its guide to pronunciation."""
    return "".join(_unescaped(piece.text or "") for piece in (*string.iterfind("t"), *string.iterfind("r/t")))


class CellReader:
    def __init__(
        self,
        texts: Sequence[str],
        formats: list[Element],
        styles: list[Element],
        from_1904: bool,
        stale: bool,
    ) -> None:
        from openpyxl.styles import numbers
        from openpyxl.utils import datetime as dates

        known = {str(id): code for id, code in (numbers.BUILTIN_FORMATS | _LOCAL_DATES).items()}
        known |= {one.get("numFmtId", ""): one.get("formatCode", "") for of in formats for one in of}
        codes = [known.get(style.get("numFmtId", ""), "") for of in styles for style in of]
        by_style = {str(style): code for style, code in enumerate(codes)}
        self._texts, self._dates, self._stale = texts, dates, stale
        self._epoch = dates.MAC_EPOCH if from_1904 else dates.WINDOWS_EPOCH
        self._is_date = {style for style, code in by_style.items() if numbers.is_date_format(code)}
        self._is_duration = {style for style, code in by_style.items() if numbers.is_timedelta_format(code)}
        masks = {style: re.sub(r'[\\"]', "", code) for style, code in by_style.items()}
        self._masks = {style: mask for style, mask in masks.items() if _CODE.fullmatch(mask)}

    def value(self, cell: Element) -> Cell:
        kind, saved = cell.get("t", "n"), cell.findtext("v")
        if (inline := cell.find("is")) is not None and (kind == "inlineStr" or not saved):
            return text_of(inline)
        if not saved:
            formula = cell.findtext("f")
            return Formula(f"={formula}") if formula is not None and kind == "n" else ""
        if kind == "s":
            if (index := int(saved)) < 0:
                raise IndexError(index)
            return self._texts[index]
        if kind == "b":
            return saved.strip().lower() not in ("0", "false")
        if self._stale and saved == "0" and kind == "n" and cell.find("f") is not None:
            return UncalculatedFormula()
        with contextlib.suppress(OverflowError, ValueError):  # some programs store text as a number or a date
            if kind == "d":
                return _moment(self._dates.from_ISO8601(saved))
            if kind == "n":
                return self._number(saved, cell.get("s", "0"))
        return _unescaped(saved)

    def _number(self, saved: str, style: str) -> Cell:
        number = int(saved) if saved.strip().lstrip("+-").isdecimal() else float(saved)
        if isinstance(number, float) and not math.isfinite(number):
            return saved
        if style in self._is_date:
            with contextlib.suppress(OverflowError, ValueError):  # no date is so far off, so it is a number
                return _moment(self._dates.from_excel(number, self._epoch, style in self._is_duration))
        if (mask := self._masks.get(style)) and number == int(number) and (number >= 0 or mask.isdigit()):
            digits = str(int(number)).zfill(places := mask.count("0"))
            extra = len(digits) - places
            return digits[:extra] + mask.replace("0", "{}").format(*digits[extra:])
        return number


def _moment(value: object) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return DateText(value.isoformat().removesuffix("T00:00:00"))
    return str(value)  # a duration
