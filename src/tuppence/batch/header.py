"""Finding a table's header among its first records, and with it the separator."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from tuppence.batch import exported
from tuppence.batch.records import Record
from tuppence.workflow.values import plain

SAMPLE = 60  # records
MAX_TIERS = 3
_YEARS = range(1900, 2100)  # the only numbers that are likely to be headings


class Header(NamedTuple):
    tiers: Sequence[Record]  # one, unless a sheet has headings above its headings
    heads: list[str]
    titles: int  # how many records above it are not blank
    used: set[int]  # the columns with a value in the first rows
    fit: tuple[int, bool, bool, float, int]  # a score, to choose among the ways to read a file


def filled(cells: Sequence[object]) -> list[int]:
    return [index for index, cell in enumerate(cells) if not isinstance(cell, str) or cell.strip()]


def find_header(records: Iterable[Record], wanted: Collection[str], in_cells: bool = False) -> Header | None:
    """The first record with most of the wanted names, or else the first that is no title.

    `in_cells` says that the records come from a sheet, so no separator can have split them wrongly.
    """
    sample = list(islice((record for record in records if filled(record.cells)), SAMPLE))
    if not sample:
        return None
    names = set(map(plain, wanted))
    tiers = [_tiers_to(index, sample) for index in range(len(sample))]
    matches = [len(names.intersection(map(plain, _heads(rows, names)))) for rows in tiers]
    at = _below_titles(sample, in_cells)
    for index in range(at + 1, len(sample)):
        if matches[index] > matches[at] and _is_data(sample[index], sample[at], sample[at + 1 :]):
            matches[index] = 0
    if exported.is_header(sample[at].cells):  # in an export, the wanted names are inside the inputs
        matches = [0] * len(sample)
    if max(matches) > matches[at] or (matches[at] and max(matches) == matches[0]):
        at = matches.index(max(matches))
    while at + 1 < len(sample) and len(tiers[at + 1]) > len(tiers[at]):
        at += 1
    header, rows = sample[at], sample[at + 1 :]
    width = len(filled(header.cells))
    regular = sum(len(row.cells) == len(header.cells) for row in rows) / (len(rows) or 1)
    fit = matches[at], width > 1 and regular > 0.5, width > 1 and not at, regular, width
    used = {index for row in rows for index in filled(row.cells)}
    return Header(tiers[at], _heads(tiers[at], names), at + 1 - len(tiers[at]), used, fit)


def _tiers_to(index: int, sample: Sequence[Record]) -> Sequence[Record]:
    """The records that make up a header which ends at this one."""
    first = index
    while first and index - first + 1 < MAX_TIERS and _is_tier(*sample[first - 1 : first + 2]):
        first -= 1
    return sample[first : index + 1]


def _is_tier(upper: Record, lower: Record, below: Record | None = None) -> bool:
    """Whether the merged cells of `upper` show that `lower` holds more headings, and not data."""
    used = filled(lower.cells)
    if not upper.merged or any(
        type(lower.cells[at]) is not str and lower.cells[at] not in _YEARS for at in used
    ):
        return False
    if any(lower.line <= m.bottom < m.top + MAX_TIERS for m in upper.merged if m.value != ""):
        return True
    groups = [m.columns for m in upper.merged if m.value != "" and sum(at in m.columns for at in used) > 1]
    if not groups or len(filled(upper.cells)) == 1 or not below:
        return False
    gaps = set(filled(upper.cells)) - set(used)
    over_numbers = any(
        type(below.cells[at]) is not type(lower.cells[at]) for at in {*used} & {*filled(below.cells)}
    )
    only_grouped = all(any(at in group for group in groups) for at in used)
    return only_grouped and (over_numbers or bool(gaps.intersection(filled(below.cells))))


def _heads(tiers: Sequence[Record], wanted: set[str]) -> list[str]:
    """Each column's heading. `Sales` under `Q1` is `Q1 Sales` if that is wanted, or if `Sales` recurs."""
    if len(tiers) == 1:
        return [str(cell).strip() for cell in tiers[0].cells]
    stacks: list[list[str]] = []
    owns: list[list[str]] = []
    for at in range(max(len(tier.cells) for tier in tiers)):
        own = [text for tier in tiers for cell in tier.cells[at : at + 1] if (text := str(cell).strip())]
        spans = (m for tier in tiers for m in tier.merged if at in m.columns[1:] and m.top == tier.line)
        stacks.append([*(str(m.value).strip() for m in spans), *own] if own else [])
        owns.append(own)
    lowest = Counter(stack[-1] for stack in stacks if stack)
    heads = []
    for stack, own in zip(stacks, owns, strict=True):
        whole = " ".join(stack).strip()
        usual = own[-1] if own and lowest[own[-1]] == 1 else whole
        heads.append(next((name for name in (usual, whole, *own) if plain(name) in wanted), usual))
    return heads


def _is_data(record: Record, header: Record, rows: Sequence[Record]) -> bool:
    """Whether a record is data that happens to hold a wanted name, as `email` in a column of channels."""
    used = filled(record.cells)
    if not set(used) <= set(filled(header.cells)):
        return False
    others = [row.cells for row in rows if row.cells != record.cells]
    return any(
        re.fullmatch(r"[-+:./\d ]++", str(cell := record.cells[at]))
        or any(cells[at : at + 1] == [cell] for cells in others)
        for at in used
    )


def _below_titles(sample: Sequence[Record], in_cells: bool) -> int:
    """A title is narrower than the table. It is one cell, or has an empty line between it and the table."""
    extents = [filled(record.cells)[-1] + 1 for record in sample]
    usual = max(Counter(extents).items(), key=lambda counted: counted[::-1])[0]
    table = next(index for index, extent in enumerate(extents) if extent >= usual)
    gaps = [index for index in range(1, table + 1) if sample[index].line > sample[index - 1].line + 1]
    at = max(gaps, default=0)
    while at < table and _is_title(sample[at].cells, in_cells):
        at += 1
    return at


def _is_title(cells: Sequence[object], in_cells: bool) -> bool:
    # A single word is more likely the header of one column whose values contain commas.
    return len(filled(cells)) == 1 and (
        in_cells or len(cells) > 1 or not str(cells[0]).strip().isidentifier()
    )
