"""Turns the files that a prompt or a tool's result refers to into parts of a message."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tuppence.agents.host import HostAttempt
from tuppence.errors import StepError
from tuppence.files import references
from tuppence.files.facts import BadFile
from tuppence.files.file import has_content, has_media, in_part
from tuppence.files.references import MARK
from tuppence.json_types import Json, JsonObject
from tuppence.providers import file_forms
from tuppence.providers.protocol import FilePart, Message, ModelError, TextPart, text_parts
from tuppence.workflow.definition import ModelSpec
from tuppence.workflow.templates import Names, evaluate
from tuppence.workflow.values import FieldOfText, kind_of, to_text

MAX_FILES = 100  # in one message
_RETURNED = "These are the files that the tools returned."


def named_by(expressions: Sequence[str], names: Names) -> list[JsonObject]:
    """What a step's `files` stand for."""
    found = []
    for written in expressions:
        try:
            value = evaluate(written, names)
        except StepError as error:
            raise with_advice(error) from None
        found += files_in(value, written)
    return found


def with_advice(error: StepError) -> StepError:
    """For an expression of `files` that fails. The usual advice for a missing field is to give JSON."""
    advice = ". Give the run a file, as with --file"
    return StepError(error.args[0] + advice if isinstance(error, FieldOfText) else str(error), permanent=True)


def files_in(value: Json, written: str) -> list[JsonObject]:
    if isinstance(value, list):
        return [file for member in value for file in files_in(member, written)]
    if value is not None and not references.is_reference(value):
        mcp = ". For an MCP tool's image, give its server `files: true`" * ("[image]" in to_text(value))
        raise StepError(
            f"`files: {written[:60]}` is {kind_of(value)} and not a file. Text is never read as a path or an "
            f"address: give the file with --file, as an upload, or as a tuppence.File{mcp}",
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


async def with_parts_stored(attempt: HostAttempt, value: Json) -> Json:
    """A step's input, with a file in place of each part that has its content in it. An address stays text."""
    if not has_content(value):
        return value
    from tuppence.files.decoder import in_turn

    try:
        return _joined(await attempt.stored(await in_turn(lambda: _with_files(value, addresses=False))))
    except BadFile as refusal:
        raise StepError(str(refusal), permanent=True) from None


async def written(attempt: HostAttempt, prompt: object) -> str:
    """A function's prompt as text. A list that has files is a message's parts, in any provider's form."""
    if isinstance(prompt, str):
        return prompt
    value = await attempt.stored(prompt)
    if has_media(value):
        from tuppence.files.decoder import in_turn

        value = await attempt.stored(await in_turn(lambda: _with_files(value)))
    return to_text(_joined(value))


def _joined(value: Json) -> Json:
    if not (isinstance(value, list) and any(map(references.is_reference, value))):
        return value
    texts = (part.get("text", part) if isinstance(part, dict) and "type" in part else part for part in value)
    return "\n".join(map(to_text, texts))


def _with_files(value: Json, addresses: bool = True) -> object:
    """With `addresses`, a part that has only an address is refused."""
    if isinstance(value, dict):
        file = in_part(value) if addresses or has_content(value) else None
        return file or {key: _with_files(member, addresses) for key, member in value.items()}
    return [_with_files(member, addresses) for member in value] if isinstance(value, list) else value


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


async def with_results_shown(
    attempt: HostAttempt, results: Sequence[tuple[Message, Sequence[JsonObject]]], spec: ModelSpec
) -> list[Message]:
    """Not every provider takes a file in a tool's message, so a message of the user's follows with them.

    Each result comes with the files that were beside its text.
    """
    named, found = [], list[JsonObject]()
    for message, beside in results:
        text, written = references.split(message.content)
        named.append(replace(message, parts=text_parts(text)))
        found += [*beside, *written]
    if not (parts := await parts_for(attempt, found[-MAX_FILES:], required=False)):
        return [message for message, _ in results]
    # The calls so far are paid for, and the tool's text may be enough.
    if reason := next(filter(None, (file_forms.why_not(part, spec) for part in parts)), None):
        attempt.warn(f"a tool's file was not shown: {reason}")
    shown = [part for part in parts if not file_forms.why_not(part, spec)]
    return [*named, Message("user", (*shown, TextPart(_RETURNED)))] if shown else named


def without_results_shown(messages: Sequence[Message], spec: ModelSpec, error: ModelError) -> list[Message]:
    """The messages to try next, if a call may have been turned down for the tools' files. Otherwise none."""
    kept = [message for message in messages if message.parts[-1:] != (TextPart(_RETURNED),)]
    # llama.cpp answers 500 when its model cannot see, which looks like a passing fault.
    blamed = re.search("image|multimodal", str(error)) and (error.permanent or not file_forms.sees(spec))
    refused = blamed or (error.kind == "permanent" and not error.billed)
    return kept if refused and len(kept) < len(messages) else []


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
