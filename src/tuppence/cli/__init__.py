"""The `tuppence` command. A command imports what it needs when it runs, so that `--help` is quick."""

import sys

from tuppence.errors import TuppenceError, UsageError


def main() -> None:
    from tuppence.cli import streams
    from tuppence.cli.app import app
    from tuppence.cli.terminal import warn

    streams.prepare()
    try:
        try:
            app(prog_name="tuppence")
        finally:
            sys.stdout.flush()
    except TuppenceError as error:
        warn(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        warn(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(2)
