"""A batch's rows and their results while it runs. The store has what must last beyond that.

The rows are a snapshot: editing the input file while the batch runs changes nothing.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import NamedTuple

from tuppence.batch.records import DateText
from tuppence.batch.rows import Row
from tuppence.events import Shortfall
from tuppence.json_types import Json, JsonObject
from tuppence.status import Status
from tuppence.store.scratch.spool import SpoolFile
from tuppence.store.texts import digest, dumps


class RowResult(NamedTuple):
    status: str = Status.PENDING
    run_id: str | None = None
    output: Json = None
    cost: int = 0
    basis: str = "exact"
    error: str | None = None
    shared_budget: str | None = None  # the AccountKind of a budget that stopped it and other rows draw on
    approval: tuple[str, str] | None = None  # the step that waits for a person, and the id of its request
    queued: str | None = None  # the run whose batch job it waits for: its own, or an earlier one
    crowded: Shortfall | None = None  # the budget that batch jobs leave it no room in
    under_review: Json = None  # the value that a person has yet to approve


class Spool(SpoolFile):
    def __init__(self, rows: Iterable[Row]) -> None:
        super().__init__()
        content = hashlib.sha256()
        try:
            for line, values in rows:
                hash = digest(json.dumps(values, sort_keys=True))  # moving a column changes no row
                moments = [name for name, value in values.items() if isinstance(value, DateText)]
                self.add(line, hash, dumps([values, moments]))
                content.update(hash.encode())
        except BaseException:
            self.close()
            raise
        self.content = content.hexdigest()

    def values(self, number: int) -> JsonObject:
        values, moments = json.loads(self.cells(number))
        return {**values, **{name: DateText(values[name]) for name in moments}}

    def result(self, number: int) -> RowResult:
        return RowResult(*json.loads(self.read_result(number)))

    def record(self, number: int, result: RowResult) -> None:
        self.write_result(number, dumps(result), bool(result.queued))
