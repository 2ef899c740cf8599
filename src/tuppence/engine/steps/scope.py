"""What a step can see: its list of steps, and the names, state and budgets that apply to it."""

from __future__ import annotations

import asyncio
import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tuppence.agents.host import AwaitingApproval
from tuppence.engine import notices
from tuppence.engine.approvals import timeouts
from tuppence.engine.context import RunContext
from tuppence.engine.deadline import Deadline
from tuppence.engine.progress import StepProgress
from tuppence.engine.state.draft import Draft
from tuppence.engine.state.typed import StateType
from tuppence.engine.state.writes import Writes, fold
from tuppence.errors import StepError
from tuppence.events import ApprovalDecided, ApprovalRequested, Editable, Verdict, Write
from tuppence.json_types import Json, JsonObject
from tuppence.money import to_usd
from tuppence.store.database.backend import Connection
from tuppence.store.spending.accounts import Account
from tuppence.store.texts import digest, dumps
from tuppence.workflow.checks.scopes import BUILT_IN
from tuppence.workflow.definition import Definition, Step
from tuppence.workflow.graph import Graph
from tuppence.workflow.templates import render_value
from tuppence.workflow.values import to_text


@dataclass(slots=True)
class Scope:
    """One execution of a list of steps: a workflow's, or a group's."""

    run: RunContext
    definition: Definition
    steps: Sequence[Step]
    graph: Graph
    prefix: str  # of its steps' paths
    input: Json  # what `input` means in its templates
    given: Json  # what a step with no `input` and no dependencies gets
    variables: Mapping[str, Json]
    attributes: Mapping[str, Json]
    accounts: tuple[Account, ...]  # those that pay for its calls
    slots: tuple[asyncio.Semaphore, ...]
    state_type: StateType | None
    writes: Writes | None
    outer: StepInstance | None = None  # a group sees the names around it; a workflow file does not
    deadline: Deadline | None = None
    retried: bool = False  # an enclosing step has a retry policy
    changed: bool = False  # in a rerun: something before it differs from the earlier run
    changed_steps: set[int] = field(default_factory=set)

    def at(self, node: int) -> StepInstance:
        step = self.steps[node]
        changed = self.changed or not self.changed_steps.isdisjoint(self.graph.parents[node])
        return StepInstance(self.run, self, node, step, self.prefix + step.id, {}, (), changed)

    def visible(self, node: int | None) -> Iterator[tuple[Scope, int | None]]:
        """This scope and those around it, each with the step that it is seen from. None sees every step."""
        scope = self
        yield scope, node
        while outer := scope.outer:
            scope = outer.scope
            yield scope, outer.node

    def find(self, node: int | None, id: str) -> StepProgress:
        for scope, viewer in self.visible(node):
            found = scope.graph.index.get(id)
            if found is not None and (viewer is None or scope.graph.is_ancestor(found, viewer)):
                return self.run.progress.steps[scope.prefix + id]
        raise KeyError(id)

    def name(self, node: int | None, name: str) -> Json:
        if name == "input":
            return self.input
        if name == "meta":
            return Ancestors(self, node, _meta)
        if name == "state" and self.writes:
            return self.writes.seen_by(node)
        if name in ("item", "previous") and self.outer:
            return self.outer[name]
        try:
            return self.find(node, name).output
        except KeyError:
            if name in self.variables or name not in BUILT_IN:
                return self.variables[name]
        if name == "now":
            return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.run.now))
        said = self.run.progress.created.last_message
        return self.run.input if said is None else said

    def __getitem__(self, name: str) -> Json:
        return self.name(None, name)

    def output(self, template: Json) -> Json:
        if template is not None:
            rendered: Json = render_value(template, self)
            return rendered
        known, ids = self.run.progress.steps, self.graph.ids
        finals = {ids[node]: known[self.prefix + ids[node]].output for node in self.graph.finals}
        return next(iter(finals.values())) if len(finals) == 1 else finals


@dataclass(slots=True)
class StepInstance:
    """One instance of a step: the step itself, one of its items, or one of its rounds."""

    run: RunContext
    scope: Scope
    node: int
    step: Step
    path: str
    own: JsonObject  # `item`, `previous`, and after a round `output`
    earlier_rounds: Sequence[Write] = ()
    changed: bool = False

    @property
    def definition(self) -> Definition:
        return self.scope.definition

    @property
    def variables(self) -> Mapping[str, Json]:
        return self.scope.variables

    @property
    def attributes(self) -> Mapping[str, Json]:
        return {**self.scope.attributes, **self.step.metadata}

    @property
    def outputs(self) -> Mapping[str, Json]:
        return Ancestors(self.scope, self.node, lambda step: copy.deepcopy(step.output))

    @property
    def fans_out(self) -> bool:
        """Whether it runs for several rows or items."""
        paths, path = self.run.fan_outs, self.path
        return "" in paths or any(path[:at] in paths for at, sign in enumerate(path) if sign == "[")

    def is_fixed(self, name: str) -> bool:
        """Whether a name has the same value in all of them."""
        if self.step.for_each is not None and self.path.rpartition("[")[0] in self.run.fan_outs:
            return name not in ("item", "previous", "state")
        return name in self.variables

    def part(self, suffix: str, **own: Json) -> StepInstance:
        path, own = self.path + suffix, {**self.own, **own}
        return StepInstance(
            self.run, self.scope, self.node, self.step, path, own, self.earlier_rounds, self.changed
        )

    def __getitem__(self, name: str) -> Json:
        if name in self.own:
            return self.own[name]
        return self.state() if name == "state" and self.scope.writes else self.scope.name(self.node, name)

    def state(self) -> Mapping[str, Json]:
        """The shared state, as its ancestors and its own earlier rounds left it."""
        assert self.scope.writes
        before = self.scope.writes.seen_by(self.node)
        return fold(before, self.earlier_rounds, self.definition.reducers) if self.earlier_rounds else before

    def calls_of(self, name: str) -> list[str]:
        try:
            return list(self.scope.find(self.node, name).calls)
        except KeyError:
            return []

    def input(self) -> Json:
        step = self.step
        if step.input is not None:
            rendered: Json = render_value(step.input, self)
            return rendered
        if step.for_each is not None:
            return self.own["item"]
        if not step.depends_on:
            return self.scope.given
        known, prefix = self.run.progress.steps, self.scope.prefix
        if len(step.depends_on) == 1:
            return known[prefix + step.depends_on[0]].output
        return "\n\n".join(filter(None, [to_text(known[prefix + id].output) for id in step.depends_on]))

    def draft(self) -> Draft:
        if not self.scope.state_type:
            raise StepError("this workflow has no state; declare one with `state`")
        return Draft(self.scope.state_type, self.state())

    def fingerprint(self, *more: object) -> str:
        """A hash of what an instance is given, apart from its ancestors' outputs."""
        loops, outer = [self.own], self.scope.outer
        while outer:
            loops.append(outer.own)
            outer = outer.scope.outer
        return digest(dumps([self.step.depends_on, loops, *more]))

    def decision(
        self, text: str, count: int = 0, carry_over: bool = False, edit: Editable | None = None
    ) -> Verdict:
        # The id covers the value, so that a decision never applies to one that the person did not see.
        run, id = self.run, digest(dumps([self.path, text, count, *([edit["value"]] if edit else [])]))[:10]
        if id not in run.progress.requests:
            asked = ApprovalRequested(id, text, self.fingerprint(run.input), edit)
            if carry_over and (before := self._earlier_approval(asked)):
                run.journal.append(self.path, asked)
                run.journal.append(self.path, ApprovalDecided(id, **before, reused=True))
            else:
                self._request(asked)
        if not (decision := run.progress.requests[id].decision):
            run.progress.requests[id].open = True
            raise AwaitingApproval(id)
        return decision

    def _earlier_approval(self, asked: ApprovalRequested) -> Verdict | None:
        if not (earlier := self.run.earlier) or self.changed or self.run.progress.created.ask_again:
            return None
        before = earlier.progress.requests.get(asked.id)
        if not (before and (before.key, before.edit) == (asked.key, asked.edit) and before.decision):
            return None
        stands = not before.decision.get("timed_out") or self.step.on_timeout == "approve"
        return before.decision if before.decision["approved"] and stands else None

    def _request(self, asked: ApprovalRequested) -> None:
        run, step = self.run, self.step
        if step.kind == "approval" and step.timeout and not run.replay:
            asked = replace(asked, deadline=time.time() + step.timeout, on_timeout=step.on_timeout)

        def effect(db: Connection) -> None:
            if asked.deadline:
                timeouts.schedule(db, run.id, asked.id, asked.deadline)
            if run.notify:
                notices.approval_waits(db, run.notify, run.id, self.path, asked)

        run.journal.append(self.path, asked, effect if asked.deadline or run.notify else None)


class Ancestors(Mapping[str, Json]):
    def __init__(self, scope: Scope, node: int | None, show: Callable[[StepProgress], Json]) -> None:
        self._scope, self._node, self._show = scope, node, show

    def __getitem__(self, id: str) -> Json:
        try:
            return self._show(self._scope.find(self._node, id))
        except KeyError:
            raise KeyError(f"{id} is not among this step's ancestors; add it to depends_on") from None

    def __iter__(self) -> Iterator[str]:
        for scope, viewer in self._scope.visible(self._node):
            for node, id in enumerate(scope.graph.ids):
                if viewer is None or scope.graph.is_ancestor(node, viewer):
                    yield id

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _meta(step: StepProgress) -> JsonObject:
    return {"status": str(step.status), "model": step.model, "cost_usd": to_usd(step.spend.cost)}
