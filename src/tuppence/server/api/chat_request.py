"""A Chat Completions request, as the start of a run."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from tuppence.agents.attachments import MAX_FILES
from tuppence.agents.functions import jsonable
from tuppence.agents.loop import memory_window
from tuppence.engine.start import Start
from tuppence.errors import UsageError
from tuppence.files.file import MEDIA_PARTS, File, beside, in_part
from tuppence.server.api.routing import LimitedFields, PublishedBody
from tuppence.server.gateway.attributes import attributes_of
from tuppence.workflow.definition import Definition
from tuppence.workflow.values import to_text

_SETTINGS = (
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "seed"),
    *("frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "reasoning_effort"),
)


class PartBody(PublishedBody):
    model_config = ConfigDict(extra="allow")

    type: str
    text: str = ""


class ChatMessageBody(PublishedBody):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[PartBody], Field(fail_fast=True)] | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        taken = ("text", *MEDIA_PARTS) if self.role == "user" else ("text",)
        if other := next((part.type for part in self.content if part.type not in taken), None):
            raise UsageError(
                "a workflow reads only text, and the user's images and PDFs. "
                f"A message has a part of type {other[:40]!r}"
            )
        return "\n".join(part.text for part in self.content if part.type == "text")

    @property
    def media(self) -> list[PartBody]:
        parts = self.content if isinstance(self.content, list) else ()
        return [part for part in parts if part.type in MEDIA_PARTS]


class StreamOptionsBody(PublishedBody):
    include_usage: bool | None = None


class ChatRequest(PublishedBody):
    model_config = ConfigDict(extra="allow")

    model: str = Field(description="A served workflow's id.")
    messages: list[ChatMessageBody] = Field(
        min_length=1, fail_fast=True, description="The last one is the user's."
    )
    stream: bool | None = None
    stream_options: StreamOptionsBody | None = None
    user: str | None = Field(None, description="Becomes the run's attribute `user`.")
    metadata: Annotated[dict[str, str] | None, LimitedFields] = Field(
        None, description="Become the run's attributes."
    )

    def start(self, headers: Iterable[tuple[bytes, bytes]] = ()) -> Start:
        """System messages go before the user's last one, in the input. The rest is the history."""
        self._refuse_unsupported()
        instructions = [m.text for m in self.messages if m.role in ("system", "developer")]
        spoken = (message for message in self.messages if message.role in ("user", "assistant"))
        turns = [(role, _joined([m.text for m in same])) for role, same in groupby(spoken, lambda m: m.role)]
        if not turns or turns[-1][0] != "user":
            raise UsageError("the last message must be the user's")
        *earlier, said = (text for _, text in turns)
        if len(earlier) % 2:  # the assistant spoke first, and some providers refuse an empty message
            earlier.insert(0, "(The conversation begins.)")
        user = self.user or (self.model_extra or {}).get("safety_identifier")
        return Start(
            _joined([*instructions, said]),
            last_message=said if any(instructions) else None,
            history=[earlier[at : at + 2] for at in range(0, len(earlier), 2)],
            attributes={**(self.metadata or {}), **attributes_of(headers, user, None)},
        )

    def with_files(self, start: Start) -> Start:
        """Adds the images and PDFs of the user's messages. It blocks while they are checked."""
        if sum(len(message.media) for message in self.messages) > MAX_FILES:
            raise UsageError(f"a request may have up to {MAX_FILES} images and PDFs")
        spoken = (message for message in self.messages if message.role in ("user", "assistant"))
        *earlier, last = (
            [_file(part) for message in same for part in message.media]
            for role, same in groupby(spoken, lambda message: message.role)
            if role == "user"
        )
        history, files = [[*turn] for turn in start.history or ()], list[File]()
        for turn, own in zip(reversed(history), reversed(earlier), strict=False):
            turn[0] = _naming(turn[0], own)
            files += own
        if last:
            said = to_text(start.input) if start.last_message is None else start.last_message
            input = jsonable(beside(to_text(start.input), {"file": last}), files)
            start = replace(start, input=input, last_message=_naming(said, last))
        return replace(start, history=history, files=files)

    def ignored(self, definition: Definition) -> list[str]:
        """What the client sent that this workflow decides for itself."""
        names = [name for name in _SETTINGS if self._extra(name) is not None]
        if any(message.role == "assistant" for message in self.messages) and not _remembers(definition):
            names.append("history")
        return names

    def _refuse_unsupported(self) -> None:
        if self._extra("tools") or self._extra("functions"):
            raise UsageError("a workflow cannot call a client's tools. Give them to an agent in the workflow")
        if self._extra("n") not in (None, 1):
            raise UsageError("a workflow gives one answer, so n must be 1")
        if self._extra("response_format") not in (None, {"type": "text"}):
            raise UsageError("response_format is not supported. Give the workflow's step an output_schema")

    def _extra(self, name: str) -> object:
        return (self.model_extra or {}).get(name)


def _naming(text: str, files: list[File]) -> str:
    """A text with references to files, so that a model which is given it sees them."""
    return _joined([text, *(to_text(file._reference) for file in files)])


def _file(part: PartBody) -> File:
    if not (file := in_part(part.model_dump())):
        raise UsageError(f"a part of type {part.type!r} must have its content in it, as a data URL")
    return file


def _joined(texts: list[str]) -> str:
    return "\n\n".join(filter(None, texts))


def _remembers(definition: Definition) -> bool:
    asked = (owner.agent_of(step) for _, step, owner in definition.walk() if step.kind == "agent")
    return any(map(memory_window, (*asked, *definition.agents.values())))
