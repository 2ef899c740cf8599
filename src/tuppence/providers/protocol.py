"""What Tuppence needs from a model. Requests and replies are plain data, so the journal can keep them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, get_args

from tuppence.errors import StepError, UsageError
from tuppence.files.facts import FileFacts
from tuppence.json_types import Json, JsonObject

Tier = Literal["flex", "batch"]  # the slow tiers. None stands for the normal one
PdfForm = Literal["native", "text", "images"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON as the model wrote it, which may be broken


@dataclass(frozen=True, slots=True)
class ToolOffer:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class TextPart:
    text: str


@dataclass(frozen=True, slots=True)
class MediaPart:
    """An image or a PDF as it is sent. The journal has no form for it."""

    media_type: str
    data: bytes
    tokens: int = 0  # in an app's translated request, the most that its model bills for this


@dataclass(frozen=True, slots=True)
class FilePart:
    """A stored file. The gate puts its content in its place as the request leaves."""

    facts: FileFacts
    page: int | None = None  # only this page of a PDF


Part = TextPart | MediaPart | FilePart  # what a message is made of


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[Part, ...]
    tool_calls: tuple[ToolCall, ...] = ()
    answers: ToolCall | None = None  # on a tool's message, the call that it answers
    carried: Json = None  # on an assistant's message, its `Reply.carried`

    @property
    def content(self) -> str:
        """All of its text."""
        return "".join([part.text for part in self.parts if isinstance(part, TextPart)])


def text_parts(text: str) -> tuple[Part, ...]:
    return (TextPart(text),)


@dataclass(frozen=True, slots=True)
class Controls:
    """Settings that only an app's translated request has. The journal has no form for them."""

    sampling: Mapping[str, float]  # by the names of Chat Completions
    stop: tuple[str, ...]
    tool_choice: Literal["none", "required"] | None
    one_tool_call: bool


@dataclass(frozen=True, slots=True)
class CacheMark:
    """Where a prefix to cache ends: in a block of the instructions, or else of the user and the tools."""

    in_instructions: bool
    number: int  # of the block among those
    offset: int | None  # the characters of it that the prefix covers. None is all


@dataclass(frozen=True)
class Request:
    """One call to a model."""

    messages: tuple[Message, ...]
    max_tokens: int
    temperature: float | None = None
    output_schema: dict[str, Any] | None = None
    tools: tuple[ToolOffer, ...] = ()
    step: str = ""  # the path of the step that asks; never sent
    reasoning_effort: Effort | None = None
    extra_body: JsonObject | None = None
    controls: Controls | None = None
    logprobs: bool = False  # the reply is to have a `probability`, if its provider gives one
    files: tuple[FilePart, ...] = ()  # those in its messages
    max_image_size: int | None = None
    pdf: PdfForm | None = None
    # The gate sets these as the request leaves. They change its price and its wait, but never its answer.
    tier: Tier | None = None
    start_by: float | None = None  # it is given up if no text has come by this time
    marks: tuple[CacheMark, ...] = ()
    file_tokens: int = 0  # the most that its files take, if a budget must cover them
    # It is called when the reply's first event comes.
    on_begun: Callable[[], None] = field(default=lambda: None, compare=False, repr=False)

    @property
    def prompt(self) -> str:
        """The newest message from the user."""
        return next((m.content for m in reversed(self.messages) if m.role == "user"), "")


_R = TypeVar("_R", bound=Request)


def changed(request: _R, **changes: object) -> _R:
    """`dataclasses.replace` in a tenth of the time, for the copies that the gate makes of every request."""
    copy = object.__new__(type(request))
    vars(copy).update(vars(request), **changes)
    return copy


@dataclass(frozen=True, kw_only=True)
class CappedRequest(Request):
    """A request as it goes to a provider whose prices vary. The journal has the plain one."""

    max_price: tuple[Decimal, Decimal]  # the input and output rates of its hold


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. The totals are inclusive, however the provider reported them."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0  # part of the input, read from the provider's cache
    cache_write_tokens: int = 0  # part of the input, written to that cache
    reasoning_tokens: int = 0  # part of the output


@dataclass(frozen=True, slots=True)
class ItemisedUsage(Usage):
    """The usage of a call whose bill depends on more than the five counts."""

    units: Mapping[str, int] = field(default_factory=dict)  # under the price list's names, where it has them
    terms: Mapping[str, str] = field(default_factory=dict)  # how it was served, such as {"speed": "fast"}
    stated: int | None = None  # the provider's own figure, in nano-dollars
    fee: int = 0  # likewise, where that figure leaves out the tokens
    # Parts of the counts that are billed as calls of their own, each with its model if that is another.
    passes: tuple[tuple[str | None, Usage], ...] = ()


# What providers call a tier, a speed or a region that has the listed price.
USUAL_TERMS = frozenset(
    {"", "default", "standard", "auto", "on_demand", "unspecified", "global", "not_available"}
)


def counts_of(usage: Usage) -> tuple[int, int, int, int, int]:
    u = usage
    return u.input_tokens, u.output_tokens, u.cached_tokens, u.cache_write_tokens, u.reasoning_tokens


def combined(usage: Usage, parts: Sequence[Usage], sign: int = 1) -> Usage:
    """The counts with those of `parts` added, or taken away."""
    columns = zip(counts_of(usage), *map(counts_of, parts), strict=True)
    return Usage(*[max(0, own + sign * sum(others)) for own, *others in columns])


@dataclass(frozen=True, slots=True)
class Reply:
    text: str  # without any reasoning; on a refusal, the model's reason
    finish: Literal["stop", "length", "refusal"] = "stop"
    usage: Usage | None = None  # None when the provider never reported it
    tool_calls: tuple[ToolCall, ...] = ()
    model: str | None = None  # the name in the reply, which may be a dated one
    service_tier: str | None = None
    warnings: tuple[str, ...] = ()
    carried: Json = None  # JSON that the provider wants back on the next turn, such as signed reasoning
    probability: float | None = None  # the model's own, for its answer


FaultKind = Literal["passing", "rate_limit", "quota", "setup", "permanent"]
RawHeaders = Sequence[tuple[bytes, bytes]]


class Rejection(NamedTuple):
    """An error as an app behind the gateway is to get it. Without a `body`, it is given the message."""

    status: int
    headers: RawHeaders = ()
    body: bytes | None = None


class ModelError(StepError):
    """A call gave no reply. The message never holds a key.

    It is `permanent` unless its `kind` is `passing` or `rate_limit`. `retry_after` is in seconds.
    `billed` says that the provider may charge for the call: it was accepted, or its fate is unknown.
    """

    rejection: Rejection | None = None

    def __init__(
        self,
        message: str,
        kind: FaultKind = "permanent",
        *,
        retry_after: float | None = None,
        billed: bool = False,
    ) -> None:
        if kind not in get_args(FaultKind):
            raise UsageError(f"a ModelError's kind is one of: {', '.join(get_args(FaultKind))}")
        super().__init__(message, permanent=kind not in ("passing", "rate_limit"))
        self.kind = kind
        self.retry_after = retry_after
        self.billed = billed


class FailedInJob(ModelError):
    """A call in a batch job gave no reply. It has waited long enough, so a retry needs no delay."""


class CountedError(ModelError):
    """A call failed after the provider had reported its usage."""

    def __init__(self, message: str, kind: FaultKind, usage: Usage) -> None:
        super().__init__(message, kind, billed=True)
        self.usage = usage


class NotServed(ModelError):
    """The flex tier had no capacity for a call, or had not begun it in time."""

    def __init__(self, message: str, wait: float | None = None, *, billed: bool = False) -> None:
        super().__init__(message, "passing", billed=billed)
        self.wait = wait or 0  # not `retry_after`, which would hold up the model's normal tier too


OnText = Callable[[str], None]
OnProgress = Callable[[str, int, int | None], None]  # what is being done, bytes so far, bytes in all


class OwnPrice(Protocol):
    """A price that the user gave, in dollars per million tokens."""

    @property
    def input(self) -> Decimal: ...
    @property
    def output(self) -> Decimal: ...
    @property
    def cached_input(self) -> Decimal | None: ...
    @property
    def cache_write(self) -> Decimal | None: ...


class ModelConfig(Protocol):
    """The settings of a model that its provider needs. A workflow's `ModelSpec` has them."""

    @property
    def model(self) -> str: ...
    @property
    def provider(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def base_url(self) -> str | None: ...
    @property
    def api_key_env(self) -> str | None: ...
    @property
    def region(self) -> str | None: ...
    @property
    def deployment(self) -> str | None: ...
    @property
    def key_file(self) -> str | None: ...
    @property
    def context_window(self) -> int | None: ...
    @property
    def price(self) -> OwnPrice | Literal["free"] | None: ...
    @property
    def tier(self) -> Tier | None: ...
    @property
    def vision(self) -> bool | None: ...
    @property
    def pdf(self) -> PdfForm | None: ...
    @property
    def image_tokens(self) -> int | None: ...
    def key_from_file(self) -> str | None: ...


class Model(Protocol):
    async def prepare(self, on_progress: OnProgress) -> None:
        """Get ready to send: import, find the key, download, load. Free, and instant once done."""

    async def complete(self, request: Request, on_text: OnText) -> Reply:
        """Send the request exactly once. Every failure is a `ModelError`."""
