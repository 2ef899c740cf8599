"""Draws plain nodes and edges as SVG."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise

from tuppence.workflow.diagrams.layout import Point, layered

_PAD, _LINE, _MAX_COLUMNS = 12, 16, 44
_ASIDE = 56  # the room beside a box for a loop to itself
_STYLE = """
.tuppence-graph{font:13px system-ui,sans-serif;text-anchor:middle}
.tuppence-graph .page{fill:#fff}
.tuppence-graph .edge{fill:none;stroke:#8792a2;stroke-width:1.2}
.tuppence-graph .tip{fill:#8792a2}
.tuppence-graph .box{fill:var(--fill,#eef3fc);stroke:var(--line,#5b7fc7)}
.tuppence-graph .label{fill:#1a2130;font-weight:600}
.tuppence-graph .detail{fill:#4a5468;font-size:11px}
.tuppence-graph .call,.tuppence-graph .tool{--fill:#ebf7ee;--line:#4c9a63}
.tuppence-graph .value{--fill:#f4f4f5;--line:#8b8b94}
.tuppence-graph .approval{--fill:#fff5df;--line:#c98f1b}
.tuppence-graph .steps,.tuppence-graph .workflow{--fill:#fbfaff;--line:#9283c9}
.tuppence-graph .conditional .box{stroke-dasharray:5 3}
"""


@dataclass(frozen=True)
class Node:
    id: str
    label: str
    detail: str = ""  # the lines under the label
    css_class: str = ""
    link: str | None = None
    inner: "Drawing | None" = None


@dataclass(frozen=True)
class Drawing:
    nodes: Sequence[Node]
    edges: Sequence[tuple[str, str]]  # between ids of `nodes`, with no cycle
    loops: Sequence[tuple[str, str]] = ()  # the edges that lead back: to a node itself, or to one above it
    labels: Mapping[tuple[str, str], str] = field(default_factory=dict)  # of edges and loops


def to_svg(drawing: Drawing, title: str, *, styled: bool = True, narrowest: float = 96) -> str:
    """`narrowest` is the least width of a box. Without `styled`, the enclosing page supplies the CSS."""
    body, width, height = _draw(drawing, narrowest)
    width, height = round(width + 2 * _PAD), round(height + 2 * _PAD)
    look = f'<style>{_STYLE}</style><rect class="page" width="{width}" height="{height}"/>' if styled else ""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="tuppence-graph" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}"><title>{_xml(title)}</title>{look}\n'
        f'<g transform="translate({_PAD} {_PAD})">\n{body}</g></svg>\n'
    )


def _draw(drawing: Drawing, narrowest: float) -> tuple[str, float, float]:
    boxes = {node.id: _box(node, narrowest) for node in drawing.nodes}
    own = {source for source, target in drawing.loops if source == target}
    back = [(target, source) for source, target in drawing.loops if source != target]
    sizes = {id: (width + 2 * _ASIDE * (id in own), height) for id, (_, width, height) in boxes.items()}
    layout = layered(sizes, [*drawing.edges, *back])
    corners = {id: (x + _ASIDE * (id in own), y) for id, (x, y) in layout.corners.items()}
    routes = layout.routes[: len(drawing.edges)]
    # Edges share lanes, and a stretch that is drawn twice looks darker.
    stretches = dict.fromkeys(pair for route in routes for pair in pairwise(route) if pair[0] != pair[1])
    tips = dict.fromkeys(route[-1] for route in routes)
    parts = [f'<path class="edge" d="{"".join(_curve(*pair) for pair in stretches)}"/>'] if stretches else []
    parts += [f'<path class="tip" d="M{x:.0f} {y:.0f}l-4 -7h8z"/>' for x, y in tips]
    spots = {edge: _middle(route) for edge, route in zip(drawing.edges, routes, strict=True)}
    for (upper, lower), route in zip(back, layout.routes[len(routes) :], strict=True):
        aside = 0.3 * narrowest  # so that it does not hide the edge that leads down
        route = [(x + aside * (n in (0, 1, len(route) - 1)), y) for n, (x, y) in enumerate(route)]
        line = "".join(_curve(*pair) for pair in pairwise(route))
        parts.append(_loop(line, f"M{route[0][0]:.0f} {route[0][1]:.0f}l-4 7h8z"))
        spots[lower, upper] = _middle(route)
    for id in sorted(own):
        x, y = corners[id][0] + boxes[id][1], corners[id][1] + boxes[id][2] / 2
        parts.append(_loop(f"M{x:.0f} {y + 9:.0f}c34 8 34 -26 4 -18", f"M{x:.0f} {y - 8:.0f}l6 -6l2 8z"))
        spots[id, id] = x + 42, y
    parts += [
        f'<g transform="translate({x:.0f} {y:.0f})">{boxes[id][0]}</g>' for id, (x, y) in corners.items()
    ]
    parts += [
        f'<text class="times" x="{spots[edge][0]:.0f}" y="{spots[edge][1] + 3:.0f}">'
        f"<title>{_xml(' → '.join(edge))}: {_xml(label)}</title>{_xml(label)}</text>"
        for edge, label in drawing.labels.items()
    ]
    return "\n".join(parts), layout.width, layout.height


def _loop(line: str, tip: str) -> str:
    return f'<g class="loop"><path class="edge" d="{line}"/><path class="tip" d="{tip}"/></g>'


def _middle(route: Sequence[Point]) -> Point:
    (x1, y1), (x2, y2) = route[-2:]
    return (x1 + x2) / 2, (y1 + y2) / 2


def _curve(start: Point, end: Point) -> str:
    (x1, y1), (x2, y2) = start, end
    middle = (y1 + y2) / 2
    return f"M{x1:.0f} {y1:.0f}C{x1:.0f} {middle:.0f} {x2:.0f} {middle - 6:.0f} {x2:.0f} {y2:.0f}"


def _box(node: Node, narrowest: float) -> tuple[str, float, float]:
    lines = [("label", 8.4, *_fitted(node.label))]
    lines += [("detail", 6.4, *_fitted(line)) for line in node.detail.splitlines()]
    width = max(narrowest, *(columns * per_column + 2 * _PAD for _, per_column, _, columns in lines))
    height, inner = float(len(lines) * _LINE + _PAD + 2), ""
    if node.inner:
        body, inner_width, inner_height = _draw(node.inner, narrowest)
        width = max(width, inner_width + 2 * _PAD)
        inner = f'<g transform="translate({(width - inner_width) / 2:.0f} {height:.0f})">{body}</g>'
        height += inner_height + _PAD
    texts = "".join(
        f'<text class="{kind}" x="{width / 2:.0f}" y="{(row + 1) * _LINE + 3}">{_xml(text)}</text>'
        for row, (kind, _, text, _) in enumerate(lines)
    )
    tooltip = _xml(f"{node.label}\n{node.detail}".strip())
    box = (
        f'<g class="{_xml(f"node {node.css_class}".strip())}"><title>{tooltip}</title>'
        f'<rect class="box" width="{width:.0f}" height="{height:.0f}" rx="7"/>{texts}</g>'
    )
    return (f'<a href="{_xml(node.link)}">{box}</a>' if node.link else box) + inner, width, height


def _fitted(text: str) -> tuple[str, int]:
    """The text, cut short if need be, and its width in columns."""
    text, columns = " ".join(text.split()), 0
    for index, character in enumerate(text):
        columns += 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if columns > _MAX_COLUMNS:
            return text[:index] + "…", columns
    return text, columns


def _xml(text: str) -> str:
    return escape(re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", " ", text))
