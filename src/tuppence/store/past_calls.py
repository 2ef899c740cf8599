"""What one step has asked models, and what they answered, in runs and in captured traces."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuppence.events import CallFinished, CallStarted, MessageRecord, parse_event
from tuppence.files.file import has_media
from tuppence.json_types import Json, JsonObject
from tuppence.providers.forwarding.apis import APIS_BY_NAME
from tuppence.store.database.backend import Connection
from tuppence.store.texts import unpack
from tuppence.store.tracing import traces

_RUNS = 20_000  # the newest of a workflow's, among which calls are looked for


class PastCall(NamedTuple):
    messages: Sequence[MessageRecord]
    schema: Json
    answer: str
    model: str
    cost: int | None
    definition: str = ""  # the hash of its run's; empty for a traced call
    settings: JsonObject | None = None  # the rest of its request, if it went through the gateway


def in_runs(db: Connection, workflow: str, step: str, limit: int) -> Iterator[PastCall]:
    """The newest first. Calls with tools or files, and those whose answer was not kept, are left out."""
    calls = db.execute(
        "SELECT c.run_id, c.path, c.id, r.definition FROM calls c JOIN "
        "(SELECT id, definition FROM runs WHERE workflow = ? ORDER BY created_at DESC LIMIT ?) r "
        "ON r.id = c.run_id WHERE c.step = ? AND c.overhead = 0 ORDER BY c.started_at DESC LIMIT ?",
        (workflow, _RUNS, step, limit),
    ).fetchall()
    read, stored = "", dict[str, list[tuple[str, str]]]()
    for run_id, path, call, definition in calls:
        if run_id != read:  # a run may have thousands of items, and is read once for all that are together
            read, stored = run_id, {}
            query = "SELECT path, type, data FROM events WHERE run_id = ? AND type IN (?, ?) ORDER BY seq"
            for at, *event in db.execute(query, (run_id, CallStarted.type, CallFinished.type)).fetchall():
                stored.setdefault(at, []).append((event[0], event[1]))
        events = (parse_event(type, unpack(db, data)) for type, data in stored.get(path, ()))
        match [each for each in events if isinstance(each, CallStarted | CallFinished) and each.call == call]:
            case [CallStarted(request=asked), CallFinished(reply=reply, model=model, cost=cost)]:
                is_plain = not (asked.get("tools") or any("files" in each for each in asked["messages"]))
                if reply and reply["finish"] == "stop" and is_plain:
                    yield PastCall(
                        asked["messages"], asked.get("schema"), reply["text"], model, cost, definition
                    )


def in_traces(db: Connection, app: str, step: str, limit: int) -> Iterator[PastCall]:
    """Likewise. Only a call through the gateway has its schema, which is `{}` if it asked for any JSON."""
    for call in traces.exchanges(db, app, step, limit):
        messages = [MessageRecord(role=each["role"], content=each["content"]) for each in call.messages]
        api = APIS_BY_NAME.get(str(call.settings.get("api")))
        wanted = api.answer_format(call.settings) if api else None
        if not (
            call.settings.get("tools") or call.settings.get("functions") or has_media(call.content["input"])
        ):
            schema = None if wanted is None else wanted.get("schema") or {}
            model, cost = traces.model_and_cost(db, call)
            yield PastCall(messages, schema, call.answer, model, cost, settings=call.settings or None)
