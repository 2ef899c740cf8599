"""What agents and tools need from the step that they work for. The engine provides it."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tuppence.agents.student_question import AgentQuestion
from tuppence.errors import StepError
from tuppence.events import CallKey, Routed, ToolFinished, ToolStarted, Verdict
from tuppence.files.facts import FileFacts
from tuppence.gate.call import Answer, OverBudget, ReuseHint
from tuppence.gate.routing import AskTeacher, Candidate, RoutingContext
from tuppence.json_types import Json, JsonObject
from tuppence.providers.protocol import FilePart, Reply, Request
from tuppence.workflow.cache_setting import Cache
from tuppence.workflow.definition import ModelSpec, StudentRouter

if TYPE_CHECKING:
    from tuppence.agents.mcp import McpServers


class Pause(BaseException):
    """The step cannot go on for now. It is no Exception, so that a user's `except` does not swallow it."""


class AwaitingApproval(Pause):
    def __init__(self, request: str) -> None:
        self.request = request  # the id of the request for approval


class AwaitingBudget(Pause):
    def __init__(self, refusal: OverBudget) -> None:
        self.refusal = refusal


class AwaitingJob(Pause):
    """A call is in a batch job, or else `crowded` out of a budget until one ends."""

    def __init__(self, crowded: OverBudget | None = None) -> None:
        self.crowded = crowded


class Rejected(StepError):
    """A person said no. Nothing retries it, and no enclosing step's `on_error` passes over it."""


class NotReplayable(StepError):
    """A replay reached something that has no recorded result and may have side effects."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} has no recorded result for this input, and is not marked `safe: true`")


class Asker(NamedTuple):
    """The agent that makes a model call, and what may become of the reply."""

    agent: str
    tentative: bool  # its text may not be the step's output, even if the call succeeds
    on_trial: bool = False  # a router may pass its answer over
    reuse_hint: ReuseHint = ReuseHint()
    cache: Cache | None = None
    accepts: Callable[[Reply], bool] | None = None  # whether the agent could use a reply as it is
    unless_tools: bool = False  # it is tentative only because the reply may yet call a tool


class HostRun(Protocol):
    id: str
    input: Json
    replay: bool
    history: Sequence[Sequence[str]]  # the conversation's earlier exchanges: what was said, and the reply
    conversing: bool | None
    loop: asyncio.AbstractEventLoop

    @property
    def servers(self) -> "McpServers": ...


class StateDraft(Protocol):
    state: object

    def written(self) -> JsonObject: ...


class HostStep(RoutingContext, Protocol):
    @property
    def run(self) -> HostRun: ...
    @property
    def outputs(self) -> Mapping[str, Json]: ...
    @property
    def variables(self) -> Mapping[str, Json]: ...
    @property
    def attributes(self) -> Mapping[str, Json]: ...
    @property
    def fans_out(self) -> bool: ...

    def is_fixed(self, name: str) -> bool: ...
    def draft(self) -> StateDraft: ...
    def decision(self, text: str, count: int = 0) -> Verdict:
        """A person's answer to a request for approval. Raises AwaitingApproval until there is one."""


class HostAttempt(Protocol):
    """One attempt at a step. `engine.steps.attempt.Attempt` explains each member."""

    number: int
    model: str | None
    pauses: list[Pause]

    @property
    def step(self) -> HostStep: ...

    async def call_model(self, spec: ModelSpec, request: Request, asker: Asker) -> Answer: ...
    async def discard(self, calls: Sequence[str]) -> None: ...
    async def routed(self, decision: Routed, overhead: list[str], kind: int) -> None: ...
    async def ask_student(
        self, asked: AgentQuestion, router: StudentRouter, ask_teacher: AskTeacher
    ) -> Candidate: ...
    def warn(self, message: str) -> None: ...

    async def stored(self, value: object) -> Json: ...
    async def find_file(self, hash: str) -> FileFacts | None: ...
    async def read_file(self, part: FilePart) -> bytes: ...

    def next_key(self, hash: str) -> CallKey: ...
    def recorded_tool_call(self, key: CallKey) -> ToolFinished | None: ...
    def earlier_tool_call(self, key: CallKey) -> ToolFinished | None: ...
    async def record(self, event: ToolStarted | ToolFinished) -> None: ...

    async def checkpoint(self) -> None: ...
    def waiting(self) -> contextlib.AbstractContextManager[object]: ...
    def working(self) -> contextlib.AbstractContextManager[object]: ...
