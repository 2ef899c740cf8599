"""The geometry of charts; templates/charts.html draws it.

Positions are percentages, so that a chart fills any width while its text keeps its size.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tuppence.money import Money, dollars
from tuppence.server.dashboard.formats import date
from tuppence.store.spending.ledger import day_of

COLOURS = 6  # the classes c0 to c5; whatever comes after them is `other`
_LABELS = 5  # along the bottom, few enough for a phone


class Piece(NamedTuple):
    colour: str
    start: float
    size: float
    title: str


class Column(NamedTuple):
    left: float
    width: float
    label: str  # empty on most
    pieces: list[Piece]  # `start` is from the top


class Columns(NamedTuple):
    columns: list[Column]
    ticks: list[tuple[float, str]]
    legend: dict[str, str]  # names, each with its colour


def palette(names: Sequence[str]) -> dict[str, str]:
    """Colours for names, the most important first."""
    return {name: f"c{n}" if n < COLOURS else "other" for n, name in enumerate(names)}


def ticks(top: float) -> list[float]:
    """Round values from 0 that reach `top` in five steps at most."""
    unit = 10 ** math.floor(math.log10(top / 5))
    step = next(unit * n for n in (1, 2, 5, 10, 20) if unit * n * 5 >= top)
    return [step * n for n in range(math.ceil(top / step) + 1)]


def days(since: float, number: int) -> dict[str, str]:
    """The keys of a chart by day."""
    return {day_of(at): date(at) for at in (since + n * 86_400 for n in range(number))}


def stacked(
    keys: Mapping[str, str],
    values: Iterable[tuple[str, str, Money]],
    colours: Mapping[str, str],
) -> Columns | None:
    """A column for each of `keys`, which gives its label, from amounts by key and by name."""
    stacks = {key: defaultdict[str, Money](Money) for key in keys}
    for key, name, value in values:
        if key in stacks:
            stacks[key][colours.get(name, "other")] += value
    totals = {key: sum(stack.values(), Money()) for key, stack in stacks.items()}
    if not (highest := max(total.nano for total in totals.values())):
        return None
    marks = ticks(highest)
    named = {colour: "others" if colour == "other" else name for name, colour in colours.items()}
    slot, every = 100 / len(keys), math.ceil(len(keys) / _LABELS)
    columns = []
    for n, (key, stack) in enumerate(stacks.items()):
        top, pieces = 100.0, []
        for colour, value in sorted(stack.items()):
            top -= (size := 100 * value.nano / marks[-1])
            title = f"{keys[key]}: {value} of {totals[key]}, {named.get(colour, 'others')}"
            pieces.append(Piece(colour, top, size, title))
        label = keys[key] if (len(keys) - 1 - n) % every == 0 else ""
        columns.append(Column((n + 0.14) * slot, 0.72 * slot, label, pieces))
    used = {colour for stack in stacks.values() for colour in stack}
    return Columns(
        columns,
        [(100 - 100 * mark / marks[-1], dollars(round(mark))) for mark in marks],
        {name: colour for colour, name in named.items() if colour in used},
    )


def split(values: Mapping[str, int], colours: Mapping[str, str]) -> list[Piece]:
    """One bar, cut into shares. Each piece's title is its name."""
    whole, start, pieces = sum(values.values()), 0.0, []
    for name, value in sorted(values.items(), key=lambda item: -item[1]) if whole else ():
        pieces.append(Piece(colours.get(name, "other"), start, size := 100 * value / whole, name))
        start += size
    return pieces
