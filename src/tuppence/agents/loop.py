"""The agent loop: ask, call the tools that the model wants, and ask again until there is a valid answer."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Collection, Sequence
from dataclasses import replace
from functools import partial

from tuppence.agents import attachments, structured, written_calls
from tuppence.agents.binding import BoundTool
from tuppence.agents.functions import jsonable
from tuppence.agents.host import Asker, HostAttempt
from tuppence.agents.reuse_hints import reuse_hint_for
from tuppence.agents.student_question import AgentQuestion
from tuppence.agents.tools import Toolbox
from tuppence.errors import StepError
from tuppence.events import CallKey, ToolFinished
from tuppence.gate.call import Answer, ReuseHint
from tuppence.gate.routing import Candidate, Routing, Unusable, all_of
from tuppence.json_types import Json, JsonObject
from tuppence.providers.protocol import FilePart, Message, ModelError, Reply, Request, ToolCall, text_parts
from tuppence.workflow.definition import Agent, Example, ModelRef, ModelSpec, Shape
from tuppence.workflow.shapes import problems
from tuppence.workflow.templates import render_text
from tuppence.workflow.values import MAX_TEXT, to_text

MAX_TURNS = 10
REASKS = 2
REASK = "That answer is not valid:"  # never reword it: stored runs are replayed and searched by this text
MEMORY_TURNS = 20
MAX_PARALLEL_TOOLS = 64  # in one reply


class Agents:
    """The agents of one attempt at a step. `model` answers for those that name none."""

    are_helpers = False  # a tool asks them, so what they say is not the step's answer

    def __init__(self, attempt: HostAttempt, model: ModelRef | None = None) -> None:
        self.step, self.attempt, self._model = attempt.step, attempt, model

    @property
    def toolbox(self) -> Toolbox:
        """Made anew each time, as keeping it would make a cycle that holds a run's texts in memory."""
        helpers = Agents(self.attempt, self._model)
        helpers.are_helpers = True
        return Toolbox(self.attempt, helpers.ask_from_python, helpers._delegate)

    async def ask(
        self, agent: Agent, prompt: str, templated: bool, input: Json = None, files: Sequence[JsonObject] = ()
    ) -> Candidate:
        """Only instructions that are part of the definition are `templated`. `input` made the prompt."""
        instructions = agent.instructions or ""
        if templated:
            instructions = render_text(instructions, self.step)
        messages = opening(agent, instructions, self.step.run.history, prompt)
        messages = await attachments.attached(self.attempt, messages, files)
        tools = await self.toolbox.bind(agent.tools or ())
        reuse_hint = reuse_hint_for(self.step, agent, messages, memory_window(agent), templated, input)
        question = _Question(self, agent, messages, tools, reuse_hint)
        student = partial(
            self.attempt.ask_student, AgentQuestion(agent, messages, templated, input, question.read)
        )
        routing = Routing(
            self.step,
            prompt,
            question.answer,
            self.attempt.routed,
            student,
            partial(question.answer, logprobs=True),
        )
        kept = await routing.route(agent.model or self._model)
        if kept.warning:
            self.attempt.warn(kept.warning)
        self.attempt.model = kept.model
        return kept

    async def ask_from_python(self, ref: Agent | str | None, prompt: str) -> object:
        kept = await self._ask_by(ref, prompt)
        return kept.output if kept.instance is None else kept.instance

    async def _delegate(self, ref: Agent | str, prompt: str) -> Json:
        return (await self._ask_by(ref, prompt)).output

    async def _ask_by(self, ref: Agent | str | None, prompt: str) -> Candidate:
        if not isinstance(ref, str):
            return await self.ask(ref or Agent(), prompt, templated=False)
        agents = self.step.definition.agents
        if ref not in agents:
            raise StepError(f"there is no agent {ref[:60]!r}; the agents are: {', '.join(agents) or 'none'}")
        named = agents[ref].model_copy(update={"name": agents[ref].name or ref})
        return await self.ask(named, prompt, templated=True)


def memory_window(agent: Agent) -> int:
    return MEMORY_TURNS if agent.memory is True else agent.memory or 0


def opening(agent: Agent, instructions: str, history: Sequence[Sequence[str]], prompt: str) -> list[Message]:
    """Instructions, examples as turns of their own, the remembered turns, and the prompt."""
    messages = [Message("system", text_parts(instructions))] if instructions.strip() else []
    messages += example_turns(agent.examples or ())
    for said, reply in history[-window:] if (window := memory_window(agent)) else ():
        messages += _exchange(said, reply)
    return [*messages, Message("user", text_parts(prompt))]


def example_turns(examples: Sequence[Example]) -> list[Message]:
    return [turn for each in examples for turn in _exchange(to_text(each.input), to_text(each.output))]


def _exchange(said: str, reply: str) -> list[Message]:
    return [Message("user", text_parts(said)), Message("assistant", text_parts(reply))]


class _Question:
    """One prompt to one agent. A router may put it to several models."""

    def __init__(
        self,
        agents: Agents,
        agent: Agent,
        messages: list[Message],
        tools: dict[str, BoundTool],
        reuse_hint: ReuseHint,
    ) -> None:
        self._agents, self._agent, self._opening, self._tools = agents, agent, messages, tools
        self._name, self._folder = agent.name or "default", agents.step.definition.folder
        loops = tools and agent.max_turns != 1
        self._reuse_hint = reuse_hint._replace(continues=True) if loops else reuse_hint
        # When a router tries a second model, a tool call that the first already made is not made again.
        self._results: dict[CallKey, asyncio.Future[ToolFinished]] = {}

    async def answer(self, spec: ModelSpec, last: bool, logprobs: bool = False) -> Candidate:
        try:
            return await self._converse(spec, last, logprobs)
        except Unusable as unusable:
            await self._agents.attempt.discard(unusable.calls)
            raise

    def _opening_for(self, spec: ModelSpec) -> tuple[list[Message], ReuseHint]:
        """A model's own examples follow the agent's."""
        messages, reuse_hint = list(self._opening), self._reuse_hint
        if own := example_turns(spec.examples):
            at = (messages[0].role == "system") + 2 * len(self._agent.examples or ())
            messages[at:at] = own
            if reuse_hint.fixed and reuse_hint.fixed[0] >= at:
                reuse_hint = reuse_hint._replace(fixed=(reuse_hint.fixed[0] + len(own), reuse_hint.fixed[1]))
        return messages, reuse_hint

    async def _converse(self, spec: ModelSpec, last: bool, logprobs: bool) -> Candidate:
        agent, step = self._agent, self._agents.step
        shape, offers = agent.output_schema, tuple(tool.offer for tool in self._tools.values())
        is_answer = last and not (shape or self._agents.are_helpers)
        messages, reuse_hint = self._opening_for(spec)
        calls: list[str] = []
        seen: Counter[str] = Counter()
        asker = Asker(self._name, not is_answer, not last, reuse_hint, agent.cache, self._is_valid)
        if is_answer and offers:
            asker = asker._replace(tentative=True, unless_tools=True)
        reasks = REASKS if last else 0  # below the top of a cascade, the next model is the second chance

        def ask() -> Awaitable[Answer]:
            request = Request(
                tuple(messages),
                agent.max_tokens or 0,
                agent.temperature,
                shape.json if shape else None,
                offers,
                step.path,
                agent.reasoning_effort,
                logprobs=logprobs and not offers,  # llama.cpp refuses the two together
                files=tuple([part for each in messages for part in each.parts if type(part) is FilePart]),
                max_image_size=agent.max_image_size,
            )
            return self._agents.attempt.call_model(spec, request, asker)

        for turns_left in reversed(range(turns := agent.max_turns or MAX_TURNS)):
            try:
                answer = await ask()
            except ModelError as error:
                if not (plain := attachments.without_results_shown(messages, spec, error)):
                    raise
                messages = plain
                answer = await ask()
                self._agents.attempt.warn(f"a tool's file was not shown: {error}")
            calls.append(answer.call)
            reply = answer.reply
            if offers and not reply.tool_calls and reply.finish != "refusal":
                text, written = written_calls.read(reply.text, len(messages))
                reply = replace(reply, text=text, tool_calls=written)
            if defect := _defect(answer._replace(reply=reply), shape is not None, self._tools):
                raise Unusable(defect, calls)
            messages.append(
                Message("assistant", text_parts(reply.text), reply.tool_calls, carried=reply.carried)
            )
            if reply.tool_calls:
                if turns_left:
                    results = await all_of([self._use(call, seen) for call in reply.tool_calls])
                    messages += await attachments.with_results_shown(self._agents.attempt, results, spec)
                continue
            if not shape:
                cut = f"the answer was cut off at the output limit (max_tokens: {answer.limit})"
                warning = cut if reply.finish == "length" else None
                return Candidate(reply.text, answer.model, calls, warning, probability=reply.probability)
            value, fault = _read(reply.text, shape, self._folder)
            if not fault:
                return self._candidate(value, answer.model, calls)._replace(probability=reply.probability)
            if not (reasks and turns_left):
                raise Unusable(f"{answer.model}'s answer does not fit output_schema: {fault}", calls)
            await self._agents.attempt.discard([answer.call])
            reasks -= 1
            asker = asker._replace(reuse_hint=reuse_hint._replace(continues=bool(reuse_hint.continues)))
            messages.append(Message("user", text_parts(reask(fault, shape))))
        endless = f"the agent {self._name} still wanted tools after {turns} turns (max_turns: {turns})"
        raise Unusable(endless, calls)

    def read(self, text: str) -> Candidate:
        """An answer that came from no call. Raises ValueError if it does not fit."""
        shape = self._agent.output_schema
        value, fault = _read(text, shape, self._folder) if shape else (text, None)
        if fault:
            raise ValueError(fault)
        return self._candidate(value, "", [])

    def _candidate(self, value: Json, model: str, calls: list[str]) -> Candidate:
        if not ((shape := self._agent.output_schema) and shape.model):
            return Candidate(value, model, calls)
        # With its defaults filled in, as its validators leave it.
        instance = shape.model.load(self._folder).model_validate_json(json.dumps(value))
        return Candidate(jsonable(instance), model, calls, instance=instance)

    def _is_valid(self, reply: Reply) -> bool:
        shape = self._agent.output_schema
        if self._tools and not reply.tool_calls:
            text, written = written_calls.read(reply.text, 0)
            reply = replace(reply, text=text, tool_calls=written)
        if _defect(Answer(reply, "", "", 0), shape is not None, self._tools):
            return False
        try:
            for call in reply.tool_calls:
                self._tools[call.name].check(_arguments_of(call))
            return bool(reply.tool_calls or not (shape and _read(reply.text, shape, self._folder)[1]))
        except Exception:  # a user's validator may raise anything, and the loop is the one to report that
            return False

    async def _use(self, call: ToolCall, seen: Counter[str]) -> tuple[Message, Sequence[JsonObject]]:
        toolbox = self._agents.toolbox
        try:
            if not (tool := self._tools.get(call.name)):
                raise ValueError(
                    f"there is no tool {call.name}; the tools are: {', '.join(self._tools) or 'none'}"
                )
            arguments = _arguments_of(call)
        except ValueError as error:
            return Message("tool", text_parts(f"Error: {error}"), answers=call), ()
        seen[hash := toolbox.hash(tool, arguments)] += 1
        if (key := CallKey(hash, seen[hash])) not in self._results:
            self._results[key] = asyncio.ensure_future(toolbox.call(tool, arguments, self._name))
        outcome = await self._results[key]
        text, files = attachments.prompt_of(outcome.result, ())
        content = f"Error: {outcome.error}"[:MAX_TEXT] if outcome.error is not None else text or "Done."
        return Message("tool", text_parts(content), answers=call), files


def _arguments_of(call: ToolCall) -> JsonObject:
    if not isinstance(arguments := structured.parse(call.arguments or "{}"), dict):
        raise ValueError("the arguments must be a JSON object")
    return arguments


def reask(fault: str, shape: Shape) -> str:
    schema = json.dumps(shape.json, ensure_ascii=False)
    return f"{REASK} {fault[:2000]}\nReply with only JSON that fits this schema:\n{schema}"


def _defect(answer: Answer, wants_json: bool, tools: Collection[str]) -> str | None:
    """Why a reply is of no use, whatever its text says."""
    reply, model = answer.reply, answer.model
    if reply.finish == "refusal":
        return f"{model} refused: {reply.text.strip()[:500] or 'it gave no reason'}"
    if reply.finish == "length" and (wants_json or reply.tool_calls or not reply.text.strip()):
        lost = "its tool call" if reply.tool_calls else "its JSON" if reply.text.strip() else "any text"
        return (
            f"{model} reached the output limit (max_tokens: {answer.limit}) before {lost} was done. Raise it"
        )
    if reply.tool_calls and not tools:
        return f"{model} asked for the tool {reply.tool_calls[0].name}, though it was offered none"
    if tools and not reply.tool_calls and written_calls.is_unread(reply.text, tools, bare=not wants_json):
        if reply.finish == "length":
            return f"{model} reached the output limit (max_tokens: {answer.limit}) in a tool call. Raise it"
        return (
            f"{model} wrote a tool call as text, so its server lacks the tool parser for this model. Start "
            "the server with one (--tool-call-parser on vLLM and SGLang, --jinja on llama.cpp), or use "
            f"another model. It wrote: {reply.text.strip()[:200]!r}"
        )
    if len(reply.tool_calls) > MAX_PARALLEL_TOOLS:
        return (
            f"{model} asked for {len(reply.tool_calls)} tool calls at once; the limit is {MAX_PARALLEL_TOOLS}"
        )
    return None if reply.text.strip() or reply.tool_calls else f"{model} gave an empty reply"


def _read(text: str, shape: Shape, folder: str | None) -> tuple[Json, str | None]:
    """The value in a reply, and what is wrong with it."""
    try:
        value = structured.parse(text, lambda found: not problems(shape, found, folder))
        fault = "; ".join(problems(shape, value, folder))
    except ValueError as error:
        value, fault = None, f"it is not valid JSON: {error}"
    if fault and text.strip() in shape.json.get("enum", ()):  # a label needs no quotation marks
        return text.strip(), None
    return value, fault
