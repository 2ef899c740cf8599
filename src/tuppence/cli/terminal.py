"""Printing. Text from users and models passes `clean`, so it can never act as a terminal's commands."""

import json
import os
import re
import sys
import textwrap
import time
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tuppence.money import Money, dollars

if TYPE_CHECKING:
    from tuppence.store.spending.unsent import UnsentTotal
    from tuppence.store.spending.unsettled import Unsettled

_WIDTH = 100
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def clean(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, most: int) -> str:
    line = clean(" ".join(text[: most * 4].split()))
    return line if len(line) <= most and len(text) <= most * 4 else f"{line[: most - 3]}..."


def say(text: str = "") -> None:
    print(clean(text))


def paragraph(text: str, bullet: str = "") -> None:
    say(textwrap.TextWrapper(_WIDTH, bullet, " " * len(bullet), break_on_hyphens=False).fill(text))


def warn(text: str) -> None:
    print(clean(text), file=sys.stderr, flush=True)


def can_redraw() -> bool:
    """Whether progress on standard error can be drawn in place."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def say_json(document: object) -> None:
    text = json.dumps(document, ensure_ascii=False, indent=2)
    # JSON's own escapes keep the value exact, and keep these from a terminal.
    print(re.sub("[\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", lambda c: f"\\u{ord(c[0]):04x}", text))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[str] = ()) -> str:
    """Aligned columns; those named in `right` are aligned to the right."""
    lines = [list(header), *([clean(" ".join(cell.splitlines())) for cell in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, name: str, width: int) -> str:
        gap = " " * (width - _width(cell))
        return gap + cell if name in right else cell + gap

    return "\n".join("  ".join(map(padded, line, header, widths)).rstrip() for line in lines)


def seconds(duration: float) -> str:
    if duration < 60:
        return f"{duration:.2f}s" if duration < 1 else f"{duration:.1f}s"
    minutes, rest = divmod(round(duration), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def utc_time(at: float | None) -> str:
    return "never" if at is None else time.strftime("%Y-%m-%d %H:%M", time.gmtime(at))


def cost(amount: Money) -> str:
    """An amount, marked when it is not exact. An unknown price is never shown as zero."""
    if amount.partial:
        return "unpriced" if amount.unknown else f"{'~' * amount.rough}{dollars(amount.nano)} + unpriced"
    return f"~{dollars(amount.nano)}" if amount.estimated and amount.nano else dollars(amount.nano)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def say_held(unsettled: "Unsettled") -> None:
    if calls := unsettled.in_flight:
        say(
            f"\nNot counted yet: {cost(unsettled.money)} is held for {counted(len(calls), 'call')} in flight."
        )


def unsent_line(total: "UnsentTotal") -> str:
    said = f"The {total.answered_by} answered {counted(total.calls, 'call')}"
    if total.unpriced == total.calls:
        return f"{said}, whose cost is not known."
    return f"{said}, which saved {cost(total.money)}." if total.saved else f"{said}."
