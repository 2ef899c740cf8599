"""From the bytes of a request to spans. Whatever the bytes, the only error is an `Undecodable`."""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from tuppence.errors import UsageError
from tuppence.json_types import Json, JsonObject
from tuppence.providers.request_hashes import SHORT, request_hash
from tuppence.store.texts import digest, dumps, storable
from tuppence.store.tracing.span_tree import CallReport
from tuppence.store.tracing.spans import SpanRecord
from tuppence.tracing import conventions as names
from tuppence.tracing.conventions import MAX_DEPTH, BadSpan, as_name, timestamp
from tuppence.tracing.records import read_span, shared_attributes
from tuppence.tracing.reports import own_price, report_of
from tuppence.workflow.model_refs import Prices

if TYPE_CHECKING:
    from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
    from opentelemetry.proto.trace.v1 import trace_pb2

MAX_BYTES = 32 * 2**20
MAX_ELEMENTS = 2_000_000  # two bytes of protobuf can become 150 of memory
MAX_SPANS = 100_000
MAX_GZIP_PARTS = 16  # senders write one
PROTOBUF, JSON = "application/x-protobuf", "application/json"

_HEX = re.compile(r"0*+[0-9a-fA-F]+")  # not all zero
# Each member of a list follows one of these bytes. In protobuf they are the tags of OTLP's repeated fields.
_JSON_SEPARATORS = b",[{"
_PROTOBUF_TAGS = bytes(more | field << 3 | 2 for field in (1, 2, 3, 4, 9, 11, 13) for more in (0, 0x80))
_ERROR_STATUS = (2, "STATUS_CODE_ERROR")
_Container = TypeVar("_Container", list[Json], JsonObject)
_Reader = Callable[[], SpanRecord]


class Undecodable(UsageError):
    """Nothing in the request can be used."""


class TooLarge(Undecodable):
    """It is past a limit of size or number."""


class Unsupported(Undecodable):
    """The content type or the encoding is not one that we read."""


@dataclass
class SpanBatch:
    spans: list[SpanRecord] = field(default_factory=list)
    rejected: int = 0
    reason: str = ""  # why the first rejected span was rejected
    trace_id: str | None = None  # in Ladger's format, the trace of all its spans


def inflate(body: bytes, encoding: str | None, limit: int = MAX_BYTES) -> bytes:
    """A body without its Content-Encoding. No more than `limit` bytes are ever unpacked."""
    encoding = (encoding or "identity").strip().lower()
    if encoding == "gzip":
        body = _gunzip(body, limit + 1)
    elif encoding != "identity":
        raise Unsupported(f"the encoding {encoding[:40]!a} is not supported. Use gzip, or none")
    if len(body) > limit:
        raise TooLarge(f"the body is over {limit:,} bytes once unpacked. Send smaller batches")
    return body


def decode_otlp(body: bytes, content_type: str | None) -> SpanBatch:
    kind = (content_type or "").partition(";")[0].strip().lower()
    if kind not in (PROTOBUF, JSON):
        raise Unsupported(f"the content type must be {PROTOBUF} or {JSON}, not {kind[:60]!a}")
    return _collect(_protobuf_spans(body) if kind == PROTOBUF else _json_spans(body))


def decode_ladger(body: bytes) -> SpanBatch:
    """The format has no trace id, so the spans of one flow and session make one trace."""
    document = _document(body)
    flow, session = document.get("flowName"), document.get("sessionId")
    if not isinstance(flow, str) or not flow.strip():
        raise Undecodable("flowName is required: the name of the app that sends these spans")
    if not isinstance(session, str | int | None):
        raise Undecodable("sessionId must be text")
    if not isinstance(spans := document.get("spans"), list):
        raise Undecodable("spans is required, and must be a list")
    trace_id = digest(dumps([flow, session]))
    flow, session = as_name(flow), as_name(session)  # cut once, since every span gets them
    batch = _collect(partial(_ladger_span, trace_id, flow, session, span) for span in spans)
    batch.trace_id = trace_id
    return batch


def with_prices(batch: SpanBatch, table: Prices) -> SpanBatch:
    """The batch, with a configuration's prices in place of the listed ones."""

    def priced(span: SpanRecord) -> SpanRecord:
        if not (span.report and (price := own_price(attributes := dict(span.attributes), table))):
            return span
        attributes |= price
        return span._replace(attributes=attributes, report=report_of(attributes, span.started_at, span.error))

    again = _collect(partial(priced, span) for span in batch.spans)
    return SpanBatch(
        again.spans, batch.rejected + again.rejected, batch.reason or again.reason, batch.trace_id
    )


def with_key(batch: SpanBatch, name: str) -> SpanBatch:
    """The batch, with the name of its sender's key in place of any `key` that the spans have."""

    def named(attributes: Mapping[str, Json]) -> JsonObject:
        return {"key": name, **attributes} | {"key": name}  # first, since only so many labels are kept

    def own(report: CallReport | None) -> CallReport | None:
        """Two keys never share a cache, so their requests must not look alike."""
        if not (report and report.request_hash):
            return report
        return report._replace(request_hash=request_hash(name, report.request_hash)[:SHORT])

    spans = [
        s._replace(
            attributes=named(s.attributes), labels=named(s.labels), report=own(s.report), key_name=name
        )
        for s in batch.spans
    ]
    return replace(batch, spans=spans)


def _gunzip(packed: bytes, most: int) -> bytes:
    """The `gzip` module takes seconds over a body of padding or of empty parts."""
    body, cause = b"", f"it has over {MAX_GZIP_PARTS} parts"
    for _ in range(MAX_GZIP_PARTS):
        part = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            body += part.decompress(packed, most - len(body))
        except zlib.error as error:
            cause = str(error)
            break
        if not packed or len(body) == most or (part.eof and not part.unused_data):
            return body
        if not (packed := part.unused_data):
            cause = "it ends early"
            break
    raise Undecodable(f"the body is marked as gzip but cannot be unpacked: {cause}")


def _limit_count(count: int, what: str) -> None:
    if count > MAX_SPANS:
        raise TooLarge(f"the request has over {MAX_SPANS:,} {what}. Send smaller batches")


def _limit_values(body: bytes, separators: bytes) -> None:
    """Bound the memory that parsing will take. Text has these bytes too, so the count errs high."""
    if len(body) - len(body.translate(None, separators)) > MAX_ELEMENTS:
        raise TooLarge(f"the request may hold over {MAX_ELEMENTS:,} values. Send smaller batches")


def _collect(readers: Iterator[_Reader]) -> SpanBatch:
    batch, listed = SpanBatch(), list(islice(readers, MAX_SPANS + 1))
    _limit_count(len(listed), "spans")
    for count, read in enumerate(listed, 1):
        try:
            batch.spans.append(read())
        except BadSpan as error:
            batch.rejected += 1
            batch.reason = batch.reason or f"span {count}: {error}"
    return batch


def _otlp_span(
    ids: tuple[Json, Json, Json],
    app: Json,
    name: Json,
    start: Json,
    end: Json,
    values: JsonObject,
    error: str | None,
) -> SpanRecord:
    trace_id, span_id = _hex(ids[0], "traceId", 32), _hex(ids[1], "spanId", 16)
    parent = None if ids[2] in (None, "", "0" * 16) else _hex(ids[2], "parentSpanId", 16)
    started_at = timestamp(start, "startTimeUnixNano", 10**9)
    if not started_at:
        raise BadSpan("startTimeUnixNano is required")
    ended_at = timestamp(end or 0, "endTimeUnixNano", 10**9)
    return read_span(trace_id, span_id, parent, app, name, started_at, ended_at, values, error)


def _hex(value: Json, what: str, digits: int) -> str:
    if not (isinstance(value, str) and len(value) == digits and _HEX.fullmatch(value)):
        raise BadSpan(f"{what} must be {digits // 2} bytes ({digits} hex digits in JSON), and not all zero")
    return value.lower()


def _protobuf_spans(body: bytes) -> Iterator[_Reader]:
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    def read(app: Json, shared: JsonObject, span: "trace_pb2.Span") -> SpanRecord:
        return _otlp_span(
            (span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
            app,
            span.name,
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            shared | _protobuf_pairs(span.attributes),
            (span.status.message or "error") if span.status.code in _ERROR_STATUS else None,
        )

    _limit_values(body, _PROTOBUF_TAGS)
    try:
        request = ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise Undecodable(
            "the body is not an OTLP ExportTraceServiceRequest in protobuf, or is nested too deeply"
        ) from None
    _limit_count(len(request.resource_spans), "resources")
    for sender in request.resource_spans:
        resource = _protobuf_pairs(sender.resource.attributes)
        reader = partial(read, as_name(resource.get("service.name")), shared_attributes(resource))
        yield from (partial(reader, span) for scope in sender.scope_spans for span in scope.spans)


def _protobuf_pairs(pairs: Iterable["KeyValue"]) -> JsonObject:
    return {pair.key: (value := pair.value).string_value or _protobuf_value(value) for pair in pairs}


def _protobuf_value(value: "AnyValue") -> Json:
    match kind := value.WhichOneof("value"):
        case "string_value" | "int_value" | "double_value" | "bool_value":
            scalar: Json = getattr(value, kind)
            return scalar
        case "array_value":
            return [_protobuf_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _protobuf_pairs(value.kvlist_value.values)
    return None


def _document(body: bytes) -> JsonObject:
    _limit_values(body, _JSON_SEPARATORS)
    try:
        document = json.loads(body)
    except RecursionError:
        raise Undecodable("the body's JSON is nested too deeply") from None
    except ValueError as error:
        raise Undecodable(f"the body is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise Undecodable("the body must be a JSON object")
    return document


def _holder(value: Json, key: str) -> JsonObject:
    if not isinstance(value, dict):
        raise BadSpan(f"an object was expected, to hold {key}")
    return value


def _member(owner: Json, key: str, empty: _Container) -> _Container:
    """The list or object under a key, or `empty` if it is left out."""
    value = _holder(owner, key).get(key)
    if isinstance(value, type(empty)):
        return value
    if value is not None:
        raise BadSpan(f"{key} must be {'a list' if isinstance(empty, list) else 'an object'}")
    return empty


def _json_spans(body: bytes) -> Iterator[_Reader]:
    def read(app: Json, shared: JsonObject, span: Json) -> SpanRecord:
        span = _holder(span, "status")
        status = _member(span, "status", {})
        message = text if isinstance(text := status.get("message"), str) else None
        return _otlp_span(
            (span.get("traceId"), span.get("spanId"), span.get("parentSpanId")),
            app,
            span.get("name"),
            span.get("startTimeUnixNano", 0),
            span.get("endTimeUnixNano"),
            shared | _json_pairs(_member(span, "attributes", [])),
            (message or "error") if status.get("code") in _ERROR_STATUS else None,
        )

    document = _document(body) if body else {}
    if "resourceSpans" not in document and document.keys() & {"resource_spans", "spans"}:
        raise Undecodable("OTLP JSON keeps its spans under resourceSpans, with keys in lowerCamelCase")
    try:
        _limit_count(len(senders := _member(document, "resourceSpans", [])), "resources")
        for sender in senders:
            resource = _json_pairs(_member(_member(sender, "resource", {}), "attributes", []))
            reader = partial(read, as_name(resource.get("service.name")), shared_attributes(resource))
            for scope in _member(sender, "scopeSpans", []):
                yield from (partial(reader, span) for span in _member(scope, "spans", []))
    except BadSpan as error:
        raise Undecodable(f"the body is not OTLP JSON: {error}") from None


def _json_pairs(pairs: list[Json], depth: int = MAX_DEPTH) -> JsonObject:
    found = {}
    for pair in pairs:
        value = _member(pair, "value", {})
        if not isinstance(key := _holder(pair, "key").get("key", ""), str):
            raise BadSpan("an attribute's key must be text")
        found[key] = _json_value(value, depth)
    return found


def _json_value(value: Json, depth: int) -> Json:
    match value:
        case {"stringValue": found} | {"boolValue": found}:
            return found
        case {"intValue": found} | {"doubleValue": found}:
            if isinstance(found, (str, int, float)) and isinstance(value, dict):
                with suppress(ValueError, OverflowError):
                    return float(found) if "doubleValue" in value else int(found)
            return found  # it is refused only where a figure is needed
        case {"arrayValue": array} if depth >= 0:
            return [_json_value(item, depth - 1) for item in _member(array, "values", [])]
        case {"kvlistValue": pairs} if depth >= 0:
            return _json_pairs(_member(pairs, "values", []), depth - 1)
    return None


def _ladger_span(trace_id: str, flow: str | None, session: str | None, span: Json) -> SpanRecord:
    span = _holder(span, "attributes")
    values = {**_member(span, "attributes", {}), names.SESSION: session}
    span_id, parent = _ladger_id(span.get("id"), "id"), span.get("parentId")
    if event := _member(span, "costEvent", {}):
        counts = {"input_tokens": event.get("inputTokens"), "output_tokens": event.get("outputTokens")}
        values |= names.usage_attributes(counts)
        values |= {names.PROVIDER: event.get("provider"), names.MODEL: event.get("model")}
        values[names.COST] = event.get("costUsd")
        if values[names.COST] is None and not any(counts.values()):
            values[names.CALL_ID] = span_id  # a call all the same, of unknown cost
    return read_span(
        trace_id,
        span_id,
        None if parent in (None, "") else _ladger_id(parent, "parentId"),
        flow,
        span.get("name"),
        timestamp(span.get("startTime"), "startTime, in milliseconds since 1970,", 1000),
        timestamp(span.get("endTime") or 0, "endTime, in milliseconds since 1970,", 1000),
        values,
    )


def _ladger_id(value: Json, what: str) -> str:
    if type(value) not in (str, int) or value == "":
        raise BadSpan(f"{what} must be text")
    text = str(value)
    return text if storable(text, 64) == text else digest(text)
