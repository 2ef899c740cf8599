"""Draws a workflow as a Mermaid flowchart or an SVG picture.

This module turns steps into nodes and edges. For SVG, `layout` places them and `drawing` draws them.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from tuppence.workflow.definition import Definition, ModelRef, ModelSpec, Step, Tool
from tuppence.workflow.diagrams.drawing import Drawing, Node, to_svg
from tuppence.workflow.values import to_text

_SHAPES = {"call": "[[]]", "tool": "[[]]", "value": "[//]", "approval": "{{}}", "agent": "()"}


def svg(definition: Definition) -> str:
    return to_svg(drawing(definition), definition.name or definition.id)


def mermaid(definition: Definition) -> str:
    return "\n".join(["flowchart TD", *_mermaid(drawing(definition), count(), "    ")]) + "\n"


def drawing(definition: Definition) -> Drawing:
    """The workflow as nodes and edges. A node's id is its step's place, such as `group/step`."""
    return _drawing(definition.steps, definition, "")


def _drawing(steps: Sequence[Step], workflow: Definition, prefix: str) -> Drawing:
    nodes = []
    for step in steps:
        place = prefix + step.id
        children = step.workflow.steps if step.workflow else step.steps
        inner = _drawing(children, step.workflow or workflow, f"{place}/") if children else None
        detail = "\n".join(" ".join(line.split()) for line in _details(step, workflow))
        css_class = step.kind + (" conditional" if step.when else "")
        nodes.append(Node(place, step.id, detail, css_class, inner=inner))
    edges = [(prefix + id, prefix + step.id) for step in steps for id in dict.fromkeys(step.depends_on)]
    return Drawing(nodes, edges)


def _details(step: Step, workflow: Definition) -> Iterator[str]:
    if step.name:
        yield step.name
    if step.kind == "agent":
        agent = workflow.agent_of(step)
        yield f"{agent.name if step.agent else 'agent'} · {_model(agent.model, workflow)}"
        if agent.tools:
            yield "tools: " + ", ".join(
                _tool(tool) if isinstance(tool, str | Tool) else tool.name or "agent" for tool in agent.tools
            )
    elif step.call:
        yield f"call {step.call.ref}"
    elif step.tool:
        yield f"tool {_tool(step.tool)}"
    elif step.workflow:
        yield f"workflow {Path(step.workflow.file).name if step.workflow.file else step.workflow.id}"
    elif step.kind != "steps":
        yield step.kind
    if step.when:
        yield f"when {step.when}"
    if step.for_each is not None:
        yield f"for each in {to_text(step.for_each)}"
    if step.repeat:
        yield f"repeat up to {step.repeat.max} times"
        yield from [f"until {step.repeat.until}"] if step.repeat.until else ()
    if step.writes:
        yield f"writes {', '.join(step.writes)}"
    if step.on_error == "continue":
        yield "continues on error"
    if step.once:
        yield "first turn only"


def _model(ref: ModelRef | None, workflow: Definition) -> str:
    if isinstance(ref, str):
        return ref
    found = workflow.resolve(ref)
    return found.model if isinstance(found, ModelSpec) else "router"


def _tool(tool: str | Tool) -> str:
    if isinstance(tool, str):
        return tool
    return tool.name or (tool.call.name if tool.call else "MCP server")


def _mermaid(picture: Drawing, numbers: Iterator[int], indent: str) -> Iterator[str]:
    """Nodes are numbered, because a step's id may be one of Mermaid's own words, such as `end`."""
    names = {node.id: f"n{next(numbers)}" for node in picture.nodes}
    for node in picture.nodes:
        name, lines = names[node.id], [_label(line) for line in (node.label, *node.detail.splitlines())]
        if node.inner:  # Mermaid leaves room for only one line of a group's title
            yield f'{indent}subgraph {name}["{" · ".join(lines)}"]'
            yield from _mermaid(node.inner, numbers, indent + "    ")
            yield f"{indent}end"
        else:
            shape = _SHAPES[node.css_class.split()[0]]
            yield f'{indent}{name}{shape[: len(shape) // 2]}"{"<br/>".join(lines)}"{shape[len(shape) // 2 :]}'
    conditional = {node.id for node in picture.nodes if "conditional" in node.css_class}
    for source, target in picture.edges:
        yield f"{indent}{names[source]} {'-.->' if target in conditional else '-->'} {names[target]}"


def _label(text: str) -> str:
    short = text if len(text) <= 80 else text[:79] + "…"
    return re.sub(r"[\x00-\x1f\x7f-\x9f\"#$%&*;<>\\`]", lambda found: f"#{ord(found[0])};", short)
