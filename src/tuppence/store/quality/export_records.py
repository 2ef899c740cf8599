"""Runs and apps' calls in one shape: what went in, what came out, and what people said of it."""

import contextlib
import heapq
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from pydantic_core import from_json

from tuppence.events import RunStopped, TurnRecalled
from tuppence.json_types import Json, JsonObject
from tuppence.money import basis_of
from tuppence.providers.wire.units import listed
from tuppence.status import Status
from tuppence.store.database.backend import Connection, SqlValue
from tuppence.store.history import events, runs
from tuppence.store.history.runs import RunRow
from tuppence.store.quality import feedback
from tuppence.store.quality.feedback import Feedback, Subject
from tuppence.store.spending import ledger
from tuppence.store.spending.spend import Selection
from tuppence.store.store import Store
from tuppence.store.texts import storable, unpack
from tuppence.store.tracing import app_calls
from tuppence.store.tracing.app_calls import AppCall
from tuppence.workflow.definition import Definition
from tuppence.workflow.edited import product_of

_AT_ONCE = 500  # rows of a list in one read. Their texts are read one run or call at a time
_INSTRUCTING = ("system", "developer")


class Filters(NamedTuple):
    selection: Selection
    status: str | None = None
    step: str | None = None  # only calls have one
    with_feedback: bool = False


class ExportRecord(NamedTuple):
    """A run, or a call that came through the gateway or was traced."""

    subject: Subject
    workflow: str
    started_at: float
    status: str
    error: str | None
    cost: int
    basis: str
    attributes: JsonObject
    feedback: list[Feedback]
    captured: bool = False
    input: Json = None
    output: Json = None
    history: Sequence[Sequence[str]] = ()
    variables: Mapping[str, Json] = {}
    last_message: str | None = None
    step: str | None = None
    model: str | None = None
    instructions: str | None = None
    request: Json = None


def newest_first(store: Store, wanted: Filters) -> Iterator[ExportRecord]:
    """Replays, a router's own calls, embeddings and uncaptured calls come only if they have feedback."""
    both = (() if wanted.step else _runs(store, wanted), _calls(store, wanted))
    return heapq.merge(*both, key=lambda record: -record.started_at)


def of_run(db: Connection, row: RunRow) -> Json:
    """Its output, if it completed."""
    query = (
        f"SELECT data FROM events WHERE run_id = ? AND type = '{RunStopped.type}' ORDER BY seq DESC LIMIT 1"
    )
    found = row.status == Status.COMPLETED and db.execute(query, (row.id,)).fetchone()
    return RunStopped.from_data(unpack(db, found[0])).output if found else None


def of_call(content: JsonObject) -> Json:
    """A captured call's answer: its text, or the tools that it called."""
    if not (messages := listed(content.get("output"))):
        return None
    parts = listed(messages[0].get("parts"))
    calls: list[Json] = [
        {"name": part.get("name"), "arguments": _decoded(part.get("arguments"))}
        for part in parts
        if part.get("type") == "tool_call"
    ]
    return {"tool_calls": calls} if calls else "".join(str(part.get("content", "")) for part in parts)


def _runs(store: Store, wanted: Filters) -> Iterator[ExportRecord]:
    chosen = wanted.selection
    tests = _tests(chosen, "created_at", "workflow", "id")
    if wanted.with_feedback:
        tests["id IN (SELECT run_id FROM feedback WHERE call_id = ?)"] = ("",)
    while True:
        where, values = _where(tests)
        tail = f"{where} ORDER BY created_at DESC, id DESC LIMIT {_AT_ONCE}"
        if not (rows := store.read_sync(partial(runs.select, where=tail, values=values))):
            return
        for row in rows:
            is_wanted = wanted.status in (None, row.status) and chosen.matches(row.attributes)
            if is_wanted and (record := store.read_sync(partial(_run, row=row))):
                yield record
        tests["created_at <= ? AND (created_at < ? OR id < ?)"] = (*[rows[-1].created_at] * 2, rows[-1].id)


def _run(db: Connection, row: RunRow) -> ExportRecord | None:
    created = events.created(db, row.id)  # it may have been pruned since it was listed
    given = feedback.of(db, subject := Subject(row.id))
    if not created or (created.replay and not given):
        return None
    history: Sequence[Sequence[str]] = created.history
    recalled = f"SELECT data FROM events WHERE run_id = ? AND type = '{TurnRecalled.type}' LIMIT 1"
    if row.conversation and not history and (found := db.execute(recalled, (row.id,)).fetchone()):
        history = TurnRecalled.from_data(unpack(db, found[0])).history
    then = Definition.thaw(runs.definition(db, row.definition))
    by_flags = {name: value for name, value in then.variables.items() if name in then.overrides.variables}
    return ExportRecord(
        *(subject, row.workflow, row.created_at, row.status, row.error, row.cost, row.basis),
        *(json.loads(row.attributes), given, True, created.input, product_of(then, of_run(db, row)), history),
        variables={**by_flags, **created.variables},
        last_message=created.last_message,
    )


def _calls(store: Store, wanted: Filters) -> Iterator[ExportRecord]:
    chosen = wanted.selection
    rated = "EXISTS (SELECT 1 FROM feedback f WHERE f.run_id = spans.trace_id AND f.call_id = spans.call_id)"
    tests = _tests(chosen, "started_at", "app", "trace_id")
    tests[rated if wanted.with_feedback else f"(content IS NOT NULL OR {rated})"] = ()
    tests["call_id >= ?"] = (f"{int((chosen.since or 0) * 1e6):013x}",)  # an id starts with its time
    if wanted.step:
        tests["step = ?"] = (storable(wanted.step, 1000),)

    def page(db: Connection) -> list[AppCall]:
        where, values = _where(tests)
        query = f"SELECT {app_calls.COLUMNS} FROM spans {where} ORDER BY call_id DESC LIMIT {_AT_ONCE}"
        return [AppCall(*row) for row in db.execute(query, values).fetchall()]

    while calls := store.read_sync(page):
        for call in calls:
            is_wanted = wanted.status in (None, _status(call)) and chosen.matches(call.labels)
            if is_wanted and (record := store.read_sync(partial(_call, call=call))):
                yield record
        tests["call_id < ?"] = (calls[-1].call_id,)


def _call(db: Connection, call: AppCall) -> ExportRecord | None:
    if not (span := db.execute("SELECT content FROM spans WHERE call_id = ?", (call.call_id,)).fetchone()):
        return None
    query = (
        "SELECT model, cost, estimated, unpriced_units, overhead FROM calls WHERE id = ? "
        "UNION ALL SELECT model, 0, 0, NULL, 0 FROM unsent_calls WHERE id = ?"
    )
    billed = db.execute(query, (app_calls.in_ledger(call.call_id),) * 2).fetchone()
    # A traced call that is not in the ledger was charged under another report of it, if at all.
    repeated = not billed and app_calls.is_traced(call.call_id)
    model, cost, estimated, units, overhead = billed or (None, None if repeated else 0, 0, None, 0)
    given = feedback.of(db, subject := Subject(call.trace_id, call.call_id))
    content = unpack(db, span[0]) if span[0] else {}
    if not given and (
        repeated or overhead > ledger.FAILED or content.get("request", {}).get("api") == "embeddings"
    ):
        return None
    basis = basis_of(estimated, cost is None or units is not None)
    head = (subject, call.app, call.started_at, _status(call), call.error, cost or 0, basis)
    record = ExportRecord(*head, json.loads(call.labels), given, step=call.step, model=model)
    return _with_content(record, content) if content else record


def inputs_in(content: JsonObject) -> list[Json]:
    """Each form in which a captured call's input may become that of a run, by an export or a replay."""
    sent = content.get("input")
    turns = [turn for turn in listed(sent) if turn.get("role") == "user"]
    return [sent, *(_words(turn.get("content", turn.get("parts"))) for turn in turns[-1:])]


def _with_content(record: ExportRecord, content: JsonObject) -> ExportRecord:
    """A plain conversation becomes a prompt with its history. Any other input stays as it was sent."""
    sent, system = content.get("input"), content.get("system")
    record = record._replace(
        captured=True, input=sent, output=of_call(content), request=content.get("request")
    )
    turns = [
        (turn.get("role"), None if turn.get("tool_calls") else _words(turn.get("content", turn.get("parts"))))
        for turn in listed(sent)
    ]
    instructions = [_words(system), *(words for role, words in turns if role in _INSTRUCTING)]
    record = record._replace(instructions="\n\n".join(filter(None, instructions)) or None)
    said = [(role, words) for role, words in turns if role not in _INSTRUCTING]
    texts = [words for _, words in said if words is not None]
    pairs = len(said) // 2
    if len(texts) < len(said) or [role for role, _ in said] != ["user", "assistant"] * pairs + ["user"]:
        return record
    return record._replace(input=texts[-1], history=[texts[at : at + 2] for at in range(0, 2 * pairs, 2)])


def _words(content: Json) -> str | None:
    """None if it holds anything but text."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else None
    # OpenTelemetry's parts have their text under `content`.
    found = (part.get("text", part.get("type") == "text" and part.get("content")) for part in listed(content))
    texts = [text for text in found if isinstance(text, str)]
    return "".join(texts) if len(texts) == len(content) else None


def _decoded(arguments: Json) -> Json:
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        arguments = from_json(arguments, allow_inf_nan=False) if isinstance(arguments, str) else arguments
    return arguments


def _status(call: AppCall) -> Status:
    return Status.COMPLETED if call.error is None else Status.FAILED


def _tests(chosen: Selection, time: str, workflow: str, run: str) -> dict[str, tuple[SqlValue, ...]]:
    return {test: (value,) for test, value in chosen.conditions(time, workflow, run).items()}


def _where(tests: Mapping[str, tuple[SqlValue, ...]]) -> tuple[str, list[SqlValue]]:
    return f"WHERE {' AND '.join(tests) or '1 = 1'}", [value for values in tests.values() for value in values]
