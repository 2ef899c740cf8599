"""From what an agent or a step lists to tools that are ready to call."""

import inspect
import itertools
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace

from tuppence.agents.context import Context
from tuppence.agents.functions import invoke
from tuppence.agents.host import HostAttempt
from tuppence.errors import StepError
from tuppence.json_types import Json, JsonObject
from tuppence.providers.protocol import ToolOffer
from tuppence.store.texts import digest
from tuppence.workflow.definition import Agent, Shape, Tool
from tuppence.workflow.shapes import problems
from tuppence.workflow.signatures import signature_of

Delegate = Callable[[Agent | str, str], Awaitable[Json]]

DELEGATION: JsonObject = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The task, with all that is needed for it"}},
    "required": ["input"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class BoundTool:
    """A tool that is ready to call."""

    offer: ToolOffer
    identity: str  # what it does, whatever it is named
    check: Callable[[JsonObject], object]
    run: Callable[[JsonObject, Context], Awaitable[object]]
    spec: Tool | None  # None for an agent
    approval: bool = False
    server: str | None = None  # the name of its MCP server

    @property
    def source(self) -> object:
        """What a call reaches. One address or command with other credentials is another server."""
        spec = self.spec
        return self.identity, spec and (spec.call and spec.call.target, set(spec.env), spec.api_key_env)

    def renamed(self, name: str) -> "BoundTool":
        return replace(self, offer=replace(self.offer, name=name), identity=f"{self.identity} as {name}")

    def with_flags(self, reuse: bool, safe: bool) -> "BoundTool":
        """With a step's own `reuse` and `safe` added to the tool's."""
        if not self.spec or not (reuse or safe):
            return self
        flags = {"reuse": reuse or self.spec.reuse, "safe": safe or self.spec.safe}
        return replace(self, spec=self.spec.model_copy(update=flags))


class Binder:
    def __init__(self, attempt: HostAttempt, delegate: Delegate, for_a_step: bool = False) -> None:
        self._step, self._attempt, self._delegate = attempt.step, attempt, delegate
        self._for_a_step = for_a_step

    async def bind(self, refs: Iterable[str | Tool | Agent]) -> dict[str, BoundTool]:
        named: dict[str, list[BoundTool]] = {}
        for ref in refs:
            for tool in await self._resolve(ref):
                namesakes = named.setdefault(tool.offer.name, [])
                same = next((other for other in namesakes if other.source == tool.source), None)
                if same and same.approval == tool.approval:
                    continue
                if same or not (tool.server or all(other.server for other in namesakes)):
                    raise StepError(f"two tools are named {tool.offer.name}; list only one, or rename it")
                namesakes.append(tool)
        return _told_apart(named)

    async def _resolve(self, ref: str | Tool | Agent) -> list[BoundTool]:
        definition = self._step.definition
        if isinstance(ref, Agent):
            return [self._agent(ref.name or "agent", ref, ref)]
        if isinstance(ref, Tool):
            return await self._tools(ref.name or (ref.call.name if ref.call else "mcp"), ref)
        if ref in definition.tools:
            return await self._tools(ref, definition.tools[ref])
        if ref in definition.agents:
            return [self._agent(ref, definition.agents[ref], ref)]
        server, _, only = ref.partition(".")
        if server not in definition.tools:
            raise StepError(f"there is no tool {ref}; the tools are: {', '.join(definition.tools) or 'none'}")
        return await self._tools(server, definition.tools[server], only)

    async def _tools(self, name: str, tool: Tool, only: str = "") -> list[BoundTool]:
        if tool.call:
            return [self._function(tool.name or name, tool)]
        return await self._served(name, tool, only)

    def _function(self, name: str, tool: Tool) -> BoundTool:
        assert tool.call
        function = tool.call.load(self._step.definition.folder)
        signature = signature_of(function)

        async def run(arguments: JsonObject, context: Context) -> object:
            positional, keywords = signature.bind(arguments, context)
            return await invoke(function, *positional, **keywords)

        offer = function_offer(name, tool, self._step.definition.folder)
        return BoundTool(offer, f"{name} {tool.call.ref}", signature.validate, run, tool, bool(tool.approval))

    async def _served(self, name: str, tool: Tool, only: str) -> list[BoundTool]:
        with self._attempt.waiting():
            server = await self._step.run.servers.connect(name, tool, self._step.definition.folder)
        guarded = tool.approval if isinstance(tool.approval, tuple) else ()
        # A misspelt name under `approval` would leave the real tool unguarded.
        if missing := [wanted for wanted in (only, *guarded) if wanted and wanted not in server.offers]:
            raise StepError(
                f"the MCP server {name} has no tool {missing[0]}; it has: {', '.join(server.offers)}"
            )

        # Templates read a tool step's output, so it has another shape only if the workflow asks for that.
        files = tool.files or not self._for_a_step

        def bound(offer: ToolOffer) -> BoundTool:
            return BoundTool(
                ToolOffer(_sendable(offer.name), offer.description, offer.parameters),
                f"{tool.mcp} {offer.name}" + " with files" * tool.files,
                _checker(offer.parameters),
                lambda arguments, context: server.call(offer.name, arguments, context.idempotency_key, files),
                tool,
                tool.approval is True or offer.name in guarded,
                tool.name or name,
            )

        return [bound(offer) for offer in server.offers.values() if only in ("", offer.name)]

    def _agent(self, name: str, agent: Agent, ref: Agent | str) -> BoundTool:
        offer = ToolOffer(
            _sendable(name), agent.description or f"Hand a task to the agent {name}.", DELEGATION
        )
        identity = f"agent {name} {digest(agent.instructions or '')}"
        return BoundTool(
            offer,
            identity,
            _checker(DELEGATION),
            lambda args, _: self._delegate(ref, str(args["input"])),
            None,
        )


def function_offer(name: str, tool: Tool, folder: str | None) -> ToolOffer:
    assert tool.call
    function = tool.call.load(folder)
    description = tool.description or inspect.getdoc(getattr(function, "func", function)) or ""
    return ToolOffer(_sendable(name), description, signature_of(function).schema)


def _told_apart(named: dict[str, list[BoundTool]]) -> dict[str, BoundTool]:
    """A server's tool that shares its name is offered as `SERVER_TOOL`. Every other keeps its name."""
    tools: dict[str, BoundTool] = {}
    for name, namesakes in named.items():
        for tool in namesakes:
            if tool.server and len(namesakes) > 1:
                offered = wanted = _sendable(f"{tool.server[:24]}_{name}")
                numbers = itertools.count(2)
                while offered in named or offered in tools:
                    offered = f"{wanted[:58]}_{next(numbers)}"
                tools[offered] = tool.renamed(offered)
            else:
                tools[name] = tool
    return tools


def _checker(schema: JsonObject) -> Callable[[JsonObject], None]:
    def check(arguments: JsonObject) -> None:
        if found := problems(Shape(schema), arguments, None):
            raise StepError(f"the arguments are wrong: {'; '.join(found)}")

    return check


def _sendable(name: str) -> str:
    """Providers take only these characters in a tool's name."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
