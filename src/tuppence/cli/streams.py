"""The standard streams. One may be closed, a reader may leave early, and users' code prints too."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO, cast


class _PipeWriter(io.FileIO):
    """Drops what nobody reads, so that a closed pipe fails no run and changes no exit code."""

    unread = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.unread else super().write(data)
        except BrokenPipeError:
            self.unread = True
            return len(data)
        except OSError:  # such as a full disk, which is reported once
            self.unread = True
            raise


def prepare() -> None:
    if sys.stdin is None:  # it was closed before the command started
        sys.stdin = open(os.devnull, encoding="utf-8")  # noqa: SIM115
    elif isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")  # like arguments, for `options.typed` to mend
    sys.stdout, sys.stderr = _prepared(sys.stdout), _prepared(sys.stderr)


def reader_has_left() -> bool:
    sys.stdout.flush()
    return getattr(getattr(sys.stdout.buffer, "raw", sys.stdout.buffer), "unread", False)


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """What the user's code prints, or a program that it starts, must not mix with a command's result."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def _prepared(stream: TextIO | None) -> TextIO:
    if stream is None:  # it was closed before the command started
        return open(os.devnull, "w", encoding="utf-8")
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    if stream.isatty():
        stream.reconfigure(errors="replace")
        return stream
    writer = _PipeWriter(stream.fileno(), "w", closefd=False)
    writer.name = stream.name
    prepared: Any = io.TextIOWrapper(
        writer if stream.write_through else io.BufferedWriter(writer),
        "utf-8",  # whatever the locale
        "replace",
        line_buffering=bool(stream.line_buffering),
        write_through=stream.write_through,
    )
    prepared.mode = "w"
    return cast(TextIO, prepared)
