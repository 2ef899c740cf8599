"""Graphs for the pages: a workflow's or a traced app's steps, each with the page's own words and shade."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

from markupsafe import Markup

from tuppence.money import Money
from tuppence.store.tracing.traces import MAX_STEPS, TraceGraph
from tuppence.workflow.diagrams.drawing import Drawing, Node, to_svg

MAX_ARROWS = 2000
_SHADES = 4
_NARROWEST = 140  # so that boxes keep their places while a run's figures change


def svg(drawing: Drawing, title: str, decorate: Callable[[Node], Node]) -> Markup | None:
    if _size(drawing) > MAX_STEPS:  # a larger drawing tells nothing, and the tables say it all
        return None
    return Markup(to_svg(_decorated(drawing, decorate), title, styled=False, narrowest=_NARROWEST))


def shade(spent: Money, dearest: int, whole: Money) -> str:
    """Nothing is shaded while a step has no price, since that one may be the dearest."""
    if whole.partial:
        return "unpriced" if spent.partial else ""
    return f"heat{math.ceil(_SHADES * spent.nano / dearest)}" if spent.nano > 0 else ""


def of_app(graph: TraceGraph) -> Drawing:
    """An arrow for each step that came right after another, or first inside it, with how often.

    The commonest arrows point down. One that would then close a circle is drawn as a way back.
    """
    counts = Counter(graph.enters) + Counter(graph.follows)
    seen = {name for edge in counts for name in edge}
    older = [edge for edge in graph.contains if edge[1] not in seen]  # only in traces before the sample
    after: dict[str, list[str]] = defaultdict(list)
    edges, loops = list[tuple[str, str]](), list[tuple[str, str]]()
    for source, target in [*(edge for edge, _ in counts.most_common()), *older][:MAX_ARROWS]:
        if _reaches(after, target, source):
            loops.append((source, target))
        else:
            edges.append((source, target))
            after[source].append(target)
    labels = {edge: f"{counts[edge]:,}" for edge in (*edges, *loops) if edge in counts}
    return Drawing([Node(step.name, step.name) for step in graph.steps], edges, loops, labels)


def _reaches(after: dict[str, list[str]], start: str, goal: str) -> bool:
    seen, waiting = {start}, [start]
    while waiting and goal not in seen:
        waiting += (new := set(after[waiting.pop()]) - seen)
        seen |= new
    return goal in seen


def _size(drawing: Drawing) -> int:
    return sum(1 + (_size(node.inner) if node.inner else 0) for node in drawing.nodes)


def _decorated(drawing: Drawing, decorate: Callable[[Node], Node]) -> Drawing:
    nodes = [replace(decorate(n), inner=n.inner and _decorated(n.inner, decorate)) for n in drawing.nodes]
    return replace(drawing, nodes=nodes)
