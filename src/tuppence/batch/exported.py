"""The rows that `export` writes, and how they are read back.

A file's row is usually a run's whole input. An exported row also has the run's output and its feedback, which
the workflow must not see. So its input is one column, and the column `MARK` says so.
"""

import json
from collections.abc import Iterable
from typing import cast

from tuppence.batch.formulas import is_formula
from tuppence.engine.start import Start
from tuppence.errors import UsageError
from tuppence.json_types import Json, JsonObject
from tuppence.money import to_usd
from tuppence.status import Status
from tuppence.store.quality.export_records import ExportRecord
from tuppence.store.texts import iso_time
from tuppence.workflow.definition import Definition
from tuppence.workflow.values import excess, json_copy, plain, to_text

MARK, TEXT, JSON, MISSING = "tuppence_input", "text", "json", "missing"
COLUMNS = (
    *("run_id", "call_id", "workflow_id", "started_at", "status", "input", "output", "expected", "score"),
    *("comment", "feedback_by", "feedback_at", "feedback", "cost_usd", "cost_basis", "error", "attributes"),
    *("history", "variables", "last_message", "step", "model", "instructions", "request", MARK),
)
_DELIMITED = ("csv", "tsv")


def row_of(record: ExportRecord, format: str) -> JsonObject:
    given, (run_id, call_id) = record.feedback[::-1], record.subject
    score = next((piece.score for piece in given if piece.score is not None), None)
    # A reviewer corrects one step's value, and the run's output is then made from that.
    is_right = score == 1 or (score is None and any(piece.step for piece in given))
    approved = record.output if is_right and record.status == Status.COMPLETED else None
    corrections = (piece.output for piece in given if piece.output is not None and not piece.step)
    row: JsonObject = {
        "run_id": None if call_id else run_id,
        "call_id": call_id or None,
        "workflow_id": record.workflow,
        "started_at": iso_time(record.started_at),
        "status": str(record.status),
        "input": record.input,
        "output": record.output,
        "expected": next(corrections, approved),
        "score": score,
        "comment": next((piece.comment for piece in given if piece.comment), None),
        "feedback_by": given[0].by if given else None,
        "feedback_at": iso_time(given[0].at) if given else None,
        "feedback": [piece.to_json() for piece in record.feedback] or None,
        "cost_usd": None if record.basis == "partial" else to_usd(record.cost),
        "cost_basis": record.basis,
        "error": record.error,
        "attributes": record.attributes or None,
        "history": json_copy(record.history) or None,
        "variables": json_copy(record.variables) or None,
        "last_message": record.last_message,
        "step": record.step,
        "model": record.model,
        "instructions": record.instructions,
        "request": record.request,
        MARK: MISSING if not record.captured else TEXT if isinstance(record.input, str) else JSON,
    }
    # The writer puts an apostrophe before a formula. So that `read` can take it off, one's own is doubled.
    return {
        name: f"'{value}" if format in _DELIMITED and _looks_guarded(value) else value
        for name, value in row.items()
    }


def is_header(cells: Iterable[object]) -> bool:
    return MARK in (column_named(str(cell)) for cell in cells)


def column_named(heading: str) -> str:
    """In any spelling. If a tidied header hid the mark, the workflow would be shown the right answers."""
    return name if (name := plain(heading).replace(" ", "_")) in COLUMNS else heading


def is_row(values: JsonObject) -> bool:
    return MARK in values


def read(values: JsonObject, format: str, place: str) -> JsonObject:
    """A row's cells, without the apostrophes that guard them. Raises if it cannot start a run."""
    if format in _DELIMITED:
        values = {name: str(cell)[1:] if _looks_guarded(cell) else cell for name, cell in values.items()}
    if "input" not in values:
        raise UsageError(f"{place}: an exported row needs its column 'input'")
    if values[MARK] not in (TEXT, JSON, MISSING, "", None):  # a row that was added by hand may leave it empty
        raise UsageError(
            f"{place}: '{MARK}' is {TEXT}, {JSON} or {MISSING}, not {to_text(values[MARK])[:40]!r}"
        )
    try:
        input_of(values)
        history, variables = _decoded(values, "history") or [], _decoded(values, "variables") or {}
    except ValueError as error:
        cut = ". A workbook cuts long text, so export to .jsonl" if format == "xlsx" else ""
        raise UsageError(f"{place}: {error}{cut}") from None
    if not isinstance(variables, dict):
        raise UsageError(f"{place}: 'variables' must be a JSON object")
    if not (isinstance(history, list) and all(map(_is_exchange, history))):
        raise UsageError(f'{place}: \'history\' must be a JSON list, as in [["message", "reply"]]')
    return values


def input_of(values: JsonObject) -> Json:
    if values[MARK] == JSON:
        return _decoded(values, "input")
    return to_text(values["input"]) if values[MARK] == TEXT else values["input"]


def start_of(values: JsonObject, definition: Definition) -> Start:
    """A variable that the workflow no longer has is dropped, and one that --var sets is left to that."""
    history, variables = _decoded(values, "history"), _decoded(values, "variables")
    free = definition.variables.keys() - definition.overrides.variables.keys()
    return Start(
        input_of(values),
        variables={name: variables[name] for name in sorted(free & variables.keys())}
        if isinstance(variables, dict)
        else {},
        history=cast("list[list[str]] | None", history or None),
        last_message=to_text(values.get("last_message")) or None,
    )


def correction_of(values: JsonObject, step: str) -> Json:
    """What a reviewer last made of a step's output, if any did."""
    try:
        given = _decoded(values, "feedback")
    except ValueError:
        return None
    pieces = [piece for piece in given if isinstance(piece, dict)] if isinstance(given, list) else []
    return next((piece.get("output") for piece in reversed(pieces) if piece.get("step") == step), None)


def _decoded(values: JsonObject, name: str) -> Json:
    if not isinstance(cell := values.get(name), str):
        return cell
    try:
        value: Json = json.loads(cell, parse_constant=lambda _: None) if cell.strip() else None
    except (ValueError, RecursionError):
        raise ValueError(f"'{name}' is not valid JSON") from None
    if too := excess(value):
        raise ValueError(f"'{name}' {too}")
    return value


def _is_exchange(turn: Json) -> bool:
    return isinstance(turn, list) and len(turn) == 2 and all(isinstance(text, str) for text in turn)


def _looks_guarded(cell: Json) -> bool:
    return isinstance(cell, str) and cell.startswith("'") and is_formula(cell.lstrip("'"))
