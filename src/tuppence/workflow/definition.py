"""The immutable definition that files and the Python API both build."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from tuppence.workflow.code import Code
from tuppence.workflow.graph import Graph

DEFAULT_MODEL = "local:small"


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


@dataclass
class Shape:
    """A JSON Schema, and the pydantic model that it came from, if any."""

    json: dict[str, Any]
    model: Code | None = field(default=None)


class Price(Frozen):
    """Dollars per million tokens."""

    input: Decimal
    output: Decimal
    cached_input: Decimal | None = None
    cache_write: Decimal | None = None


class ModelSpec(Frozen):
    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    price: Price | Literal["free"] | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    concurrency: int | None = None
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    fallbacks: tuple[str | ModelSpec, ...] = ()
    key_file: str | None = None  # set by the loader: the server.yaml that holds the key

    @property
    def provider(self) -> str:
        return self.model.partition(":")[0]

    @property
    def name(self) -> str:
        return self.model.partition(":")[2]

    @property
    def output_limit(self) -> int:
        return self.max_tokens or (512 if self.provider == "local" else 4096)


class ByRouter(Frozen):
    by: str
    choices: dict[str, ModelRef]
    default: ModelRef | None = None


class CascadeRouter(Frozen):
    cascade: tuple[ModelRef, ...]
    accept: str | None = None


class AgreeRouter(Frozen):
    agree: tuple[ModelRef, ModelRef]
    otherwise: ModelRef


class LearnedRouter(Frozen):
    learned: str


Router = ByRouter | CascadeRouter | AgreeRouter | LearnedRouter
ModelRef = str | ModelSpec | Router


class Example(Frozen):
    input: Any
    output: Any


class Tool(Frozen):
    """A Python function (`call`) or an MCP server (`mcp`: its URL, or its command and arguments)."""

    call: Code | None = None
    mcp: str | tuple[str, ...] | None = None
    name: str | None = None
    description: str | None = None
    env: tuple[str, ...] = ()
    api_key_env: str | None = None
    timeout: float | None = None
    approval: bool | tuple[str, ...] = False
    reuse: bool = False
    safe: bool = False


class AgentSettings(Frozen):
    model: ModelRef | None = None
    instructions: str | None = None
    examples: tuple[Example, ...] | None = None
    output_schema: Shape | None = None
    tools: tuple[str | Tool | Agent, ...] | None = None
    max_turns: int | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    memory: bool | int | None = None


class Agent(AgentSettings):
    name: str | None = None
    description: str | None = None


class RetryPolicy(Frozen):
    max_attempts: int = 3
    initial_delay: float = 0.5
    max_delay: float = 30.0
    backoff_multiplier: float = 2.0


class Repeat(Frozen):
    until: str | None = None
    max: int


Kind = Literal["agent", "call", "tool", "value", "approval", "steps", "workflow"]
KINDS: tuple[Kind, ...] = ("agent", "call", "tool", "value", "approval", "steps", "workflow")


class Step(AgentSettings):
    id: str
    name: str | None = None
    depends_on: tuple[str, ...] = ()
    input: Any = None
    timeout: float | None = None
    retry_policy: RetryPolicy | None = None
    metadata: dict[str, Any] = {}

    agent: str | Agent | None = None
    call: Code | None = None
    tool: str | Tool | None = None
    args: dict[str, Any] = {}
    value: Any = None
    approval: str | None = None
    steps: tuple[Step, ...] | None = None
    output: Any = None
    workflow: Definition | None = None

    when: str | None = None
    for_each: str | list[Any] | None = None
    concurrency: int | None = None
    repeat: Repeat | None = None
    on_error: Literal["fail", "continue"] = "fail"
    writes: tuple[str, ...] = ()
    once: bool = False
    reuse: bool = False
    safe: bool = False

    @cached_property
    def kind(self) -> Kind:
        return next((kind for kind in KINDS if getattr(self, kind) is not None), "agent")

    @cached_property
    def graph(self) -> Graph:
        return Graph({step.id: step.depends_on for step in self.steps or ()})


class Overrides(Frozen):
    """What the caller lays over a workflow, kept so that `rerun` can load it the same way."""

    configs: tuple[str, ...] = ()
    models: dict[str, ModelRef] = {}
    assign: dict[str, ModelRef] = {}
    variables: dict[str, Any] = {}


class Definition(Frozen):
    id: str
    name: str | None = None
    version: str | None = None
    description: str | None = None
    metadata: dict[str, Any] = {}
    budget: float | None = None
    daily_budget: float | None = None
    concurrency: int = 32
    variables: dict[str, Any] = {}
    models: dict[str, ModelRef] = {}
    routers: dict[str, Router] = {}
    agents: dict[str, Agent] = {}
    tools: dict[str, Tool] = {}
    state: Shape | None = None
    reducers: dict[str, Literal["append", "merge", "sum"]] = {}
    steps: tuple[Step, ...]
    output: Any = None

    # Set by the loader.
    file: str | None = None
    folder: str | None = None
    overrides: Overrides = Overrides()
    display: Literal["simple", "table", "json"] | None = None
    notices: tuple[str, ...] = ()

    @cached_property
    def graph(self) -> Graph:
        return Graph({step.id: step.depends_on for step in self.steps})

    @cached_property
    def frozen(self) -> str:
        """The JSON that a run keeps. `thaw` reads it back."""
        raise NotImplementedError

    @classmethod
    def thaw(cls, frozen: str) -> Definition:
        raise NotImplementedError

    def resolve(self, ref: ModelRef | None) -> ModelSpec | Router:
        """Follow aliases to a model or a router."""
        ref = ref or "default"
        while isinstance(ref, str):
            found = self.models.get(ref) or self.routers.get(ref)
            ref = found or ModelSpec(model=DEFAULT_MODEL if ref == "default" else ref)
        return ref

    def agent_of(self, step: Step) -> Agent:
        """A step's agent, named, with the step's own settings laid over it."""
        agent = self.agents[step.agent] if isinstance(step.agent, str) else step.agent or Agent()
        own = {key: value for key in AgentSettings.model_fields if (value := getattr(step, key)) is not None}
        name = agent.name or (step.agent if isinstance(step.agent, str) else "default")
        return agent.model_copy(update={**own, "name": name})

    def walk(self) -> Iterator[tuple[str, Step, Definition]]:
        """Every step at any depth: its place (`group/step`), itself, and the workflow that it belongs to."""
        stack = [(step.id, step, self) for step in reversed(self.steps)]
        while stack:
            place, step, owner = stack.pop()
            yield place, step, owner
            inner = step.workflow.steps if step.workflow else step.steps or ()
            stack += [(f"{place}/{child.id}", child, step.workflow or owner) for child in reversed(inner)]
