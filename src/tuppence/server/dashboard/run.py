"""The page of one run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fastapi import Response
from markupsafe import Markup

from tuppence.engine.progress import Spend, StepProgress
from tuppence.events import (
    BaseEvent,
    CallFinished,
    CallStarted,
    RunStopped,
    StateStarted,
    StepFinished,
    StepStarted,
)
from tuppence.money import Money
from tuppence.server.dashboard import documents, formats, graphs, resume_options, waterfall
from tuppence.server.dashboard.pages import FEEDBACK, NotFound, Visit, attachment
from tuppence.server.dashboard.timeline import RunTimeline, timeline_of
from tuppence.status import Status
from tuppence.store import activity
from tuppence.store.history import runs
from tuppence.store.quality import export_records, feedback
from tuppence.workflow import diagrams
from tuppence.workflow.diagrams.drawing import Node
from tuppence.workflow.findings import suggest
from tuppence.workflow.paths import place_of

EVENTS, PARTS, REQUESTS, FILES = 40, 50, 10, 8  # on one page
# What a box shows when its instances differ, the most pressing first.
_PRESSING = (
    Status.RUNNING,
    Status.WAITING,
    Status.OVER_BUDGET,
    Status.FAILED,
    Status.INTERRUPTED,
    Status.CANCELLED,
    Status.BLOCKED,
    Status.PENDING,
)
_NOT_LISTED = (StepStarted, StepFinished, StateStarted)


@dataclass
class StepSummary:
    """A step of the definition, over all its instances."""

    instances: list[StepProgress] = field(default_factory=list)
    spend: Spend = field(default_factory=Spend)  # of its own calls, without those of steps inside it
    models: dict[str, None] = field(default_factory=dict)


@dataclass
class PanelEntry:
    """Something that a step did: one event, or the two that start and finish a call."""

    number: int
    at: float
    event: BaseEvent
    end: "PanelEntry | None" = None


def page(visit: Visit) -> Response:
    with timeline_of(visit.db, runs.get(visit.db, visit.id)) as timeline:
        selected = visit.text("step") or ("" if visit.text("panel") else _failed_step(timeline))
        places = _places(timeline)
        if selected and selected not in places and selected not in timeline.progress.steps:
            raise NotFound(f"this run has no step '{selected[:80]}'; {suggest(selected, places, 'steps')}")
        paid = [(name, place) for name, place in places.items() if place.spend.calls]
        bars = waterfall.of_run(timeline, selected)
        requests = timeline.requests(visit.db)
        asking = visit.paged("request", [asked for asked in requests if asked.open], REQUESTS)
        return visit.render(
            "run.html",
            run=timeline.row,
            timeline=timeline,
            options=resume_options.options(visit, timeline),
            elapsed=timeline.elapsed,
            selected=selected,
            feedback=visit.paged(
                "feedback", feedback.of(visit.db, feedback.Subject(timeline.row.id))[::-1], FEEDBACK
            ),
            output=export_records.of_run(visit.db, timeline.row),
            graph=_graph(visit, timeline, places, place_of(selected)),
            bars=visit.paged("row", bars, waterfall.ROWS, waterfall.index_of(bars, selected)),
            costs=sorted(paid, key=lambda item: (not item[1].spend.unpriced, -item[1].spend.cost)),
            rows=waterfall.ROWS,
            requests=asking._replace(items=timeline.still_shown(visit.db, asking.items, visit.showing)),
            decided=visit.paged("decision", [asked for asked in requests if asked.decision], REQUESTS),
            documents=visit.paged("file", documents.of_run(visit.db, timeline), FILES),
            writing=visit.request.app.state.service.writing.of(timeline.row.id),
            panel=_step(visit, timeline, selected, places) if selected else _ends(visit, timeline),
        )


def download(visit: Visit) -> Response:
    """One event in full, for a text that is too long for the page."""
    number = int(visit.number("number") or 0)
    if not (entry := activity.event(visit.db, runs.get(visit.db, visit.id).id, number)):
        raise NotFound(f"this run has no event {number}")
    return attachment(visit, f"{entry.type}-{number}", entry.data)


def _failed_step(timeline: RunTimeline) -> str:
    """The innermost step of a failed run's first failure."""
    rejected, others = timeline.progress.failed_steps()
    if timeline.row.status != Status.FAILED or not (step := next(iter([*others, *rejected]), None)):
        return ""
    while inner := [part for part in step.parts if part.status == Status.FAILED and not part.final]:
        step = inner[-1]
    return step.path


def _places(timeline: RunTimeline) -> dict[str, StepSummary]:
    places = defaultdict(StepSummary, {name: StepSummary() for name, _, _ in timeline.definition.walk()})
    for path, step in timeline.progress.steps.items():
        place = places[place_of(path)]
        if not path.endswith("]") and "#" not in path.rpartition("/")[2]:
            place.instances.append(step)
        if step.calls:
            total, own = place.spend, step.spend
            total.cost += own.cost
            total.calls += own.calls
            total.input_tokens += own.input_tokens
            total.output_tokens += own.output_tokens
            total.estimated |= own.estimated
            total.unpriced = total.unpriced or own.unpriced
            place.models |= dict.fromkeys(timeline.models[path])
    return places


def _graph(
    visit: Visit, timeline: RunTimeline, places: dict[str, StepSummary], selected: str
) -> Markup | None:
    def dress(node: Node) -> Node:
        instances = places[node.id].instances
        found = {timeline.status(step) for step in instances} or {Status.PENDING}
        status = next((status for status in _PRESSING if status in found), min(found))
        repeated: Sequence[StepProgress] = instances
        if len(instances) == 1:
            repeated = [] if waterfall.is_group(instances[0]) else instances[0].parts
        facts = [status.replace("_", " ")]
        if repeated:
            facts.append(f"{sum(step.final for step in repeated):,} done")
        elif instances and status == Status.COMPLETED:
            facts.append(formats.duration(instances[0].duration))
        spent = [step.spend.money for step in instances if step.spend.calls]
        cost = sum(spent, Money()) if spent else node.css_class.split()[0]
        return replace(
            node,
            detail=f"{' · '.join(facts)}\n{cost}",
            css_class=f"{node.css_class} {status}{' selected' if node.id == selected else ''}",
            link=f"{visit.link(step=node.id, event=None, part=None)}#panel",
        )

    return graphs.svg(diagrams.drawing(timeline.definition), f"The steps of run {timeline.row.id}", dress)


def _entry(visit: Visit, timeline: RunTimeline, number: int) -> PanelEntry:
    entry = activity.event(visit.db, timeline.row.id, number)
    assert entry
    return PanelEntry(number, entry.at, entry.event)


def _ends(visit: Visit, timeline: RunTimeline) -> dict[str, object]:
    first, last = (_entry(visit, timeline, timeline.numbers[""][n]) for n in (0, -1))
    return {"created": first, "stopped": last if isinstance(last.event, RunStopped) else None}


def _step(
    visit: Visit, timeline: RunTimeline, path: str, places: dict[str, StepSummary]
) -> dict[str, object]:
    step = timeline.progress.steps.get(path)
    parts = step.parts if step else places[path].instances
    numbers = timeline.numbers.get(path, [])
    last = _entry(visit, timeline, numbers[-1]) if numbers else None
    failed = bool(step and step.status == Status.FAILED)
    shown = visit.paged("event", numbers, EVENTS, max(0, len(numbers) - 2) if failed else 0)
    entries = []
    for number in shown.items:
        if not isinstance((entry := _entry(visit, timeline, number)).event, _NOT_LISTED):
            if ended := timeline.ends.get(number):
                entry.end = _entry(visit, timeline, ended)
            entries.append(entry)
    calls = [entry.number for entry in entries if isinstance(entry.event, CallStarted | CallFinished)]
    return {
        "step": step,
        "opened": calls[-1] if calls and (failed or len(calls) == 1) else None,
        "defined": next(step for place, step, _ in timeline.definition.walk() if place == place_of(path)),
        "finished": last if last and isinstance(last.event, StepFinished) else None,
        "entries": shown._replace(items=entries),
        "parts": visit.paged("part", sorted(parts, key=lambda part: part.status == Status.COMPLETED), PARTS),
    }
