"""Where finished spans go, in batches and on a thread of their own: to the store, or to a server."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from tuppence.errors import StoreError, TuppenceError, UsageError
from tuppence.money import dollars
from tuppence.store.database.location import Location, locate
from tuppence.store.store import open_store
from tuppence.store.tracing import spans
from tuppence.tracing.conventions import BadSpan
from tuppence.tracing.records import read_span

log = logging.getLogger("tuppence.tracing")

BATCH_SIZE, FLUSH_INTERVAL_S, QUEUE_SIZE = 512, 1.0, 32_768
SEND_TIMEOUT_S = 10.0
_TEXT_PER_REQUEST = 4 * 2**20


def to_record(span: ReadableSpan) -> spans.SpanRecord:
    assert span.context and span.start_time and span.end_time
    return read_span(
        f"{span.context.trace_id:032x}",
        f"{span.context.span_id:016x}",
        f"{span.parent.span_id:016x}" if span.parent else None,
        span.resource.attributes["service.name"],
        span.name,
        span.start_time / 1e9,
        span.end_time / 1e9,
        span.attributes or {},
    )


def describe(span: spans.SpanRecord) -> str:
    """One line for `debug`. Names are quoted, so that none can steer a terminal."""
    line = f"{span.name!r} {span.ended_at - span.started_at:.3f}s"
    if call := span.report:
        cost = "no known price" if call.cost is None else dollars(call.cost)
        line += f" {call.model!r} {call.input_tokens} in, {call.output_tokens} out, {cost}"
        line += f" + unpriced {call.unpriced_units!r}" if call.unpriced_units else ""
        line += " (estimated)" if call.estimated else ""
    return f"{line} failed: {span.error!r}" if span.error else line


class Destination(SpanExporter):
    def __init__(self) -> None:
        self._closing = self._given_up = False

    def queue(
        self, batch_size: int = BATCH_SIZE, interval: float = FLUSH_INTERVAL_S, size: int = QUEUE_SIZE
    ) -> BatchSpanProcessor:
        return BatchSpanProcessor(self, size, interval * 1000, min(batch_size, size))

    def hurry(self) -> None:
        """The app is ending: after one more failure, do not make it wait for each batch that is left."""
        self._closing = True

    def export(self, batch: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            if self._given_up:
                raise TuppenceError("the batch before them failed, and the tracer is shutting down")
            self._deliver(batch)
        except TuppenceError as error:
            log.warning("Tuppence dropped %d spans: %s", len(batch), error)
            self._given_up = self._closing
            return SpanExportResult.FAILURE
        return SpanExportResult.SUCCESS

    def _deliver(self, batch: Sequence[ReadableSpan]) -> None:
        raise NotImplementedError


class ToStore(Destination):
    def __init__(self, db: Location) -> None:
        super().__init__()
        self._location = locate(db)
        self._held = contextlib.ExitStack()
        # Opened now because its thread could not start while Python exits. A fault shows at the first batch.
        with contextlib.suppress(StoreError):
            self._held.enter_context(open_store(self._location))

    def shutdown(self) -> None:
        self._held.close()

    def _deliver(self, batch: Sequence[ReadableSpan]) -> None:
        records = []
        for span in batch:
            try:
                records.append(to_record(span))
            except BadSpan as error:
                log.warning("Tuppence dropped the span %r: %s", span.name, error)
        with open_store(self._location) as store:
            store.write_sync(lambda db: spans.add(db, records))


class ToServer(Destination):
    """`headers` of None means those of OTEL_EXPORTER_OTLP_HEADERS."""

    def __init__(self, url: str, headers: dict[str, str] | None = None) -> None:
        from opentelemetry.exporter.otlp.proto.http import Compression
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        super().__init__()
        endpoint, self._host = _endpoint(url)
        if headers is not None:
            headers = dict.fromkeys(_headers_for_others(), "") | headers
        self._exporter = OTLPSpanExporter(
            endpoint, headers=headers, timeout=SEND_TIMEOUT_S, compression=Compression.Gzip
        )

    def shutdown(self) -> None:
        self._exporter.shutdown()  # type: ignore[no-untyped-call]

    def _deliver(self, batch: Sequence[ReadableSpan]) -> None:
        for request in _requests(batch):
            if self._exporter.export(request) is not SpanExportResult.SUCCESS:
                raise TuppenceError(f"{self._host} did not take them. Check the address and the key")


def _endpoint(url: str) -> tuple[str, str]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            path = parts.path.rstrip("/").removesuffix("/v1/traces").removesuffix("/v1") + "/v1/traces"
            return parts._replace(path=path).geturl(), parts.netloc.rpartition("@")[2]
    raise UsageError("the address to send spans to must look like http://HOST:PORT or https://HOST")


def _headers_for_others() -> Iterator[str]:
    """The exporter adds these to every request, and they hold the keys of the app's other telemetry."""
    from opentelemetry.util.re import parse_env_headers

    for name in ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"):
        yield from parse_env_headers(os.environ.get(name, ""), liberal=True)


def _requests(batch: Sequence[ReadableSpan]) -> Iterator[Sequence[ReadableSpan]]:
    """A batch with long prompts or attributes is cut, to stay within what a server takes at once."""
    start = size = 0
    for end, span in enumerate(batch, 1):
        size += sum(len(str(value)) for value in (span.attributes or {}).values())
        if size > _TEXT_PER_REQUEST or end == len(batch):
            yield batch[start:end]
            start, size = end, 0
