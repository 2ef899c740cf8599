"""The immutable definition that files and the Python API both build."""

# ruff: noqa: RUF012 (pydantic copies a default for each instance)

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, Tag, model_validator

from tuppence.providers import tiers
from tuppence.providers.protocol import Effort, Tier
from tuppence.workflow import fields as f
from tuppence.workflow.budgets import Budget
from tuppence.workflow.cache_setting import Cache
from tuppence.workflow.code import Code
from tuppence.workflow.fields import Shape as Shape
from tuppence.workflow.findings import EmptyKey
from tuppence.workflow.frozen import Frozen, as_data, chosen_by, has
from tuppence.workflow.graph import Graph
from tuppence.workflow.model_refs import AgreeRouter as AgreeRouter
from tuppence.workflow.model_refs import AnyRouter, Prices
from tuppence.workflow.model_refs import ByRouter as ByRouter
from tuppence.workflow.model_refs import CascadeRouter as CascadeRouter
from tuppence.workflow.model_refs import Example as Example
from tuppence.workflow.model_refs import LearnedRouter as LearnedRouter
from tuppence.workflow.model_refs import ModelRef as ModelRef
from tuppence.workflow.model_refs import ModelSpec as ModelSpec
from tuppence.workflow.model_refs import Price as Price
from tuppence.workflow.model_refs import Router as Router
from tuppence.workflow.model_refs import StudentRouter as StudentRouter
from tuppence.workflow.webhooks import MAX_WEBHOOKS, Webhook

DEFAULT_MODEL = "local:small"


class Tool(Frozen):
    """A Python function (`call`) or an MCP server (`mcp`: its URL, or its command and arguments)."""

    call: f.Function | None = None
    mcp: f.Server | None = None
    name: f.Text | None = None
    description: f.Text | None = None
    env: f.EnvNames = ()
    api_key_env: f.EnvName | None = None
    timeout: f.Timeout | None = None
    approval: Annotated[
        Annotated[bool, Tag("<all>")] | Annotated[f.Names, Tag("<some>")],
        chosen_by(lambda value: "<all>" if isinstance(value, bool) else "<some>", "true or a list of tools"),
    ] = False
    reuse: bool = False
    safe: bool = False
    files: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_bare_function(cls, data: object) -> object:
        return {"call": data} if isinstance(data, str | Code) or callable(data) else data

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.call is None) == (self.mcp is None):
            raise ValueError("must have either `call` (a function) or `mcp` (a server)")
        if self.call and (self.env or self.api_key_env or isinstance(self.approval, tuple)):
            raise ValueError(
                "is a function: it takes no `env` or `api_key_env`, and `approval` is true or false"
            )
        if isinstance(self.mcp, str) and self.env:
            raise ValueError("is reached by URL, so it takes `api_key_env` and not `env`")
        return self


def _tool_form(value: object) -> str | None:
    if isinstance(value, str):
        return "<name>"
    if callable(value) or has(value, "call", "mcp"):
        return "<tool>"
    return "<agent>" if isinstance(value, dict | Agent) else None


class AgentSettings(Frozen):
    model: ModelRef | None = None
    instructions: f.Text | None = None
    examples: Annotated[tuple[Example, ...], f.SEVERAL] | None = None
    output_schema: f.Schema | None = None
    tools: Annotated[tuple[_AgentTool, ...], f.SEVERAL] | None = None
    max_turns: f.Count | None = None
    max_tokens: f.Count | None = None
    temperature: f.Temperature | None = None
    reasoning_effort: Effort | None = None
    max_image_size: f.Pixels | None = None
    memory: f.Memory | None = None
    prompt_cache: bool | None = None
    cache: Cache | None = None


class Agent(AgentSettings):
    """A model with its instructions, examples, tools and the shape of its answer."""

    name: f.Text | None = None
    description: f.Text | None = None


_Tool = Annotated[Tool, Tag("<tool>")]
_Agent = Annotated[Agent, Tag("<agent>")]
_AgentTool = Annotated[f.Name | _Tool | _Agent, chosen_by(_tool_form, "a tool, an agent, or the name of one")]


class RetryPolicy(Frozen):
    max_attempts: f.Count = 3
    initial_delay: f.Delay = 0.5
    max_delay: f.Delay = 30.0
    backoff_multiplier: f.Multiplier = 2.0


class Repeat(Frozen):
    until: f.Text | None = None
    max: f.Count


Kind = Literal["agent", "call", "tool", "value", "approval", "steps", "workflow"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_OTHER_KINDS = ("value", "call", "tool", "approval", "steps", "workflow")  # `value` wins if several are None
_AGENT_SETTINGS = tuple(AgentSettings.model_fields)
_ASKS_A_MODEL = ("agent", "input", *_AGENT_SETTINGS)


class Step(AgentSettings):
    id: f.Text
    name: f.Text | None = None
    depends_on: f.Names = ()
    input: f.Json = None
    files: f.Names = ()
    timeout: f.Timeout | None = None
    retry_policy: RetryPolicy | None = None
    metadata: dict[f.Text, f.Label] = {}

    agent: Annotated[f.Name | _Agent, chosen_by(_tool_form, "an agent or its name")] | None = None
    call: f.Function | None = None
    tool: Annotated[f.Name | _Tool, chosen_by(_tool_form, "a tool or its name")] | None = None
    args: dict[str, f.Json] = {}
    value: f.Json = None
    approval: f.Question | None = None
    edit: f.Text | None = None
    on_timeout: Literal["reject", "approve"] = "reject"
    steps: tuple[Step, ...] | None = None
    output: f.Json = None
    workflow: Definition | None = None

    when: f.Text | None = None
    for_each: f.Items | None = None
    concurrency: f.Count | None = None
    repeat: Repeat | None = None
    on_error: Literal["fail", "continue"] = "fail"
    writes: f.Names = ()
    once: bool = False
    reuse: bool = False
    safe: bool = False

    @model_validator(mode="before")
    @classmethod
    def _kind_given_as_none(cls, data: object) -> object:
        """Stops `value=None` or `call=None` from turning a step into a paid model call.

        None still counts as left out if the step has another kind, a prompt or an agent's settings.
        """
        if not isinstance(data, dict):
            return data
        empty = [kind for kind in _OTHER_KINDS if kind in data and data[kind] is None]
        if not empty or any(data.get(key) is not None for key in (*_OTHER_KINDS, *_ASKS_A_MODEL)):
            return data
        # A None would be dropped when the definition is stored or copied. A template for null is kept.
        return {**data, empty[0]: "{{ null }}" if empty[0] == "value" else EmptyKey()}

    @cached_property
    def kind(self) -> Kind:
        return next((kind for kind in KINDS if getattr(self, kind) is not None), "agent")

    @cached_property
    def graph(self) -> Graph:
        return Graph({step.id: step.depends_on for step in self.steps or ()})


class Overrides(Frozen):
    """The caller's changes to a workflow. They are stored so that `rerun` can load it the same way."""

    configs: tuple[Annotated[str, BeforeValidator(str)], ...] = ()
    models: dict[str, ModelRef] = {}
    assign: dict[str, ModelRef] = {}
    variables: dict[str, f.Json] = {}


NO_OVERRIDES = Overrides.model_construct()  # Overrides() would build its validator at import time


class Definition(Frozen):
    id: f.Text
    name: f.Text | None = None
    version: f.Text | None = None
    description: f.Text | None = None
    metadata: dict[f.Text, f.Label] = {}
    budget: f.Dollars | None = None
    daily_budget: f.Dollars | None = None
    budgets: tuple[Budget, ...] = ()  # with those of its configuration, which have a `file`
    notify: Annotated[tuple[Webhook, ...], f.SEVERAL, Field(max_length=MAX_WEBHOOKS)] = ()
    concurrency: f.Count = 32
    variables: dict[str, f.Json] = {}
    models: dict[str, ModelRef] = {}
    prices: Prices = {}
    routers: dict[str, AnyRouter] = {}
    agents: dict[str, Agent] = {}
    tools: dict[str, Tool] = {}
    state: f.Schema | None = None
    reducers: dict[str, Literal["append", "merge", "sum"]] = {}
    steps: tuple[Step, ...]
    output: f.Json = None

    # Set by the loader.
    file: str | None = None
    folder: str | None = None
    overrides: Overrides = NO_OVERRIDES
    display: Literal["simple", "table", "json"] | None = None
    notices: tuple[str, ...] = ()
    forced_tier: Tier | Literal["normal"] | None = None  # by `--tier`, for each model that has that tier

    @cached_property
    def graph(self) -> Graph:
        return Graph({step.id: step.depends_on for step in self.steps})

    @cached_property
    def frozen(self) -> str:
        """The definition as JSON, which is stored with each run. `thaw` reads it back."""
        return json.dumps(as_data(self), separators=(",", ":"), default=_encode)

    @classmethod
    @lru_cache(maxsize=64)
    def thaw(cls, frozen: str) -> Definition:
        return cls.model_validate(json.loads(frozen), context=f.THAWING)

    @property
    def workflows(self) -> list[Definition]:
        """This one and those nested in it."""
        return [self, *(step.workflow for _, step, _ in self.walk() if step.workflow)]

    @cached_property
    def every_budget(self) -> tuple[Budget, ...]:
        """The configuration's entries, and each workflow's own, marked with the workflow that they cover."""
        found = {
            (one.id, one.file, index): budget
            if budget.file
            else Budget.model_validate(as_data(budget) | {"file": one.file, "covers": one.id})
            for one in self.workflows
            for index, budget in enumerate(one.budgets)
        }
        return tuple(found.values())

    @cached_property
    def budgeted(self) -> list[Definition]:
        """The workflows that set a budget on all their calls, among this one and those nested in it."""
        return [
            one
            for one in self.workflows
            if (one.budget, one.daily_budget) != (None, None) or any(not b.attributes for b in one.budgets)
        ]

    @cached_property
    def needs_sweeping(self) -> bool:
        """Whether its runs may leave a message to deliver, or a deadline to keep."""
        return bool(self.notify) or any(step.approval and step.timeout for _, step, _ in self.walk())

    def resolve(self, ref: ModelRef | None) -> ModelSpec | Router:
        """Follow aliases to a model or a router."""
        ref = ref or "default"
        while isinstance(ref, str):
            found = self.models.get(ref) or self.routers.get(ref)
            ref = found or ModelSpec(model=DEFAULT_MODEL if ref == "default" else ref)
        if self.prices and isinstance(ref, ModelSpec) and ref.price is None and ref.model in self.prices:
            ref = ref.model_copy(update={"price": self.prices[ref.model]})
        if self.forced_tier and isinstance(ref, ModelSpec):
            tier = None if self.forced_tier == "normal" else self.forced_tier
            return ref if tier and tiers.why_not(ref, tier) else ref.on_tier(tier)
        return ref

    def aliased_models(self) -> dict[str, ModelSpec]:
        """The entries of `models` that lead to one model, and not to a router."""
        return {name: spec for name in self.models if isinstance(spec := self.resolve(name), ModelSpec)}

    def agent_of(self, step: Step) -> Agent:
        """The agent that a step asks. The step's own settings replace the agent's."""
        agent = self.agents[step.agent] if isinstance(step.agent, str) else step.agent or Agent()
        own = {key: value for key in _AGENT_SETTINGS if (value := getattr(step, key)) is not None}
        own.pop("cache", None)  # the two are combined when a call is made
        name = agent.name or (step.agent if isinstance(step.agent, str) else "default")
        return agent.model_copy(update={**own, "name": name})

    def tool_named(self, ref: str | Tool | Agent) -> Tool | Agent:
        if not isinstance(ref, str):
            return ref
        return self.tools.get(ref) or self.agents.get(ref) or self.tools[ref.partition(".")[0]]

    def tools_behind(self, ref: str | Tool | Agent) -> Iterator[Tool | Agent]:
        """Yields a tool. For an agent that is used as a tool, also yields that agent's own tools."""
        yield (tool := self.tool_named(ref))
        for inner in tool.tools or () if isinstance(tool, Agent) else ():
            yield from self.tools_behind(inner)

    def walk(self) -> Iterator[tuple[str, Step, Definition]]:
        """Yields every step at any depth, with its place (`group/step`) and the workflow that it is in."""
        stack = [(step.id, step, self) for step in reversed(self.steps)]
        while stack:
            place, step, owner = stack.pop()
            yield place, step, owner
            inner = step.workflow.steps if step.workflow else step.steps or ()
            stack += [(f"{place}/{child.id}", child, step.workflow or owner) for child in reversed(inner)]


def _encode(value: object) -> object:
    if isinstance(value, Shape):
        return {"json": value.json, "model": value.model} if value.model else {"json": value.json}
    return value.ref if isinstance(value, Code) else str(value)  # a price's Decimal, exactly
