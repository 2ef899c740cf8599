"""Which of a trace's spans failed for good, and which were model calls that a retry made up for."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import select_in
from tuppence.store.texts import unpack
from tuppence.store.tracing.spans import TraceRow

_IS_CALL = "(generic = 1 OR call_id IS NOT NULL)"
_REQUEST_HASH = "tuppence.request.hash"
_MAX_CALLS = 2000  # of one trace, in which to look for retries


class Failures(NamedTuple):
    """Spans' ids, the earliest first."""

    final: list[str]
    retried: list[str]


def of_trace(db: Connection, trace: TraceRow) -> Failures:
    """A call was retried if the same request, under the same parent, succeeded after it."""
    if not trace.errors:
        return Failures([], [])
    calls = db.execute(
        f"SELECT id, parent, name, error, attributes FROM spans WHERE trace = ? AND {_IS_CALL} "
        f"ORDER BY started_at, id LIMIT {_MAX_CALLS}",
        (trace.number,),
    ).fetchall()
    suspects = {(parent, name) for _, parent, name, error, _ in calls if error is not None}
    waiting, retried = defaultdict[object, list[str]](list), set[str]()
    for id, parent, name, error, attributes in calls:
        if (parent, name) in suspects:
            request = parent, name, str(unpack(db, attributes).get(_REQUEST_HASH))
            if error is None:
                retried.update(waiting.pop(request, ()))
            else:
                waiting[request].append(id)
    query = "SELECT id FROM spans WHERE trace = ? AND error IS NOT NULL ORDER BY ended_at, started_at DESC"
    failed = [id for (id,) in db.execute(query, (trace.number,))]
    return Failures([id for id in failed if id not in retried], [id for id in failed if id in retried])


def failed_among(db: Connection, traces: Sequence[TraceRow]) -> set[str]:
    """The ids of those that have a failure which no retry made up for."""
    unsure = [trace.number for trace in traces if 0 < trace.errors < trace.spans]
    query = f"SELECT DISTINCT trace FROM spans WHERE error IS NOT NULL AND NOT {_IS_CALL} AND trace IN"
    beyond_calls = {number for (number,) in select_in(db, query, unsure)}
    return {
        trace.id
        for trace in traces
        if trace.errors == trace.spans or trace.number in beyond_calls or of_trace(db, trace).final
    }
