"""What `check` says about a workflow's models: nothing that stops it loading, but what will cost or fail."""

from collections.abc import Iterator
from itertools import pairwise

from tuppence.engine.cache_warnings import caching_warnings
from tuppence.engine.start import models_used, refs_used, refuse_unpriced
from tuppence.engine.webhooks import setup_warnings
from tuppence.errors import Fault, TuppenceError, WorkflowError
from tuppence.gate.routing import models_behind, options_of, student_routers
from tuppence.providers import prices
from tuppence.providers.registry import provider_of
from tuppence.workflow.definition import (
    AgreeRouter,
    ByRouter,
    CascadeRouter,
    Definition,
    ModelRef,
    ModelSpec,
    StudentRouter,
)
from tuppence.workflow.gateway import Configuration

# A `by` router's choices are tiers only if their labels say so.
_TIERS = (
    ("trivial", "simple", "easy", "low", "small", "cheap", "basic"),
    ("moderate", "medium", "normal", "standard"),
    ("complex", "hard", "difficult", "high", "large", "strong", "advanced"),
)


def review(definition: Definition) -> list[str]:
    try:
        for capped in definition.budgeted:
            refuse_unpriced(capped)
        return list(dict.fromkeys(_warnings(definition)))
    except TuppenceError as error:
        raise WorkflowError([Fault(str(error), definition.file)]) from None


def review_configuration(configuration: Configuration) -> list[str]:
    """The same for the calls of a gateway."""
    offered = (
        [name for name in configuration.gateway.models if "*" not in name] if configuration.gateway else []
    )
    outcome = "the budgets will refuse its calls" if configuration.every_budget else "costs will be partial"
    unpriced = dict.fromkeys(
        f"{spec.model} has no known price, so {outcome}. Give it a `price`"
        for name in (*offered, *configuration.assign.values())
        for spec in models_behind(configuration, name)
        if prices.cost(spec, prices.TYPICAL) is None
    )
    idle = dict.fromkeys(text for each in student_routers(configuration) for text in _student_warnings(each))
    return [*(configuration.only_for_runs() if configuration.gateway else ()), *unpriced, *idle]


def _warnings(definition: Definition) -> Iterator[str]:
    for spec in models_used(definition):
        if prices.deprecated(spec):
            yield f"{spec.model} is deprecated: its provider has announced its end"
        if prices.cost(spec, prices.TYPICAL) is None:
            yield f"{spec.model} has no known price, so costs will be partial. Give it a `price`"
    for owner, ref in refs_used(definition):
        yield from _router_warnings(owner, ref)
    yield from caching_warnings(definition)
    yield from setup_warnings(definition.notify)
    for inner in definition.workflows[1:]:
        if inner.notify and inner.notify != definition.notify:
            yield f"the `notify` of {inner.id} is not used while it is a step of {definition.id}"


def _student_warnings(router: StudentRouter) -> Iterator[str]:
    from tuppence.gate.student.needs import lack

    if reason := lack(router.encoder):
        yield f"every call will go to the teacher, because {reason}"


def _router_warnings(definition: Definition, ref: ModelRef | None) -> Iterator[str]:
    router = definition.resolve(ref)
    if isinstance(router, ModelSpec):
        return
    name = f"the router {ref}" if isinstance(ref, str) else "a router"
    pairs: list[tuple[ModelRef, ModelRef]] = []
    if isinstance(router, CascadeRouter):
        pairs = list(pairwise(router.cascade))
        for tier in router.cascade[:-1] if router.confidence is not None else ():
            for spec in models_behind(definition, tier):
                if not provider_of(spec).gives_logprobs(spec.name):
                    yield f"{spec.model} gives no probabilities, so with `confidence` {name} always moves up"
    elif isinstance(router, AgreeRouter):
        pairs = [(low, router.otherwise) for low in router.agree]
    elif isinstance(router, StudentRouter):
        yield from _student_warnings(router)
    elif isinstance(router, ByRouter):
        tiers = [
            choice for tier in _TIERS for label, choice in router.choices.items() if label.lower() in tier
        ]
        pairs = list(pairwise(tiers))
    for low, high in (map(definition.resolve, pair) for pair in pairs):
        if isinstance(low, ModelSpec) and isinstance(high, ModelSpec):
            below, above = prices.cost(low, prices.TYPICAL), prices.cost(high, prices.TYPICAL)
            if below is not None and above is not None and below > above:
                yield f"in {name}, the lower tier {low.model} is priced above the higher tier {high.model}"
    for option in options_of(definition, router):
        yield from _router_warnings(definition, option)
