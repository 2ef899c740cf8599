"""What recorded calls would have cost on other models. It is arithmetic on the ledger: no call is made."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tuppence.costs.tariffs import Tariff, Tariffs
from tuppence.errors import UsageError
from tuppence.money import Money, Share, basis_of, dollars
from tuppence.providers import prices
from tuppence.providers.protocol import Usage
from tuppence.store.database.backend import Connection
from tuppence.store.spending import spend
from tuppence.store.spending.ledger import CLASSIFYING, FAILED, PASSED_OVER, REPLAY
from tuppence.store.spending.spend import Line, Total
from tuppence.workflow.definition import Definition, ModelSpec
from tuppence.workflow.findings import suggest
from tuppence.workflow.values import listed

SAME_TOKENS = "This assumes the same token counts on every model, and tells nothing about quality."
HOSTED = ("openai:gpt-6-luna", "anthropic:claude-sonnet-5")  # a small and a large one, for scale


class Swap(NamedTuple):
    """One step, or all of them, before and after."""

    before: Total
    after: Total
    by_tokens: bool  # if not, some calls had no token counts, and a percentage would claim too much

    @property
    def change(self) -> Share | None:
        moved = self.by_tokens and self.after.cost != self.before.cost
        return self.after.money.change_from(self.before.money) if moved else None


@dataclass(frozen=True)
class Comparison:
    """Recorded calls, and the same work on other models."""

    recorded: list[Line]
    repriced: list[Line]
    assumptions: list[str]
    without_tokens: frozenset[tuple[str, str]] = frozenset()  # of the steps that moved, with their workflows

    @property
    def before(self) -> Total:
        return spend.total(self.recorded)

    @property
    def after(self) -> Total:
        return spend.total(self.repriced)

    @property
    def whole(self) -> Swap:
        return Swap(self.before, self.after, not self.without_tokens)

    @property
    def steps(self) -> list[Swap]:
        """The dearest first."""
        moved = {(group.workflow, group.key): group for group in spend.grouped(self.repriced, "step")}
        return [
            Swap(group, moved.get(place, Total()), place not in self.without_tokens)
            for group in spend.grouped(self.recorded, "step")
            for place in [(group.workflow, group.key)]
        ]


@dataclass(frozen=True)
class _Amounts:
    spent: int
    baseline: int  # the cost of using one model for every answer, including that model's failed calls
    overhead: int  # the part of `spent` that went on classifying, discarded answers and other failures
    estimated: bool
    partial: bool  # the calls that have no price are left out of both sides
    assumptions: list[str]

    @property
    def basis(self) -> str:
        return basis_of(self.estimated, self.partial)

    @property
    def compared(self) -> tuple[Money, Money, Money]:
        """The baseline, the spend and the gap between them, over the calls that have a price."""
        baseline, spent = Money.of(self.baseline, self.estimated), Money.of(self.spent, self.estimated)
        return baseline, spent, Money.of(abs(self.saved), self.estimated)

    @property
    def change(self) -> Share | None:
        return Money(self.spent, self.basis).change_from(Money(self.baseline, self.basis))

    @property
    def saved(self) -> int:
        return self.baseline - self.spent

    @property
    def share(self) -> float | None:
        return self.saved / self.baseline if self.baseline else None


@dataclass(frozen=True)
class Saving(_Amounts):
    model: str


@dataclass(frozen=True)
class Savings(_Amounts):
    """The total of the workflows that have a saving. `by_workflow` lists the largest first."""

    by_workflow: dict[str, Saving]


def savings(
    db: Connection,
    lines: Sequence[Line],
    against: str | None = None,
    config: Definition | None = None,
    rough: Sequence[str] = (),
) -> Savings:
    """What was saved against always using one model: `against`, or else each workflow's own dearest.

    `rough` has notes on why the lines are only near enough, which makes every figure an estimate.
    """
    own = defaultdict(list)
    for line in lines:
        if not _embeds(line):
            own[line.workflow].append(line)
    named = None if against is None else Tariffs(db, lines, config).require(against).as_paid()
    found = {}
    for workflow, some in own.items():
        if named:
            found[workflow] = _against([named], some)
        elif len({line.model for line in some}) > 1:
            found[workflow] = saving(Tariffs(db, some, config), some)
    each = dict(sorted(((id, one) for id, one in found.items() if one), key=lambda pair: -pair[1].saved))
    if rough:
        each = {id: replace(one, estimated=True) for id, one in each.items()}
    notes = dict.fromkeys(note for one in each.values() for note in one.assumptions if note != SAME_TOKENS)
    # A workflow that kept no answer, as with the optimiser's replays, has no work to compare.
    if aside := sum(line.cost for some in own.values() if all(it.overhead for it in some) for line in some):
        notes[f"Evals, optimising, and workflows that kept no answer, cost {dollars(aside)} besides."] = None
    return Savings(
        sum(one.spent for one in each.values()),
        sum(one.baseline for one in each.values()),
        sum(one.overhead for one in each.values()),
        any(one.estimated for one in each.values()),
        any(one.partial for one in each.values()),
        [*rough, *notes, SAME_TOKENS],
        each,
    )


def saving(tariffs: Tariffs, lines: Sequence[Line]) -> Saving | None:
    """What one workflow saved by using several models, against always using the dearest that answered."""
    lines = [line for line in lines if not _embeds(line)]
    known = [line for line in lines if not line.costless]
    if len({line.model for line in known}) < 2:
        return None
    answered = sorted({line.model for line in known if not line.overhead})
    found = _against([tariffs.find(model).as_paid() for model in answered], lines)
    return found if found and found.baseline else None


def _against(options: Sequence[Tariff], lines: Sequence[Line]) -> Saving | None:
    known = [line for line in lines if not line.costless]
    if not (kept := [line for line in known if not line.overhead]):
        return None

    def on(tariff: Tariff) -> Total:
        return spend.total(line if line.model == tariff.spec.model else _moved(line, tariff) for line in kept)

    tariff = max(options, key=lambda option: on(option).cost)
    own_failures = [line for line in known if (line.overhead, line.model) == (FAILED, tariff.spec.model)]
    anyway = sum(line.cost for line in own_failures)  # the baseline would have paid for these too
    baseline, spent = on(tariff), spend.total(known)
    notes = [*tariff.assumptions([line for line in kept if line.model != tariff.spec.model])]
    if any(_moved(line, tariff).costless for line in kept if line.model != tariff.spec.model):
        notes.append("Calls with no token counts could not be priced, so the baseline is too low.")
    if overhead := sum(line.cost for line in known if line.overhead) - anyway:
        notes.append(
            f"In {kept[0].workflow}, classifying, discarded answers and failed calls cost "
            f"{dollars(overhead)}, which counts against the saving."
        )
    if unpriced := {line.model for line in lines if line.costless}:
        notes.append(f"Calls with no known cost are left out of both sides: {listed(sorted(unpriced))}.")
    doubts = bool(spent.estimated), bool(unpriced or baseline.unpriced or spent.unpriced)
    return Saving(
        spent.cost, baseline.cost + anyway, overhead, *doubts, [*notes, SAME_TOKENS], tariff.spec.model
    )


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
    repriced, dropped = [], 0
    moved: dict[int, tuple[Tariff, list[Line]]] = {}
    for line in lines:
        if (
            line.overhead == REPLAY
            or not (tariff := assigned.get(line.step, rest))
            or (line.step not in assigned and _embeds(line) and "embed" not in tariff.spec.model.lower())
        ):
            repriced.append(line)
        elif line.overhead == PASSED_OVER or (line.overhead == CLASSIFYING and line.step not in assigned):
            dropped += line.calls
        else:
            repriced.append(_moved(line, tariff))
            moved.setdefault(id(tariff), (tariff, []))[1].append(line)
    notes = [note for tariff, some in moved.values() for note in tariff.assumptions(some)]
    if lacking := sum(_moved(line, tariff).costless for tariff, some in moved.values() for line in some):
        notes.append(f"For lack of token counts, {lacking:,} of the calls could not be priced.")
    if dropped:
        notes.append(f"Calls that only a router needed are left out: {dropped:,}.")
    without_tokens = frozenset(
        (line.workflow, line.step)
        for tariff, some in moved.values()
        for line in some
        if line.model != tariff.spec.model and not line.input_tokens + line.output_tokens
    )
    return Comparison(list(lines), repriced, [*dict.fromkeys(notes), SAME_TOKENS], without_tokens)


def hosted_costs(input_tokens: int, output_tokens: int, calls: int) -> dict[str, int]:
    """What this usage would cost on some well-known hosted models."""
    usage = Usage(input_tokens, output_tokens)
    costs = {model: prices.cost(ModelSpec(model=model), usage, calls=calls) for model in HOSTED}
    return {model: cost for model, cost in costs.items() if cost}


def _embeds(line: Line) -> bool:
    """No chat model could have done its work. The price list does not say, so this goes by the names."""
    return line.step == "embeddings" or "embed" in line.model.lower()


def _moved(line: Line, tariff: Tariff) -> Line:
    if (cost := tariff.cost(line)) is None:
        return line._replace(
            model=tariff.spec.model, cost=0, unpriced=line.calls, part_priced=0, extra_cost=0
        )
    return line._replace(model=tariff.spec.model, cost=cost, unpriced=line.part_priced)


def _places(step: str, lines: Sequence[Line]) -> list[str]:
    """Finds a step by its place, or by its id if no other step has that id."""
    places = sorted({line.step for line in lines})
    found = [step] if step in places else [place for place in places if place.endswith(f"/{step}")]
    if len(found) > 1:
        raise UsageError(f"several steps are called '{step}'; name one by its place: {listed(found)}")
    if not found:
        raise UsageError(
            f"none of these calls is from a step '{step[:80]}'; {suggest(step, places, 'steps')}"
        )
    return found
