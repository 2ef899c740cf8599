"""The columns of a row that a workflow's templates read."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tuppence.gate.routing import options_of
from tuppence.workflow.definition import Agent, ByRouter, CascadeRouter, Definition, ModelRef, ModelSpec, Step
from tuppence.workflow.edited import path_of
from tuppence.workflow.templates import (
    Path,
    fields_of_input,
    paths_needed,
    paths_of_numbers,
    paths_tested,
)


class _Source(NamedTuple):
    template: object
    is_expression: bool
    tested: frozenset[Path] = frozenset()  # by the `when` of a step around it, which allows for their absence
    gives_files: bool = False


def columns_read(definition: Definition) -> list[str]:
    """The fields of the run's input that must exist. A Python step may read others."""
    return _fields(
        path
        for template, is_expression, tested, _ in _reads(definition, definition.steps, definition.output)
        for path in paths_needed(template, is_expression)
        if path[:2] not in tested
    )


def columns_of_numbers(definition: Definition) -> list[str]:
    """The fields of the run's input that a template turns into numbers."""
    sources = _reads(definition, definition.steps, definition.output)
    return _fields(path for source in sources for path in paths_of_numbers(*source[:2]))


def columns_of_files(definition: Definition) -> list[str]:
    """The fields of the run's input that steps take as files, so that their cells are paths."""
    sources = _reads(definition, definition.steps, None)
    # In `A if B else C`, only A is sure to be a file.
    written = (str(source.template).partition(" if ")[0] for source in sources if source.gives_files)
    return list(dict.fromkeys(field for each in written for field in fields_of_input(each, True) if field))


def columns_that_matter(definition: Definition) -> list[str] | None:
    """The fields of the run's input that can change what a model is asked. None if any may."""
    steps = [(step, owner) for _, step, owner in definition.walk()]
    # A function can read the whole row, and so can the instructions of an agent that is a tool.
    if any(
        step.kind == "call" or (step.kind == "agent" and _has_helpers(owner, step)) for step, owner in steps
    ):
        return None
    sources = list(_reads(definition, definition.steps, None))
    if "last_message" in str([source[0] for source in sources]):  # outside a chat, it is the whole input
        return None
    fields = dict.fromkeys(field for source in sources for field in fields_of_input(*source[:2]))
    return None if "" in fields or _is_handed_on(definition.steps) else list(fields)


def _has_helpers(flow: Definition, step: Step) -> bool:
    tools = flow.agent_of(step).tools or ()
    return any(isinstance(tool, Agent) or (isinstance(tool, str) and tool in flow.agents) for tool in tools)


def _is_handed_on(steps: Sequence[Step]) -> bool:
    """Whether an agent gets the whole input as its prompt, for lack of any other."""
    firsts = (step for step in steps if step.input is None and step.for_each is None and not step.depends_on)
    return any(
        step.kind == "agent" or _is_handed_on(step.workflow.steps if step.workflow else step.steps or ())
        for step in firsts
    )


def _fields(paths: Iterable[Path]) -> list[str]:
    return list(dict.fromkeys(path[1] for path in paths if path[0] == "input" and path[1:]))


def _reads(flow: Definition, steps: Sequence[Step], output: object, given: bool = True) -> Iterator[_Source]:
    """The templates where `input` is the run's input. With `given`, first steps get it by default."""
    for step in steps:
        tested = {path[:2] for path in paths_tested(step.when)}
        for source in _step_reads(flow, step, given):
            yield source._replace(tested=source.tested | tested)
    yield _Source(output, False)


def _step_reads(flow: Definition, step: Step, given: bool) -> Iterator[_Source]:
    yield _Source([step.input, step.args, step.value, step.approval], False)
    yield _Source(".".join(path_of(step.edit)) or None, True)
    for expression in (step.when, step.repeat and step.repeat.until):
        yield _Source(expression, True)
    yield from (_Source(expression, True, gives_files=True) for expression in step.files)
    over_files = isinstance(step.for_each, str) and (
        bool(re.search(r"\|\s*pages\b", step.for_each))
        or any("item" in inner.files for inner in (step, *(step.steps or ())))
    )
    yield _Source(step.for_each, True, gives_files=over_files)
    if step.kind == "agent":
        agent = flow.agent_of(step)
        yield _Source(agent.instructions, False)
        yield from _routing(flow, agent.model)
    handed = given and step.input is None and step.for_each is None and not step.depends_on
    if step.steps and step.input is None:
        yield from _reads(flow, step.steps, step.output, handed)
    elif step.workflow and handed:
        yield from _reads(step.workflow, step.workflow.steps, step.workflow.output)


def _routing(flow: Definition, ref: ModelRef | None) -> Iterator[_Source]:
    router = flow.resolve(ref)
    if isinstance(router, ByRouter | CascadeRouter):
        yield _Source(router.by if isinstance(router, ByRouter) else router.accept, True)
    if not isinstance(router, ModelSpec):
        for option in options_of(flow, router):
            yield from _routing(flow, option)
