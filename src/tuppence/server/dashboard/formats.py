"""Figures, times and addresses as the pages write them."""

import json
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote, urlencode

from tuppence.money import Money, Share, dollars
from tuppence.store.texts import digest

SHOWN = 20_000  # characters of one text; the rest is a download


class Excerpt(NamedTuple):
    text: str
    left_out: int
    prose: bool


def url(path: str, id: str | None = None, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    path += f"/{quote(id, safe='', errors='replace')}" if id else ""
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def event_url(run_id: str, number: int) -> str:
    return f"{url('/runs', run_id)}/event?number={number}"


def amount(money: Money | None) -> str:
    """It takes no bare number, so that a page cannot show a cost without its basis."""
    if not isinstance(money, Money | None):
        raise TypeError(f"{money!r} is not Money")
    return "–" if money is None else str(money)


def plain(nano: int) -> str:
    """Dollars as a field or a command takes them."""
    return dollars(nano)[1:].replace(",", "")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def percent(share: Share | float | None) -> str:
    """A part is never rounded to nothing, or to the whole."""
    if isinstance(share, Share):
        return "≈ " * share.estimated + percent(abs(share.value))
    if share is None:
        return "–"
    if 0 < share < 0.0995:
        return "<0.1%" if share < 0.001 else f"{share:.1%}"
    return ">99%" if 0.995 <= share < 1 else f"{share:,.0%}"


def share(part: float, whole: float) -> float:
    """Of counts and of budgets. Costs have `Money.share_of`."""
    return part / whole if whole else 0.0


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(at))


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


FILTERS: dict[str, Callable[..., object]] = {
    **{
        f.__name__: f
        for f in (
            ago,
            amount,
            counted,
            digest,
            dollars,
            duration,
            event_url,
            excerpt,
            moment,
            percent,
            plain,
            share,
        )
    },
    "number": "{:,}".format,
}
