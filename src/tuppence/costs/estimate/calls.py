"""The most that one question to an agent can cost, through routers, fallbacks and re-asks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tuppence.agents import loop
from tuppence.agents.binding import DELEGATION, function_offer
from tuppence.costs.estimate import rendering, sizes
from tuppence.costs.estimate.attached import ExpectedFiles
from tuppence.costs.estimate.rendering import Names
from tuppence.costs.estimate.sizes import Size, Unknowns
from tuppence.gate.bounds import input_bound, size
from tuppence.gate.fallbacks import with_fallbacks
from tuppence.gate.routing import models_behind, options_of
from tuppence.providers import file_forms, prices
from tuppence.providers.protocol import FilePart, Message, Request, ToolOffer, text_parts
from tuppence.workflow.definition import (
    Agent,
    AgreeRouter,
    CascadeRouter,
    Definition,
    ModelRef,
    ModelSpec,
    Tool,
)
from tuppence.workflow.signatures import signature_of
from tuppence.workflow.values import MAX_TEXT

_LONGEST_FAULT = "\U0010ffff" * 10_000  # more than a re-ask quotes, in the widest characters
_LONGEST_RESULT = 6 * MAX_TEXT  # bytes of a tool's result, if each character is escaped
_SEPARATE_TURNS = 100  # later ones each count as the last
_NO_FILES = ExpectedFiles()


class WorstCase(NamedTuple):
    no_retries: int  # with no retry, re-ask or fallback
    attempt: int  # one whole attempt
    retry: int  # what each retry adds: only the failed call, as the attempt's other calls are replayed


class AgentCost:
    """Bounds the cost and the output of asking an agent once, from the sizes of its rendered prompt."""

    def __init__(
        self,
        definition: Definition,
        agent: Agent,
        names: Names,
        prompt: Size,
        history: list[list[str]],
        files: ExpectedFiles = _NO_FILES,
    ) -> None:
        self._files = files.parts
        self._definition, self._agent = definition, agent
        self._schema = agent.output_schema.json if agent.output_schema else None
        self.models = list(models_behind(definition, agent.model))
        self._is_paid = not all(map(prices.is_free, self.models))
        tools = [definition.tool_named(ref) for ref in agent.tools or ()]
        self._tools = [tool for tool in tools if isinstance(tool, Tool)]
        self._helpers = [
            AgentCost(
                definition, tool, names, sizes.answer(max(map(self._limit, self.models)), None), history
            )
            for tool in tools
            if isinstance(tool, Agent)
        ]
        instructions = rendering.text(agent.instructions or "", names)
        opening = loop.opening(agent, "." if agent.instructions else "", history, "")
        offers = tuple(_offer(definition, tool) for tool in tools) if self._is_paid else ()
        self.input = input_bound(Request(tuple(opening), 0, output_schema=self._schema, tools=offers))
        self.input += instructions.text + prompt.text
        self._prompt_unknowns = instructions.unknowns | prompt.unknowns | files.unknowns

    @property
    def output(self) -> Size:
        return sizes.answer(max(map(self._limit, self.models)), self._schema)

    @property
    def worst(self) -> WorstCase:
        return self._route(self._agent.model, last=True)

    @property
    def unknowns(self) -> Unknowns:
        found = {
            f"no price is known for {spec.model}"
            for spec in self.models
            if prices.worst_case(spec, 1, 1) is None
        }
        if self._is_paid:
            found |= self._prompt_unknowns
            found |= {
                f"{spec.model} has no known `context_window` to bound a PDF"
                for spec in self.models
                for part in self._files
                if not (file_forms.why_not(part, spec) or prices.context_window(spec))
                and file_forms.must_be_counted(part, spec)
            }
        if any(may_spend(self._definition, tool) for tool in self._tools):
            found.add("one of its tools takes a Context, so it may ask a model")
        return frozenset(found).union(*(helper.unknowns for helper in self._helpers))

    def file_tokens(
        self, spec: ModelSpec, count: Callable[[list[FilePart], ModelSpec, int | None], float]
    ) -> float:
        """A file that the model cannot take is never sent."""
        taken = [part for part in self._files if not file_forms.why_not(part, spec)]
        return count(taken, spec, self._agent.max_image_size or spec.max_image_size)

    def _route(self, ref: ModelRef | None, last: bool) -> WorstCase:
        match target := self._definition.resolve(ref):
            case ModelSpec():
                return self._turns(target, last)
            case CascadeRouter():
                lower = [self._route(tier, False) for tier in target.cascade[:-1]]
                return _one_after_another([*lower, self._route(target.cascade[-1], last)])
            case AgreeRouter():  # the two run together, so one attempt can waste a call of each
                both = _combined(sum, [self._route(one, False) for one in target.agree])
                return _one_after_another([both, self._route(target.otherwise, last)])
        return _combined(max, [self._route(option, last) for option in options_of(self._definition, target)])

    def _turns(self, spec: ModelSpec, last: bool) -> WorstCase:
        agent, models = self._agent, with_fallbacks(self._definition, spec)
        turns = agent.max_turns or loop.MAX_TURNS
        # Each turn adds the reply, and the message that answers it.
        growth = sizes.BYTES_PER_TOKEN * max(map(self._limit, models))
        growth += input_bound(
            Request((Message("assistant", text_parts("")), Message("user", text_parts(""))), 0)
        )
        # Each MCP server adds its list of tools, which may be as long as a result.
        first = self.input + _LONGEST_RESULT * sum(bool(tool.mcp) for tool in self._tools)
        if spec.examples:
            first += input_bound(Request(tuple(loop.example_turns(spec.examples)), 0))
        if agent.tools:
            growth += loop.MAX_PARALLEL_TOOLS * _LONGEST_RESULT
        else:
            turns = min(turns, 1 + loop.REASKS) if agent.output_schema and last else 1
            growth += size(loop.reask(_LONGEST_FAULT, agent.output_schema)) if agent.output_schema else 0

        def call(model: ModelSpec, turn: int) -> int:
            tokens = first + turn * growth + round(self.file_tokens(model, file_forms.ceiling_tokens))
            if agent.tools:  # a provider turns down a prompt that its model cannot take, at no charge
                tokens = min(tokens, prices.context_window(model) or tokens)
            return prices.worst_case(model, tokens, self._limit(model)) or 0

        def calls(asked: Sequence[ModelSpec]) -> tuple[int, int]:
            """All the turns, and the last, if each of these models is asked and billed at its worst case."""
            early = [sum(call(m, turn) for m in asked) for turn in range(min(turns - 1, _SEPARATE_TURNS))]
            dearest = sum(call(m, turns - 1) for m in asked)
            return sum(early) + (turns - len(early)) * dearest, dearest

        # A call that misses its deadline may be billed on both tiers.
        every = calls([*models, *(m.on_tier(None) for m in models if m.tier and m.deadline)])
        own = WorstCase(calls([spec])[0] if agent.tools else call(spec, 0), *every)
        if not self._helpers:
            return own
        # The helpers of one turn work together, so each of them can have a call to make again.
        each, at_once = _combined(max, [helper.worst for helper in self._helpers]), loop.MAX_PARALLEL_TOOLS
        asked = (turns - 1) * at_once
        handed = WorstCase(asked * each.no_retries, asked * each.attempt, min(asked, at_once) * each.retry)
        return _one_after_another([own, handed])

    def _limit(self, spec: ModelSpec) -> int:
        return self._agent.max_tokens or spec.output_limit


def _offer(definition: Definition, tool: Tool | Agent) -> ToolOffer:
    """As long as the real one. What an MCP server offers is known only once it runs."""
    name = "." * 64
    if isinstance(tool, Agent):
        return ToolOffer(name, tool.description or 2 * name, DELEGATION)
    return function_offer(name, tool, definition.folder) if tool.call else ToolOffer(name, "", {})


def may_spend(definition: Definition, ref: str | Tool | Agent) -> bool:
    """Only a function that takes a `Context` can ask a model at the run's expense."""
    return any(
        not all(map(prices.is_free, models_behind(definition, tool.model)))
        if isinstance(tool, Agent)
        else tool.call and signature_of(tool.call.load(definition.folder)).context
        for tool in definition.tools_behind(ref)
    )


def _combined(how: Callable[[Sequence[int]], int], parts: list[WorstCase]) -> WorstCase:
    return WorstCase(*map(how, zip(*parts, strict=True)))


def _one_after_another(parts: list[WorstCase]) -> WorstCase:
    return _combined(sum, parts)._replace(retry=max(part.retry for part in parts))
