"""Turns the files that a prompt or a tool's result refers to into parts of a message."""

from collections.abc import Sequence
from dataclasses import replace

from tuppence.agents.host import HostAttempt
from tuppence.errors import StepError
from tuppence.files import references
from tuppence.files.file import has_media, in_part
from tuppence.files.references import MARK
from tuppence.json_types import Json, JsonObject
from tuppence.providers import file_forms
from tuppence.providers.protocol import FilePart, Message, TextPart, text_parts
from tuppence.workflow.definition import ModelSpec
from tuppence.workflow.templates import Names, evaluate, to_text
from tuppence.workflow.values import kind_of

MAX_FILES = 100  # in one message
_RETURNED = "These are the files that the tools returned."


def named_by(expressions: Sequence[str], names: Names) -> list[JsonObject]:
    """What a step's `files` stand for."""
    found = []
    for written in expressions:
        try:
            value = evaluate(written, names)
        except StepError as error:
            raise StepError(with_advice(str(error)), permanent=True) from None
        found += files_in(value, written)
    return found


def with_advice(fault: str) -> str:
    """For an expression of `files` that fails. The usual advice for a missing field is to give JSON."""
    cause, advised, _ = fault.partition("; for an object")
    return f"{cause}. Give the run a file, as with --file" if advised else fault


def files_in(value: Json, written: str) -> list[JsonObject]:
    if isinstance(value, list):
        return [file for member in value for file in files_in(member, written)]
    if value is not None and not references.is_reference(value):
        raise StepError(
            f"`files: {written[:60]}` is {kind_of(value)} and not a file. Text is never read as a path or an "
            "address: give the file with --file, as an upload, or as a tuppence.File",
            permanent=True,
        )
    return [value] if isinstance(value, dict) else []


def prompt_of(value: Json, files: Sequence[JsonObject]) -> tuple[str, Sequence[JsonObject]]:
    """Files that came beside a text are asked about with that text alone."""
    if isinstance(value, dict) and value.keys() <= {"text", "file"}:
        given = value.get("file")
        listed = given if isinstance(given, list) else [given]
        if listed and all(map(references.is_reference, listed)):
            return to_text(value.get("text")), files or [*references.within(listed)]
    return to_text(value), files


async def written(attempt: HostAttempt, prompt: object) -> str:
    """A function's prompt as text. A list that has files is a message's parts, in any provider's form."""
    if isinstance(prompt, str):
        return prompt
    value = await attempt.stored(prompt)
    if has_media(value):
        from tuppence.files.decoder import in_turn

        value = await attempt.stored(await in_turn(lambda: _with_files(value)))
    if not (isinstance(value, list) and any(map(references.is_reference, value))):
        return to_text(value)
    texts = (part.get("text", part) if isinstance(part, dict) and "type" in part else part for part in value)
    return "\n".join(map(to_text, texts))


def _with_files(value: Json) -> object:
    if isinstance(value, dict):
        return in_part(value) or {key: _with_files(member) for key, member in value.items()}
    return [*map(_with_files, value)] if isinstance(value, list) else value


async def attached(
    attempt: HostAttempt, opening: list[Message], files: Sequence[JsonObject]
) -> list[Message]:
    """Only the user's messages can have files, so those of the instructions go with the prompt."""
    if not files and not any(MARK in message.content for message in opening):
        return opening
    messages = []
    for message in opening:
        text, found = references.split(message.content)
        if message.role == "system":
            files, found = [*files, *found], []
        if message is opening[-1]:
            parts = await parts_for(attempt, [*files, *found])
        else:  # an earlier turn's run may have been pruned, and its files with it
            parts = await parts_for(attempt, found if message.role == "user" else [], required=False)
        messages.append(replace(message, parts=(*parts, *([TextPart(text)] if text or not parts else []))))
    return messages


async def with_results_shown(attempt: HostAttempt, results: list[Message], spec: ModelSpec) -> list[Message]:
    """Not every provider takes a file in a tool's message, so a message of the user's follows with them."""
    texts, found = zip(*(references.split(message.content) for message in results), strict=True)
    if not (parts := await parts_for(attempt, [file for some in found for file in some], required=False)):
        return results
    named = [replace(message, parts=text_parts(text)) for message, text in zip(results, texts, strict=True)]
    # The calls so far are paid for, and the tool's text may be enough.
    if reason := next(filter(None, (file_forms.why_not(part, spec) for part in parts)), None):
        attempt.warn(f"a tool's file was not shown: {reason}")
    shown = [part for part in parts if not file_forms.why_not(part, spec)]
    return [*named, Message("user", (*shown, TextPart(_RETURNED)))] if shown else named


async def parts_for(
    attempt: HostAttempt, files: Sequence[JsonObject], required: bool = True
) -> list[FilePart]:
    distinct = {(str(file[MARK]), to_text(file.get("page"))): file for file in files}
    if len(distinct) > MAX_FILES:
        raise StepError(f"a message has {len(distinct):,} files; the limit is {MAX_FILES}", permanent=True)
    parts = []
    for (hash, _), file in distinct.items():
        facts, page = await attempt.find_file(hash), file.get("page")
        if facts and (page is None or (type(page) is int and 0 < page <= facts.pages)):
            parts.append(FilePart(facts, page))
        elif required:
            raise StepError(
                f"{references.name_of(file)} is not among this run's files. It may have been pruned, or be "
                "in another database",
                permanent=True,
            )
    return parts
