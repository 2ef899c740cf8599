"""What recorded calls would have cost on other models. It is arithmetic on the ledger: no call is made."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tuppence.errors import UsageError
from tuppence.models import prices
from tuppence.models.protocol import Usage
from tuppence.money import dollars
from tuppence.optimize.tariffs import Tariff, Tariffs
from tuppence.store import spend
from tuppence.store.spend import Line, Total
from tuppence.workflow.definition import AgreeRouter, ByRouter, CascadeRouter, Definition, ModelRef, ModelSpec
from tuppence.workflow.findings import suggest
from tuppence.workflow.values import listed

SAME_TOKENS = "This assumes the same token counts on every model, and tells nothing about quality."
HOSTED = ("openai:gpt-6-luna", "anthropic:claude-sonnet-5")  # a small and a large one, for scale


@dataclass(frozen=True)
class Comparison:
    """Recorded calls, and the same work on other models."""

    recorded: list[Line]
    repriced: list[Line]
    assumptions: list[str]

    @property
    def before(self) -> Total:
        return spend.total(self.recorded)

    @property
    def after(self) -> Total:
        return spend.total(self.repriced)


@dataclass(frozen=True)
class Saving:
    model: str
    spent: int
    baseline: int  # what the answers that were kept would have cost on that model
    overhead: int  # the part of `spent` that went on classifying, discarded answers and replays
    basis: str
    assumptions: list[str]

    @property
    def saved(self) -> int:
        return self.baseline - self.spent

    @property
    def share(self) -> float | None:
        return self.saved / self.baseline if self.baseline else None


def saving(tariffs: Tariffs, lines: Sequence[Line], against: str | None = None) -> Saving | None:
    """Against always using one model. With none named, and several used, it is the dearest that answered."""
    known = [line for line in lines if not line.unpriced]
    kept = [line for line in known if not line.overhead]
    # Workflows that each keep to one model have saved nothing by differing from one another.
    several = len({(line.workflow, line.model) for line in known}) > len({line.workflow for line in known})
    if against is not None:
        options = [tariffs.require(against)]
    else:
        options = [tariffs.find(model) for model in sorted({line.model for line in kept})] if several else []
    if not options or not kept:
        return None

    def on(tariff: Tariff) -> Total:
        return spend.total(line if line.model == tariff.spec.model else _moved(line, tariff) for line in kept)

    tariff = max((option.as_paid() for option in options), key=lambda option: on(option).cost)
    baseline, spent = on(tariff), spend.total(known)
    if against is None and not baseline.cost:
        return None
    notes = [*tariff.assumptions([line for line in kept if line.model != tariff.spec.model])]
    if (workflows := len({line.workflow for line in kept})) > 1:
        notes.append(f"The baseline moves all {workflows:,} workflows, even any that never used that model.")
    if baseline.unpriced:
        notes.append("Calls with no token counts could not be priced, so the baseline is too low.")
    if overhead := sum(line.cost for line in known if line.overhead):
        spent_on = "Classifying, discarded answers and the optimiser's replays"
        notes.append(f"{spent_on} cost {dollars(overhead)}, which counts against it.")
    if unpriced := spend.total(lines).unpriced:
        notes.append(f"Calls with no price are left out of both sides: {listed(sorted(unpriced))}.")
    basis = "partial" if unpriced or baseline.unpriced else spent.basis
    return Saving(tariff.spec.model, spent.cost, baseline.cost, overhead, basis, [*notes, SAME_TOKENS])


def reprice(
    tariffs: Tariffs, lines: Sequence[Line], to: str | None = None, assign: Mapping[str, str] | None = None
) -> Comparison:
    """Steps in `assign` move to their models, and with `to` all others move to that one."""
    rest = None if to is None else tariffs.require(to)
    assigned = {
        place: tariff
        for step, model in (assign or {}).items()
        for tariff in [tariffs.require(model)]
        for place in _places(step, lines)
    }
    discarding = _discarding(tariffs.definitions)
    # A workflow that kept no answer, as with the optimiser's replays, has no work to move.
    working = {line.workflow for line in lines if not line.overhead}
    repriced, dropped = [], 0
    moved: dict[int, tuple[Tariff, list[Line]]] = {}
    for line in lines:
        if line.workflow not in working or not (tariff := assigned.get(line.step, rest)):
            repriced.append(line)
        elif line.overhead and (line.step not in assigned or (line.workflow, line.step) in discarding):
            dropped += line.calls
        else:
            repriced.append(_moved(line, tariff))
            moved.setdefault(id(tariff), (tariff, []))[1].append(line)
    notes = [note for tariff, some in moved.values() for note in tariff.assumptions(some)]
    if lacking := sum(_moved(line, tariff).unpriced for tariff, some in moved.values() for line in some):
        notes.append(f"For lack of token counts, {lacking:,} of the calls could not be priced.")
    if dropped:
        notes.append(f"One model needs no routing, so calls made only to route are left out: {dropped:,}.")
    return Comparison(list(lines), repriced, [*dict.fromkeys(notes), SAME_TOKENS])


def hosted_costs(input_tokens: int, output_tokens: int, calls: int) -> dict[str, int]:
    """What this usage would cost on some well-known hosted models."""
    usage = Usage(input_tokens, output_tokens)
    costs = {model: prices.cost(ModelSpec(model=model), usage, calls=calls) for model in HOSTED}
    return {model: cost for model, cost in costs.items() if cost}


def _moved(line: Line, tariff: Tariff) -> Line:
    cost = tariff.cost(line)
    return line._replace(model=tariff.spec.model, cost=cost or 0, unpriced=line.calls if cost is None else 0)


def _places(step: str, lines: Sequence[Line]) -> list[str]:
    """A step by its place, or by an id that only one place has."""
    places = sorted({line.step for line in lines})
    found = [step] if step in places else [place for place in places if place.endswith(f"/{step}")]
    if len(found) > 1:
        raise UsageError(f"several steps are called '{step}'; name one by its place: {listed(found)}")
    if not found:
        raise UsageError(
            f"none of these calls is from a step '{step[:80]}'; {suggest(step, places, 'steps')}"
        )
    return found


def _discarding(definitions: Iterable[Definition]) -> set[tuple[str, str]]:
    """The steps whose overhead is discarded answers. Any other's is classifying, which a move keeps."""

    def discards(owner: Definition, ref: ModelRef | None) -> bool:
        if isinstance(router := owner.resolve(ref), ByRouter):
            options = filter(None, (*router.choices.values(), router.default))
            return any(discards(owner, option) for option in options)
        return isinstance(router, CascadeRouter | AgreeRouter)

    return {
        (definition.id, place)
        for definition in definitions
        for place, step, owner in definition.walk()
        if step.kind in ("agent", "call") and discards(owner, owner.agent_of(step).model)
    }
