"""Finding the runs that a row has had, however the file and the workflow have changed since.

A run and those that took replies from it are a family, and each row claims its own. A row is known by all its
values, else by the columns that have stayed, the columns that are read, single values, or its place. The
surest evidence goes first, so that a new row cannot take the family of one that has only moved. A wrong match
gives no wrong answer, because a reply is reused only for the very request that it answered.
The results of functions and tools are another matter: see `register.worth_reusing`.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial

from tuppence.batch.rows import Rows
from tuppence.batch.spool import Spool
from tuppence.files import references
from tuppence.json_types import JsonObject
from tuppence.store.history import batches
from tuppence.store.scratch.row_matching import RowMatcher
from tuppence.store.scratch.spool import RowEntry
from tuppence.store.store import Store
from tuppence.store.texts import digest
from tuppence.workflow.values import as_fields, plain, to_text

_AT_ONCE = 100  # runs read in one transaction


async def match(
    matcher: RowMatcher,
    store: Store,
    batch: str,
    spool: Spool,
    rows: Rows,
    run_of: Callable[[RowEntry], str],
) -> None:
    """Fill `matcher` with the batch's runs, and give each row its own. `run_of` names today's run."""
    after = batch
    while found := await store.read(partial(batches.past_runs, batch=batch, after=after, most=_AT_ONCE)):
        matcher.add(run._replace(input=as_fields(run.input)) for run in found)
        after = found[-1].id
    matcher.link()
    numbers = range(1, spool.count + 1)

    def fields(number: int) -> JsonObject:
        return rows.fields_of(spool.values(number))

    def unmatched() -> Iterator[tuple[int, JsonObject]]:
        return ((number, fields(number)) for number in numbers if not matcher.has_claimed(number))

    def by_cells(columns: set[str]) -> None:
        """Pair by single values, among the rows and runs that agree in these columns."""
        free = matcher.inputs(claimed=False)
        matcher.index((family, cell) for family, input in free for cell in _cells(input, columns))
        matcher.claim_by_overlap(
            (number, cell) for number, values in unmatched() for cell in _cells(values, columns)
        )

    def by_columns(columns: set[str] | None) -> None:
        matcher.index((family, _hash(input, columns)) for family, input in matcher.inputs(claimed=True))
        for number in numbers:  # rows that are alike must keep the runs that are their own
            entry, hash = spool.entry(number), _hash(fields(number), columns)
            matcher.keep(number, [] if columns else [run_of(entry), entry.earlier], hash)
        for number, values in unmatched() if columns else ():  # of several that agree, the one in its place
            matcher.keep(number, [spool.entry(number).earlier], _hash(values, columns))
        matcher.claim_by_hash((number, _hash(values, columns)) for number, values in unmatched())

    by_columns(None)
    _, latest = next(matcher.inputs(claimed=False), ("", {}))
    kept = set(map(plain, latest)) & {plain(name) for _, values in unmatched() for name in values}
    for columns in (kept, set(map(plain, rows.wanted))):
        if columns and any(unmatched()):
            by_cells(columns)  # many rows may agree in these columns, and differ in one that was renamed
            by_columns(columns)
    by_cells(set())
    for number, _ in unmatched():
        matcher.claim_if_free(number, spool.entry(number).earlier)  # of the row that stood in its place


def agree(one: JsonObject, other: JsonObject) -> bool:
    """Whether two rows have some columns in common, and the same values in all of those."""
    shared = set(map(plain, one)) & set(map(plain, other))
    return bool(shared) and _hash(one, shared) == _hash(other, shared)


def _hash(values: JsonObject, columns: set[str] | None) -> str:
    """A hash of a row's values in some columns, or in all."""
    cells = ((plain(name), to_text(value)) for name, value in values.items())
    return digest(json.dumps(sorted(cell for cell in cells if columns is None or cell[0] in columns)))


def _cells(values: JsonObject, columns: set[str]) -> set[str]:
    """A hash of each value and one of them all, without the names of their columns, which may have changed.

    Rows that differ in `columns` have no hash in common.
    """
    group, texts = _hash(values, columns), [text for value in values.values() if (text := to_text(value))]
    files = [file[references.MARK] for file in references.within(values)]  # whatever they are named now
    return {digest(json.dumps([group, part])) for part in (*texts, texts, *files)}
