"""What `costs` and `reprice` share: choosing recorded calls, and stating their totals."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tuppence.cli import options as o
from tuppence.cli.terminal import counted, one_line, say, warn
from tuppence.errors import UsageError
from tuppence.money import Share
from tuppence.times import parse_moment

if TYPE_CHECKING:
    from tuppence.store.spending.spend import Selection, Total
    from tuppence.workflow.definition import Definition

Since = Annotated[str | None, Option(metavar="WHEN", help="From an age such as 7d, or a UTC date.")]
Until = Annotated[str | None, Option(metavar="WHEN", help="Up to an age, or to the end of a UTC date.")]
OneRun = Annotated[
    str | None,
    Option("--run", metavar="RUN", callback=o.typed_if_given, help="Only this run's, or this trace's."),
]

ROWS_SHOWN = 100


def selection(since: str | None, until: str | None, workflow: str | None, run: str | None) -> "Selection":
    from tuppence.store.spending.spend import Selection

    start, end = _moment("--since", since, False), _moment("--until", until, True)
    if start is not None and end is not None and start >= end:
        raise UsageError(f"the period is empty: --since {since} is not before --until {until}")
    return Selection(start, end, workflow, run)


def _moment(flag: str, text: str | None, end_of_day: bool) -> float | None:
    if text is None:
        return None
    if (moment := parse_moment(text, end_of_day=end_of_day)) is None:
        raise UsageError(
            f"{flag} takes an age such as 12h or 7d, or a UTC date such as 2026-01-31, not {text[:40]!r}"
        )
    return moment


def configuration(files: list[Path] | None) -> "tuple[Definition | None, dict[str, str]]":
    if not files:
        return None, {}
    from tuppence.workflow.loading.configuration import read_configuration

    return read_configuration(files)


def say_nothing(selection: "Selection") -> None:
    filtered = any(part is not None for part in selection)
    warn("No calls match." if filtered else "No calls yet. Start with: tuppence init research")


def share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0


def percent(share: float) -> str:
    """A part is never rounded to nothing, or to the whole."""
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:,.0%}"


def in_percent(part: Share | None) -> str:
    return "" if part is None else "~" * part.estimated + percent(abs(part.value))


def name_of(group: "Total") -> str:
    return "(none)" if group.key is None else one_line(group.key, 80) or '""'


def print_caveats(whole: "Total", rows: int, causes: list[str]) -> None:
    if rows > ROWS_SHOWN:
        say(f"\nThe table has {ROWS_SHOWN} of {rows:,} rows. The total and --json cover them all.")
    for caveat in caveats(whole, causes):
        say(f"\n{caveat}")


def caveats(whole: "Total", causes: list[str]) -> Iterator[str]:
    if causes:
        yield f"The total is partial: {'; '.join(causes)}."
    if whole.estimated:
        yield f"The total is estimated (~): the usage of {counted(whole.estimated, 'call')} never arrived."
