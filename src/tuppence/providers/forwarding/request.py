"""An app's request as it passes the gate, and the reply that goes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tuppence.json_types import JsonObject
from tuppence.providers.forwarding.apis import Api
from tuppence.providers.protocol import ModelError, RawHeaders, Rejection, Reply, Request, Usage
from tuppence.providers.wire.reader import WireEvent

JSON = (b"content-type", b"application/json")
EVENTS = (b"content-type", b"text/event-stream; charset=utf-8")
LIMIT_HEADER = b"x-tuppence-max-tokens"
TOOL_LIMIT_HEADER = b"x-tuppence-max-tool-calls"


class Outlet(Protocol):
    """Where a streamed reply goes while it arrives."""

    input_counted: Usage | None  # for a provider that tells this before its reply's end
    answered: bool  # the model has finished, and only its usage may still come

    def expect(self, headers: RawHeaders) -> None:
        """A stream is about to begin."""

    async def write(self, events: bytes) -> None:
        """Returns once the app has room for more."""


class Bound(NamedTuple):
    """The most that a request can be billed for."""

    input_tokens: int
    output_tokens: int
    cost: int | None
    plain: bool = False  # the model runs once, at its usual rates


class History(NamedTuple):
    """What a provider keeps of a conversation, by the counts of its replies."""

    model: str
    input_tokens: int  # of the last
    output_tokens: int  # of all, since reasoning that the last did not read may be read again


_UNBOUNDED = Bound(0, 0, None)


@dataclass(frozen=True, kw_only=True)
class Forwarded(Request):
    """It has no `messages`, since its body is sent as it is. `max_tokens` is a limit that we add, or 0."""

    api: Api
    body: JsonObject
    size: int  # of the body as it came, in bytes
    headers: Mapping[str, str]  # those of the app's that the provider is to get
    query: str = ""
    outlet: Outlet | None = None  # without one, even a stream is kept until it is whole
    keeps_answer: bool = False  # whether anyone needs the reply's text and tool calls
    history: History | None = None  # of the reply that it continues, if that is known
    bound: Bound = _UNBOUNDED
    notes: RawHeaders = ()  # headers for the app, which say what we added

    @property
    def prompt(self) -> str:
        return self.api.prompt(self.body)


@dataclass(frozen=True, slots=True, kw_only=True)
class ForwardedReply(Reply):
    """A reply as the provider sent it. `body` is the part that has not gone to the outlet."""

    id: str | None
    item_ids: Sequence[str] = ()
    headers: RawHeaders
    body: bytes
    events: Sequence[WireEvent] = ()  # if its request `keeps_answer`
    streamed: bool = False
    garbled: bool = False  # some of it could not be read, so `events` is not all of it


def unfit(message: str) -> ModelError:
    """The error for a request that is not sent to this model, and would fail in the same way again."""
    error = ModelError(message)
    error.rejection = Rejection(400)
    return error
