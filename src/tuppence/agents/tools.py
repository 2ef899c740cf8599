"""Tools: finding them, and calling them so that a finished call is never made again."""

import asyncio
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from tuppence.agents.context import Ask, Context
from tuppence.agents.functions import describe, invoke, jsonable
from tuppence.agents.host import NotReplayable, Rejected, Surroundings
from tuppence.agents.mcp import ServerDown
from tuppence.agents.signatures import signature_of
from tuppence.errors import SetupError, StepError, StoreError
from tuppence.gate.attempt import Attempt, Pause
from tuppence.gate.recordings import Mark, Record
from tuppence.models.protocol import ModelError, ToolOffer
from tuppence.store.texts import digest
from tuppence.workflow.definition import Agent, Shape, Tool
from tuppence.workflow.shapes import problems

# These are the step's trouble and not the tool's, so they are never handed to the model.
_NOT_THE_TOOLS = (ModelError, StoreError, NotReplayable, ServerDown, SetupError)
_DELEGATION = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The task, with all that is needed for it"}},
    "required": ["input"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Bound:
    """A tool that is ready to call."""

    offer: ToolOffer
    identity: str  # what it does, whatever it is named
    check: Callable[[dict[str, Any]], Any]
    run: Callable[[dict[str, Any], Context], Awaitable[Any]]
    spec: Tool | None  # None for an agent
    approval: bool = False

    def same_as(self, other: "Bound") -> bool:
        def essence(tool: Bound) -> Any:
            return tool.identity, tool.approval, tool.spec and tool.spec.call and tool.spec.call.target

        return bool(essence(self) == essence(other))

    def marked(self, reuse: bool, safe: bool) -> "Bound":
        """With a step's own marks added to the tool's."""
        if not self.spec or not (reuse or safe):
            return self
        marks = {"reuse": reuse or self.spec.reuse, "safe": safe or self.spec.safe}
        return replace(self, spec=self.spec.model_copy(update=marks))


class Toolbox:
    """The tools of one attempt at a step."""

    def __init__(
        self,
        step: Surroundings,
        attempt: Attempt,
        ask: Ask,
        delegate: Callable[[Agent | str, str], Awaitable[Any]],
    ) -> None:
        self._step, self._attempt, self._ask, self._delegate = step, attempt, ask, delegate

    async def bind(self, refs: Iterable[str | Tool | Agent]) -> dict[str, Bound]:
        tools: dict[str, Bound] = {}
        for ref in refs:
            for tool in await self._resolve(ref):
                if not tools.setdefault(tool.offer.name, tool).same_as(tool):
                    raise StepError(f"two tools are named {tool.offer.name}; list only one, or rename it")
        return tools

    def key(self, tool: Bound, arguments: dict[str, Any]) -> str:
        return digest(json.dumps([tool.identity, arguments], sort_keys=True))

    async def call(self, tool: Bound, arguments: dict[str, Any], agent: str | None) -> Record:
        """The call's `result` or `error`. With no `agent` to hand an error to, it is raised."""
        run, path = self._step.run, self._step.path
        mark = self._attempt.mark(self.key(tool, arguments))
        record = run.recorded.find(path, mark)
        if record and tool.spec:  # an agent is replayed instead, from its own recorded calls
            return record
        about = {"tool": tool.offer.name, "agent": agent, "key": mark[0], "n": mark[1]}
        if reused := self._from_earlier_run(tool, mark):
            outcome = {**reused, "reused": True}
        else:
            try:
                tool.check(arguments)
                if run.replay and tool.spec and not tool.spec.safe:
                    raise NotReplayable(f"the tool {tool.offer.name}")
                if tool.approval:
                    self._require_approval(tool, arguments, mark)
                await run.gate.drain.checkpoint(self._attempt.deadline)
                with run.gate.drain.working():
                    if not record:
                        run.gate.journal.append("tool_started", path, {**about, "arguments": arguments})
                        await run.gate.journal.sync()
                    outcome = {"result": await self._run(tool, arguments, mark)}
            except Pause as pause:  # noted, because only one of several parallel calls' is raised further
                self._attempt.pauses.append(pause)
                raise
            except _NOT_THE_TOOLS:
                raise
            except Exception as error:
                if agent is None:
                    raise
                outcome = {"error": describe(error)}
        if not record:
            run.gate.journal.append("tool_finished", path, {**outcome, **about})
            await run.gate.journal.sync()
        return outcome

    def _from_earlier_run(self, tool: Bound, mark: Mark) -> Record | None:
        run = self._step.run
        if not (run.gate.earlier and tool.spec and (tool.spec.reuse or run.replay)):
            return None
        record = run.gate.earlier.find(self._step.path, mark) or run.gate.earlier.take(self._step.path, mark)
        return record if record and (run.replay or "result" in record) else None

    def _require_approval(self, tool: Bound, arguments: dict[str, Any], mark: Mark) -> None:
        text = f"Call {tool.offer.name} with {json.dumps(arguments, ensure_ascii=False)}?"
        decision = self._step.decision(text, mark[1])
        if not decision["approved"]:
            raise Rejected(
                f"a person rejected this call of {tool.offer.name}: {decision['comment']}".rstrip(": ")
            )

    async def _run(self, tool: Bound, arguments: dict[str, Any], mark: Mark) -> Any:
        context = Context(self._step, self._attempt, arguments, self._ask, f"{mark[0]} {mark[1]}")
        timeout = asyncio.timeout(seconds := tool.spec.timeout if tool.spec else None)
        try:
            async with timeout:
                result = jsonable(await tool.run(arguments, context))
        except TimeoutError:
            if timeout.expired():
                raise StepError(f"the tool {tool.offer.name} timed out after {seconds:g}s") from None
            raise
        finally:
            await context._close()
        if context._written():  # a resumed run takes a tool's recorded result, and would miss the write
            raise StepError(f"the tool {tool.offer.name} set ctx.state, which a tool may only read")
        return result

    async def _resolve(self, ref: str | Tool | Agent) -> list[Bound]:
        definition = self._step.definition
        if isinstance(ref, Agent):
            return [self._agent(ref.name or "agent", ref, ref)]
        if isinstance(ref, Tool):
            name, only, tool = (
                ref.name or (ref.call.ref.rpartition(":")[2].rpartition(".")[2] if ref.call else "mcp"),
                "",
                ref,
            )
        elif ref in definition.agents and ref not in definition.tools:
            return [self._agent(ref, definition.agents[ref], ref)]
        else:
            name, _, only = (ref, "", "") if ref in definition.tools else ref.partition(".")
            if name not in definition.tools:
                raise StepError(
                    f"there is no tool {ref}; the tools are: {', '.join(definition.tools) or 'none'}"
                )
            tool = definition.tools[name]
        return (
            [self._function(tool.name or name, tool)] if tool.call else await self._served(name, tool, only)
        )

    def _function(self, name: str, tool: Tool) -> Bound:
        assert tool.call
        function = tool.call.load(self._step.definition.folder)
        signature = signature_of(function)

        async def run(arguments: dict[str, Any], context: Context) -> Any:
            extra = {signature.context: context} if signature.context else {}
            return await invoke(function, **signature.bind(arguments), **extra)

        offer = ToolOffer(
            _sendable(name),
            tool.description or inspect.getdoc(getattr(function, "func", function)) or "",
            signature.schema,
        )
        return Bound(offer, f"{name} {tool.call.ref}", signature.bind, run, tool, bool(tool.approval))

    async def _served(self, name: str, tool: Tool, only: str) -> list[Bound]:
        with self._attempt.deadline.waiting():
            server = await self._step.run.servers.connect(name, tool, self._step.definition.folder)
        guarded = tool.approval if isinstance(tool.approval, tuple) else ()
        # A misspelt name under `approval` would leave the real tool unguarded.
        if missing := [wanted for wanted in (only, *guarded) if wanted and wanted not in server.offers]:
            raise StepError(
                f"the MCP server {name} has no tool {missing[0]}; it has: {', '.join(server.offers)}"
            )

        def bound(offer: ToolOffer) -> Bound:
            return Bound(
                ToolOffer(_sendable(offer.name), offer.description, offer.parameters),
                f"{tool.mcp} {offer.name}",
                _checker(offer.parameters),
                lambda arguments, context: server.call(offer.name, arguments, context.idempotency_key),
                tool,
                tool.approval is True or offer.name in guarded,
            )

        return [bound(offer) for offer in server.offers.values() if only in ("", offer.name)]

    def _agent(self, name: str, agent: Agent, ref: Agent | str) -> Bound:
        offer = ToolOffer(
            _sendable(name), agent.description or f"Hand a task to the agent {name}.", _DELEGATION
        )
        identity = f"agent {name} {digest(agent.instructions or '')}"
        return Bound(
            offer, identity, _checker(_DELEGATION), lambda args, _: self._delegate(ref, args["input"]), None
        )


def _checker(schema: dict[str, Any]) -> Callable[[dict[str, Any]], None]:
    def check(arguments: dict[str, Any]) -> None:
        if found := problems(Shape(schema), arguments, None):
            raise StepError(f"the arguments are wrong: {'; '.join(found)}")

    return check


def _sendable(name: str) -> str:
    """Providers take only these characters in a tool's name."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
