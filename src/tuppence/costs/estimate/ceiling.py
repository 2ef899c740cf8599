"""A workflow's ceiling. The steps are walked as the engine walks them, with sizes in place of values."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tuppence.agents.loop import memory_window
from tuppence.costs.estimate import rendering
from tuppence.costs.estimate import sizes as s
from tuppence.costs.estimate.attached import attached
from tuppence.costs.estimate.calls import AgentCost, may_spend
from tuppence.costs.estimate.sizes import Size, Unknowns
from tuppence.engine.state.typed import StateType
from tuppence.files import references
from tuppence.json_types import Json
from tuppence.money import to_nano
from tuppence.store.history.past_runs import EarlierTurns
from tuppence.workflow.definition import Agent, Definition, RetryPolicy, Step, Tool
from tuppence.workflow.graph import Graph

MAX_SEPARATE_ITEMS = 200  # in a longer list, every item counts as the largest
MAX_VISITS = 10_000  # items and rounds to work through one by one. Later ones are counted together

_META = s.structure(1000)  # one step's status, model and cost


@dataclass
class Ceiling:
    """If there are `reasons`, the cost has no bound, and the figures cover only what is known."""

    most: int = 0
    no_retries: int = 0  # with no retry, re-ask or fallback
    per_resume: int = 0  # what each resume can add, by giving failed steps new attempts
    reasons: set[str] = field(default_factory=set)
    per_item: int | None = None  # for a list of unknown length, of which the figures count one item

    def add(self, other: "Ceiling") -> None:
        self.most += other.most
        self.no_retries += other.no_retries
        self.per_resume += other.per_resume
        self.reasons |= other.reasons


@dataclass(frozen=True)
class WalkScope:
    definition: Definition
    names: ChainMap[str, Size]
    given: Size
    state: dict[str, Size]  # each field after all the writes so far, whichever steps see them
    place: str = ""
    times: int = 1  # how many instances this one stands for
    unknowns: Unknowns = frozenset()  # why there may be more of them
    attempts: int | None = None  # how many the enclosing steps' retry policies allow, if any has one

    def plus(self, **names: Size) -> "WalkScope":
        return replace(self, names=self.names.new_child(names))

    @property
    def visible(self) -> Mapping[str, Size]:
        return self.names.new_child({"state": s.object_of(self.state)}) if self.state else self.names


def ceilings(
    definition: Definition, input: Json = "", earlier: EarlierTurns | None = None
) -> tuple[Ceiling, dict[str, Ceiling]]:
    """The ceiling of the whole run, and of each step by its place. `earlier` is the conversation so far."""
    walk = CeilingWalk(definition, earlier or EarlierTurns([], {}))
    whole, _ = walk.workflow(definition, WalkScope(definition, ChainMap(), s.exact(input), {}))
    # Each decision resumes the run, and a resume gives each failed step a new set of attempts.
    for ceiling in (whole, *walk.steps.values()):
        ceiling.most += walk.approvals.most * ceiling.per_resume
        if ceiling.per_resume and walk.approvals.reasons:
            ceiling.reasons.add("each of an unknown number of approvals retries the steps that have failed")
    return whole, walk.steps


class CeilingWalk:
    def __init__(self, definition: Definition, earlier: EarlierTurns) -> None:
        self._input: Size | None = None  # the outermost workflow's
        self.steps = {place: Ceiling() for place, _, _ in definition.walk()}
        self.approvals = Ceiling()  # counts requests
        self._history, self._kept = earlier
        self._visits_left = len(self.steps) + MAX_VISITS
        self._meta = s.structure(len(self.steps) * (_META.json + 1000), each=_META)

    def workflow(self, definition: Definition, at: WalkScope) -> tuple[Ceiling, Size]:
        self._input = self._input or at.given
        names = {"now": s.string(20, 20), "last_message": self._input}
        names |= {name: s.exact(value) for name, value in definition.variables.items()}
        names |= {"input": at.given, "meta": self._meta}
        start = StateType(definition).unwritten().seen_by(None) if definition.state else {}
        state = {name: s.exact(value) for name, value in start.items()}
        inner = replace(at, definition=definition, names=ChainMap(names), state=state)
        return self._graph(definition.steps, definition.graph, definition.output, inner)

    def _graph(
        self, steps: Sequence[Step], graph: Graph, output: Json, at: WalkScope
    ) -> tuple[Ceiling, Size]:
        whole, at, certain, skipped = Ceiling(), at.plus(), set[str](), set[str]()
        for step in (steps[node] for node in graph.order):
            when = s.exact(True) if step.when is None else rendering.expression(step.when, at.visible)
            place, result = at.place + step.id, s.NULL
            if step.once and (kept := self._kept.get(place)):
                result = s.either([s.exact(kept["output"]), s.NULL])
                for _, name, value in kept["writes"]:
                    _write(at, name, s.exact(value))
            elif (when.known and not when.value) or (step.depends_on and skipped.issuperset(step.depends_on)):
                skipped.add(step.id)
            else:
                cost, result = (self._instance if step.for_each is None else self._items)(step, at)
                whole.add(cost)
                self.steps[place].add(cost)
                if when.known and (not step.depends_on or not certain.isdisjoint(step.depends_on)):
                    certain.add(step.id)
                if step.id not in certain or step.on_error == "continue":
                    result = s.either([result, s.NULL])
            at.names[step.id] = result
        if output is not None:
            return whole, rendering.value(output, at.visible)
        finals = {steps[node].id: at.names[steps[node].id] for node in graph.finals}
        return whole, next(iter(finals.values())) if len(finals) == 1 else s.object_of(finals)

    def _items(self, step: Step, at: WalkScope) -> tuple[Ceiling, Size]:
        found, whole, outputs = rendering.expression(step.for_each, at.visible), Ceiling(), []
        count, unknowns = 1 if found.length is None else found.length, frozenset[str]()
        if found.length is None:
            unknowns = frozenset([f"the length of the list `{str(step.for_each)[:60]}` is not known"])
            unknowns |= {why for why in found.unknowns if isinstance(why, s.BadInput)}
        few = count <= MAX_SEPARATE_ITEMS or any(references.within(found.value))  # no file is the largest
        if found.known and not unknowns and few and self._visits_left > 0:
            items, count = list(map(s.exact, found.value if isinstance(found.value, list) else ())), 1
        else:
            items = [found.member(None)] if count else []
        for item in items:
            each = replace(at.plus(item=item), times=at.times * count, unknowns=at.unknowns | unknowns)
            cost, output = self._instance(step, each)
            whole.add(cost)
            outputs.append(s.either([output, s.NULL]) if step.on_error == "continue" else output)
        if unknowns:
            row = self.steps[at.place + step.id]
            row.per_item = max(row.per_item or 0, -(-whole.most // at.times))
        result = s.with_unknowns(s.list_of(outputs, count), unknowns)
        if _takes_list(step, at):
            _write(at, step.writes[0], result)
        return whole, result

    def _instance(self, step: Step, at: WalkScope) -> tuple[Ceiling, Size]:
        if not step.repeat:
            return self._once(step, at)
        whole, outputs, steady = Ceiling(), [s.NULL], False
        for left in range(step.repeat.max, 0, -1):
            before, round = dict(at.state), at.plus(previous=outputs[-1])
            if ending := (steady or self._visits_left <= 0) and left > 1:
                unknowns = set() if steady else {f"{step.id} has too many rounds to work through"}
                round = replace(round, times=at.times * left, unknowns=at.unknowns | unknowns)
            cost, output = self._once(step, round)
            whole.add(cost)
            steady = output == outputs[-1] and before == at.state  # then all further rounds are alike
            outputs.append(s.with_unknowns(output, round.unknowns - at.unknowns))
            if ending:
                break
        return whole, s.either(outputs[1:])

    def _once(self, step: Step, at: WalkScope) -> tuple[Ceiling, Size]:
        self._visits_left -= 1
        if step.kind in ("steps", "workflow"):
            cost, output = self._nested(step, at)
        else:
            cost, output = self._agent(step, at) if step.kind == "agent" else self._other(step, at)
            if cost.most or cost.reasons:
                cost.reasons |= at.unknowns
        for name in step.writes:
            if step.kind == "call" or not _takes_list(step, at):
                _write(at, name, output if len(step.writes) == 1 else output.member(name))
        return cost, output

    def _agent(self, step: Step, at: WalkScope) -> tuple[Ceiling, Size]:
        agent = at.definition.agent_of(step)
        prompt, window = input_of(step, at), memory_window(agent)
        files = attached(step, agent, at.visible, prompt, self._history[-window:] if window else ())
        agent_cost = AgentCost(at.definition, agent, at.visible, prompt, self._history, files)
        if any(_asks_approval(at, tool) for tool in agent.tools or ()):
            self.approvals.reasons.add(step.id)
        policy = step.retry_policy or (RetryPolicy(max_attempts=1) if at.attempts else RetryPolicy())
        attempts, worst = policy.max_attempts * (at.attempts or 1), agent_cost.worst
        figures = (worst.attempt + (attempts - 1) * worst.retry, worst.no_retries, attempts * worst.retry)
        most, no_retries, per_resume = (at.times * figure for figure in figures)
        return Ceiling(most, no_retries, per_resume, set(agent_cost.unknowns)), agent_cost.output

    def _other(self, step: Step, at: WalkScope) -> tuple[Ceiling, Size]:
        if step.kind == "value":
            return Ceiling(), rendering.value(step.value, at.visible)
        if step.kind == "call":
            output = s.unbounded(f"the output of the Python step {step.id} can be of any length")
            return Ceiling(reasons={"a Python step can ask models as often as it likes"}), output
        if not step.tool or _asks_approval(at, step.tool):
            self.approvals.add(Ceiling(at.times, reasons=set(at.unknowns)))
        if not step.tool:
            comment = s.unbounded(f"a person's comment on {step.id} can be of any length")
            value = s.unbounded(f"a person's correction in {step.id} can be of any length")
            fields = {"approved": s.BOOLEAN, "comment": comment}
            return Ceiling(), s.object_of(fields | ({"value": value} if step.edit else {}))
        output = s.unbounded(f"the result of the tool in {step.id} can be of any length")
        if may_spend(at.definition, step.tool):
            return Ceiling(reasons={"its tool takes a Context, so it can ask models"}), output
        return Ceiling(), output

    def _nested(self, step: Step, at: WalkScope) -> tuple[Ceiling, Size]:
        inner = replace(at, place=f"{at.place}{step.id}/", given=input_of(step, at))
        if step.retry_policy:
            inner = replace(inner, attempts=(at.attempts or 1) * step.retry_policy.max_attempts)
        if not step.workflow:
            inner = inner if step.input is None else inner.plus(input=inner.given)
            return self._graph(step.steps or (), step.graph, step.output, inner)
        cost, output = self.workflow(step.workflow, inner)
        if step.workflow.budget is not None:
            budget = at.times * to_nano(step.workflow.budget)
            if cost.most > budget or cost.reasons - at.unknowns:
                no_retries = budget if cost.reasons - at.unknowns else min(cost.no_retries, budget)
                cost = Ceiling(budget, no_retries, reasons=set(at.unknowns))
        return cost, output


def input_of(step: Step, at: WalkScope) -> Size:
    if step.input is not None:
        return rendering.value(step.input, at.visible)
    if step.for_each is not None:
        return at.names["item"]
    outputs = [at.names[id] for id in step.depends_on] or [at.given]
    return outputs[0] if len(outputs) == 1 else s.joined([*outputs, s.exact("\n\n" * (len(outputs) - 1))])


def _takes_list(step: Step, at: WalkScope) -> bool:
    whole = step.for_each is not None and len(step.writes) == 1
    return whole and step.writes[0] not in at.definition.reducers


def _write(at: WalkScope, name: str, value: Size) -> None:
    before, reducer = at.state.get(name, s.NULL), at.definition.reducers.get(name)
    if not reducer:
        at.state[name] = s.either([before, value])
        return
    grown = s.structure(before.json + at.times * (value.json + 24), before.unknowns | value.unknowns)
    single = value.is_text or value.members or (value.schemas and value.schemas[0].get("type") == "object")
    added = 1 if single else value.length
    if reducer == "append" and before.length is not None and added is not None:
        grown = replace(grown, length=before.length + at.times * added)
    at.state[name] = s.with_unknowns(grown, at.unknowns)


def _asks_approval(at: WalkScope, ref: str | Tool | Agent) -> bool:
    return any(isinstance(tool, Tool) and tool.approval for tool in at.definition.tools_behind(ref))
