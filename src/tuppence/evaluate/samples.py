"""The rows to replay: a workflow's recorded runs, or the rows of a file."""

import heapq
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuppence.batch import exported, row_files
from tuppence.batch.columns import columns_of_files, columns_of_numbers, columns_read
from tuppence.batch.rows import Rows
from tuppence.engine.start import Start
from tuppence.engine.stored import StoredRun
from tuppence.errors import UsageError
from tuppence.evaluate.fields import Field, parsed, same
from tuppence.json_types import Json
from tuppence.store.database.backend import Connection
from tuppence.store.history import past_runs
from tuppence.store.texts import digest, dumps
from tuppence.workflow.definition import Definition
from tuppence.workflow.values import plain, spellings

REPEATED = "they repeat another row's input, so they are no new evidence"
CONFLICTING = "they repeat another row's input with another expected value"
UNREADABLE = "their files cannot be read"
_LOOK_BACK = 10  # up to this many runs are read for each row wanted, since inputs may repeat


@dataclass(frozen=True)
class Sample:
    """One row to replay. `key` hashes all of its input, so sorting by key shuffles rows repeatably."""

    key: str
    start: Start
    expected: Json = None
    line: int | None = None  # in its file
    count: int = 1  # with the rows that repeat it


@dataclass
class Samples:
    source: str  # in words
    identity: str  # studies of the same rows share a budget
    rows: list[Sample]
    drawn_from: int  # the rows that these stand for, with their repeats and their share of those left out
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)  # choices that were made in reading a file


def from_history(db: Connection, definition: Definition, limit: int) -> Samples:
    found: dict[str, Sample] = {}
    left_out, read, since = Counter[str](), 0, 0.0
    for run_id in past_runs.completed_ids(db, definition.id, limit * _LOOK_BACK):
        stored = StoredRun.load(db, run_id)
        start = _start(stored, definition)
        key = digest(dumps([start.input, start.variables, start.history]))
        if key in found:
            left_out[REPEATED] += 1
        found[key] = replace(found[key], count=found[key].count + 1) if key in found else Sample(key, start)
        read += 1
        if len(found) == limit or read == limit * _LOOK_BACK:
            since = stored.row.created_at
            break
    if not found:
        raise UsageError(
            f"{definition.id} has no completed runs in this database. Run it first, or give rows with --data"
        )
    if others := past_runs.not_completed_since(db, definition.id, since):
        left_out["their runs did not complete"] = others
    return Samples("recorded runs", "history", [found[key] for key in sorted(found)], read + others, left_out)


def _start(stored: StoredRun, definition: Definition) -> Start:
    """How to replay a run. Its attributes are dropped, so that no customer is billed for the replay."""
    again, then = stored.again(definition), stored.definition
    free = definition.variables.keys() - definition.overrides.variables.keys()
    variables = {name: then.variables[name] for name in then.overrides.variables if name in free}
    history = again.history or (recalled.history if (recalled := stored.progress.recalled) else None) or None
    return Start(
        again.input, variables={**variables, **again.variables}, history=history, rerun_of=stored.row.id
    )


def from_file(
    path: Path,
    definition: Definition,
    expected: str | Sequence[str] | None,
    limit: int,
    encoding: str,
    scored: str | None = None,
) -> Samples:
    """Takes up to `limit` rows from all over the file, since its first rows may all be alike.

    With several `expected` columns, a row's expected value is an object of those that it fills.
    `scored` is what --field names.
    """
    columns = [expected] if isinstance(expected, str) else list(expected or ())
    wanted, hidden, named = columns_read(definition), set(map(plain, columns)), "' or '".join(columns)
    if read_too := next((name for name in wanted if plain(name) in hidden), None):
        raise UsageError(f"the workflow reads the column '{read_too}', so it cannot be the --expected one")
    rows = Rows(
        path, [*wanted, *columns], encoding, columns_of_numbers(definition), columns_of_files(definition)
    )
    left_out, seen, answers, blank = Counter[str](), Counter[str](), dict[str, Json](), 0

    faults: list[str] = []

    def visible(values: object) -> object:
        if not isinstance(values, dict):
            return values
        return {name: value for name, value in values.items() if plain(name) not in hidden}

    def read() -> Iterator[Sample]:
        nonlocal blank
        for row in rows:
            if fault := row_files.fault_of(row.values):
                left_out[UNREADABLE] += 1
                faults.append(fault)
                continue
            values = rows.fields_of(row.values) | row.values
            cells = {name: values[own] for name in columns for own in spellings(name, values)}
            if scored and exported.is_row(row.values):
                cells = {name: _part(cell, scored, row.values.get("output")) for name, cell in cells.items()}
                step, *keys = scored.split(".")
                fixed = exported.correction_of(row.values, step) if columns == ["expected"] else None
                if fixed is not None:
                    cells = {"expected": Field(None, tuple(keys)).within(fixed)}
            filled = {name: value for name, value in cells.items() if not _is_blank(value)}
            if columns and not filled:
                blank += 1
                continue
            answer = filled if len(columns) > 1 else next(iter(filled.values()), None)
            # The file's own spelling, so that the same rows are drawn whatever the workflow reads.
            own, start = visible(rows.fields_of(row.values)), rows.start_of(row.values, definition)
            whole = [own, start.variables, start.history] if start.variables or start.history else own
            seen[key := digest(json.dumps(whole, sort_keys=True))] += 1
            if seen[key] > 1:
                left_out[REPEATED if same(answer, answers[key]) else CONFLICTING] += 1
            else:
                answers[key] = answer
                yield Sample(key, replace(start, input=visible(start.input)), answer, row.line)

    if not (kept := heapq.nsmallest(limit, read(), key=lambda sample: sample.key)):
        raise UsageError(f"{path}: " + (faults[0] if faults else f"no row has a value under '{named}'"))
    kept = [replace(sample, count=seen[sample.key]) for sample in kept]
    drawn = sum(sample.count for sample in kept)
    if blank:
        left_out[f"they have nothing under '{named}'"] = blank
    source = f"rows of {path.name}" + (f", drawn from {len(seen):,}" if len(seen) > limit else "")
    drawn_from = drawn + round(blank * drawn / seen.total())
    return Samples(source, digest(" ".join(sorted(seen))), kept, drawn_from, left_out, rows.notes)


def _part(answer: Json, scored: str, output: Json) -> Json:
    """An export's right answer is about the whole output. It is None for a field that it does not name."""
    whole, keys = parsed(answer), tuple(scored.split("."))
    if isinstance(whole, dict):
        for part in (Field(None, keys), Field(None, keys[1:])):  # the first key may be a step's id
            if part.keys and (part.within(whole) is not None or part.within(parsed(output)) is not None):
                return part.within(whole)
    return answer


def _is_blank(value: Json) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())
