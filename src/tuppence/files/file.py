"""A file that the user has named or made, on its way into a run."""

import base64
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tuppence.files.facts import MAX_FILE_BYTES, PIECE, BadFile, FileFacts
from tuppence.files.references import reference
from tuppence.json_types import Json, JsonObject

MEDIA_PARTS = ("image_url", "input_image", "image", "document", "file", "input_file")
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
_GEMINI_PARTS = {"inlineData", "fileData", "inline_data", "file_data"}
# The five formats, as a data URL names them or as they start in base64.
_FILE_START = re.compile(
    r"data:(image/(png|jpe?g|webp|gif)|application/pdf);base64,|iVBOR|/9j/|UklGR|R0lGO|JVBER"
)


class File:
    """An image or a PDF, from a path or from its bytes. Making one checks it, and raises a `UsageError`.

    Give it in a run's input or to `ctx.ask`, or return it from a step or a tool.
    """

    def __init__(self, source: str | os.PathLike[str] | bytes, name: str | None = None) -> None:
        from tuppence.files.decoder import Content

        self._source = (
            source if isinstance(source, bytes) else Path(os.path.abspath(os.path.expanduser(source)))
        )
        self.name = name or ("the file" if isinstance(self._source, bytes) else self._source.name)
        try:
            hash = hashlib.sha256()
            for piece in self._read():
                hash.update(piece)
            self._hash = hash.hexdigest()
            self._facts = Content(self._hash, self._pieces).facts()
        except BadFile as refusal:
            shown = self.name if isinstance(source, bytes) else name or os.fspath(source)
            raise BadFile(f"{shown[:200]} {refusal}") from None
        if isinstance(source, bytes) and not name:
            self.name = f"file.{self._facts.media_type.partition('/')[2]}"

    def __repr__(self) -> str:
        return f"File({self.name!r})"

    @classmethod
    def _checked_before(cls, path: Path, name: str, facts: FileFacts) -> "File":
        file = cls.__new__(cls)
        file._source, file.name, file._hash, file._facts = path, name, facts.hash, facts
        return file

    @property
    def _reference(self) -> JsonObject:
        return reference(self._facts, self.name)

    def _pieces(self) -> Iterator[bytes]:
        hash = hashlib.sha256()
        for piece in self._read():
            hash.update(piece)
            yield piece
        if hash.hexdigest() != self._hash:
            raise BadFile("has changed since it was first read. Try again")

    def _read(self) -> Iterator[bytes]:
        source = self._source
        try:
            if isinstance(source, Path) and not source.is_file():  # a pipe or a device might never end
                raise BadFile("is not a file" if source.exists() else "does not exist")
            size = len(source) if isinstance(source, bytes) else source.stat().st_size
            if size > MAX_FILE_BYTES:
                raise BadFile(f"has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
            if isinstance(source, bytes):
                yield from (source[at : at + PIECE] for at in range(0, size, PIECE))
                return
            with source.open("rb") as opened:
                yield from filter(None, (opened.read(PIECE) for _ in range(0, size, PIECE)))
        except OSError as error:
            raise BadFile(f"cannot be read: {error.strerror}") from None


def decoded(encoded: str, name: str | None = None) -> File:
    """From base64, or from a data URL."""
    if start := _DATA_URL.match(encoded):
        encoded = encoded[start.end() :]
    elif ":" in encoded[:20]:
        raise BadFile("a file is never fetched from an address. Send its content, as a data URL")
    try:
        data = base64.b64decode(re.sub(r"\s+", "", encoded), validate=True)
    except ValueError:
        raise BadFile(f"{(name or 'a file')[:200]} is not valid base64") from None
    return File(data, name)


def in_part(part: object) -> File | None:
    """The file in a part of a message, as OpenAI or Anthropic write one. None for any other value."""
    return decoded(*found) if (found := _content_of(part)) else None


def _content_of(part: object) -> tuple[str, str] | None:
    """Its content or its address, and its name."""
    match part:
        case {"type": "image_url" | "input_image", "image_url": {"url": str(url)} | str(url)}:
            return url, ""
        case {
            "type": "image" | "document",
            "source": {"data": str(data), "type": "base64"} | {"url": str(data)},
        }:
            return data, ""
        case {"type": "file", "file": {"file_data": str(data)} as holder}:
            return data, str(holder.get("filename") or "")
        case {"type": "input_file", "file_data": str(data), **others}:
            return data, str(others.get("filename") or "")
    return None


def has_media(value: Json) -> bool:
    """Whether messages have a part that is an image or a document, in any provider's form."""
    if isinstance(value, dict):
        is_one = value.get("type") in (*MEDIA_PARTS, "blob", "uri") or value.keys() & _GEMINI_PARTS
        return bool(is_one) or any(map(has_media, value.values()))
    return isinstance(value, list) and any(map(has_media, value))


def has_content(value: object) -> bool:
    """Whether a value has a part with an image or a PDF in it, and not only the address of one."""
    if isinstance(value, list):
        return any(map(has_content, value))
    if not isinstance(value, dict):
        return False
    if found := _content_of(value):
        return bool(_FILE_START.match(found[0]))
    return any(map(has_content, value.values()))


def beside(text: Json, fields: Mapping[str, Sequence[File]]) -> dict[str, object]:
    """The input of a run that is given files. Several under one name are a list."""
    said = text if isinstance(text, dict) else {"text": text}
    if taken := said.keys() & fields.keys():
        raise BadFile(f"the input already has a field '{min(taken)}', so a file cannot have that name")
    return {**said, **{name: files[0] if len(files) == 1 else files for name, files in fields.items()}}
