"""Rows that may not be what the user means to pay for: totals, units, and those with nothing to read."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from tuppence.batch.header import filled
from tuppence.batch.records import Formula, Record, UncalculatedFormula
from tuppence.json_types import Json, JsonObject
from tuppence.workflow.templates.numbers import readings
from tuppence.workflow.values import listed, plain, spellings, to_text

_SHOWN = 5  # lines in a note
_TOTAL = (
    "(?:grand |sub[- ]?|sous-)?total(?:s|e|es|t| général| general| geral)?|totaal|sum|summa|suma|razem|celkem"
    "|(?:gesamt|zwischen|end)?summe|(?:ins)?gesamt|gesamtergebnis|toplam|итого|всего|[合总總小][计計]|합계"
)
_IS_TOTAL = re.compile(rf"\W*(?:{_TOTAL})\W*(?:\(.*\)\W*)?")
_HAS_TOTAL = re.compile(rf"\b(?:{_TOTAL})\b")
_UNIT = re.compile(
    r"\(\D+\)|\[.+\]|(?:in )?(?:[%$€£¥]|°[cf]?|usd|eur|gbp|chf|[kmµ]?g|[kcm]?m[²³23]?|m?[ls]|lbs?|oz|ft|min|h"
    r"|hours|days|years|[km]?wh?|pcs|units?|text|string|number|integer|date)(?:/\w+)?"
)
_NO_VALUE = re.compile(r"\W*|#?n/?a|n\.a\.|nan|none|null|unknown|tb[acd]|pending|missing|#.*")


class Oddities:
    """Is shown every row in order, and then has `notes`. It keeps two rows, and a sum for each column."""

    def __init__(self, wanted: Collection[str]) -> None:
        self._wanted = wanted
        self._count = 0
        self._first: tuple[int, JsonObject] = 0, {}
        self._last: tuple[int, JsonObject] = 0, {}
        self._sums = defaultdict[str, float](float)
        self._numbers, self._texts = Counter[str](), Counter[str]()  # cells of each column
        self._totals: list[int] = []
        self._blanks: list[int] = []

    def see(self, line: int, values: JsonObject) -> None:
        self._count += 1
        self._first, self._last = (line, values) if self._count == 1 else self._first, (line, values)
        texts = []
        for column, value in values.items():
            if (number := _number(value)) is not None:
                self._sums[column] += number
                self._numbers[column] += 1
            elif _is_filled(value):
                self._texts[column] += 1
                texts.append(value)
        if (
            len(values) > 1
            and len(labels := set(map(_label, texts))) == 1
            and _IS_TOTAL.fullmatch(min(labels))
        ):
            self._totals.append(line)
        read = (values[column] for name in self._wanted for column in spellings(name, values))
        if self._wanted and not any(map(_is_filled, read)):
            self._blanks.append(line)

    def notes(self, file: object) -> Iterator[str]:
        totals = sorted({*self._totals, *([self._last[0]] if self._ends_in_sums() else [])})
        units = [self._first[0]] if self._starts_with_units() else []
        for lines, kind in ((units, "units"), (totals, "totals")):
            if len(lines) == 1:
                yield f"line {lines[0]} of {file} looks like a row of {kind}. It runs unless you delete it"
            elif lines:
                yield (
                    f"lines {listed(lines, _SHOWN)} of {file} look like rows of {kind}. They run unless "
                    "you delete them"
                )
        if blanks := sorted(set(self._blanks) - {*totals, *units}):
            yield (
                f"rows of {file} with nothing in {listed(self._wanted)}: {len(blanks):,}, the first on line "
                f"{blanks[0]}. They count as rows all the same"
            )

    def _ends_in_sums(self) -> bool:
        """Whether a number in the last row is the sum of those above it, and that seems no accident."""
        values = self._last[1]
        marked = any(
            _HAS_TOTAL.search(_label(value))
            or (not _is_filled(value) and self._numbers[column] + self._texts[column] == self._count - 1)
            for column, value in values.items()
        )
        return any(
            (number := _number(value))
            and math.isclose(2 * number, self._sums[column], abs_tol=0.01)
            and (self._numbers[column] > 2 if marked else self._numbers[column] > 3 and abs(number) > 20)
            for column, value in values.items()
        )

    def _starts_with_units(self) -> bool:
        """Whether the first row has only units, or only words above columns that are otherwise numbers."""
        cells = {column: value for column, value in self._first[1].items() if _is_filled(value)}
        if any(_number(value) is not None for value in cells.values()):
            return False
        labels = {column: _label(value) for column, value in cells.items()}
        units = {column for column, label in labels.items() if _UNIT.fullmatch(label)}
        units -= {column for column, value in cells.items() if value in ("S", "M", "L")}  # sizes
        words = {column for column, label in labels.items() if not _NO_VALUE.fullmatch(label)} | units
        numeric = {column for column in words if self._texts[column] == 1 and self._numbers[column]}
        if len(units & numeric) > 1 or (units & numeric and len(words - units) <= 1):
            return True
        return bool(numeric) and words == numeric and len(self._first[1]) > 1


def sheet_notes(record: Record, heads: Sequence[str]) -> Iterator[str]:
    """What is odd about a row of a sheet. Each note has places for `file` and `line`."""
    if record.hidden:
        yield "{file} has hidden rows, first row {line}. They run like the others"
    columns = filled(heads) if record.merged else []
    if columns[1:] and any(columns[0] in one.columns and columns[-1] in one.columns for one in record.merged):
        yield "{file} has rows of one cell across the table, first row {line}. They run like the others"
    kinds = set(map(type, record.cells))
    if Formula in kinds:
        yield (
            "{file} has formulas with no saved result, first in row {line}. They are read as text; to get "
            "their values, save the file from a spreadsheet program"
        )
    if UncalculatedFormula in kinds:
        yield (
            "{file} has formulas that are read as 0 but may never have been calculated, first in row {line}. "
            "To be sure of their values, save the file from a spreadsheet program"
        )


def _is_filled(value: Json) -> bool:
    return bool(value.strip()) if isinstance(value, str) else value is not None


def _label(value: Json) -> str:
    return plain(to_text(value)[:80])


def _number(value: Json) -> float | None:
    if isinstance(value, str):
        return next(map(float, readings(value)), None)
    return value if isinstance(value, int | float) and abs(value) < 1e300 else None
