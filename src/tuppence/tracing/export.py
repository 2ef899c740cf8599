"""Workflow runs as OpenTelemetry traces: a span for the run, and for each step, call and tool."""

import threading
from dataclasses import dataclass, field
from functools import lru_cache

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, StatusCode, TraceFlags
from opentelemetry.trace import Status as SpanStatus

from tuppence import events as e
from tuppence.events import Entry
from tuppence.json_types import JsonObject
from tuppence.money import to_usd
from tuppence.status import Status
from tuppence.store.spending import ledger
from tuppence.store.texts import digest, dumps
from tuppence.tracing import conventions as names
from tuppence.tracing.delivery import ToServer
from tuppence.tracing.ids import new_id
from tuppence.tracing.span import harmless
from tuppence.workflow.paths import parent_of, place_of

_SCOPE = InstrumentationScope("tuppence")
_STATUS, _ATTEMPTS = "tuppence.status", "tuppence.step.attempts"

_SpanKey = tuple[str | int, ...]


@dataclass
class _OpenSpan:
    name: str
    context: SpanContext
    parent: SpanContext | None
    started_at: float
    attributes: JsonObject
    attempts: int = 0  # a step's


@dataclass
class _ExportedRun:
    """A run from its start, or from one resume, until it stops."""

    trace_id: int
    resource: Resource
    origin: JsonObject
    spans: dict[_SpanKey, _OpenSpan] = field(default_factory=dict)


_ROOT = ("step", "")


class RunExporter:
    """Give it the events of any number of runs as they happen.

    No prompt, output or error message is sent, since each may quote the user's data.
    """

    def __init__(self, url: str) -> None:
        self._destination = ToServer(url)
        self._queue = self._destination.queue()
        self._runs: dict[str, _ExportedRun] = {}
        self._lock = threading.Lock()

    @harmless
    def __call__(self, entry: Entry) -> None:
        if handle := _HANDLERS.get(type(entry.event)):
            with self._lock:
                if isinstance(entry.event, e.RunStarted):
                    self._begin(entry, entry.event.workflow_id)
                if run := self._runs.get(entry.run_id):
                    handle(self, run, entry, entry.event)

    @harmless
    def shutdown(self) -> None:
        """Deliver the spans that have ended, and stop."""
        self._destination.hurry()
        self._queue.shutdown()  # type: ignore[no-untyped-call]

    def _begin(self, entry: Entry, workflow: str) -> None:
        if unfinished := self._runs.get(entry.run_id):
            self._close_all(unfinished, entry.at)
        self._runs[entry.run_id] = _ExportedRun(
            int(digest(dumps([workflow, entry.run_id])), 16),  # a resumed run goes on in the same trace
            _resource(workflow),
            {names.RUN_ID: entry.run_id, names.RUN_MARK: entry.at},
        )

    def _run_started(self, run: _ExportedRun, entry: Entry, event: e.RunStarted) -> None:
        about = {names.OPERATION: "invoke_workflow", "gen_ai.workflow.name": event.workflow_id}
        attributes = {**event.attributes, **about, names.CONVERSATION: event.conversation_id}
        self._open(run, _ROOT, f"invoke_workflow {event.workflow_id}", entry, attributes)

    def _run_stopped(self, run: _ExportedRun, entry: Entry, event: e.RunStopped) -> None:
        del self._runs[entry.run_id]
        root = run.spans.pop(_ROOT)
        self._close_all(run, entry.at)
        self._emit(run, root, entry.at, *_outcome(event.status))

    def _step_started(self, run: _ExportedRun, entry: Entry, event: e.StepStarted) -> None:
        step = self._step_span(run, entry)
        step.attempts += 1
        step.attributes |= {"tuppence.step.kind": event.kind, _ATTEMPTS: step.attempts}
        if event.agent:
            step.attributes |= {names.OPERATION: "invoke_agent", "gen_ai.agent.name": event.agent}

    def _step_finished(self, run: _ExportedRun, entry: Entry, event: e.StepFinished) -> None:
        self._step_span(run, entry)  # one that was skipped or blocked never started
        self._emit(run, run.spans.pop(("step", entry.step)), entry.at, *_outcome(event.status))

    def _step_span(self, run: _ExportedRun, entry: Entry) -> _OpenSpan:
        if (key := ("step", entry.step)) not in run.spans:
            self._open(
                run, key, place_of(entry.step), entry, {"tuppence.step.path": entry.step, _ATTEMPTS: 0}
            )
        return run.spans[key]

    def _call_started(self, run: _ExportedRun, entry: Entry, event: e.CallStarted | e.CallFinished) -> None:
        provider, _, model = event.model.partition(":")
        about: JsonObject = {names.OPERATION: "chat", names.PROVIDER: provider, names.MODEL: model}
        self._open(run, ("call", event.call), f"chat {model}", entry, about)

    def _call_finished(self, run: _ExportedRun, entry: Entry, event: e.CallFinished) -> None:
        if (key := ("call", event.call)) not in run.spans:
            self._call_started(run, entry, event)
        about: JsonObject = {}
        if reply := event.reply:
            about = {names.REPLY_MODEL: reply.get("model"), names.FINISH_REASONS: [reply["finish"]]}
        if event.reused:
            about["tuppence.reused"] = True
        elif event.answered_by:
            about[names.ANSWERED_BY] = event.answered_by
            about[names.SAVED] = None if event.saved is None else to_usd(event.saved)
        elif reply or event.cost or any(event.usage.values()):
            about |= names.usage_attributes(dict(event.usage))
            about[names.CALL_ID], about[names.ESTIMATED] = event.call, bool(event.estimated)
            about[names.COST] = None if event.cost is None else to_usd(event.cost)
            about[names.UNPRICED] = ledger.joined(event.unpriced_units)
            about[names.EXTRA_COST] = to_usd(event.extra_cost) or None
        self._emit(run, run.spans.pop(key), entry.at, about, "call_failed" if event.error else None)

    def _tool_started(self, run: _ExportedRun, entry: Entry, event: e.ToolStarted) -> None:
        about: JsonObject = {names.OPERATION: "execute_tool", "gen_ai.tool.name": event.tool}
        self._open(run, ("tool", entry.step, event.key, event.n), f"execute_tool {event.tool}", entry, about)

    def _tool_finished(self, run: _ExportedRun, entry: Entry, event: e.ToolFinished) -> None:
        if tool := run.spans.pop(("tool", entry.step, event.key, event.n), None):
            self._emit(run, tool, entry.at, {}, "tool_failed" if event.error else None)

    def _open(self, run: _ExportedRun, key: _SpanKey, name: str, entry: Entry, about: JsonObject) -> None:
        path = entry.step
        while path and ("step", path) not in run.spans:
            path = parent_of(path)
        parent = run.spans.get(("step", path))
        context = SpanContext(run.trace_id, new_id(), False, TraceFlags(TraceFlags.SAMPLED))
        run.spans[key] = _OpenSpan(name, context, parent.context if parent else None, entry.at, about)

    def _close_all(self, run: _ExportedRun, at: float) -> None:
        while run.spans:
            self._emit(run, run.spans.popitem()[1], at, {_STATUS: "unfinished"}, None)

    def _emit(
        self, run: _ExportedRun, span: _OpenSpan, at: float, about: JsonObject, error: str | None
    ) -> None:
        attributes = span.attributes | about | run.origin | {names.ERROR: error}
        self._queue.on_end(
            ReadableSpan(
                names.plain(span.name),
                span.context,
                span.parent,
                run.resource,
                names.plain({key: value for key, value in attributes.items() if value is not None}),
                kind=SpanKind.CLIENT if names.MODEL in attributes else SpanKind.INTERNAL,
                status=SpanStatus(StatusCode.ERROR, error) if error else SpanStatus(),
                start_time=round(span.started_at * 1e9),
                end_time=round(at * 1e9),
                instrumentation_scope=_SCOPE,
            )
        )


# Each type of event is exported by the method that has its name, if there is one.
_HANDLERS = {kind: getattr(RunExporter, f"_{kind.type}", None) for kind in e.BaseEvent.__subclasses__()}


def _outcome(status: Status) -> tuple[JsonObject, str | None]:
    return {_STATUS: status.value}, status.value if status in (Status.FAILED, Status.OVER_BUDGET) else None


@lru_cache(maxsize=256)
def _resource(workflow: str) -> Resource:
    return Resource({"service.name": names.plain(workflow)})
