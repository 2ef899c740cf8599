"""The ways in which one step could be answered more cheaply: a model, its settings, or a router."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, get_args

from tuppence.errors import UsageError, needs_extra
from tuppence.evaluate.replays import Variant
from tuppence.gate.routing import models_behind, options_of
from tuppence.money import to_usd
from tuppence.optimize.evaluation import Tradeoff
from tuppence.optimize.outcomes import MIN_STEP_ROWS, ModelOutcome, PromptOutcomes
from tuppence.optimize.study.measures import Trial
from tuppence.optimize.study.report import OptionKind
from tuppence.providers.protocol import Effort
from tuppence.store.texts import digest
from tuppence.workflow import loading
from tuppence.workflow.cache_setting import policy_of
from tuppence.workflow.definition import (
    Agent,
    AgreeRouter,
    CascadeRouter,
    Definition,
    Example,
    LearnedRouter,
    ModelRef,
    ModelSpec,
    Overrides,
    Step,
    StudentRouter,
)
from tuppence.workflow.frozen import as_data
from tuppence.workflow.paths import place_of

_EFFORTS = get_args(Effort)  # from the least
_TRIED_EFFORTS = ("medium", "low", "none")
_ROUTERS: dict[type, OptionKind] = {
    CascadeRouter: "cascade",
    AgreeRouter: "cascade",
    LearnedRouter: "learned",
    StudentRouter: "student",
}


@dataclass(frozen=True)
class Option:
    name: str
    ref: ModelRef
    configs: tuple[str, ...] = ()  # files that define the aliases that it needs and the workflow lacks
    has_examples: bool = False  # taken from the user's rows

    @property
    def kinds(self) -> tuple[OptionKind, ...]:
        router = [kind for router, kind in _ROUTERS.items() if isinstance(self.ref, router)]
        return (*router, "examples") if self.has_examples else (*router,)


Plan = Mapping[str, Option]  # by step


class ModelStep(NamedTuple):
    """A step that asks a model."""

    place: str
    owner: Definition
    step: Step

    @property
    def agent(self) -> Agent:
        return self.owner.agent_of(self.step)

    @property
    def ref(self) -> ModelRef:
        return self.agent.model or "default"

    @property
    def is_agent(self) -> bool:
        """If not, it is a function, which may ask anything."""
        return self.step.kind == "agent"

    @property
    def asks_once(self) -> bool:
        """Whether its output is the answer to one prompt."""
        return self.is_agent and not (self.agent.tools or self.agent.memory)

    @property
    def current(self) -> str:
        if isinstance(self.ref, str):
            return self.ref
        return self.ref.model if isinstance(self.ref, ModelSpec) else "its own router"

    def uses(self, model: ModelRef, definition: Definition) -> bool:
        return self.owner.resolve(self.ref) == definition.resolve(model)

    def models(self, ref: ModelRef | None = None) -> Iterator[Option]:
        """The models that the step uses now, including those behind routers."""
        target = self.owner.resolve(ref := ref or self.ref)
        if isinstance(target, ModelSpec):
            yield Option(ref if isinstance(ref, str) else target.model, ref)
        else:
            for option in options_of(self.owner, target):
                yield from self.models(option)


class NoRouter(Exception):
    """Why no router was learned."""


def loses_its_cache(definition: Definition, step: ModelStep, option: Option) -> bool:
    def is_cached(workflow: Definition) -> bool:
        own, owner = next((found, owner) for place, found, owner in workflow.walk() if place == step.place)
        agent = owner.agent_of(own)
        return any(policy_of(own.cache, agent.cache, m.cache) for m in models_behind(owner, agent.model))

    return is_cached(definition) and not is_cached(variant_of(definition, {step.place: option}).definition)


def variant_of(definition: Definition, plan: Plan) -> Variant:
    """The workflow with a plan applied. It is loaded as the written configuration will be, and so checked."""
    assert definition.file
    given = definition.overrides
    assign = {step: ref for step, ref in given.assign.items() if step not in plan}
    overrides = Overrides(
        configs=(*given.configs, *(file for option in plan.values() for file in option.configs)),
        models=given.models,
        assign=assign | {step: option.ref for step, option in plan.items()},
        variables=given.variables,
    )
    return Variant(loading.load(definition.file, overrides))


def cascades(step: ModelStep, models: list[str]) -> Iterator[Option]:
    """Cascades that fall back on the step's current model. `models` must have the cheapest first."""
    now = step.owner.resolve(step.ref)
    tiers = [step.owner.resolve(tier) for tier in now.cascade] if isinstance(now, CascadeRouter) else []
    for model in models:
        if step.owner.resolve(model) not in tiers:
            router = CascadeRouter(cascade=(model, step.ref), accept=_accept(step))
            yield Option(f"cascade: {model}, then {step.current}", router)
    if len(models) > 1:
        name = f"cascade: {models[0]} if {models[1]} agrees, else {step.current}"
        yield Option(name, AgreeRouter(agree=(models[0], models[1]), otherwise=step.ref))


def if_sure(step: ModelStep, model: Option, confidence: float) -> Option:
    router = CascadeRouter(cascade=(model.ref, step.ref), accept=_accept(step), confidence=confidence)
    name = f"cascade: {model.name} if {100 * confidence:g}% sure, else {step.current}"
    return Option(name, router, has_examples=model.has_examples)


def _accept(step: ModelStep) -> str | None:
    now = step.owner.resolve(step.ref)
    return now.accept if isinstance(now, CascadeRouter) else None


def with_examples(name: str, spec: ModelSpec, examples: Sequence[Example]) -> Option:
    coached = spec.model_copy(update={"examples": (*spec.examples, *examples)})
    return Option(f"{name} with {len(examples)} examples", coached, has_examples=True)


def with_less_reasoning(name: str, spec: ModelSpec, reasoned: bool) -> list[Option]:
    """From the most effort to the least. A model that `reasoned` with no setting is taken to be on medium."""
    now = _EFFORTS.index(spec.reasoning_effort or ("medium" if reasoned else "none"))
    return [
        Option(f"{name} with reasoning_effort {effort}", spec.model_copy(update={"reasoning_effort": effort}))
        for effort in _TRIED_EFFORTS
        if _EFFORTS.index(effort) < now
    ]


def learned(
    step: ModelStep, base: list[Trial], trials: Mapping[str, list[Trial]], quality: float, folder: Path
) -> tuple[Option, Tradeoff]:
    """A router fitted on whole runs' scores and costs, with what cross-validation expects of it."""
    if not isinstance(step.ref, str | ModelSpec):
        raise NoRouter("the step's router has no name")
    best = step.ref if isinstance(step.ref, str) else f"current-{digest(step.place)[:6]}"
    rows = list(_outcomes(step.place, {best: base, **trials}))
    if len(rows) < MIN_STEP_ROWS:
        raise NoRouter(f"it takes {MIN_STEP_ROWS} rows to choose with")
    try:
        from tuppence.optimize.fitting import fit
    except UsageError:
        raise NoRouter(needs_extra("it", "optimize")) from None
    found = fit(rows, quality, best=best)
    if why := found.router.only_best_because:
        raise NoRouter(why)
    if len(found.shares) == 1:
        raise NoRouter(f"it would always pick {next(iter(found.shares))}")
    found.router.save(file := folder / f"{digest(found.router.model_dump_json())[:8]}.json")
    configs: tuple[str, ...] = ()
    if not isinstance(step.ref, str):  # a router's file knows models by name only
        configs = (str(named := folder / f"{best}.json"),)
        named.write_text(json.dumps({"models": {best: as_data(step.ref)}}, default=float), encoding="utf-8")
    option = Option(f"learned: {' or '.join(found.router.models)}", LearnedRouter(learned=str(file)), configs)
    share = sum(row.outcomes[best].cost_usd for row in rows) / to_usd(sum(t.replay.cost for t in base))
    return option, Tradeoff(found.expected.saving * share, found.expected.quality)


def _outcomes(place: str, trials: Mapping[str, list[Trial]]) -> Iterator[PromptOutcomes]:
    for row in zip(*trials.values(), strict=True):
        if sum(place_of(path) == place for path in row[0].replay.costs) > 1:
            raise NoRouter("the step runs several times in a run, and only whole runs have a score")
        asked = (said.prompt for t in row for said in t.replay.answers_at(place) if said.prompt is not None)
        if (prompt := next(asked, None)) is not None:
            outcomes = (ModelOutcome(trial.score or 0, to_usd(trial.replay.cost)) for trial in row)
            yield PromptOutcomes(place, prompt, dict(zip(trials, outcomes, strict=True)))
