"""Works out which names a template may read, and reports any others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tuppence.errors import StepError
from tuppence.json_types import Json
from tuppence.workflow.definition import Definition, Step
from tuppence.workflow.documents import Keys
from tuppence.workflow.edited import path_of
from tuppence.workflow.findings import Finding, suggest
from tuppence.workflow.graph import Graph
from tuppence.workflow.shapes import listed_fields, top_level
from tuppence.workflow.templates import Path, paths_in

RESERVED = ("input", "state", "item", "previous", "output", "meta")
BUILT_IN = ("now", "last_message")  # a step or a variable may take these names
_TEXT = {"type": "string"}
_DECISION: Json = {"properties": {"approved": {}, "comment": {}}}
_META: Json = {"properties": {"status": {}, "model": {}, "cost_usd": {}}}
_WHERE_AVAILABLE = {
    "state": "declare `state` at the top of the workflow",
    "item": "`item` exists inside a step with `for_each`, but not in its `when` or `for_each`",
    "previous": "`previous` exists inside a step with `repeat`",
    "output": "`output` exists in `repeat.until` and in a cascade's `accept`",
}


class Level:
    """One list of steps. Its graph leaves out repeated ids and unknown dependencies, so it can be checked."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = {step.id: step for step in reversed(steps)}
        self.graph = Graph(
            {step.id: [id for id in self.steps[step.id].depends_on if id in self.steps] for step in steps}
        )

    def sees(self, reader: str | None, id: str) -> bool:
        """Whether step `id` finishes before step `reader` starts. A reader of None comes after all."""
        if id not in self.steps or reader is None:
            return id in self.steps
        node = self.graph.index[reader]
        in_cycle = node not in self.graph.rank  # which is reported already
        return in_cycle or self.graph.is_ancestor(self.graph.index[id], node)


@dataclass(frozen=True)
class NameScope:
    workflow: Definition
    used: set[str]  # the variables that any template of the workflow reads
    levels: tuple[tuple[Level, str | None], ...] = ()  # innermost first, each with the reading step
    extras: Mapping[str, Json] = field(default_factory=dict)  # `item` and the like, with their schemas

    def inside(self, level: Level, reader: str | None) -> "NameScope":
        return NameScope(self.workflow, self.used, ((level, reader), *self.levels), self.extras)

    def with_names(self, **extras: Json) -> "NameScope":
        return replace(self, extras={**self.extras, **extras})

    def step(self, id: str) -> Step | None:
        return next((level.steps[id] for level, reader in self.levels if level.sees(reader, id)), None)

    def schema_of(self, step: Step) -> Json:
        """The schema of a step's output, or None if unknown. For a loop, that of one item or round."""
        if step.output_schema:
            return step.output_schema.json
        if step.edit:
            source = self.step(path[0]) if len(path := path_of(step.edit)) == 1 else None
            known = source and not source.edit and source.for_each is None
            value = self.schema_of(source) if source and known else None
            return {"properties": {"approved": {}, "comment": {}, "value": value}}
        if step.kind != "agent":
            return _DECISION if step.kind == "approval" else None
        agent = self.workflow.agents.get(step.agent) if isinstance(step.agent, str) else step.agent
        if agent and agent.output_schema:
            return agent.output_schema.json
        return None if step.agent and not agent else _TEXT

    def check(
        self, template: object, keys: Keys, expression: bool = False, owner: str = ""
    ) -> Iterator[Finding]:
        """The faults of a template. `owner` names the agent or router that it came from."""
        if isinstance(template, dict | list):
            for key, member in template.items() if isinstance(template, dict) else enumerate(template):
                yield from self.check(member, (*keys, key))
            return
        try:
            paths = dict.fromkeys(paths_in(template, expression))
        except StepError as error:
            yield from () if owner else [Finding(keys, str(error))]  # an owner's syntax is checked once
            return
        for path in paths:
            if wrong := self._path_fault(path):
                yield Finding(keys, wrong[0] + (f" in {owner}" if owner else ""), wrong[1])

    def check_edit(self, edit: str, keys: Keys) -> Iterator[Finding]:
        if not (path := tuple(path_of(edit))) or edit.lower() in ("true", "false"):
            hint = "write an earlier step's id, as in `edit: read`, or a field, as in `edit: read.lines`"
            yield Finding(keys, "`edit` must name the value that the person may correct", hint)
        elif wrong := self._path_fault(path):
            yield Finding(keys, *wrong)

    def _path_fault(self, path: Path) -> tuple[str, str] | None:
        name = path[0]
        if name in self.extras:
            return wrong_field(self.extras[name], path)
        if name == "state" and self.workflow.state:
            return wrong_field(top_level(self.workflow.state), path)
        if name == "meta" and path[1:]:
            return wrong_field(_META, path, 2) if self.step(path[1]) else self._unknown(path[1])
        if name in ("input", "meta") or name in self.workflow.variables:
            self.used.add(name)
            return None
        if step := self.step(name):
            return None if step.for_each is not None else wrong_field(self.schema_of(step), path)
        if name in BUILT_IN and not any(name in level.steps for level, _ in self.levels):
            if name == "now" and path[1:] and not path[1].isdecimal():
                return f"'now' is text, so it has no field '{path[1]}'", "for the date, write {{ now[:10] }}"
            return None
        return self._unknown(name)

    def _unknown(self, name: str) -> tuple[str, str]:
        if name in _WHERE_AVAILABLE:
            return f"'{name}' has no value here", _WHERE_AVAILABLE[name]
        for level, reader in self.levels:
            if name == reader:
                return f"'{name}' has no output yet", "in a loop, read `previous`, or `output` in `until`"
            if name in level.steps:
                return f"'{name}' is not an ancestor", f"add '{name}' to the `depends_on` of '{reader}'"
        known = ["input", *self.extras, *self.workflow.variables, *(["state"] if self.workflow.state else [])]
        known += [id for level, reader in self.levels for id in level.steps if level.sees(reader, id)]
        if "-" in name and name.rpartition("-")[0] in known:
            return f"unknown name '{name}'", "to subtract, put spaces around the minus sign"
        return f"unknown name '{name}'", suggest(name, known, "names here")


def wrong_field(schema: Json, path: Path, start: int = 1) -> tuple[str, str] | None:
    """The fault and a hint, if the schema rules out a field on the path."""
    for depth, key in enumerate(path[start:], start):
        holder = ".".join(path[:depth])
        if schema is _TEXT and not key.isdecimal():
            return f"'{holder}' is text, so it has no field '{key}'", "give that step an `output_schema`"
        if (fields := listed_fields(schema)) is None:
            break
        if key not in fields:
            return f"'{holder}' has no field '{key}'", suggest(key, fields, "fields")
        schema = fields[key]
    return None
