"""Calling tools so that a finished call is never made again."""

import asyncio
import json
from functools import partial

from tuppence.agents.binding import Binder, BoundTool, Delegate
from tuppence.agents.context import Ask, Context
from tuppence.agents.functions import describe
from tuppence.agents.host import HostAttempt, NotReplayable, Pause, Rejected
from tuppence.agents.mcp import ServerDown
from tuppence.errors import SetupError, StepError, StoreError
from tuppence.events import CallKey, ToolFinished, ToolStarted
from tuppence.json_types import Json, JsonObject
from tuppence.providers.protocol import ModelError
from tuppence.store.texts import digest
from tuppence.workflow.values import excess

# These are the step's trouble and not the tool's, so they are never handed to the model.
_NOT_THE_TOOLS = (ModelError, StoreError, NotReplayable, ServerDown, SetupError)


class Toolbox:
    """The tools of one attempt at a step."""

    def __init__(self, attempt: HostAttempt, ask: Ask, delegate: Delegate) -> None:
        self._step, self._attempt, self._ask = attempt.step, attempt, ask
        self.bind = Binder(attempt, delegate).bind
        self.bind_for_step = Binder(attempt, delegate, for_a_step=True).bind

    def hash(self, tool: BoundTool, arguments: JsonObject) -> str:
        return digest(json.dumps([tool.identity, arguments], sort_keys=True))

    async def call(self, tool: BoundTool, arguments: JsonObject, agent: str | None) -> ToolFinished:
        """The call's `result` or `error`. With no `agent` to hand an error to, it is raised."""
        attempt, name = self._attempt, tool.offer.name
        key = attempt.next_key(self.hash(tool, arguments))
        recorded = attempt.recorded_tool_call(key)
        if recorded and tool.spec:  # an agent is replayed instead, from its own recorded calls
            return recorded
        finished = partial(ToolFinished, name, agent, key.hash, key.number)
        if earlier := self._from_earlier_run(tool, key):
            outcome = finished(earlier.result, earlier.error, reused=True)
        else:
            try:
                tool.check(arguments)
                if self._step.run.replay and tool.spec and not tool.spec.safe:
                    raise NotReplayable(f"the tool {name}")
                if tool.approval:
                    self._require_approval(tool, arguments, key)
                await attempt.checkpoint()
                with attempt.working():
                    if not recorded:
                        await attempt.record(ToolStarted(name, agent, key.hash, key.number, arguments))
                    outcome = finished(await self._run(tool, arguments, key))
            except Pause as pause:  # noted, since only one of several parallel calls can raise its own
                attempt.pauses.append(pause)
                raise
            except _NOT_THE_TOOLS:
                raise
            except Exception as error:
                if agent is None:
                    raise
                outcome = finished(None, describe(error))
        if not recorded:
            await attempt.record(outcome)
        return outcome

    def _from_earlier_run(self, tool: BoundTool, key: CallKey) -> ToolFinished | None:
        replay = self._step.run.replay
        if not (tool.spec and (tool.spec.reuse or replay)):
            return None
        earlier = self._attempt.earlier_tool_call(key)
        return earlier if earlier and (replay or earlier.error is None) else None

    def _require_approval(self, tool: BoundTool, arguments: JsonObject, key: CallKey) -> None:
        text = f"Call {tool.offer.name} with {json.dumps(arguments, ensure_ascii=False)}?"
        decision = self._step.decision(text, key.number)
        if not decision["approved"]:
            raise Rejected(
                f"a person rejected this call of {tool.offer.name}: {decision['comment']}".rstrip(": ")
            )

    async def _run(self, tool: BoundTool, arguments: JsonObject, key: CallKey) -> Json:
        context = Context(self._attempt, arguments, self._ask, f"{key.hash} {key.number}")
        timeout = asyncio.timeout(seconds := tool.spec.timeout if tool.spec else None)
        try:
            async with timeout:
                result = await self._attempt.stored(await tool.run(arguments, context))
        except TimeoutError:
            if timeout.expired():
                raise StepError(f"the tool {tool.offer.name} timed out after {seconds:g}s") from None
            raise
        finally:
            await context._close()
        if too := excess(result):
            raise StepError(f"what the tool {tool.offer.name} returned {too}")
        if context._written():  # a resumed run takes a tool's recorded result, and would miss the write
            raise StepError(f"the tool {tool.offer.name} set ctx.state, which a tool may only read")
        return result
