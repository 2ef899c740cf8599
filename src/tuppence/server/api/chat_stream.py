"""A run's answer as it is written. What is sent cannot be taken back, so only sure text is sent."""

import asyncio
from collections.abc import AsyncIterator

from tuppence.agents import written_calls
from tuppence.engine.results import RunResult
from tuppence.events import BaseEvent, CallFinished, CallStarted, Entry, TextStreamed, ToolStarted
from tuppence.server.api.streams import KEEP_ALIVE_S
from tuppence.server.service import Service
from tuppence.workflow.definition import Definition
from tuppence.workflow.templates import lone_name

LONGEST_ASIDE = 200  # characters


def answering_step(definition: Definition) -> str | None:
    """The path of the agent's step whose text is the run's answer, if the definition makes that certain."""
    path, steps, graph = "", definition.steps, definition.graph
    output = definition.output
    if isinstance(output, dict) and "response" in output:
        output = output["response"] or ""
    while True:
        finals = [graph.ids[node] for node in graph.finals]
        name = finals[0] if output is None and len(finals) == 1 else lone_name(output)
        step = next((step for step in steps if step.id == name), None)
        if not step or step.for_each is not None or step.repeat or step.on_error != "fail":
            return None
        if step.kind not in ("steps", "workflow"):
            return path + step.id if step.kind == "agent" else None
        inner = step.workflow or step
        path, steps, graph, output = f"{path}{step.id}/", inner.steps or (), inner.graph, inner.output


class _Text(str):
    """Only so that one piece can be told from others with the same characters."""


AFTER_AN_ASIDE: str = _Text("\n\n")  # what was sent before it led up to a tool call, and is not the answer


class _StreamFilter:
    """Decides which of a step's text is passed on.

    A retry or a fallback writes its answer anew. It is passed on from where the earlier call broke off,
    for as long as the two agree.

    A model that has tools may say a few words and then call one. So the start of its reply is held back,
    until it has shown that it calls tools without a word.
    """

    def __init__(self) -> None:
        self._call, self._said, self._sent = "", "", ""
        self._used_tools = self._made_asides = False

    def hear(self, event: BaseEvent) -> str | None:
        match event:
            case CallStarted():  # one that began before we listened is not passed on
                self._call, self._said = event.call, ""
            case TextStreamed() if event.call == self._call and (event.unless_tools or not event.tentative):
                self._said += event.text
                return self._new(self._sure_length() if event.unless_tools else len(self._said))
            case CallFinished() if event.reply and event.reply.get("tool_calls"):
                return self._turn_to_tools()
            case ToolStarted():  # the call may have been written as text
                return self._turn_to_tools()
        return None

    def _sure_length(self) -> int:
        length = written_calls.sure_length(self._said, len(self._sent))
        return length if length > LONGEST_ASIDE or (self._used_tools and not self._made_asides) else 0

    def _new(self, length: int) -> str | None:
        if length <= len(self._sent) or not self._said.startswith(self._sent):
            return None
        piece, self._sent = self._said[len(self._sent) : length], self._said[:length]
        return piece

    def _turn_to_tools(self) -> str | None:
        self._used_tools, self._made_asides = True, self._made_asides or bool(self._said.strip())
        sent, self._said, self._sent = self._sent, "", ""
        return AFTER_AN_ASIDE if sent else None


async def written(service: Service, run_id: str, step: str | None) -> AsyncIterator[str | RunResult]:
    """Pieces of a step's text, an empty one now and then while there is none, and last the run's result."""
    pieces: asyncio.Queue[str | None] = asyncio.Queue()
    passage = _StreamFilter()

    def hear(entry: Entry) -> None:
        if entry.step == step and (piece := passage.hear(entry.event)):
            pieces.put_nowait(piece)

    with service.listening(run_id, hear):
        result = asyncio.create_task(service.wait(run_id))
        result.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while True:
                try:
                    piece = await asyncio.wait_for(pieces.get(), KEEP_ALIVE_S)
                except TimeoutError:
                    piece = ""
                if piece is None:
                    break
                yield piece
            yield result.result()
        finally:
            result.cancel()
