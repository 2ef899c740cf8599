"""The waterfall of a run or a trace: when each step ran, and which ones its end had to wait for."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tuppence.engine.progress import StepProgress
from tuppence.money import Money
from tuppence.server.dashboard.timeline import RunTimeline
from tuppence.status import Status
from tuppence.store.tracing.traces import SpanRow
from tuppence.workflow.paths import place_of

RETRIED = "retried"  # the status of a failed call that a later one made up for
ROWS = 250  # on one page
_PARTS = 8  # a step shows this many of its first items or rounds, and as many notable and unusual ones
_USUAL = (Status.COMPLETED, Status.SKIPPED, Status.PENDING)


class Bar(NamedTuple):
    key: str
    label: str
    depth: int
    status: str  # empty on a row that stands for those left out
    extent: tuple[float, float] | None = None  # seconds from the start
    money: Money | None = None  # None if it made no call
    critical: bool = False


def of_run(timeline: RunTimeline, selected: str) -> list[Bar]:
    now, steps = timeline.elapsed, timeline.progress.steps
    extents = {path: extent for path, step in steps.items() if (extent := timeline.extent(step, now))}
    critical = _critical_steps(timeline, extents)

    def bars(step: StepProgress, depth: int) -> Iterator[Bar]:
        spent, path = step.spend, step.path
        label = path.rpartition("/")[2]
        cost = spent.money if spent.calls else None
        yield Bar(path, label, depth, timeline.status(step), extents.get(path), cost, path in critical)
        parts = step.parts
        if len(parts) > 2 * _PARTS and not is_group(step):
            notable = [
                p for p in parts[_PARTS:] if p.path in critical or f"{selected}/".startswith(f"{p.path}/")
            ]
            unusual = [p for p in parts[_PARTS:] if p.status not in _USUAL]
            parts = list(
                {p.path: p for p in (*parts[:_PARTS], *notable[-_PARTS:], *unusual[:_PARTS])}.values()
            )
        for part in parts:
            yield from bars(part, depth + 1)
        if left_out := len(step.parts) - len(parts):
            yield Bar(path, f"{left_out:,} more", depth + 1, "")

    tops = [steps.get(step.id) or StepProgress(step.id, "") for step in timeline.definition.steps]
    tops.sort(key=lambda step: extents.get(step.path, (now + 1,))[0])
    return [bar for step in tops for bar in bars(step, 0)]


def of_trace(spans: Sequence[SpanRow], start: float, retried: Collection[str]) -> list[Bar]:
    extents = {span.id: (span.started_at - start, span.ended_at - start) for span in spans}
    children = defaultdict(list)
    for span in spans:
        children[span.parent if span.depth else None].append(span.id)
    critical: set[str] = set()
    waiting = [children[None]]
    while waiting:
        until = float("inf")
        for id in sorted(waiting.pop(), key=lambda id: -extents[id][1]):
            if extents[id][1] <= until:
                until = extents[id][0]
                critical.add(id)
                waiting.append(children[id])
    costs = {span.id: span.call.money for span in spans if span.call}  # with those beneath
    for span in reversed(spans):
        if span.depth and span.parent and span.id in costs:
            costs[span.parent] = costs.get(span.parent, Money()) + costs[span.id]

    def bar(span: SpanRow) -> Bar:
        status = status_of(span, retried)
        return Bar(
            span.id, span.name, span.depth, status, extents[span.id], costs.get(span.id), span.id in critical
        )

    return [bar(span) for span in spans]


def _critical_steps(timeline: RunTimeline, extents: dict[str, tuple[float, float]]) -> set[str]:
    """The critical path: the step that ended last, its dependency that ended last, and so on."""
    steps = timeline.progress.steps
    defined = {place: step for place, step, _ in timeline.definition.walk()}

    def chain(paths: list[str], linked: bool) -> Iterator[str]:
        while started := [path for path in paths if path in extents]:
            last = max(started, key=lambda path: extents[path][1])
            yield last
            step = defined[place_of(last)]
            paths = [last.removesuffix(step.id) + id for id in step.depends_on] if linked else []

    found = list(chain([step.id for step in timeline.definition.steps], True))
    for path in found:
        parts = [part.path for part in steps[path].parts]
        rounds = parts and parts[0][len(path)] == "#"
        found += parts if rounds else chain(parts, is_group(steps[path]))
    return set(found)


def is_group(step: StepProgress) -> bool:
    return bool(step.parts) and step.parts[0].path[len(step.path)] == "/"


def status_of(span: SpanRow, retried: Collection[str]) -> str:
    return Status.COMPLETED if span.error is None else RETRIED if span.id in retried else Status.FAILED


def index_of(bars: Sequence[Bar], key: str) -> int:
    return next((n for n, bar in enumerate(bars) if bar.key == key), 0)
