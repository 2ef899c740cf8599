"""The files that a step's question will have, as far as they can be known before the run."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tuppence.agents import attachments
from tuppence.costs.estimate import rendering
from tuppence.costs.estimate.rendering import Names
from tuppence.costs.estimate.sizes import BadInput, Size, Unknowns
from tuppence.errors import StepError
from tuppence.files import references
from tuppence.files.file import has_content
from tuppence.json_types import Json, JsonObject
from tuppence.providers.protocol import FilePart
from tuppence.workflow import templates
from tuppence.workflow.definition import Agent, Step
from tuppence.workflow.values import to_text


class ExpectedFiles(NamedTuple):
    parts: Sequence[FilePart] = ()
    unknowns: Unknowns = frozenset()


def attached(
    step: Step, agent: Agent, names: Names, prompt: Size, history: Sequence[Sequence[str]]
) -> ExpectedFiles:
    files, unknowns = list[JsonObject](), set[str]()
    for written in step.files:
        for size in (found := rendering.expression(written, names)).options or (found,):
            if not size.known:
                faults = {
                    BadInput.of(attachments.with_advice(why.error))
                    for why in size.unknowns
                    if isinstance(why, BadInput)
                }
                unknowns |= faults or {f"the files in `{written[:60]}` are not known"}
                continue
            try:
                files += attachments.files_in(size.value, written)  # type: ignore[arg-type]
            except StepError as error:
                unknowns.add(BadInput.of(error))
    if prompt.known and has_content(prompt.value):
        unknowns.add("the images and PDFs in its input's parts are not measured. Give them with --file")
    instructions = rendering.value(agent.instructions, names)
    for template, size in ((step.input, prompt), (agent.instructions, instructions)):
        for part in [size] if size.known else [size, *_read_by(template, names)]:
            files += _written_in(part)
    remembered = [file for said, _ in history for file in references.split(said)[1]]
    distinct = {(file[references.MARK], to_text(file.get("page"))): file for file in files}
    return ExpectedFiles([*map(_part, (*distinct.values(), *remembered))], frozenset(unknowns))


def _read_by(template: Json, names: Names) -> Iterator[Size]:
    for name, *fields in templates.paths_in(template):
        with suppress(KeyError):
            size = names[name]
            for field in fields:
                size = size.member(field)
            yield size


def _written_in(size: Size) -> list[JsonObject]:
    if size.known:
        return references.split(to_text(size.value))[1]
    inner = (*size.options, *size.members.values(), *filter(None, [size.each]))
    return [file for part in inner for file in _written_in(part)]


def _part(file: JsonObject) -> FilePart:
    return FilePart(references.stated_facts(file), page if type(page := file.get("page")) is int else None)
