"""Whether a name in the ledger is a workflow's, or an app's that is traced or calls through the gateway."""

from typing import Literal

from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import select_in

Source = Literal["workflow", "gateway", "traced"]

_FORWARDED = "count(CASE WHEN replace(call_id, '-call-', '') <> call_id THEN 1 END)"  # a gateway's spans


def source_of(db: Connection, workflow: str, kind: str | None = None) -> Source:
    """Judged by a run or the newest trace that is still stored. `kind` says which of the two is meant."""
    a_run = "SELECT 1 FROM runs WHERE workflow = ? LIMIT 1"
    if kind == "run" or (not kind and db.execute(a_run, (workflow,)).fetchone()):
        return "workflow"
    newest = "SELECT number FROM traces WHERE app = ? ORDER BY started_at DESC LIMIT 1"
    query = f"SELECT count(*), {_FORWARDED} FROM spans WHERE trace = ({newest}) AND app = ?"
    spans, forwarded = db.execute(query, (workflow, workflow)).fetchone()
    if spans:
        return "gateway" if forwarded else "traced"
    return "gateway" if workflow == "gateway" else "traced" if kind else "workflow"


def forwarded_among(db: Connection, traces: list[int]) -> set[int]:
    """The numbers of those traces that hold nothing but a gateway's calls."""
    rest = f"GROUP BY trace HAVING count(*) = {_FORWARDED}"
    return {number for (number,) in select_in(db, "SELECT trace FROM spans WHERE trace IN", traces, rest)}
