"""Running the user's Python functions, and turning what they return into JSON."""

import asyncio
import contextvars
import inspect
import os
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, cast

from pydantic_core import to_jsonable_python

from tuppence.errors import StepError, TuppenceError
from tuppence.files.file import File
from tuppence.json_types import Json, JsonObject
from tuppence.providers.surrogates import mended

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


async def invoke(function: Callable[..., object], /, *args: object, **keywords: object) -> Any:
    """Await an async function, and give a sync one a thread of its own, so that it holds up no other step."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **keywords)
        result = await _in_thread(lambda: function(*args, **keywords))
        return await result if inspect.isawaitable(result) else result
    except SystemExit as exit:
        raise StepError(f"the function called sys.exit({exit.code!r})") from exit
    except asyncio.CancelledError as cancelled:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise StepError("something that the function awaited was cancelled") from cancelled


def jsonable(value: object, files: list[File] | None = None) -> Json:
    """Converts a value to JSON's types, so that a new run sees the same value as a resumed one.

    A file becomes a reference and is added to `files`, which the caller must store.
    """
    if value is None or (isinstance(value, str | int) and type(value) in (str, bool, int)):
        return value

    def referred(other: object) -> Json:
        if not isinstance(other, File):
            raise ValueError(f"Unable to serialize unknown type: {type(other)}")
        if files is None:
            raise ValueError("a File goes in a run's input, in a prompt, or in what a function returns")
        files.append(other)
        return other._reference

    try:
        stored: Json = to_jsonable_python(value, inf_nan_mode="null", fallback=referred)
    except ValueError as error:
        with suppress(ValueError, TypeError, RecursionError):  # a key may hold half of a surrogate pair
            return cast(Json, to_jsonable_python(mended(value), inf_nan_mode="null", fallback=referred))
        raise StepError(f"a value cannot be stored as JSON: {error}") from None
    return stored


def jsonable_object(values: Mapping[str, object]) -> JsonObject:
    stored = jsonable(dict(values)) if values else {}
    assert isinstance(stored, dict)
    return stored


def describe(error: BaseException) -> str:
    """One line for a failure: our own message, or the exception and the user's line that raised it."""
    if isinstance(error, TuppenceError):
        return str(error)
    if isinstance(error, BaseExceptionGroup):
        return describe(error.exceptions[0])
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if not f.filename.startswith((_PACKAGE, "<", os.path.dirname(os.__file__)))]
    theirs = [f for f in theirs if "site-packages" not in f.filename] or theirs or frames
    where = f" ({os.path.basename(theirs[-1].filename)}:{theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}".removesuffix(": ") + where


def _in_thread(work: Callable[[], object]) -> asyncio.Future[object]:
    # Not a thread pool: slow functions would queue for it, and one that timed out would block the exit.
    future: Future[object] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except StopIteration as error:  # a future cannot carry it
            future.set_exception(StepError(describe(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return asyncio.wrap_future(future)
