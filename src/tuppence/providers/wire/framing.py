"""Splits a reply's bytes into events: server-sent events, or lines of JSON."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator

DONE = b"[DONE]"  # the data of Chat Completions' last event
# Some servers keep a line open with these.
_NOTHING = re.compile(rb"null|\[?(ping|keep-?alive)]?|:.*", re.IGNORECASE)
_ONE_EVENT = re.compile(rb"(data: (\{.*\}))\n\n")  # what nearly every chunk is


class Framing:
    refused_with: int | None = None  # the status of an error that the stream began with, if it has one

    def __init__(self, content_type: str = "") -> None:
        self._by_line = "ndjson" in content_type
        self._partial_line = bytearray()
        self._lines: list[bytes] = []  # of the event that is arriving
        self._data: list[bytes] = []
        self.document: list[bytes] = []  # the lines of plain JSON, which some servers send instead of events

    @property
    def unfinished(self) -> bytes:
        """What has arrived since the last event."""
        return b"\n".join([*self._lines, self._partial_line])

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, list[bytes]]]:
        """The data of each event that this chunk completes, and its lines as sent. A comment has no data."""
        if not (self._lines or self._partial_line or self._by_line) and (one := _ONE_EVENT.fullmatch(chunk)):
            yield one[2], [one[1], b""]
            return
        self._partial_line += chunk
        if b"\n" not in chunk:
            return
        *lines, rest = bytes(self._partial_line).split(b"\n")
        self._partial_line = bytearray(rest)
        for line in lines:
            self._lines.append(line)
            data = line = line.strip().removeprefix(BOM_UTF8)
            if self._by_line:
                self._data = [line]
            elif line.startswith(b"data:"):
                data = line[5:].lstrip()
                if data[:1] == b"{" or (data and (self._data or not _NOTHING.fullmatch(data))):
                    self._data.append(data)
            elif line.startswith(b"error: {"):  # llama.cpp's own field
                self._data.append(b'{"error":%b}' % line[6:])
            elif line and (self.document or line.startswith(b"{")):
                self.document.append(line)
            if not line or self._by_line or data == DONE:
                event = b"\n".join(self._data), self._lines
                self._data, self._lines = [], []
                yield event

    def end(self) -> Iterator[tuple[bytes, list[bytes]]]:
        """The last event, if the body ended without the blank line that follows one."""
        return self.feed(b"\n\n")
