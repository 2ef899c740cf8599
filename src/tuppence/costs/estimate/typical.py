"""What a run is likely to ask its models: from its prompts, corrected by the bills of earlier runs."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tuppence.agents import loop
from tuppence.costs.estimate import sizes
from tuppence.costs.estimate.attached import attached
from tuppence.costs.estimate.calls import AgentCost
from tuppence.costs.estimate.ceiling import Ceiling, CeilingWalk, WalkScope, input_of
from tuppence.costs.estimate.sizes import Size
from tuppence.costs.volumes import Volume
from tuppence.errors import StepError
from tuppence.gate.bounds import size
from tuppence.gate.routing import models_behind
from tuppence.json_types import Json
from tuppence.providers import file_forms, prices
from tuppence.providers.protocol import Usage
from tuppence.store.history.past_runs import EarlierTurns
from tuppence.store.spending.traffic import StepTotals
from tuppence.workflow.definition import Agent, Definition, ModelSpec, Step
from tuppence.workflow.templates import fixed_start, names_in

USUAL_BYTES_PER_TOKEN = 4
ANSWER_TOKENS, FIELD_TOKENS = 250, 25  # the guesses for a text, and for each field of a schema
CALLS_WITH_TOOLS = 2


class StepVolume(NamedTuple):
    """The calls of one step to one model, as if nothing were cached."""

    owner: Definition
    step: Step
    model: ModelSpec
    volume: Volume
    prefix: float  # the tokens that each call begins with
    continued: float = 0  # of all calls together: tokens that repeat the call before, as in a tool loop
    later_turns: float = 0  # the calls that do so

    def times(self, runs: int) -> "StepVolume":
        return self._replace(
            volume=self.volume.times(runs),
            continued=self.continued * runs,
            later_turns=self.later_turns * runs,
        )


class PastRuns(NamedTuple):
    """Completed runs of the same workflow. `inputs` are given only if it was the same version."""

    runs: int = 0
    totals: Sequence[StepTotals] = ()
    inputs: Sequence[Json] = ()


def typical(definition: Definition, inputs: Sequence[Json], past: PastRuns) -> list[StepVolume]:
    """The average for one run, over these inputs."""
    billed = defaultdict[str, list[StepTotals]](list)
    for totals in past.totals:
        billed[totals.step].append(totals)
    answers = {place: _sum(found).output_tokens / _sum(found).calls for place, found in billed.items()}
    now, then = (_guessed(definition, given, answers) for given in (inputs, past.inputs))
    found: list[StepVolume] = []
    for place, step, owner in definition.walk():
        if past.inputs and place in billed and (place in then or place not in now):
            guess, guess_then = (
                volumes[place].volume if place in then and place in now else None for volumes in (now, then)
            )
            found += _corrected(owner, step, billed[place], past.runs, guess, guess_then)
        elif place in now:
            found.append(now[place])
    return found


def _sum(found: Iterable[StepTotals]) -> Volume:
    whole = Volume()
    for totals in found:
        whole = whole.plus(Volume(totals.calls, totals.input, totals.output, 0, 0, totals.reasoning))
    return whole


def _corrected(
    owner: Definition,
    step: Step,
    billed: list[StepTotals],
    runs: int,
    now: Volume | None,
    then: Volume | None,
) -> Iterator[StepVolume]:
    """What earlier runs were billed for, scaled by how the guess for these inputs compares with theirs."""
    calls = now.calls / then.calls if now and then else 1
    text = now.input_tokens / then.input_tokens if now and then else 1
    refs = [owner.agent_of(step).model if step.kind == "agent" else step.model, *owner.models]
    named = {spec.model: spec for ref in reversed(refs) for spec in models_behind(owner, ref)}
    for totals in billed:
        volume = _sum([totals]).times(calls / runs)._replace(input_tokens=totals.input * text / runs)
        spec = named.get(totals.model) or owner.resolve(totals.model)
        assert isinstance(spec, ModelSpec)
        continued = totals.continued * text / runs, totals.later_turns * calls / runs
        yield StepVolume(owner, step, spec, volume, totals.prefix / totals.calls, *continued)


def _guessed(
    definition: Definition, inputs: Sequence[Json], answers: Mapping[str, float]
) -> dict[str, StepVolume]:
    volumes: dict[str, StepVolume] = {}
    for input in inputs:
        start = WalkScope(definition, ChainMap(), sizes.exact(input), {})
        _TypicalWalk(definition, answers, volumes, 1 / len(inputs)).workflow(definition, start)
    return volumes


class _TypicalWalk(CeilingWalk):
    def __init__(
        self,
        definition: Definition,
        answers: Mapping[str, float],
        volumes: dict[str, StepVolume],
        weight: float,
    ) -> None:
        super().__init__(definition, EarlierTurns([], {}))
        self._answers, self._volumes, self._weight = answers, volumes, weight

    def _agent(self, step: Step, at: WalkScope) -> tuple[Ceiling, Size]:
        place, agent = at.place + step.id, at.definition.agent_of(step)
        files = attached(step, agent, at.visible, prompt := input_of(step, at), ())
        asked = AgentCost(at.definition, agent, at.visible, prompt, [], files)
        if not (known := self._volumes.get(place)):
            dearest = max(asked.models, key=lambda spec: prices.cost(spec, Usage(3000, 1000)) or 0)
            known = StepVolume(at.definition, step, dearest, Volume(), _prefix(at.definition, step, agent))
        schema = agent.output_schema.json if agent.output_schema else None
        guess = FIELD_TOKENS * max(1, len(schema.get("properties", ()))) if schema else ANSWER_TOKENS
        answer = min(self._answers.get(place, guess), agent.max_tokens or known.model.output_limit)
        read, turns = asked.input / USUAL_BYTES_PER_TOKEN, CALLS_WITH_TOOLS if agent.tools else 1
        examples = loop.example_turns(known.model.examples)
        read += sum(size(turn.content) for turn in examples) / USUAL_BYTES_PER_TOKEN
        read += asked.file_tokens(known.model, file_forms.usual_tokens)
        times = at.times * self._weight
        volume = known.volume.plus(Volume(1, read, answer).times(turns * times))
        later = (turns - 1) * times
        self._volumes[place] = known._replace(
            volume=volume, continued=known.continued + later * read, later_turns=known.later_turns + later
        )
        return Ceiling(), sizes.answer(round(answer * USUAL_BYTES_PER_TOKEN / sizes.BYTES_PER_TOKEN), schema)


def _prefix(owner: Definition, step: Step, agent: Agent) -> float:
    variables, nothing = owner.variables, sizes.exact("")
    bare = agent.model_copy(update={"instructions": None, "examples": None})
    total = AgentCost(owner, bare, {}, nothing, []).input  # its tools and schema
    with suppress(StepError):  # the ceiling reports a template that fails
        total += size(fixed_start(agent.instructions, variables, variables.__contains__))
        if names_in(agent.instructions) <= variables.keys():
            total += sum(size(message.content) for message in loop.opening(agent, "", [], ""))
            total += 0 if step.files else size(fixed_start(step.input, variables, variables.__contains__))
    return total / USUAL_BYTES_PER_TOKEN
