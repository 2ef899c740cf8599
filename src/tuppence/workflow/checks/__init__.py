"""Finds the faults that remain once every key has the right type, such as a cycle or an unknown name.

`check` walks the steps. It leaves models, agents and tools to `references`, the names in templates to
`scopes`, JSON Schemas to `schemas`, and the shared state to `state`.
"""

import unicodedata
from collections.abc import Collection, Iterator, Sequence

from tuppence.workflow.checks.references import References, inner_models
from tuppence.workflow.checks.scopes import RESERVED, Level, NameScope
from tuppence.workflow.checks.state import check_state, check_writes
from tuppence.workflow.checks.students import student_findings
from tuppence.workflow.definition import (
    KINDS,
    Agent,
    AgentSettings,
    ByRouter,
    CascadeRouter,
    Definition,
    ModelRef,
    Step,
    StudentRouter,
)
from tuppence.workflow.documents import Keys
from tuppence.workflow.findings import Finding, suggest
from tuppence.workflow.signatures import check_args

MAX_ID = 200
_KINDS_THAT_TAKE = {
    **dict.fromkeys(AgentSettings.model_fields, ("agent",)),
    "model": ("agent", "call"),
    "cache": ("agent", "call"),
    "files": ("agent",),
    "args": ("tool",),
    "edit": ("approval",),
    "on_timeout": ("approval",),
    "output": ("steps",),
    "reuse": ("call", "tool"),
    "safe": ("call", "tool"),
}
Declared = tuple[Collection[str], Collection[str]]  # the variables and aliases that files gave


def check(
    workflow: Definition, import_code: bool = True, declared: Declared | None = None
) -> Iterator[Finding]:
    """Yields the faults one at a time, because working out a hint may take a pass over every step."""
    checker = _Checker(workflow, import_code)
    yield from checker.check(())
    if declared:
        variables, aliases = declared
        for name in workflow.overrides.variables:
            if name not in variables and name not in checker.scope.used:
                hint = suggest(name, variables, "variables")
                yield Finding(("variables", name), f"the workflow has no variable '{name}'", hint)
        for name in workflow.overrides.models:
            if name not in aliases and name not in checker.references.used:
                yield Finding(
                    ("models", name), "the workflow has no such alias", suggest(name, aliases, "aliases")
                )


def _is_id(name: str) -> bool:
    letters = all(c in "_-" or unicodedata.category(c)[0] in "LMN" for c in name)
    return letters and 0 < len(name) <= MAX_ID and name == name.strip("-")


class _Checker:
    def __init__(self, workflow: Definition, import_code: bool) -> None:
        self.workflow = workflow
        self.references = References(workflow, import_code)
        self.scope = NameScope(workflow, set())

    def check(self, keys: Keys) -> Iterator[Finding]:
        workflow = self.workflow
        if not workflow.id.strip():
            yield Finding((*keys, "id"), "`id` is empty")
        for name in workflow.variables:
            if name in RESERVED:
                yield Finding((*keys, "variables", name), f"'{name}' is reserved", "rename the variable")
        yield from self.references.check(keys)
        level = Level(workflow.steps)
        yield from self._steps(workflow.steps, level, self.scope, keys)
        yield from self.scope.inside(level, None).check(workflow.output, (*keys, "output"))
        yield from check_state(workflow, keys)

    def _steps(self, steps: Sequence[Step], level: Level, outer: NameScope, keys: Keys) -> Iterator[Finding]:
        if not steps:
            yield Finding((*keys, "steps"), "`steps` is empty", "add at least one step")
        first: dict[str, int] = {}
        for index, step in enumerate(steps):
            at = (*keys, "steps", index)
            if first.setdefault(step.id, index) != index:
                yield Finding((*at, "id"), "an earlier step has the same id", "rename one of them")
                continue
            yield from self._id(step.id, outer, (*at, "id"))
            for position, id in enumerate(step.depends_on):
                if id not in level.steps:
                    hint = suggest(
                        id, (other for other in level.graph.ids if other != step.id), "other steps"
                    )
                    if any(id in around.steps for around, _ in outer.levels):
                        hint = "it is outside this group: make the group depend on it"
                    yield Finding(
                        (*at, "depends_on", position), f"it depends on an unknown step '{id}'", hint
                    )
            if step.once and keys:
                yield Finding((*at, "once"), "`once` is only for top-level steps", "put it on the outer step")
            yield from _misplaced_keys(step, at)
            yield from self._step(step, outer.inside(level, step.id), at)
        for cycle in level.graph.cycles():
            path = " -> ".join(cycle if len(cycle) < 40 else [*cycle[:20], "...", *cycle[-10:]])
            hint = "remove one of these dependencies; for a loop, use `repeat`"
            yield Finding((*keys, "steps", first[cycle[0]], "depends_on"), f"it is in a cycle: {path}", hint)

    def _id(self, id: str, outer: NameScope, keys: Keys) -> Iterator[Finding]:
        if not _is_id(id):
            hint = f"use up to {MAX_ID} letters, digits and _, with - between them; `name` takes any text"
            yield Finding(keys, "this cannot be an id", hint)
        elif id in RESERVED:
            yield Finding(keys, f"'{id}' is reserved", f"an id cannot be any of: {', '.join(RESERVED)}")
        elif id in self.workflow.variables:
            yield Finding(keys, "a variable has the same name", "rename one of them")
        elif outer.step(id):
            yield Finding(keys, "it hides a step of the same id outside its group", "rename one of them")

    def _step(self, step: Step, scope: NameScope, at: Keys) -> Iterator[Finding]:
        for key in ("when", "for_each"):
            if (expression := getattr(step, key)) is not None:
                yield from scope.check(expression, (*at, key), expression=True)
        if step.for_each is not None:
            scope = scope.with_names(item=None)
        if step.repeat:
            scope = scope.with_names(previous=scope.schema_of(step))
        for key in ("input", "args", "value", "approval"):
            if template := getattr(step, key):
                yield from scope.check(template, (*at, key))
        if step.edit is not None:
            yield from scope.check_edit(step.edit, (*at, "edit"))
        for index, expression in enumerate(step.files):
            yield from scope.check(expression, (*at, "files", index), expression=True)
        yield from check_writes(self.workflow, step, at)
        yield from self.references.agent(step, at)
        yield from self.references.code(step.call, (*at, "call"), takes_context=True)
        if step.tool is not None:
            yield from self.references.tool(step.tool, (*at, "tool"), direct=True)
            tool = self.workflow.tools.get(step.tool) if isinstance(step.tool, str) else step.tool
            if tool and tool.call and callable(tool.call.target):
                yield from check_args(tool.call.target, step.args, at)
        if step.kind in ("agent", "call"):
            yield from self._agent(step, scope, at)
        if step.workflow:
            inner = _Checker(step.workflow, self.references.import_code)
            yield from inner.check((*at, "workflow"))
            self.references.used |= inner.references.used
        if step.steps is not None:
            level = Level(step.steps)
            yield from self._steps(step.steps, level, scope, at)
            scope = scope.inside(level, None)
            yield from scope.check(step.output, (*at, "output"))
        if step.repeat and step.repeat.until is not None:
            scope = scope.with_names(output=scope.schema_of(step))
            yield from scope.check(step.repeat.until, (*at, "repeat", "until"), expression=True)

    def _agent(self, step: Step, scope: NameScope, at: Keys) -> Iterator[Finding]:
        """Checks an agent's instructions and routers against the names that this step can read."""
        agents = self.workflow.agents
        if isinstance(step.agent, Agent):
            yield from self.references.agent(step.agent, (*at, "agent"))
        elif step.agent is not None and step.agent not in agents:
            yield Finding(
                (*at, "agent"), f"unknown agent '{step.agent}'", suggest(step.agent, agents, "agents")
            )
            return
        stack: list[AgentSettings] = [step if step.agent is None else self.workflow.agent_of(step)]
        seen: set[str] = set()
        while stack:
            agent = stack.pop()
            own = agent.instructions is step.instructions
            owner = "its instructions" if own else f"the instructions of '{getattr(agent, 'name', None)}'"
            keys = (*at, "instructions" if own else "agent")
            yield from scope.check(agent.instructions, keys, owner=owner)
            yield from self._routers(agent, scope, (*at, "model"))
            for tool in agent.tools or ():
                if isinstance(tool, Agent):
                    stack.append(tool)
                elif isinstance(tool, str) and tool in agents and tool not in seen:
                    seen.add(tool)
                    stack.append(agents[tool].model_copy(update={"name": tool}))

    def _routers(self, agent: AgentSettings, scope: NameScope, keys: Keys) -> Iterator[Finding]:
        aliases, seen = self.references.aliases, set[str]()
        stack: list[tuple[ModelRef, str]] = [(agent.model or "default", "its router")]
        while stack:
            ref, owner = stack.pop()
            if isinstance(ref, str) and ref in aliases and ref not in seen:
                seen.add(ref)
                stack.append((aliases[ref], f"the router '{ref}'"))
            elif isinstance(ref, ByRouter):
                yield from scope.check(ref.by, keys, expression=True, owner=owner)
            elif isinstance(ref, CascadeRouter) and ref.accept is not None:
                yield from scope.with_names(output=None).check(ref.accept, keys, expression=True, owner=owner)
            elif isinstance(ref, StudentRouter):
                yield from student_findings(agent, ref, keys)
            stack += [(inner, owner) for _, inner in inner_models(ref)]


def _misplaced_keys(step: Step, at: Keys) -> Iterator[Finding]:
    kinds = [kind for kind in KINDS if getattr(step, kind) is not None]
    if len(kinds) > 1:
        hint = "make `approval` a step of its own, and depend on it" if "approval" in kinds else "keep one"
        yield Finding((*at, kinds[-1]), f"a step has one kind, but this has `{'` and `'.join(kinds)}`", hint)
        return
    for key in sorted(step.model_fields_set & _KINDS_THAT_TAKE.keys()):
        if step.kind not in _KINDS_THAT_TAKE[key]:
            hint = f"it is for a step with `{'` or `'.join(_KINDS_THAT_TAKE[key])}`"
            yield Finding((*at, key), f"`{key}` has no effect on this kind of step ({step.kind})", hint)
    if "on_timeout" in step.model_fields_set and step.kind == "approval" and not step.timeout:
        yield Finding((*at, "on_timeout"), "`on_timeout` needs a `timeout`", "add one, as in `timeout: 3d`")
    if step.concurrency and step.for_each is None:
        yield Finding((*at, "concurrency"), "`concurrency` on a step needs `for_each`")
