"""What happens in a run: one small class for each type of event. docs/reference/store.md describes them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, NotRequired, Self, TypedDict, cast, dataclass_transform

from tuppence.json_types import Json, JsonObject
from tuppence.money import Money, to_usd
from tuppence.status import Status

Write = tuple[str, str, Json]  # the path of the step that wrote to the state, the field, and the value

REUSED = "reused"  # the `reason` of a step that took its result from an earlier run


class CallKey(NamedTuple):
    """Identifies a model call or a tool call within its step, on every attempt and after a resume."""

    hash: str  # of the request
    number: int  # counts the step's identical requests, from 0


class ToolCallRecord(TypedDict):
    id: str
    name: str
    arguments: str


class MessageRecord(TypedDict):
    role: str
    content: str
    tool_calls: NotRequired[list[ToolCallRecord]]
    tool: NotRequired[str]
    files: NotRequired[list[str]]  # each one's hash, and `#` and a number for one page of it


class RequestRecord(TypedDict):
    messages: list[MessageRecord]
    max_tokens: int
    temperature: NotRequired[float]
    schema: NotRequired[Json]
    tools: NotRequired[list[JsonObject]]
    reasoning_effort: NotRequired[str]
    extra_body: NotRequired[JsonObject]
    logprobs: NotRequired[bool]
    max_image_size: NotRequired[int]
    pdf: NotRequired[str]


class ReplyRecord(TypedDict):
    text: str
    finish: Literal["stop", "length", "refusal"]
    tool_calls: NotRequired[list[ToolCallRecord]]
    model: NotRequired[str]
    carried: NotRequired[Json]
    probability: NotRequired[float]


class KeptOutput(TypedDict):
    """The result of a `once` step, which later turns of its conversation use."""

    output: Json
    model: str | None
    writes: Sequence[Write]


class Ticket(TypedDict):
    """What whoever collects a call from a batch job puts in its `call_finished`."""

    key: str
    n: int
    fallback: str | None


class Shortfall(TypedDict):
    """Why a run could not afford its next call."""

    account: str  # an AccountKind, or `stopping.SELECTIVE`
    limit: int
    spent: int
    amount: int  # the most that the call may cost
    key: NotRequired[str]  # the account's, if it is only batch jobs that leave no room
    refusal: NotRequired[str]  # for an entry of `budgets`, the run's error without its advice


class Editable(TypedDict):
    """A value that a reviewer may correct."""

    step: str  # the path of the step whose output it is. For any other value, the approval's own
    value: Json
    schema: JsonObject


class Change(TypedDict):
    field: str  # as in `lines.0.amount`. Empty for the whole value
    before: Json
    after: Json


class Verdict(TypedDict):
    """A person's answer to a request for approval."""

    approved: bool
    comment: str
    by: NotRequired[str]
    decided_at: NotRequired[float]
    changes: NotRequired[Sequence[Change]]
    value: NotRequired[Json]  # with those changes
    timed_out: NotRequired[bool]


_REQUIRED = dataclasses.MISSING  # the default of a field that has none
_CLASSES: dict[str, type["BaseEvent"]] = {}
_STORED_NAMES = {"continued": "tolerated", "needs_user": "firm", "permanent": "lasting"}
_READERS: dict[str, Callable[..., object]] = {"status": Status, "dropped": CallKey._make}


@dataclass_transform(frozen_default=True)
class BaseEvent:
    """Each subclass is a dataclass. A field that has a default is stored only when it is set.

    Only the type checker keeps events frozen: doing so at run time would slow every step, and the import.
    """

    type: ClassVar[str]
    _fields: ClassVar[list[tuple[str, str, object]]]  # each one's name, its stored name, and its default

    def __init_subclass__(cls, type: str) -> None:
        cls.__doc__ = cls.__doc__ or type  # or `dataclass` spends time on writing one
        fields = dataclasses.fields(dataclass(eq=False, repr=False)(cls))  # type: ignore[arg-type]
        cls._fields = [(f.name, _STORED_NAMES.get(f.name, f.name), f.default) for f in fields]
        cls.type, _CLASSES[type] = type, cls

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    def to_data(self) -> dict[str, Any]:
        data = {}
        for name, stored, default in self._fields:
            value = getattr(self, name)  # to read `__dict__` would make a dictionary for every event
            if value is not default and (value or default is None or default is _REQUIRED):
                data[stored] = value
        return data

    @classmethod
    def from_data(cls, data: Mapping[str, Json]) -> Self:
        values: dict[str, object] = {}
        for name, stored, default in cls._fields:
            value = data.get(stored, None if default is _REQUIRED else default)
            values[name] = _READERS[name](value) if value and name in _READERS else value
        return cls(**values)


def parse_event(type: str, data: Mapping[str, Json]) -> BaseEvent:
    return _CLASSES[type].from_data(data)


class RunCreated(BaseEvent, type="run_created"):
    input: Json
    variables: Mapping[str, Json]
    attributes: Mapping[str, Json]
    history: Sequence[Sequence[str]] = ()
    rerun_of: str | None = None
    replay: bool = False
    replies_of: Sequence[str] = ()
    fresh_since: float | None = None  # it takes no cached answer from before this time
    evaluates: str | None = None  # in an eval's replay, the workflow whose cache and students may answer
    ask_again: bool = False  # a rerun that takes over no approval
    now: float | None = None  # in a rerun, that of the earlier run
    last_message: str | None = None  # of a chat request, if the input has more


class RunResumed(BaseEvent, type="run_resumed"):
    budget_given: bool


class RunStarted(BaseEvent, type="run_started"):
    workflow_id: str
    attributes: Mapping[str, Json]
    conversation_id: str | None
    budget: int | None


class RunStopped(BaseEvent, type="run_stopped"):
    status: Status
    output: Json
    error: str | None
    state: Json = None
    needed: int | None = None
    shortfall: Shortfall | None = None
    unattended: bool = False  # it was stopped while no process was executing it
    queued: bool = False  # it waits for a batch job

    def to_data(self) -> dict[str, Any]:
        data = super().to_data()
        if self.unattended:
            del data["output"]
        return data


class TurnRecalled(BaseEvent, type="turn_recalled"):
    history: Sequence[Sequence[str]]  # each earlier exchange: what was said, and the reply
    kept: Mapping[str, KeptOutput]


class StateStarted(BaseEvent, type="state_started"):
    defaults: Mapping[str, Json]

    def to_data(self) -> dict[str, Any]:
        return dict(self.defaults)

    @classmethod
    def from_data(cls, data: Mapping[str, Json]) -> Self:
        return cls(data)


class StepStarted(BaseEvent, type="step_started"):
    kind: str
    name: str | None = None
    agent: str | None = None


class AttemptFailed(BaseEvent, type="attempt_failed"):
    error: str | None
    delay: float
    dropped: CallKey | None  # the reply that the next attempt must not reuse


class StepFinished(BaseEvent, type="step_finished"):
    """`engine.outcome.Outcome` explains the fields."""

    status: Status
    output: Json
    error: str | None = None
    reason: str | None = None
    model: str | None = None
    writes: Sequence[Write] = ()
    key: str | None = None
    dropped: CallKey | None = None
    continued: bool = False
    needs_user: bool = False
    permanent: bool = False
    asked: Sequence[str] = ()
    queued: bool = False


class CallStarted(BaseEvent, type="call_started"):
    call: str
    model: str
    agent: str
    hold: int | None
    request: RequestRecord
    ticket: Ticket | None = None  # if it went into a batch job


class CallFinished(BaseEvent, type="call_finished"):
    """It has either an `error`, or a `reply` with the `key` and `n` of its CallKey."""

    call: str
    model: str
    cost: int | None
    estimated: bool
    usage: Mapping[str, int]
    key: str | None = None
    n: int | None = None
    reply: ReplyRecord | None = None
    error: str | None = None
    reused: bool = False
    fallback: str | None = None  # if a fallback answered, the hash of the request that it was sent
    unpriced_units: Sequence[str] = ()  # what it was billed for that `cost` leaves out
    extra_cost: int = 0  # the part of `cost` that `usage` does not explain
    job: str | None = None  # the provider's id of its batch job, or ours if that was never submitted
    fault: str | None = None  # how it failed there: a FaultKind, "overdue" or "schema". None if withdrawn
    answered_by: str | None = None  # if it was not sent. Then `usage` is what the model would have used
    saved: int | None = None  # what it would then have cost
    saved_estimated: bool = False
    duration: float = 0  # only in a replay, so that whoever reuses the reply knows how long it takes

    @property
    def money(self) -> Money:
        return Money.of(self.cost, self.estimated, self.unpriced_units)

    @property
    def money_saved(self) -> Money:
        return Money.of(self.saved, self.saved_estimated)


class ToolStarted(BaseEvent, type="tool_started"):
    tool: str
    agent: str | None
    key: str
    n: int
    arguments: Json


class ToolFinished(BaseEvent, type="tool_finished"):
    tool: str
    agent: str | None
    key: str
    n: int
    result: Json
    error: str | None = None
    reused: bool = False

    def to_data(self) -> dict[str, Any]:
        data = super().to_data()
        if self.error is not None:
            del data["result"]
        return data


class Routed(BaseEvent, type="routed"):
    router: str
    model: str
    reason: str


class StudentPassed(BaseEvent, type="student_passed"):
    """A student has left a call to its teacher. It is written again once it has `learnt` the answer."""

    key: str
    n: int
    check: JsonObject
    learnt: bool = False


class Warned(BaseEvent, type="warning"):
    message: str


class ApprovalRequested(BaseEvent, type="approval_requested"):
    id: str
    text: str
    key: str  # a hash of what the step was given, so that a rerun can tell whether to ask again
    edit: Editable | None = None
    deadline: float | None = None
    on_timeout: str | None = None


class ApprovalDecided(BaseEvent, type="approval_decided"):
    id: str
    approved: bool
    comment: str
    reused: bool = False
    by: str | None = None
    decided_at: float | None = None
    changes: Sequence[Change] = ()
    value: Json = None
    timed_out: bool = False

    @property
    def verdict(self) -> Verdict:
        return cast(Verdict, {name: v for name, v in self.to_data().items() if name not in ("id", "reused")})


class TextStreamed(BaseEvent, type="text"):
    """Not stored."""

    call: str
    text: str
    tentative: bool
    unless_tools: bool = False  # it is tentative only because the reply may yet call a tool


class Loading(BaseEvent, type="loading"):
    """Not stored."""

    what: str
    done: int
    total: int | None


@dataclass(slots=True)
class Event:
    """Something that happened in a run. `step` is the step's path, or empty for the run itself."""

    run_id: str
    type: str
    step: str
    data: dict[str, Any]
    at: float


_MONEY = {RunStarted: "budget", RunStopped: "needed", CallStarted: "hold", CallFinished: "cost"}
_INTERNAL = {RunStopped: ("shortfall",), CallStarted: ("ticket",), CallFinished: ("fallback", "extra_cost")}


@dataclass(slots=True)
class Entry:
    """An event with its run, its step and its time, as the journal and listeners have it."""

    run_id: str
    step: str
    event: BaseEvent
    at: float

    @property
    def type(self) -> str:
        return self.event.type

    @property
    def data(self) -> dict[str, Any]:
        return self.event.to_data()

    def public(self) -> Event:
        """As users' programs are given it: plain JSON, where `cost` in nano-dollars becomes `cost_usd`."""
        data, kind = self.data, type(self.event)
        if isinstance(self.event, RunStopped | StepFinished):
            data["status"] = self.event.status.value
        if isinstance(self.event, StepFinished) and self.event.writes:
            data["writes"] = [list(write) for write in self.event.writes]
        if data.get("dropped"):
            data["dropped"] = list(data["dropped"])
        for internal in _INTERNAL.get(kind, ()):
            data.pop(internal, None)
        if (name := _MONEY.get(kind)) and name in data:
            data[f"{name}_usd"] = None if (nano := data.pop(name)) is None else to_usd(nano)
        if "saved" in data and kind is CallFinished:
            data["saved_usd"] = to_usd(data.pop("saved"))
        return Event(self.run_id, self.type, self.step, data, self.at)
