"""Opens files in a child process, one at a time.

A small file can be made to unpack without end, or to crash its reader. In a child it fails alone, and however
many runs have files, only one is ever unpacked in memory.
"""

import asyncio
import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar, cast

from tuppence.files.facts import BadFile, FileFacts

T = TypeVar("T")

PATIENCE_S = 30.0


class Content(NamedTuple):
    hash: str
    pieces: Callable[[], Iterable[bytes]]

    def facts(self) -> FileFacts:
        return cast(FileFacts, _decoder.ask(self, "facts", self.hash))

    def picture(self, width: int, height: int) -> tuple[str, bytes]:
        """An image's media type and bytes, upright and at this size."""
        return cast(tuple[str, bytes], _decoder.ask(self, "picture", width, height))

    def page_picture(self, number: int, side: int) -> tuple[str, bytes]:
        """A PDF's page, counted from 1, as an image whose longer side has this many pixels."""
        return cast(tuple[str, bytes], _decoder.ask(self, "page_picture", number, side))

    def page_texts(self, numbers: range) -> list[str]:
        return cast(list[str], _decoder.ask(self, "page_texts", numbers))

    def read(self, page: int | None = None) -> bytes:
        """All of it, or a PDF of one page."""
        return cast(bytes, _decoder.ask(self, "page_alone", page)) if page else b"".join(self.pieces())


async def in_turn(work: Callable[[], T]) -> T:
    """For work that uses the child. Waiting for it in the usual threads would hold up the store's reads."""
    return await asyncio.wrap_future(_decoder.line.submit(work))


class _Decoder:
    def __init__(self) -> None:
        self.line = ThreadPoolExecutor(1, "tuppence-files")
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None

    def ask(self, content: Content, function: str, *arguments: object) -> object:
        with self._lock:
            try:
                answer = self._exchange(content, function, arguments)
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                self.stop()
                raise BadFile(
                    f"is damaged, or takes more than {PATIENCE_S:g} seconds or 2 GB of memory to open"
                ) from None
            except BaseException:
                self.stop()  # it may be in the middle of a message
                raise
        if isinstance(answer, BadFile):
            raise answer
        return answer

    def stop(self) -> None:
        if child := self._child:
            self._child = None
            with suppress(OSError), child:
                child.kill()

    def _exchange(self, content: Content, function: str, arguments: tuple[object, ...]) -> object:
        if self._child and self._child.poll() is not None:
            self.stop()
        child = self._child = self._child or subprocess.Popen(
            [sys.executable, "-P", "-m", "tuppence.files.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is ours to handle
        )
        assert child.stdin and child.stdout
        pickle.dump((content.hash, function, arguments), child.stdin)
        child.stdin.flush()
        if not pickle.load(child.stdout):
            for piece in content.pieces():
                pickle.dump(piece, child.stdin)
            pickle.dump(b"", child.stdin)
            child.stdin.flush()
        timer = threading.Timer(PATIENCE_S, child.kill)
        timer.start()
        try:
            return pickle.load(child.stdout)
        finally:
            timer.cancel()


def _start_afresh() -> None:
    """A forked process has none of its parent's threads, and must not talk to its child."""
    global _decoder
    _decoder = _Decoder()


_decoder = _Decoder()
atexit.register(lambda: _decoder.stop())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
