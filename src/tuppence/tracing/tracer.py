"""The cost tracer, for apps that do not use the engine."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self, TypeVar, overload

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from tuppence.errors import UsageError
from tuppence.tracing import clients, delivery
from tuppence.tracing.conventions import plain
from tuppence.tracing.ids import new_id
from tuppence.tracing.span import Span, TracerState, harmless, outside_any

if TYPE_CHECKING:
    from tuppence.store.database.location import Location

F = TypeVar("F", bound=Callable[..., object])
Client = TypeVar("Client")


class Tracer:
    """Records an app's spans and what its model calls cost, in the store at `db` or on the server at `url`.

    `config` names a configuration file, whose `prices` replace the listed ones.

    Once made, it never raises into the app or makes it wait. Faults go to the log `tuppence.tracing`.
    """

    def __init__(
        self,
        app: str,
        *,
        db: Location = None,
        url: str | None = None,
        api_key: str | None = None,
        config: str | os.PathLike[str] | None = None,
        capture: bool = False,
        debug: bool = False,
        batch_size: int = delivery.BATCH_SIZE,
        flush_interval: float = delivery.FLUSH_INTERVAL_S,
        queue_size: int = delivery.QUEUE_SIZE,
    ) -> None:
        if db and url:
            raise UsageError("a Tracer takes db or url, not both")
        if min(batch_size, flush_interval, queue_size) <= 0:
            raise UsageError("batch_size, flush_interval and queue_size must be above zero")
        prices = {}
        if config is not None:
            from tuppence.workflow.loading.configuration import read_prices

            prices = read_prices([config])
        self._destination = delivery.ToServer(url, _headers(api_key)) if url else delivery.ToStore(db)
        session: ContextVar[tuple[str, int] | None] = ContextVar("session", default=None)
        # The environment's sampling and limits are meant for other telemetry, and would lose costs.
        self._provider = TracerProvider(
            ALWAYS_ON,
            Resource({"service.name": plain(str(app))}),
            shutdown_on_exit=False,
            id_generator=_Ids(session),
            span_limits=SpanLimits(max_span_attributes=256, max_span_attribute_length=sys.maxsize),
        )
        if debug:
            self._provider.add_span_processor(_Printer())
        self._provider.add_span_processor(self._destination.queue(batch_size, flush_interval, queue_size))
        self._scope = TracerState(self._provider.get_tracer("tuppence"), capture, session, prices)
        self._watcher = clients.Watcher(self._scope)
        atexit.register(self.shutdown)

    @overload
    def trace(
        self, name: str, *, parent: Span | None = None, attributes: Mapping[str, object] | None = None
    ) -> Span: ...
    @overload
    def trace(self, name: F) -> F: ...
    def trace(
        self, name: str | F, *, parent: Span | None = None, attributes: Mapping[str, object] | None = None
    ) -> Span | F:
        """A span, for `with` or as a decorator. Its parent is the span that it starts in, unless given."""
        if callable(name):
            return Span(self._scope, getattr(name, "__name__", "unnamed"), parent, attributes)(name)
        return Span(self._scope, name, parent, attributes)

    @property
    def current(self) -> Span:
        """The span that the caller is in. Outside any, a call recorded on it makes a trace of its own."""
        return self._scope.current.get() or outside_any(self._scope)

    @contextlib.contextmanager
    def session(self, id: str | None = None) -> Iterator[str]:
        """Make the spans of this block one trace, labelled `session.id`. Each task and thread has its own."""
        id = plain(str(id)) if id is not None else f"{new_id():016x}"
        outer = self._scope.session.get()
        self._scope.session.set(mine := (id, new_id(128)))
        try:
            yield id
        finally:
            if self._scope.session.get() is mine:
                self._scope.session.set(outer)

    def wrap(self, client: Client, *, provider: str | None = None) -> Client:
        """Record every model call of an OpenAI, Anthropic or Google client, and return the same client.

        `provider` says whose prices apply, where the client's address does not.
        """
        self._watcher.watch(client, provider)
        return client

    @harmless
    def flush(self) -> None:
        """Wait until the spans that have ended are delivered."""
        self._provider.force_flush()

    @harmless
    def shutdown(self) -> None:
        """Deliver what is left, and stop. Python's exit does this too."""
        atexit.unregister(self.shutdown)
        self._watcher.close()
        self._destination.hurry()
        self._provider.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc: object) -> None:
        self.shutdown()


def _headers(api_key: str | None) -> dict[str, str]:
    key = (api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError("api_key holds a character that no header can carry. Copy the key again")
    return {"authorization": f"Bearer {key}"} if key else {}


class _Ids(IdGenerator):
    """The spans at the top of a session share its trace."""

    def __init__(self, session: ContextVar[tuple[str, int] | None]) -> None:
        self._session = session

    def generate_span_id(self) -> int:
        return new_id()

    def generate_trace_id(self) -> int:
        session = self._session.get()
        return session[1] if session else new_id(128)


class _Printer(SpanProcessor):
    @harmless
    def on_end(self, span: ReadableSpan) -> None:
        print(f"tuppence: {delivery.describe(delivery.to_record(span))}", file=sys.stderr)
