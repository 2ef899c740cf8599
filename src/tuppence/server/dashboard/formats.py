"""Figures, times and addresses as the pages write them."""

import json
import time
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple
from urllib.parse import quote, urlencode

from tuppence.evaluate import intervals
from tuppence.money import NANO, Money, Share, dollars, to_nano
from tuppence.store.texts import digest
from tuppence.workflow.values import to_text

SHOWN = 20_000  # characters of one text; the rest is a download


class Excerpt(NamedTuple):
    text: str
    left_out: int
    prose: bool


class Figure(str):
    """A number as it is shown, which keeps its exact value for a download."""

    exact = unit = ""

    @classmethod
    def of(cls, text: str, value: float, unit: str = "") -> "Figure":
        made = cls(text)
        made.exact, made.unit = f"{value:.6f}".rstrip("0").rstrip("."), unit
        return made


def url(path: str, id: str | None = None, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    path += f"/{quote(id, safe='', errors='replace')}" if id else ""
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def event_url(run_id: str, number: int) -> str:
    return f"{url('/runs', run_id)}/event?number={number}"


def review_url(run_id: str, request: str, workflow: str = "", last: str = "") -> str:
    return url(f"{url('/runs', run_id)}/review", request=request, workflow=workflow, last=last)


def gist(value: object) -> str:
    """The start of a value, for one line."""
    if isinstance(value, dict):
        return " · ".join(f"{name}: {gist(value[name])}" for name in list(value)[:8])[:200]
    return counted(len(value), "item") if isinstance(value, list) else excerpt(value, 200).text


def amount(money: Money | None) -> str:
    """It takes no bare number, so that a page cannot show a cost without its basis."""
    if not isinstance(money, Money | None):
        raise TypeError(f"{money!r} is not Money")
    return "–" if money is None else str(money)


def plain(nano: int) -> str:
    """Dollars as a field or a command takes them."""
    return dollars(nano)[1:].replace(",", "")


def exact(given: Money | int) -> str:
    """A cost or a limit in dollars, for a download. A cost that is not known is empty, and never 0."""
    money = given if isinstance(given, Money) else Money(given)
    return "" if money.unknown else f"{Decimal(money.nano) / NANO:f}"


def number(count: int) -> str:
    return Figure.of(f"{count:,}", count)


def duration(seconds: float | None) -> str:
    return "–" if seconds is None else Figure.of(_duration(seconds), seconds, "seconds")


def _duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def percent(share: Share | float | None) -> str:
    if isinstance(share, Share):
        return Figure.of("≈ " * share.estimated + _percent(abs(share.value)), share.value)
    return "–" if share is None else Figure.of(_percent(share), share)


def _percent(share: float) -> str:
    """A part is never rounded to nothing, or to the whole."""
    if 0 < share < 0.0995:
        return "<0.1%" if share < 0.001 else f"{share:.1%}"
    return ">99%" if 0.995 <= share < 1 else f"{share:,.0%}"


def tenths(share: float) -> str:
    """A percentage as the commands write a score."""
    return Figure.of(intervals.percent(share), share)


def share(part: float, whole: float) -> float:
    """Of counts and of budgets. Costs have `Money.share_of`."""
    return part / whole if whole else 0.0


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(at))


def date(at: float, form: str = "%d %b") -> str:
    return time.strftime(form, time.gmtime(at)).lstrip("0")


def ago(at: float) -> str:
    age = time.time() - at
    if not -60 < age < 86_400:
        return moment(at)[:16]
    return (
        "just now" if age < 60 else f"{age // 60:.0f} min ago" if age < 3600 else f"{age // 3600:.0f} h ago"
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def excerpt(value: object, limit: int = SHOWN) -> Excerpt:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    return Excerpt(text[:limit], max(0, len(text) - limit), isinstance(value, str))


def brief(value: object, limit: int = 160) -> str:
    return text if len(text := to_text(value)) <= limit else f"{text[:limit]}…"


_OF_MONEY = (amount, dollars, exact, percent, plain, share, tenths, to_nano)
_OTHERS = (ago, brief, counted, date, digest, duration, event_url, excerpt, moment, number, to_text)
_OF_REVIEWS = (gist, review_url)
FILTERS: dict[str, Callable[..., object]] = {f.__name__: f for f in (*_OF_MONEY, *_OF_REVIEWS, *_OTHERS)}
