"""What `tuppence savings` shows, as data."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from tuppence.costs.breakdown import figures
from tuppence.costs.savings import levers
from tuppence.costs.savings.hindsight import look_back
from tuppence.costs.savings.levers import Lever, LeverSaving
from tuppence.costs.savings.student import StepCost, student_amounts, worth_trying
from tuppence.costs.tariffs import Tariffs
from tuppence.json_types import Json, JsonObject
from tuppence.money import Money, to_usd
from tuppence.providers.caching_rules import rules_of
from tuppence.store import sources
from tuppence.store.database.backend import Connection
from tuppence.store.spending import spend, traffic, unsent
from tuppence.store.spending.spend import Selection, Total
from tuppence.workflow.definition import Definition, ModelSpec

WORTH_SAYING = 0.01  # of what a step cost. A smaller saving is left out
_SUMMED = ("calls", "amount", "alone", "unpriced")


@dataclass
class LeverTotal:
    lever: Lever
    steps: list[LeverSaving]  # largest first

    @property
    def amount(self) -> int:
        return round(sum(step.amount for step in self.steps))

    @property
    def alone(self) -> int:
        return round(sum(step.alone for step in self.steps))

    @property
    def calls(self) -> int:
        return sum(step.calls for step in self.steps)

    @property
    def unpriced(self) -> int:
        return sum(step.unpriced for step in self.steps)

    @property
    def guess(self) -> bool:
        return any(step.guess for step in self.steps)

    @property
    def title(self) -> str:
        return levers.TITLES[self.lever]

    @property
    def money(self) -> Money:
        return Money.of(self.amount, self.guess, self.unpriced)

    def by_setting(self) -> list["LeverTotal"]:
        """Its steps, apart by what turns it on for them."""
        found = defaultdict[tuple[str, str, str], list[LeverSaving]](list)
        for step in self.steps:
            found[step.setting, step.where, step.caveat].append(step)
        return [LeverTotal(self.lever, steps) for steps in found.values()]


@dataclass
class SavingsReport:
    spent: Total
    saved: list[LeverTotal]  # both largest first
    possible: list[LeverTotal]
    notes: list[str]
    untried: list[
        LeverSaving
    ]  # steps that a student could take, if none was tried. `amount` is what each cost

    @property
    def was_saved(self) -> Money:
        return sum((lever.money for lever in self.saved), Money())

    @property
    def could_save(self) -> Money:
        return sum((lever.money for lever in self.possible), Money())

    @property
    def changes(self) -> list[LeverTotal]:
        """One for each setting to make, the largest first."""
        found = (change for lever in self.possible for change in lever.by_setting())
        return sorted(found, key=lambda change: -change.amount)

    def to_json(self) -> JsonObject:
        return {
            "total_usd": to_usd(self.spent.cost),
            **figures(self.spent),
            "saved_usd": _usd(*self.saved),
            "possible_usd": to_usd(sum(lever.amount for lever in self.possible)),
            "saved": [_lever(lever, advice=False) for lever in self.saved],
            "possible": [_lever(lever, advice=True) for lever in self.possible],
            "notes": list(self.notes),
        }


def savings_report(
    db: Connection, selection: Selection, config: Definition | None = None, trials: bool = True
) -> SavingsReport:
    """`config` may give prices. It reads each selected call once, and with `trials` it tries students."""
    lines = spend.lines(db, selection)
    tariffs, source_of = Tariffs(db, lines, config), cache(lambda name: sources.source_of(db, name))

    @cache
    def spec_of(model: str) -> ModelSpec:
        return tariffs.of_model(model).spec.on_tier(None)

    def minimum_of(model: str) -> int | None:
        return rules.minimum if (rules := rules_of(spec_of(model))).needs_mark else None

    not_sent = unsent.lines(db, selection)
    saved = [
        LeverSaving(
            Lever(u.answered_by), *u[1:4], u.calls, u.saved, guess=bool(u.estimated), unpriced=u.unpriced
        )
        for u in not_sent
    ]
    possible, unhashed, rateless = list[LeverSaving](), 0, set[str]()
    latest_first = sorted(not_sent, key=lambda line: -line.first_at)
    first_hits = {line[1:4]: line.first_at for line in latest_first if line.answered_by == "cache"}
    call_groups = look_back(traffic.calls_in_order(db, selection), minimum_of, first_hits)
    paid, not_paid = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()  # by workflow, step and model
    by_step = defaultdict[tuple[str, str, str], StepCost](StepCost)
    for call_group, found in call_groups.items():
        paid[call_group[:3]] += found.firsts.cost + found.repeats.cost
    for line in not_sent:
        not_paid[line[1:4]] += line.saved
    for call_group, found in call_groups.items():
        spec, cost = spec_of(call_group.model), found.firsts.cost + found.repeats.cost
        saved += levers.used(
            call_group, found, spec, 1 + not_paid[call_group[:3]] / (paid[call_group[:3]] or 1)
        )
        if call_group.is_replay:  # the optimiser must ask, and cannot wait
            continue
        amounts, left = levers.unused(call_group, found, spec, source_of(call_group.workflow))
        calls, so_far = round(found.firsts.volume.calls), by_step[call_group[:3]]
        by_step[call_group[:3]] = StepCost(so_far.calls + calls, so_far.cost + cost, so_far.left + left)
        possible += [amount for amount in amounts if amount.amount > WORTH_SAYING * cost]
        unhashed += found.unhashed
        if found.firsts.volume.cost(spec) is None:
            rateless.add(call_group.model)
    by_students, notes = student_amounts(db, by_step, source_of) if trials else ([], [])
    untried = [] if trials else worth_trying(db, by_step, source_of)
    possible += by_students
    unpriced = {line.model for line in lines if line.costless} | {u.model for u in not_sent if u.unpriced}
    if unpriced:
        notes.append(f"Calls with no known cost are left out: some or all to {', '.join(sorted(unpriced))}.")
    if estimated := spend.total(lines).estimated:
        notes.append(f"Calls whose cost is only estimated are left out: {estimated:,}.")
    if rateless:
        notes.append(f"Only the cache is judged for {', '.join(sorted(rateless))}, for lack of a price.")
    if unhashed:
        notes.append(
            f"Repeats cannot be seen among {unhashed:,} of the calls, which have no hashes. They are from an "
            "older Tuppence, or from a tracer other than `Tracer.wrap`."
        )
    return SavingsReport(spend.total(lines), _by_lever(saved), _by_lever(possible), notes, untried)


def _by_lever(amounts: Iterable[LeverSaving]) -> list[LeverTotal]:
    merged = defaultdict[Lever, dict[tuple[str, ...], LeverSaving]](dict)
    for new in amounts:
        key = new.workflow, new.step, new.model, new.setting
        if old := merged[new.lever].get(key):
            sums = {name: getattr(old, name) + getattr(new, name) for name in _SUMMED}
            new = new._replace(**sums, guess=old.guess or new.guess)
        merged[new.lever][key] = new
    totals = (LeverTotal(lever, sorted(of.values(), key=lambda a: -a.amount)) for lever, of in merged.items())
    return sorted(totals, key=lambda total: -total.amount)


def _usd(*parts: LeverTotal | LeverSaving) -> float | None:
    amount = round(sum(part.amount for part in parts))
    return None if not amount and any(part.unpriced for part in parts) else to_usd(amount)


def _lever(total: LeverTotal, advice: bool) -> JsonObject:
    def sums(of: LeverTotal | LeverSaving) -> JsonObject:
        alone = {"alone_usd": to_usd(round(of.alone))} if advice else {}
        return {"usd": _usd(of), **alone, "calls": of.calls, "guess": of.guess}

    steps: list[Json] = [
        {"workflow_id": step.workflow, "step": step.step, "model": step.model, **sums(step)}
        | ({"setting": step.setting, "where": step.where, "caveat": step.caveat or None} if advice else {})
        for step in total.steps
    ]
    return {"lever": total.lever, **sums(total), "steps": steps}
