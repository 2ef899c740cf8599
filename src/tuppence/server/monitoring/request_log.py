"""A line for each request. A thread writes them, so a reader that stalls holds up no request."""

import json
import os
import re
import threading
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from tuppence.store.texts import iso_time

MAX_WAITING = 20_000  # lines
FLUSH_S = 0.1

_FIELDS = {
    b"x-tuppence-call": "call",
    b"x-tuppence-model": "model",
    b"x-tuppence-cost": "cost_usd",
    b"x-tuppence-cache": "cache",
}
_PLAIN = re.compile(r"[\w./:*{}@+-]+", re.ASCII)
_AMOUNT = re.compile(r"\d{1,12}\.\d+", re.ASCII)
_LONGEST = 200  # characters of a value
_ATOMIC = 4096  # bytes that a pipe takes in one piece, so that another writer cannot split a line
_encode = json.JSONEncoder(separators=(",", ":")).encode


class LoggedRequest(NamedTuple):
    at: float
    method: str
    route: str
    status: int
    seconds: float
    client: str | None
    key_name: str | None
    headers: Iterable[tuple[bytes, bytes]]  # of the reply


class RequestLog:
    def __init__(self, descriptor: int, as_json: bool) -> None:
        self.dropped = 0
        self._descriptor, self._as_json = descriptor, as_json
        self._waiting, self._closing = deque[LoggedRequest](), threading.Event()
        self._thread = threading.Thread(target=self._serve, name="tuppence-log", daemon=True)
        self._thread.start()

    def add(self, request: LoggedRequest) -> None:
        if len(self._waiting) < MAX_WAITING:
            self._waiting.append(request)
        else:
            self.dropped += 1

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=1)

    def _serve(self) -> None:
        while not self._closing.wait(FLUSH_S):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        lines = b""
        for _ in range(len(self._waiting)):
            line = self._line(self._waiting.popleft()).encode()
            if len(lines) + len(line) > _ATOMIC:
                self._write(lines)
                lines = b""
            lines += line
        self._write(lines)

    def _write(self, lines: bytes) -> None:
        try:
            while lines:
                lines = lines[os.write(self._descriptor, lines) :]
        except OSError:  # the reader has gone, or its disk is full
            self.dropped += lines.count(b"\n")

    def _line(self, request: LoggedRequest) -> str:
        time, ms = iso_time(request.at), round(request.seconds * 1000, 1)
        given = {"client": request.client, "key": request.key_name}
        given.update((_FIELDS[k], v.decode("latin-1")) for k, v in request.headers if k in _FIELDS)
        rest = {name: value[:_LONGEST] for name, value in given.items() if value}
        if not self._as_json:
            pairs = "".join(f" {k}={v if _PLAIN.fullmatch(v) else _encode(v)}" for k, v in rest.items())
            return f"{time} {request.method} {request.route} {request.status} {ms}ms{pairs}\n"
        head = {"time": time, "method": request.method, "route": request.route, "status": request.status}
        cost = {"cost_usd": float(rest["cost_usd"])} if _AMOUNT.fullmatch(rest.get("cost_usd", "")) else {}
        return _encode({**head, "duration_ms": ms, **rest, **cost}) + "\n"
