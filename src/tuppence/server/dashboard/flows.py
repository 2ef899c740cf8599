"""Workflows and traced apps: the list of them, the page of one, and the form that starts a run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from fastapi import Response
from markupsafe import Markup

from tuppence.costs import repricing
from tuppence.costs.breakdown import Breakdown
from tuppence.costs.summaries import selection_of, summaries, summary, unpriced_first
from tuppence.costs.tariffs import Tariffs
from tuppence.engine import stored
from tuppence.errors import UsageError
from tuppence.server.dashboard import charts, formats, graphs
from tuppence.server.dashboard.pages import NotFound, Visit
from tuppence.store import activity
from tuppence.store.activity import Flow
from tuppence.store.spending import spend
from tuppence.store.spending.spend import Line, Total
from tuppence.store.tracing import traces
from tuppence.workflow import diagrams
from tuppence.workflow.definition import Definition
from tuppence.workflow.diagrams.drawing import Drawing, Node
from tuppence.workflow.findings import suggest

MAX_FLOWS, MAX_ROWS = 200, 200


def index(visit: Visit) -> Response:
    days, since = visit.period()
    spent = Breakdown.read(visit.db, spend.Selection(since))
    found = summaries(visit.db, visit.flows, spent.lines, since, visit.rows(MAX_FLOWS))
    return visit.render("flows.html", days=days, workflows=found, flows=visit.flows, spent=spent)


def page(visit: Visit) -> Response:
    db, flow, (days, since) = visit.db, _named(visit), visit.period()
    spent = Breakdown.read(db, selection := selection_of(flow, visit.flows, since))
    lines, notes = activity.lines_to_reprice(db, selection)
    definition = definition_of(visit, flow.name) if flow.kind == "run" else None
    traced = traces.graph(db, flow.name, since, spent.lines) if flow.kind == "trace" else None
    drawing = graphs.of_app(traced) if traced else definition and diagrams.drawing(definition)
    models = unpriced_first(spent.groups("model"))
    colours = charts.palette([model.key or "" for model in models])
    calls: dict[str, Counter[str]] = defaultdict(Counter)
    for line in spent.lines:
        calls[line.step][line.model] += line.calls
    aliases = _aliases(visit, flow)
    tariffs = Tariffs(db, lines, aliases)
    names = [name for holder in (definition, aliases) if holder for name in holder.models]
    return visit.render(
        "flow.html",
        days=days,
        summary=summary(db, flow, spent.whole, since),
        namesake=next((other for other in visit.flows if other.name == flow.name and other != flow), None),
        spent=spent,
        definition=definition,
        traced=traced,
        graph=_graph(visit, drawing, flow.name, spent) if drawing and drawing.nodes else None,
        steps=unpriced_first(spent.groups()),
        rows=MAX_ROWS,
        ranges=activity.cost_ranges(db, flow, since),
        models=models[:MAX_ROWS],
        colours=colours,
        mixes={step: charts.split(mix, colours) for step, mix in calls.items()},
        savings=repricing.savings(db, lines, config=visit.configuration, rough=notes),
        notes=notes,
        swap=_what_if(visit, tariffs, lines),
        suggestions=[*_priced(tariffs, [*names, *list(colours)[:MAX_ROWS], *repricing.HOSTED])],
    )


def start(visit: Visit) -> Response:
    return visit.render("start.html", chosen=visit.choice("workflow", visit.served) if visit.served else "")


def definition_of(visit: Visit, name: str) -> Definition | None:
    """As it is served, or else as it last ran."""
    if name in visit.served:
        return visit.served[name]
    newest = activity.newest_runs(visit.db, name, 0, 1)
    return stored.definition_of(visit.db, newest[0]) if newest else None


def _named(visit: Visit) -> Flow:
    name, kind = visit.text("name"), visit.choice("kind", ("run", "trace"))
    for flow in visit.flows:
        if flow.name == name and kind in ("", flow.kind):
            return flow
    hint = suggest(name, {flow.name: flow for flow in visit.flows}, "names")
    raise NotFound(f"there is no workflow or app '{name[:80]}'; {hint}")


def _aliases(visit: Visit, flow: Flow) -> Definition | None:
    """What this server's `--config` files name, which no stored run need have used."""
    if flow.kind == "run" and flow.name in visit.served:
        return visit.served[flow.name]
    gateway = visit.request.app.state.gateway
    return gateway.catalog.definition if gateway and flow.kind == "trace" else visit.configuration


def _priced(tariffs: Tariffs, names: Sequence[str]) -> Iterator[str]:
    for name in dict.fromkeys(names):
        with suppress(UsageError):
            tariffs.require(name)
            yield name


def _graph(visit: Visit, drawing: Drawing, title: str, spent: Breakdown) -> Markup | None:
    steps, whole = {group.key: group for group in spent.groups()}, spent.whole.money
    dearest = max((step.cost for step in steps.values()), default=0)

    def figures(of: Total) -> str:
        share = of.money.share_of(whole)
        return f"{of.money} · {formats.percent(share)}" if share else str(of.money)

    def decorate(node: Node) -> Node:
        if node.inner:
            within = spend.total(line for line in spent.lines if line.step.startswith(f"{node.id}/"))
            return replace(node, detail=f"{figures(within)}\n{node.detail}") if within.calls else node
        if not (step := steps.get(node.id)):
            return node
        chosen = " selected" if node.id == visit.text("step") else ""
        return replace(
            node,
            detail=f"{figures(step)}\n{node.detail}",
            css_class=f"{node.css_class} {graphs.shade(step.money, dearest, whole)}{chosen}",
            link=f"{visit.link(step=node.id)}#panel",
        )

    return graphs.svg(drawing, f"The steps of {title}, with their costs", decorate)


def _what_if(visit: Visit, tariffs: Tariffs, lines: Sequence[Line]) -> dict[str, object]:
    step, model = visit.text("step"), visit.text("model").strip()
    swap: dict[str, object] = {"step": step, "model": model, "comparison": None, "problem": None}
    if model and lines:
        to, assign = (None, {step: model}) if step else (model, None)
        try:
            swap["comparison"] = repricing.reprice(tariffs, lines, to, assign)
        except UsageError as error:
            swap["problem"] = str(error)
    return swap
