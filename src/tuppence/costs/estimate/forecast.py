"""What a batch would cost: at most, usually, and with each way to save. It calls no model."""

import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tuppence.batch.columns import columns_that_matter
from tuppence.batch.version import version_of
from tuppence.costs.estimate.ceiling import ceilings
from tuppence.costs.estimate.typical import PastRuns, StepVolume, typical
from tuppence.costs.estimate.usual import recent_runs
from tuppence.engine.start import nano_budget
from tuppence.json_types import Json
from tuppence.providers.caching_rules import rules_of
from tuppence.providers.protocol import Tier
from tuppence.providers.tiers import why_not
from tuppence.store.database.backend import Connection
from tuppence.store.history import events, runs
from tuppence.store.spending import traffic
from tuppence.store.texts import digest, dumps
from tuppence.workflow.cache_setting import attributes_within, policy_of
from tuppence.workflow.definition import Definition
from tuppence.workflow.values import as_fields, spellings

SAMPLE = 1000  # rows whose prompts are measured for the usual cost. The ceiling is of every row


class Levers(NamedTuple):
    """None leaves one as the workflow has it."""

    cache: bool | None = None
    prompt_cache: bool | None = None
    tier: Tier | Literal["normal"] | None = None


@dataclass
class Forecast:
    rows: int = 0
    duplicates: int = 0  # rows that agree with an earlier one in all that the workflow reads
    ceiling: int = 0  # with `reasons`, only the part that is known
    reasons: Counter[str] = field(default_factory=Counter)  # each with the number of rows that it holds for
    volumes: list[StepVolume] = field(default_factory=list)  # of an average row
    distinct_volumes: list[StepVolume] = field(default_factory=list)  # of one that is no duplicate
    past: PastRuns = field(default_factory=PastRuns)
    unforeseen: list[str] = field(default_factory=list)  # steps that may ask models, and are not counted

    @property
    def unpriced(self) -> list[str]:
        return sorted({part.model.model for part in self.volumes if part.volume.cost(part.model) is None})

    @property
    def uses_the_cache(self) -> bool:
        return any(map(_is_cached, self.volumes))

    def usual(self, levers: Levers) -> int:
        return round(sum(self._cost(part, levers) or 0 for part in self._parts(levers)))

    def alternatives(self) -> Iterator[tuple[Levers, int]]:
        """With no lever, with each one more than now, and with all. One that saves nothing is left out."""
        now, none = self.usual(Levers()), Levers(False, False, "normal")
        if self.usual(none) != now:
            yield none, self.usual(none)
        singles = (Levers(prompt_cache=True), Levers(cache=True), Levers(tier="batch"), Levers(tier="flex"))
        cheaper = {levers: cost for levers in singles if (cost := self.usual(levers)) < now}
        yield from cheaper.items()
        tier = next((levers.tier for levers in sorted(cheaper, key=self.usual) if levers.tier), None)
        together = Levers(Levers(cache=True) in cheaper or None, singles[0] in cheaper or None, tier)
        if sum(map(bool, together)) > 1:
            yield together, self.usual(together)

    @property
    def on_reasoning(self) -> int:
        """The part of the usual cost that a lower `reasoning_effort` would reduce."""
        parts = self._parts(Levers())
        return round(sum(self._cost(p._replace(volume=p.volume.reasoning), Levers()) or 0 for p in parts))

    def _parts(self, levers: Levers) -> Iterator[StepVolume]:
        """What is sent, for all the rows."""
        for cached, volumes in ((False, self.volumes), (True, self.distinct_volumes)):
            rows = self.rows - cached * self.duplicates
            for part in volumes:
                if cached == (_is_cached(part) if levers.cache is None else levers.cache):
                    yield part.times(rows)

    def _cost(self, part: StepVolume, levers: Levers) -> float | None:
        spec, agent = part.model, part.owner.agent_of(part.step)
        _, marks, tier = levers
        if marks is None:
            marks = spec.prompt_cache and agent.prompt_cache is not False
        if tier is None or (tier != "normal" and why_not(spec, tier)):
            tier = spec.tier
        volume, rules = part.volume, rules_of(spec)
        is_long = volume.calls and volume.input_tokens >= rules.minimum * volume.calls
        if is_long and rules.pays and (marks or not rules.needs_mark):
            prefix = (
                min(part.prefix, volume.input_tokens / volume.calls) if part.prefix >= rules.minimum else 0
            )
            read, written = prefix * max(0, volume.calls - 1), prefix if volume.calls > 1 else 0
            loops = part.continued and tier != "batch"  # each turn is written, and read by the next
            if loops:
                read = min(volume.input_tokens, part.continued + max(0, read - prefix * part.later_turns))
            volume = volume.cached(
                read, volume.input_tokens - read if loops or not rules.needs_mark else written
            )
        return volume.cost(spec, None if tier == "normal" else tier)


def _is_cached(part: StepVolume) -> bool:
    return bool(policy_of(part.step.cache, part.owner.agent_of(part.step).cache, part.model.cache))


def forecast(definition: Definition, inputs: Iterable[Json], past: PastRuns) -> Forecast:
    found, cap = Forecast(past=past), nano_budget(definition.budget)
    columns, apart = columns_that_matter(definition), attributes_within(definition)
    known: dict[str, tuple[int, Collection[str]]] = {}  # each distinct row's ceiling, or why it has none
    every, distinct = _Sample(), _Sample()
    for input in inputs:
        every.offer(input)
        row = as_fields(input)
        names = row if columns is None else [c for name in (*columns, *apart) for c in spellings(name, row)]
        if (key := digest(dumps([(name, row[name]) for name in names]))) not in known:
            distinct.offer(input)
            whole, _ = ceilings(definition, input)
            capped = cap is not None and (whole.reasons or whole.most > cap)
            known[key] = (cap or 0, ()) if capped else (whole.most, tuple(whole.reasons))
        found.ceiling += known[key][0]
        found.reasons.update(known[key][1])
    found.rows, found.duplicates = every.offered, every.offered - distinct.offered
    found.volumes = typical(definition, every.kept, past)
    found.distinct_volumes = typical(definition, distinct.kept, past) if found.duplicates else found.volumes
    if not past.inputs:
        found.unforeseen = [place for place, step, _ in definition.walk() if step.kind == "call"]
    return found


class _Sample:
    """Every row that is offered has the same chance to be kept."""

    def __init__(self) -> None:
        self.kept: list[Json] = []
        self.offered, self._dice = 0, random.Random(0)

    def offer(self, row: Json) -> None:
        self.offered += 1
        if self.offered <= SAMPLE:
            self.kept.append(row)
        elif (place := self._dice.randrange(self.offered)) < SAMPLE:
            self.kept[place] = row


def past_runs_of(db: Connection, definition: Definition) -> PastRuns:
    """A version that differs only in what it may spend, or in the ways to save, counts as the same."""
    rows: Sequence[runs.RunRow] = [*recent_runs(db, definition, True), *recent_runs(db, definition, False)]
    version = version_of(definition)
    alike = {
        hash
        for hash in {row.definition for row in rows}
        if hash == runs.hash_of(definition.frozen)
        or version_of(Definition.thaw(runs.definition(db, hash))) == version
    }
    same = [row for row in rows if row.definition in alike]
    ids = [row.id for row in same or rows]
    inputs = [created.input for row in same if (created := events.created(db, row.id))]
    return PastRuns(len(ids), traffic.of_runs(db, ids), inputs)
