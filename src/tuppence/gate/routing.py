"""Routers: which model answers, and why."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from tuppence.errors import StepError, UsageError
from tuppence.events import Routed
from tuppence.gate.fallbacks import with_fallbacks
from tuppence.json_types import Json
from tuppence.store.spending.ledger import CLASSIFYING, PASSED_OVER
from tuppence.workflow.definition import (
    AgreeRouter,
    ByRouter,
    CascadeRouter,
    Definition,
    LearnedRouter,
    ModelRef,
    ModelSpec,
    Router,
    StudentRouter,
)
from tuppence.workflow.paths import place_of
from tuppence.workflow.templates import evaluate, names_in_expression
from tuppence.workflow.values import to_text

if TYPE_CHECKING:
    from tuppence.gate.learned import FittedRouter

T = TypeVar("T")


class RoutingContext(Protocol):
    """What routers can see of the step that asks. Indexing gives the names that expressions can use."""

    @property
    def path(self) -> str: ...
    @property
    def definition(self) -> Definition: ...

    def __getitem__(self, name: str, /) -> Json: ...
    def calls_of(self, name: str) -> list[str]:
        """The ids of an earlier step's model calls; none for a name that is not a step."""


class Candidate(NamedTuple):
    """One model's answer, which a router may keep or pass over."""

    output: Json
    model: str
    calls: list[str]
    warning: str | None = None  # said only if this answer is kept
    instance: object = None  # the output as the pydantic model that was asked for
    probability: float | None = None  # the model's own, if it was asked for one and gave it


STUDENT = "student"  # in place of a model's name, for a student's own answer

AskTeacher = Callable[[str], Awaitable[Candidate]]  # it is told the reason


class Unusable(StepError):
    """A model replied, but not with an answer."""

    def __init__(self, message: str, calls: list[str]) -> None:
        super().__init__(message)
        self.calls = calls  # a retry must not reuse the last one's reply


@dataclass
class Routing:
    """One question on its way through routers.

    `answer` asks a model, and is told whether that is the last one to try. `on_routed` is given each
    decision, with the calls that it makes overhead and their kind. `student` puts the question to a student.
    `with_probability` is like `answer`, and also asks how sure the model is.
    """

    step: RoutingContext
    prompt: str
    answer: Callable[[ModelSpec, bool], Awaitable[Candidate]]
    on_routed: Callable[[Routed, list[str], int], Awaitable[None]]
    student: Callable[[StudentRouter, AskTeacher], Awaitable[Candidate]]
    with_probability: Callable[[ModelSpec, bool], Awaitable[Candidate]] | None = None

    async def route(self, ref: ModelRef | None, last: bool = True) -> Candidate:
        target = self.step.definition.resolve(ref)
        name = ref if isinstance(ref, str) else "default" if ref is None else "inline"
        match target:
            case ModelSpec():
                return await self.answer(target, last)
            case ByRouter():
                return await self.route(await self._by(name, target), last)
            case LearnedRouter():
                return await self.route(await self._learned(name, target), last)
            case CascadeRouter():
                return await self._cascade(name, target, last)
            case AgreeRouter():
                return await self._agree(name, target, last)
            case StudentRouter():
                return await self._student(name, target, last)

    async def _by(self, name: str, router: ByRouter) -> ModelRef:
        step = self.step
        value = evaluate(router.by, step)
        label = to_text(value).strip()
        choice = router.choices.get(label) or next(
            (ref for key, ref in router.choices.items() if _plain(key) == _plain(label)), None
        )
        reason = f"{router.by} is {'null' if value is None else repr(label[:80])}"
        if value is None or not choice:
            if not router.default:
                choices = ", ".join(router.choices)
                raise StepError(f"router {name}: {reason}, which is none of {choices}. Give it a `default`")
            choice, reason = router.default, f"{reason}, so the default"
        classifying = [call for read in names_in_expression(router.by) for call in step.calls_of(read)]
        await self._decided(name, choice, reason, classifying, CLASSIFYING)
        return choice

    async def _learned(self, name: str, router: LearnedRouter) -> ModelRef:
        fitted = await asyncio.to_thread(_fitted, self.step.definition, router)
        pick = fitted.pick(place_of(self.step.path), self.prompt)
        await self._decided(name, pick.model, pick.reason)
        return pick.model

    async def _cascade(self, name: str, router: CascadeRouter, last: bool) -> Candidate:
        below, warning = self, None
        if router.confidence is not None and self.with_probability:
            below = replace(self, answer=self.with_probability)
        for tier, above in zip(router.cascade, router.cascade[1:], strict=False):
            tried = await below._try(tier)
            if isinstance(tried, Unusable):
                await self._decided(name, above, f"moved up: {tried}", tried.calls)
            elif doubt := _doubt(tried, router.confidence):
                if tried.probability is None:
                    warning = f"{doubt}, so a cascade with `confidence` pays for it and moves up"
                await self._decided(name, above, f"moved up: {doubt}", tried.calls)
            elif self._accepts(router, tried):
                sure = "" if tried.probability is None else f", with a probability of {tried.probability:.3g}"
                await self._decided(name, tier, f"its answer was accepted{sure}")
                return tried._replace(warning=tried.warning or warning)
            else:
                await self._decided(
                    name, above, f"moved up: {tried.model}'s answer failed `{router.accept}`", tried.calls
                )
        top = await self.route(router.cascade[-1], last)
        if self._accepts(router, top):
            return top._replace(warning=top.warning or warning)
        return top._replace(
            warning=f"no model's answer passed `{router.accept}`; kept the last, from {top.model}"
        )

    async def _agree(self, name: str, router: AgreeRouter, last: bool) -> Candidate:
        first, second = await all_of(self._try(ref) for ref in router.agree)
        if isinstance(first, Candidate) and isinstance(second, Candidate):
            if _plain(first.output) == _plain(second.output):
                await self._decided(
                    name, router.agree[0], f"{second.model} gave the same answer", second.calls
                )
                return first
            reason = f"{first.model} and {second.model} gave different answers"
        else:
            reason = str(first if isinstance(first, Unusable) else second)
        await self._decided(name, router.otherwise, f"moved up: {reason}", first.calls + second.calls)
        return await self.route(router.otherwise, last)

    async def _student(self, name: str, router: StudentRouter, last: bool) -> Candidate:
        async def ask_teacher(reason: str) -> Candidate:
            await self._decided(name, router.teacher, reason)
            return await self.route(router.teacher, last)

        return await self.student(router, ask_teacher)

    async def _try(self, ref: ModelRef) -> Candidate | Unusable:
        try:
            return await self.route(ref, last=False)
        except Unusable as unusable:
            return unusable

    def _accepts(self, router: CascadeRouter, candidate: Candidate) -> bool:
        return not router.accept or bool(evaluate(router.accept, _WithOutput(self.step, candidate.output)))

    async def _decided(
        self,
        router: str,
        choice: ModelRef,
        reason: str,
        overhead: Iterable[str] = (),
        kind: int = PASSED_OVER,
    ) -> None:
        target = self.step.definition.resolve(choice)
        model = (
            target.model if isinstance(target, ModelSpec) else choice if isinstance(choice, str) else "inline"
        )
        await self.on_routed(Routed(router, model, reason), list(overhead), kind)


def _doubt(candidate: Candidate, confidence: float | None) -> str | None:
    if confidence is None:
        return None
    if candidate.probability is None:
        return f"{candidate.model} gave no probability for its answer"
    if candidate.probability >= confidence:
        return None
    return f"{candidate.model}'s probability of {candidate.probability:.4g} is below {confidence:g}"


def options_of(definition: Definition, router: Router) -> list[ModelRef]:
    """Whatever a router can send a question to."""
    if isinstance(router, LearnedRouter):
        return list(_fitted(definition, router).models)
    return _named_in(router)


def _named_in(router: Router) -> list[ModelRef]:
    match router:
        case ByRouter():
            return [*router.choices.values(), *filter(None, [router.default])]
        case CascadeRouter():
            return list(router.cascade)
        case AgreeRouter():
            return [*router.agree, router.otherwise]
        case StudentRouter():
            return [router.teacher]
        case LearnedRouter():
            from tuppence.gate.learned import FittedRouter

            return list(FittedRouter.load(router.learned).models)


def models_behind(definition: Definition, ref: ModelRef | None) -> Iterator[ModelSpec]:
    """Every model that may answer for a reference, through routers and fallbacks."""
    target = definition.resolve(ref)
    if isinstance(target, ModelSpec):
        yield from with_fallbacks(definition, target)
    else:
        for option in options_of(definition, target):
            yield from models_behind(definition, option)


def student_routers(definition: Definition) -> list[StudentRouter]:
    """Those that have a name."""
    named = [*definition.routers.values(), *definition.models.values()]
    return [router for router in named if isinstance(router, StudentRouter)]


def _fitted(definition: Definition, router: LearnedRouter) -> "FittedRouter":
    """Loading a workflow cannot check the names in a router's file, so they are checked here."""
    from tuppence.gate.learned import FittedRouter

    fitted = FittedRouter.load(router.learned)
    for name in fitted.models:
        if ":" not in name and name not in (*definition.models, *definition.routers, "default"):
            raise UsageError(
                f"{router.learned}: it picks '{name}', which is neither provider:name nor an alias. "
                "Add it under `models`"
            )
    refs: list[ModelRef] = list(fitted.models)
    for ref in refs:
        if (target := definition.resolve(ref)) == router:
            raise UsageError(f"{router.learned}: it picks a name that leads back to this router. Rename that")
        if not isinstance(target, ModelSpec):
            refs += [option for option in _named_in(target) if option not in refs]
    return fitted


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """Run these together. A failure is raised only once all have ended, as calls in flight are paid for."""
    results = await asyncio.gather(*work, return_exceptions=True)
    kept = []
    for result in results:
        if isinstance(result, BaseException):
            raise result
        kept.append(result)
    return kept


class _WithOutput:
    def __init__(self, step: RoutingContext, output: Json) -> None:
        self._step, self._output = step, output

    def __getitem__(self, name: str) -> Json:
        return self._output if name == "output" else self._step[name]


def _plain(value: Json) -> Json:
    """A value without the differences that carry no meaning: letter case, spacing and a final full stop."""
    if isinstance(value, str):
        return " ".join(value.casefold().split()).rstrip(".")
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    return [_plain(member) for member in value] if isinstance(value, list) else value
