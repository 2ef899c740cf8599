"""Puts the content of stored files into a request. That happens last, so that a call in line holds none."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tuppence.files.decoder import in_turn
from tuppence.files.facts import PDF, BadFile
from tuppence.gate.call import Call
from tuppence.providers import file_forms
from tuppence.providers.protocol import FilePart, MediaPart, ModelError, Part, Request, TextPart, changed
from tuppence.store import files
from tuppence.store.store import Store

MAX_IMAGES = 100  # in one request
MAX_ATTACHED_BYTES = 24_000_000  # in base64 that is the 32 MB which Anthropic takes

_ADVICE = "Ask about a page at a time, with `for_each: FILE | pages`, or set a `max_image_size`"


async def with_contents(call: Call, store: Store) -> Request:
    forms = [(part, file_forms.form_of(part, call.model)) for part in call.request.files]
    count = sum(len(file_forms.pages_of(part)) or 1 for part, form in forms if form.startswith("image"))
    if count > MAX_IMAGES:
        raise ModelError(
            f"a request would have {count:,} images or pages; the limit is {MAX_IMAGES}. {_ADVICE}"
        )
    _require_room(sum(part.facts.size for part, form in forms if form == "native" and not part.page))
    try:
        return await in_turn(partial(_loaded, call, store))
    except BadFile as refusal:
        raise ModelError(f"a file {refusal}") from None


def _loaded(call: Call, store: Store) -> Request:
    messages, size = [], 0
    for message in call.request.messages:
        parts: list[Part] = []
        for part in message.parts:
            for sent in _sent_as(part, call, store) if isinstance(part, FilePart) else [part]:
                _require_room(size := size + (len(sent.data) if isinstance(sent, MediaPart) else 0))
                parts.append(sent)
        messages.append(replace(message, parts=tuple(parts)))
    return changed(call.request, messages=tuple(messages))


def _sent_as(part: FilePart, call: Call, store: Store) -> Iterator[Part]:
    content, side, pages = (
        files.content(store, part.facts),
        call.request.max_image_size,
        file_forms.pages_of(part),
    )
    match file_forms.form_of(part, call.model):
        case "image":
            yield MediaPart(*content.picture(*file_forms.sent_size(part, side)))
        case "images":
            yield from (MediaPart(*content.page_picture(n, side or file_forms.PAGE_SIDE)) for n in pages)
        case "native":
            yield MediaPart(PDF, content.read(part.page))
        case "text":
            texts = zip(pages, content.page_texts(pages), strict=True)
            yield TextPart("".join(f'<page number="{n}">\n{text}\n</page>\n' for n, text in texts) + "\n")


def _require_room(size: int) -> None:
    if size > MAX_ATTACHED_BYTES:
        raise ModelError(f"a request's files would take more than {MAX_ATTACHED_BYTES:,} bytes. {_ADVICE}")
