"""The errors that Tuppence raises. Each message names the cause and what to do next."""

from collections.abc import Iterable
from dataclasses import dataclass


class TuppenceError(Exception):
    """The base of every error that Tuppence raises."""


class UsageError(TuppenceError):
    """The caller asked for something that cannot be done. Nothing was spent."""


class StoreError(TuppenceError):
    """The database could not be opened, read or written."""


class StepError(TuppenceError):
    """A step's attempt failed, for a cause that the message states in full.

    No `retry_policy` tries again after one that is `permanent`.
    """

    def __init__(self, message: str, *, permanent: bool = False) -> None:
        super().__init__(message)
        self.permanent = permanent


class SetupError(StepError):
    """A step lacks something that the user must supply. Once they have, the run can be resumed."""


@dataclass(frozen=True)
class Fault:
    """One thing wrong with a workflow or a configuration."""

    message: str
    file: str | None = None
    line: int | None = None
    hint: str | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        text = f"{place}: {self.message}" if place else self.message
        return f"{text}\n  hint: {self.hint}" if self.hint else text


class WorkflowError(UsageError):
    """A workflow cannot run as written. `faults` lists everything that is wrong with it."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = tuple(faults)
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


def needs_extra(what: str, extra: str) -> str:
    from tuppence.installation import extra_command

    if command := extra_command(extra):
        return f"{what} needs the `{extra}` extra. Install it with: {command}"
    return f'{what} needs the `{extra}` extra. In your clone of Tuppence, run: pip install ".[{extra}]"'
