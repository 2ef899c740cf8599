"""The span that an app holds: a context manager, a decorator, and the place to record a call."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import logging
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from opentelemetry import trace
from opentelemetry.context import Context

from tuppence.money import MAX_CALL_USD
from tuppence.store.tracing.app_calls import traced_id
from tuppence.tracing import conventions as names
from tuppence.tracing.conventions import MAX_TOKENS, BadSpan, number, plain
from tuppence.tracing.ids import new_id
from tuppence.tracing.reports import own_price
from tuppence.workflow.model_refs import Prices

if TYPE_CHECKING:
    from decimal import Decimal

F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger("tuppence.tracing")

_NO_PARENT = Context()
# Tokens in, tokens out, dollars where they were given, and the model: "unknown" if there were several calls.
_Figures = tuple[float, float, float, str]
_NOTHING: _Figures = (0, 0, 0, "")
_INPUT, _OUTPUT = names.TOKENS["input_tokens"][0], names.TOKENS["output_tokens"][0]


def harmless(function: F) -> F:
    """Log a fault in tracing instead of raising it into the app."""

    @functools.wraps(function)
    def guarded(*args: object, **kwargs: object) -> object:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            log.warning("Tuppence could not trace (%s): %s", function.__name__.strip("_"), error)
            return None

    return cast(F, guarded)


@dataclass
class TracerState:
    """What the spans of one tracer share. OpenTelemetry's own context is left to the app."""

    source: trace.Tracer
    capture: bool
    session: ContextVar[tuple[str, int] | None]  # its id, and the id of its trace
    prices: Prices
    current: ContextVar[Span | None] = field(default_factory=lambda: ContextVar("span", default=None))


class Span:
    """Made by `Tracer.trace`. It starts when its block or its function is entered."""

    def __init__(
        self,
        scope: TracerState,
        name: str,
        parent: Span | None = None,
        attributes: Mapping[str, object] | None = None,
    ) -> None:
        self._scope, self._name, self._given_parent = scope, name, parent
        self._parent: Span | None = None
        self._outer: Span | None = None
        self._resumed: Span | None = None
        self._span: trace.Span = trace.INVALID_SPAN
        self._session: str | None = None
        self._attributes: dict[str, Any] = {}
        self._call: dict[str, Any] = {}
        self._own = self._inner = _NOTHING  # of its own calls, and of the finished spans inside it
        self._latest_call: trace.Span = trace.INVALID_SPAN  # its own, or that of a finished span inside it
        self._ended = False
        if attributes:
            self.set_attributes(attributes)

    @property
    def trace_id(self) -> str:
        """For `tuppence costs --run`. It is all zeros until the span starts."""
        return f"{self._span.get_span_context().trace_id:032x}"

    @property
    def call_id(self) -> str | None:
        """For feedback on the latest call that was recorded on this span, or in a finished one inside it."""
        if not (started := getattr(self._latest_call, "start_time", None)):
            return None
        context = self._latest_call.get_span_context()
        return traced_id(f"{context.trace_id:032x}", f"{context.span_id:016x}", started / 1e9)

    @harmless
    def set_attributes(self, attributes: Mapping[str, object]) -> None:
        """Label this span and every call beneath it, to group costs by."""
        self._attributes.update({plain(str(key)): plain(value) for key, value in attributes.items()})

    def _inherits(self, attribute: str) -> bool:
        above = self._parent
        while above and attribute not in above._attributes:
            above = above._parent
        return above is not None

    @harmless
    def record_cost(
        self,
        *,
        provider: str | None = None,
        model: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cost_usd: float | Decimal | None = None,
        prompt: str | Sequence[object] | None = None,
        answer: str | None = None,
    ) -> None:
        """Record one model call, priced for you unless `cost_usd` is given.

        Figures that only repeat the sum of the finished spans inside this one are not charged again.
        Cached and reasoning tokens are part of the totals. `prompt` and `answer` are kept only on `capture`.
        """
        if provider is None and model and ":" in model:
            provider, _, model = model.partition(":")
        call = {names.PROVIDER: plain(provider or "unknown"), names.MODEL: plain(model or "unknown")}
        counts = (input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens)
        try:
            for (count, keys), value in zip(names.TOKENS.items(), counts, strict=True):
                if value is not None:
                    call[keys[0]] = round(number(plain(value), count, MAX_TOKENS))
            if cost_usd is not None:
                call[names.COST] = number(plain(cost_usd), "cost_usd", MAX_CALL_USD)
        except BadSpan as error:
            log.warning("Tuppence recorded a call without its cost: %s", error)
            call = {key: call[key] for key in (names.PROVIDER, names.MODEL)}
        if self._repeats_inner_calls(call):
            return
        self._own = _sum(self._own, _figures(call))
        if self._scope.capture:
            call |= content(input=prompt, output=answer)
        if self._call or self._ended:  # a span reports one call, so any other gets a span of its own
            extra = Span(self._scope, f"chat {call[names.MODEL]}", self)
            extra.start()
            extra._call, extra._latest_call = call, extra._span
            extra.end()
        else:
            self._call, self._latest_call = call, self._span

    def __enter__(self) -> Self:
        self.start()
        self._outer = self._scope.current.get()
        self._scope.current.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A paused generator may have left a span open inside this one, or be closed from another task.
        inner, passed = self._scope.current.get(), set()
        while inner and inner is not self and inner not in passed:
            passed.add(inner)
            inner = inner._outer
        if inner is self:
            self._scope.current.set(self._outer)
        self.end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        def fresh() -> Span:
            return Span(self._scope, self._name, self._given_parent, self._attributes)

        def call(*args: object, **kwargs: object) -> object:
            with fresh():
                return function(*args, **kwargs)

        async def call_async(*args: object, **kwargs: object) -> object:
            with fresh():
                return await function(*args, **kwargs)

        # A generator's span is current only while the generator runs, not while its consumer does.
        def generate(*args: object, **kwargs: object) -> Generator[object, object, object]:
            inner = function(*args, **kwargs)
            resume, value = inner.send, None
            with fresh()._started() as span:
                while True:
                    try:
                        with span._current():
                            item = resume(value)
                    except StopIteration as stop:
                        return stop.value
                    try:
                        resume, value = inner.send, (yield item)
                    except BaseException as error:
                        resume, value = inner.throw, error

        async def generate_async(*args: object, **kwargs: object) -> AsyncGenerator[object, object]:
            inner = function(*args, **kwargs)
            resume, value = inner.asend, None
            with fresh()._started() as span:
                while True:
                    try:
                        with span._current():
                            item = await resume(value)
                    except StopAsyncIteration:
                        return
                    try:
                        resume, value = inner.asend, (yield item)
                    except BaseException as error:
                        resume, value = inner.athrow, error

        kinds: dict[Callable[[object], bool], Callable[..., object]] = {
            inspect.iscoroutinefunction: call_async,
            inspect.isgeneratorfunction: generate,
            inspect.isasyncgenfunction: generate_async,
        }
        traced = next((wrapper for fits, wrapper in kinds.items() if fits(function)), call)
        return cast(F, functools.wraps(function)(traced))

    @harmless
    def start(self) -> None:
        """Start it by hand, for work that no one block holds. Other spans name it as their `parent`."""
        given = self._given_parent
        parent = self._parent = given if isinstance(given, Span) else self._scope.current.get()
        session = self._scope.session.get()
        self._session = session[0] if session else parent._session if parent else None
        context = trace.set_span_in_context(parent._span, _NO_PARENT) if parent else _NO_PARENT
        kind = trace.SpanKind.CLIENT if names.OPERATION in self._attributes else trace.SpanKind.INTERNAL
        self._span = self._scope.source.start_span(plain(str(self._name)), context, kind)
        self._ended = False

    @harmless
    def end(self, error: BaseException | str | None = None) -> None:
        """End a span that was started by hand. Of an exception, only the type is kept."""
        if self._ended:
            return
        self._ended = True
        if self._parent:
            self._parent._inner = _sum(self._parent._inner, _sum(self._own, self._inner))
            if self._latest_call is not trace.INVALID_SPAN:
                self._parent._latest_call = self._latest_call
        attributes, self._call, self._own, self._inner = self._call, {}, _NOTHING, _NOTHING
        if attributes:
            attributes = {names.OPERATION: "chat", names.CALL_ID: f"{new_id():016x}", **attributes}
        if self._session:
            attributes[names.SESSION] = self._session
        if error is not None and not isinstance(error, GeneratorExit):
            # Only the kind of error: its message may quote a prompt or a key.
            attributes[names.ERROR] = error if isinstance(error, str) else type(error).__name__
            self._span.set_status(trace.Status(trace.StatusCode.ERROR, attributes[names.ERROR]))
        attributes |= self._attributes
        if self._scope.prices:
            attributes |= own_price(attributes, self._scope.prices)
        self._span.set_attributes(attributes)
        self._span.end()

    def _repeats_inner_calls(self, call: dict[str, Any]) -> bool:
        tokens_in, tokens_out, usd, model = _figures(call)
        if len({model, self._inner[3]} - {"unknown"}) > 1:  # another model, which happens to cost the same
            return False
        same_tokens = (tokens_in, tokens_out) == self._inner[:2] != (0, 0)
        return same_tokens or (usd > 0 and abs(usd - self._inner[2]) < 1e-10)

    @contextlib.contextmanager
    def _started(self) -> Iterator[Span]:
        self.start()
        try:
            yield self
        except BaseException as error:
            self.end(error)
            raise
        self.end()

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        """Be the current span while a generator runs, or restore the inner span in which it last yielded."""
        token = self._scope.current.set(self._resumed or self)
        try:
            yield
        finally:
            self._resumed = self._scope.current.get()
            self._scope.current.reset(token)


def outside_any(scope: TracerState) -> Span:
    """The placeholder that `Tracer.current` gives when the caller is in no span."""
    span = Span(scope, "")
    span._ended = True
    return span


def end_call(span: Span, call: dict[str, Any], error: BaseException | str | None) -> None:
    """End the span of one request, with its call already as attributes."""
    if call:
        span._call, span._own, span._latest_call = call, _figures(call), span._span
    span.end(error)


def _figures(call: dict[str, Any]) -> _Figures:
    return (
        call.get(_INPUT, 0),
        call.get(_OUTPUT, 0),
        call.get(names.COST, 0),
        call.get(names.MODEL, "unknown"),
    )


def _sum(a: _Figures, b: _Figures) -> _Figures:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], "unknown" if a[3] and b[3] else a[3] or b[3]


def content(**parts: object) -> dict[str, str]:
    """Prompts and answers as attributes. A provider's own list of messages is kept as it is."""
    found = {}
    for part, value in parts.items():
        if isinstance(value, str):
            text = [{"type": "text", "content": value}]
            role = "user" if part == "input" else "assistant"
            value = text if part == "system" else [{"role": role, "parts": text}]
        if value is not None:
            found[names.CONTENT[part]] = json.dumps(plain(value), ensure_ascii=False)
    return found
