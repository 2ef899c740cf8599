"""The `tuppence` command. A command imports what it needs when it runs, so that `--help` is quick."""

import io
import sys

from tuppence.errors import TuppenceError, UsageError


def main() -> None:
    from tuppence.cli.app import app
    from tuppence.cli.terminal import warn

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a file or a pipe gets UTF-8, whatever the locale
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    try:
        app(prog_name="tuppence")
    except TuppenceError as error:
        warn(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        warn(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(2)
