"""What a client may ask of a run, checked in the transaction that stores the request."""

import json
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import replace

from tuppence.engine.start import Start, nano_budget
from tuppence.engine.stored import definition_of
from tuppence.errors import UsageError
from tuppence.money import dollars
from tuppence.store.clients.keys import ADMIN, NamedKey
from tuppence.store.database.backend import Connection
from tuppence.store.database.overlap import holding
from tuppence.store.history import runs
from tuppence.store.history.runs import RunRow
from tuppence.store.texts import digest
from tuppence.workflow.definition import Definition

PLACEMENT = "server"

# The run that the current request has made. Whatever goes wrong after that, its client is given this id.
accepted_run: ContextVar[str | None] = ContextVar("accepted_run", default=None)


class Refused(UsageError):
    """A request that is turned down with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def allowed_budget(definition: Definition, usd: float | None) -> int | None:
    """A client's budget in nano-dollars. It may be lower than the workflow's, and never higher."""
    asked, ceiling = nano_budget(usd), nano_budget(definition.budget)
    if asked is not None and ceiling is not None and asked > ceiling:
        raise Refused(
            403, f"the budget of {definition.id} is {dollars(ceiling)}, and a client can only lower it"
        )
    return asked


def from_client(definition: Definition, start: Start, repeat: str | None, caller: NamedKey | None) -> Start:
    """A client's request, with its Idempotency-Key and the key that it was made with."""
    if caller and caller is not ADMIN:  # whose conversations are those of the commands and keyless servers
        start = replace(start, key_name=caller.name)
    if repeat:  # a header has no line break, so no client can send another's
        start = _keyed(definition, start, f"{start.key_name}\n{repeat}" if start.key_name else repeat)
    return replace(start, attributes={**start.attributes, "key": caller.name}) if caller else start


def _keyed(definition: Definition, start: Start, key: str) -> Start:
    """Name the run after its Idempotency-Key and its request, so that the key lasts as long as the run."""
    request = [definition.id, start.input, start.budget, start.attributes, start.conversation, start.history]
    return replace(start, run_id=digest(key)[:20] + digest(json.dumps(request, sort_keys=True))[:8])


def earlier_run(db: Connection, run_id: str) -> RunRow | None:
    """The run that an earlier request with the same key made."""
    key = run_id[:-8]
    found = runs.with_id_between(holding(db, f"idempotency {key}"), key + "0" * 8, key + "f" * 8)
    if found and found[0].id != run_id:
        raise Refused(422, f"this Idempotency-Key was used for another request, which made run {found[0].id}")
    return found[0] if found else None


def served_run(db: Connection, run_id: str, workflows: Mapping[str, Definition]) -> RunRow:
    """A run that clients may act on. Another file that has a served workflow's id is not that workflow."""
    row = runs.get(db, run_id)
    served = workflows.get(row.workflow)
    if served and (row.placement == PLACEMENT or definition_of(db, row).file == served.file):
        return row
    raise Refused(403, f"run {run_id} is of a workflow that is not served here. Use the command line for it")
