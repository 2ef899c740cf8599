"""The ways to score a replay that need no model."""

import inspect
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol, SupportsFloat

from tuppence.agents.functions import describe, invoke
from tuppence.errors import StepError, UsageError
from tuppence.evaluate.fields import paired, same
from tuppence.evaluate.intervals import MAX_SCORE
from tuppence.evaluate.samples import Sample
from tuppence.evaluate.tool_calls import same_calls
from tuppence.json_types import Json
from tuppence.workflow.code import Code, lies_in

_GIVEN = ("output", "input", "expected", "current")


class Unscored(Exception):
    """Why a row has no score."""


class Scorer(Protocol):
    @property
    def how(self) -> str: ...
    async def score(self, sample: Sample, output: Json, current: Json) -> float: ...


class Agreement:
    how = "agreement with the current answer"

    async def score(self, sample: Sample, output: Json, current: Json) -> float:
        return same(output, current) if (alike := same_calls(output, current)) is None else alike


class Expected:
    """Where an object is expected, the output may have more fields. Only those that it names count."""

    def __init__(self, columns: Sequence[str]) -> None:
        names = ", ".join(f"'{column}'" for column in columns)
        self.columns, self.how = columns, f"the column{'s' if columns[1:] else ''} {names}"

    async def score(self, sample: Sample, output: Json, current: Json) -> float:
        return all(same(got, wanted) for _, got, wanted in paired(output, sample.expected))


class UserFunction:
    """Calls the user's function, with whichever of `output`, `input`, `expected` and `current` it takes."""

    def __init__(self, ref: str, folder: str | None, has_expected: bool) -> None:
        self.how = f"the function {ref}"
        module, _, name = ref.rpartition(":")
        if not (module and name):
            raise UsageError(f"--score takes module:function or file.py:function, and {ref[:80]!r} is not")
        stem = module.removesuffix(".py")
        try:
            self._function = Code(ref).load(folder if folder and lies_in(Path(folder), stem) else os.getcwd())
            signature = inspect.signature(self._function)
            self._wanted = [name for name in _GIVEN if name in signature.parameters]
            signature.bind(**dict.fromkeys(["output", *self._wanted]))
        except StepError as error:
            raise UsageError(f"--score: {error}") from None
        except (TypeError, ValueError):
            raise UsageError(
                f"--score: {ref} must be a function that takes `output`, and may take `input`, `expected` "
                "and `current`"
            ) from None
        if "expected" in self._wanted and not has_expected:
            raise UsageError(f"--score: {ref} takes `expected`, so name its column with --expected")
        self.is_relative = "current" in self._wanted
        self._wanted.append("output")

    async def score(self, sample: Sample, output: Json, current: Json) -> float:
        given = dict(zip(_GIVEN, (output, sample.start.input, sample.expected, current), strict=True))
        again = "Mend it and run the same command: no call is paid for twice"
        try:
            score = await invoke(self._function, **{name: given[name] for name in self._wanted})
        except Exception as error:
            failed = f"{self.how} failed on the output {repr(output)[:80]}"
            raise UsageError(f"{failed}: {describe(error)}. {again}") from None
        with suppress(TypeError, ValueError, OverflowError):  # an array, say
            if isinstance(score, SupportsFloat) and 0 <= float(score) <= MAX_SCORE:
                return float(score)
        raise UsageError(f"{self.how} gave {repr(score)[:80]}, not a number from 0 up. {again}")
