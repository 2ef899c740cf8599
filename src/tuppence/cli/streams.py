"""Standard output and error, whose reader may leave early, as `head` does."""

import io
import sys
from typing import Any, TextIO


class _Outlet(io.FileIO):
    """Drops what nobody reads, so that a closed pipe fails no run and changes no exit code."""

    unread = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            self.unread = True
            return len(data)


def prepare() -> None:
    sys.stdout, sys.stderr = _prepared(sys.stdout), _prepared(sys.stderr)


def reader_has_left() -> bool:
    sys.stdout.flush()
    return getattr(getattr(sys.stdout.buffer, "raw", None), "unread", False)


def _prepared(stream: TextIO) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    if stream.isatty():
        stream.reconfigure(errors="replace")
        return stream
    buffer = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
    by_line = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(buffer, "utf-8", "replace", line_buffering=by_line)  # whatever the locale
