"""The file of results: the input's columns, the run's, and one for each field of a structured output."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from tuppence.batch.rows import Rows
from tuppence.batch.spool import RowResult
from tuppence.batch.tables import TableFile
from tuppence.errors import UsageError
from tuppence.json_types import Json, JsonObject
from tuppence.money import to_usd
from tuppence.workflow.values import plain

MAX_FIELD_COLUMNS = 200

_RUN_COLUMNS = ("status", "output", "cost_usd", "error")

Results = Callable[[], Iterable[tuple[JsonObject, RowResult]]]


class Output:
    """The results file. The constructor checks that it can be written, so call it before spending."""

    def __init__(self, path: Path, rows: Rows, count: int) -> None:
        self.path, self._rows = path, rows
        # Excel shows UTF-8 properly only after a byte order mark, which many other programs trip on.
        if not (for_excel := rows.format == "xlsx") and rows.format != "folder":
            with rows.path.open("rb") as file:
                for_excel = file.read(2) in (b"\xef\xbb", b"\xff\xfe")
        self._file = TableFile(path, "Results", for_excel)
        self._file.require_room(count)
        if path.exists() and path.samefile(rows.path):
            raise UsageError(f"{path} is the file of rows. Name another file for the results")
        self._notes: list[str] = []

    def write(self, results: Results) -> list[str]:
        """Replace the file in one step. Returns notes on whatever did not fit."""
        self._notes = []
        columns, fields = list(self._rows.columns), self._fields(results)
        added = _free_names(columns, [*_RUN_COLUMNS, *fields])

        def records() -> Iterator[JsonObject]:
            for values, result in results():
                parts = shown if isinstance(shown := _shown(result), dict) else {}
                cost = None if result.basis == "partial" else to_usd(result.cost)
                own = result.status, shown, cost, result.error
                yield values | dict(zip(added, chain(own, map(parts.get, fields)), strict=True))

        try:
            return [*self._notes, *self._file.write([*columns, *added], records())]
        except OSError as error:
            raise UsageError(
                f"cannot write {self.path}: {error.strerror}. The results are kept: put that right, or name "
                "another file, and run the command again"
            ) from None

    def _fields(self, results: Results) -> list[str]:
        fields: dict[str, None] = {}
        for _, result in results():
            fields.update(dict.fromkeys(shown if isinstance(shown := _shown(result), dict) else ()))
            if len(fields) > MAX_FIELD_COLUMNS:
                self._notes.append(f"only {MAX_FIELD_COLUMNS} fields have columns; `output` has them all")
                break
        return list(fields)[:MAX_FIELD_COLUMNS]


def _shown(result: RowResult) -> Json:
    return result.under_review if result.output is None else result.output


def _free_names(columns: list[str], names: list[str]) -> list[str]:
    taken, free = set(map(plain, columns)), []
    for name in names:
        while plain(name) in taken:
            name = f"result_{name}"
        taken.add(plain(name))
        free.append(name)
    return free
