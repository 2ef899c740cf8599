"""What the steps of a run share while this process executes it."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tuppence.agents.mcp import McpServers
from tuppence.engine.drain import Drain
from tuppence.engine.job_calls import JobCalls
from tuppence.engine.listeners import Listener
from tuppence.engine.progress import Progress
from tuppence.engine.recordings import Recordings
from tuppence.engine.resources import Resources
from tuppence.engine.state.writes import Writes
from tuppence.events import CallStarted, Entry, KeptOutput, Loading, TextStreamed, Warned
from tuppence.gate.gate import Gate
from tuppence.json_types import Json
from tuppence.store.journal import Journal
from tuppence.store.notifications import Recipient
from tuppence.store.store import Store
from tuppence.workflow.definition import Definition
from tuppence.workflow.loading.current_budgets import CurrentBudgets


class EarlierRun(NamedTuple):
    """The run that a rerun takes its results from."""

    progress: Progress
    recorded: Recordings


class RunContext:
    definition: Definition
    budgets: CurrentBudgets
    resources: Resources
    input: Json
    now: float

    def __init__(
        self, store: Store, id: str, progress: Progress, listeners: Sequence[Listener], drain: Drain
    ) -> None:
        self.store, self.id, self.progress, self.listeners, self.drain = store, id, progress, listeners, drain
        self.journal = Journal(store, id, self._on_event)
        self.loop = self.journal.loop
        self.recorded = Recordings()
        self.job_calls: JobCalls | None = None  # only once a call has gone into a batch job
        self.pool: str | None = None
        self.notify: Sequence[Recipient] = ()
        self.earlier: EarlierRun | None = None
        self.key_name: str | None = None  # of the client that asked for it
        self.revised = False  # it goes on with a newer definition than the stored one
        self.replay = False  # it is an eval's or the optimiser's, and may have no side effect
        self.unreplayable: str | None = None  # what such a replay could not do
        self.history: Sequence[Sequence[str]] = ()
        self.alone = False  # its prompts are to be cached as if no other run were under way
        self.conversing: bool | None = None  # in a conversation, whether its next turn is likely to come soon
        self.fan_outs: set[str] = set()  # the steps with several items, and "" in a batch of several rows
        self.kept: Mapping[str, KeptOutput] = {}
        self.writes: Writes | None = None  # to the state of the outermost workflow
        self.exhausted: dict[str, str] = {}  # models that are not worth asking again until a resume
        self.on_decision: set[Callable[[str], None]] = set()  # each is given the id of the decided request

    @cached_property
    def gate(self) -> Gate:
        return self.resources.gate(self.store)

    @property
    def servers(self) -> McpServers:
        return self.resources.servers

    def apply(self, entry: Entry) -> None:
        self.progress.apply(entry)
        self.recorded.apply(entry)
        if self.job_calls or (type(entry.event) is CallStarted and entry.event.ticket):
            self.job_calls = self.job_calls or JobCalls()
            self.job_calls.apply(entry)

    def announce(self, path: str, event: TextStreamed | Loading) -> None:
        """Tell the listeners of an event that is not stored."""
        for listener in self.listeners:
            listener(Entry(self.id, path, event, time.time()))

    def warn(self, path: str, message: str) -> None:
        """Journal a warning, once however often its step is replayed."""
        if not self.recorded.has_note(path, warning := Warned(message)):
            self.journal.append(path, warning)

    def has_decided(self, requests: Iterable[str]) -> bool:
        return any(self.progress.requests[id].decision for id in requests)

    def _on_event(self, entry: Entry) -> None:
        self.apply(entry)
        for listener in self.listeners:
            listener(entry)
