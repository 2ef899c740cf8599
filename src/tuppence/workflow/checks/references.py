"""Checks of a workflow's models, routers, agents and tools, and of the names that lead to them."""

import inspect
import os
from collections.abc import Callable, Iterator

from tuppence.errors import StepError
from tuppence.providers import tiers
from tuppence.providers.registry import PROVIDERS, named
from tuppence.workflow.checks.schemas import schema_findings
from tuppence.workflow.code import Code
from tuppence.workflow.definition import (
    Agent,
    AgentSettings,
    AgreeRouter,
    ByRouter,
    CascadeRouter,
    Definition,
    LearnedRouter,
    ModelRef,
    ModelSpec,
    StudentRouter,
    Tool,
)
from tuppence.workflow.documents import Keys
from tuppence.workflow.findings import Finding, closest, suggest
from tuppence.workflow.graph import Graph
from tuppence.workflow.templates import names_in, names_in_expression

MAX_HOPS = 20  # aliases and routers between a name and a model
MAX_WAYS = 10_000  # distinct paths from a name to a model


def inner_models(ref: ModelRef) -> list[tuple[Keys, ModelRef]]:
    """The models that a model or a router may hand a call to."""
    match ref:
        case ModelSpec():
            return [(("fallbacks", index), inner) for index, inner in enumerate(ref.fallbacks)]
        case ByRouter():
            choices: list[tuple[Keys, ModelRef]] = [
                (("choices", k), inner) for k, inner in ref.choices.items()
            ]
            return [*choices, (("default",), ref.default)] if ref.default is not None else choices
        case CascadeRouter():
            return [(("cascade", index), inner) for index, inner in enumerate(ref.cascade)]
        case AgreeRouter():
            return [
                (("agree", 0), ref.agree[0]),
                (("agree", 1), ref.agree[1]),
                (("otherwise",), ref.otherwise),
            ]
        case StudentRouter():
            return [(("teacher",), ref.teacher)]
    return []


def _names_under(ref: ModelRef) -> list[str]:
    if isinstance(ref, str):
        return [ref]
    return [name for _, inner in inner_models(ref) for name in _names_under(inner)]


def _agents_under(agent: Agent) -> list[str]:
    tools = agent.tools or ()
    nested = [name for tool in tools if isinstance(tool, Agent) for name in _agents_under(tool)]
    return [tool for tool in tools if isinstance(tool, str)] + nested


def _syntax(read: Callable[[str | None], object], source: str | None, keys: Keys) -> Iterator[Finding]:
    try:
        read(source)
    except StepError as error:
        yield Finding(keys, str(error))


class References:
    def __init__(self, workflow: Definition, import_code: bool) -> None:
        self.workflow, self.import_code = workflow, import_code
        self.aliases: dict[str, ModelRef] = {**workflow.routers, **workflow.models}
        self.used = {"default"}  # the aliases that anything names

    def check(self, keys: Keys) -> Iterator[Finding]:
        workflow = self.workflow
        at = {
            name: (*keys, "models" if name in workflow.models else "routers", name) for name in self.aliases
        }
        for name, ref in self.aliases.items():
            yield from self.model(ref, at[name])
            if name in workflow.models and name in workflow.routers:
                yield Finding(at[name], "a router has the same name", "rename one of them")
        for name, agent in workflow.agents.items():
            yield from self.agent(agent, (*keys, "agents", name))
            if name in workflow.tools:
                yield Finding((*keys, "agents", name), "a tool has the same name", "rename one of them")
        for name, tool in workflow.tools.items():
            yield from self.code(tool.call, (*keys, "tools", name, "call"))

        leads = {name: [n for n in _names_under(ref) if n in at] for name, ref in self.aliases.items()}
        for cycle in (graph := Graph(leads)).cycles():
            yield Finding(at[cycle[0]], f"it leads back to itself: {' -> '.join(cycle)}")
        hops: dict[str, int] = {}
        ways: dict[str, int] = {}
        for name in (graph.ids[node] for node in graph.order):
            hops[name] = 1 + max((hops[inner] for inner in leads[name]), default=0)
            ways[name] = sum(ways[inner] for inner in leads[name]) or 1
            if hops[name] > MAX_HOPS:
                yield Finding(at[name], f"it leads through more than {MAX_HOPS} aliases and routers")
                break
            if ways[name] > MAX_WAYS:
                yield Finding(at[name], f"it leads to a model in more than {MAX_WAYS:,} ways")
                break
        uses = {
            name: [n for n in _agents_under(a) if n in workflow.agents] for name, a in workflow.agents.items()
        }
        for cycle in Graph(uses).cycles():
            yield Finding((*keys, "agents", cycle[0], "tools"), f"it is its own tool: {' -> '.join(cycle)}")

    def model(self, ref: ModelRef, keys: Keys) -> Iterator[Finding]:
        if isinstance(ref, str):
            self.used.add(ref)
            if ref not in self.aliases and ref != "default":
                yield from self._model_name(ref, None, keys)
        elif isinstance(ref, ModelSpec):
            yield from self._model_name(ref.model, ref, (*keys, "model"))
        elif isinstance(ref, LearnedRouter) and not os.path.isfile(ref.learned):
            yield Finding((*keys, "learned"), f"there is no file {ref.learned}")
        elif isinstance(ref, ByRouter):
            yield from _syntax(names_in_expression, ref.by, (*keys, "by"))
        elif isinstance(ref, CascadeRouter):
            yield from _syntax(names_in_expression, ref.accept, (*keys, "accept"))
        inners = inner_models(ref)
        if isinstance(ref, ByRouter | CascadeRouter) and not inners:
            yield Finding(keys, "the router has no model to choose")
        for inner_keys, inner in inners:
            yield from self.model(inner, (*keys, *inner_keys))
            if isinstance(ref, ModelSpec) and not isinstance(self._followed(inner), str | ModelSpec):
                yield Finding((*keys, *inner_keys), "a fallback must be a model, not a router")

    def _followed(self, ref: ModelRef) -> ModelRef:
        seen = set()
        while isinstance(ref, str) and ref in self.aliases and ref not in seen:
            seen.add(ref)
            ref = self.aliases[ref]
        return ref

    def _model_name(self, model: str, spec: ModelSpec | None, keys: Keys) -> Iterator[Finding]:
        provider, colon, name = model.partition(":")
        form = f"write provider:name; the providers are: {', '.join(PROVIDERS)}"
        if (links := named(provider).link_names) and links.match(name):
            return
        if "://" in model:
            yield Finding(keys, "a model is not a URL", "write {model: 'compatible:NAME', base_url: URL}")
        elif not colon:
            meant = None if spec else closest(model, [*self.aliases, "default"])
            yield Finding(keys, f"unknown model '{model}'", f"did you mean '{meant}'?" if meant else form)
        elif provider not in PROVIDERS:
            meant = closest(provider, PROVIDERS)
            yield Finding(
                keys, f"unknown provider '{provider}'", f"did you mean '{meant}'?" if meant else form
            )
        elif not name or name != name.strip():
            yield Finding(keys, f"the model's name must follow '{provider}:', with no space")
        elif problem := PROVIDERS[provider].check(name, spec):
            yield Finding(keys, problem.message, problem.hint)
        elif spec and spec.tier and (reason := tiers.why_not(self._priced(spec), spec.tier)):
            yield Finding((*keys[:-1], "tier"), reason)

    def _priced(self, spec: ModelSpec) -> ModelSpec:
        return spec.model_copy(update={"price": spec.price or self.workflow.prices.get(spec.model)})

    def agent(self, agent: AgentSettings, keys: Keys) -> Iterator[Finding]:
        if agent.model is not None:
            yield from self.model(agent.model, (*keys, "model"))
        if agent.instructions:
            yield from _syntax(names_in, agent.instructions, (*keys, "instructions"))
        if agent.output_schema:
            yield from schema_findings(agent.output_schema, (*keys, "output_schema"))
        for index, tool in enumerate(agent.tools or ()):
            at = (*keys, "tools", index)
            if isinstance(tool, Agent):
                yield from self.agent(tool, at)
            elif not (isinstance(tool, str) and tool in self.workflow.agents):
                yield from self.tool(tool, at, direct=False)

    def tool(self, tool: str | Tool, keys: Keys, direct: bool) -> Iterator[Finding]:
        """A `tool:` step is `direct`: it needs one tool, where an agent may take a whole server."""
        tools = self.workflow.tools
        found = tool if isinstance(tool, Tool) else tools.get(tool)
        if found and found.mcp and direct:
            yield Finding(keys, "a step calls one tool, not a whole server", "write `tool: SERVER.TOOL`")
        elif isinstance(tool, Tool):
            yield from self.code(tool.call, keys)
        elif not found:
            server, _, name = tool.partition(".")
            if not (name and server in tools and tools[server].mcp):
                hint = suggest(tool, [*tools, *(() if direct else self.workflow.agents)], "tools")
                hint = "declare the function under `tools`, and use its name" if ":" in tool else hint
                yield Finding(keys, f"unknown tool '{tool}'", hint)

    def code(self, code: Code | None, keys: Keys, takes_context: bool = False) -> Iterator[Finding]:
        try:
            if code and self.import_code and not callable(code.load(self.workflow.folder)):
                yield Finding(keys, f"{code.ref} is not a function")
            elif code and code.target and takes_context and not _takes_one_argument(code.target):
                yield Finding(
                    keys, f"{code.ref} must take one argument, the Context", "write it as `def step(ctx)`"
                )
        except StepError as error:
            yield Finding(keys, str(error), "the module must be installed, or lie beside the workflow")


def _takes_one_argument(function: Callable[..., object]) -> bool:
    if inspect.isfunction(function) and function.__code__.co_argcount == 1:  # the usual case, and quick
        return True
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # a built-in that has no signature
    return True
