"""What an eval found. The store, `--json` and the results file all hold it in this form."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from tuppence.errors import UsageError
from tuppence.evaluate import fields
from tuppence.evaluate.intervals import MAX_SCORE, Interval
from tuppence.json_types import Json, JsonObject
from tuppence.money import Money, to_nano
from tuppence.store.database.backend import Connection
from tuppence.store.quality import evals
from tuppence.store.texts import digest, dumps
from tuppence.workflow.values import plain

MAX_FILE_BYTES = 1_000_000_000

if TYPE_CHECKING:
    StoredValue = Json
else:  # pydantic cannot follow the alias, and these values come from JSON anyway
    StoredValue = object

Score = Annotated[float, Field(ge=0, le=MAX_SCORE, allow_inf_nan=False)]


class Scoring(BaseModel):
    """What the rows were scored by. Evals are compared only if they agree in this."""

    expected: list[str] = []
    field: str | None = None  # as it was given
    judge: str | None = None
    rubric: str | None = None
    function: str | None = None

    @property
    def hash(self) -> str:
        """Columns find the part of the output that they are about, so naming it changes nothing."""
        field = self.field if self.judge or self.function else None
        columns = sorted(map(plain, self.expected))
        return digest(dumps([columns, field, self.judge, self.rubric, self.function]))


class ScoredRow(BaseModel):
    line: int
    run_id: str
    input: dict[str, StoredValue]
    expected: StoredValue = None
    output: StoredValue = None  # the part that was scored
    score: Score
    status: Literal["scored", "failed", "unscored"] = "scored"
    reason: str | None = None  # a judge's, or why the row failed or has no score
    cost_usd: float | None = None
    seconds: float | None = None


class Confusion(BaseModel):
    field: str
    expected: str
    got: str
    rows: int


class FieldScore(BaseModel):
    field: str
    rows: int
    score: Interval


class RowChange(BaseModel):
    """The row itself is among the eval's rows, under the same `line`."""

    line: int
    score_before: float
    output_before: StoredValue = None


class EvalComparison(BaseModel):
    eval_id: str
    compared: int  # the rows that both evals have
    score_before: float  # on those rows
    score_now: float
    broke: list[RowChange]
    fixed: list[RowChange]
    p_value: float
    worse: bool


class EvalCheck(BaseModel):
    name: Literal["min", "against", "completes"]
    passed: bool | None  # None if it could not be made
    message: str


class EvalResult(BaseModel):
    eval_id: str
    workflow_id: str
    version: str = ""
    finished_at: float = 0
    passed: bool = True
    score: Interval
    checks: list[EvalCheck] = []
    source: str = ""
    scored_by: str = ""
    scoring: Scoring
    parts: list[fields.Field] = []  # of the run, one for each expected column
    fresh: bool = False
    row_count: int = 0
    failed: int = 0
    unscored: int = 0
    left_out: dict[str, int] = {}  # rows of the file that were not run, by cause
    row_cost_usd: float | None = None
    row_cost_basis: str = "exact"
    row_seconds: float | None = None  # the median
    spent_usd: float = 0
    spent_basis: str = "exact"
    calls: dict[str, int] = {}  # the workflow's, by who answered: `sent`, `reused`, `cache` or `student`
    field_scores: list[FieldScore] = []
    confusions: list[Confusion] = []
    against: EvalComparison | None = None
    notes: list[str] = []
    rows: list[ScoredRow]  # in the file's order

    @property
    def paid(self) -> Money:
        return Money(to_nano(self.spent_usd), self.spent_basis)

    @property
    def row_money(self) -> Money:
        known = self.row_cost_usd
        return Money.of(None) if known is None else Money(to_nano(known), self.row_cost_basis)

    def to_json(self) -> JsonObject:
        """pydantic's own JSON refuses half of a surrogate pair, which a model may write."""
        document: JsonObject = json.loads(dumps(self.model_dump()))
        return document

    def worst(self) -> list[ScoredRow]:
        """The rows without full marks, the lowest first."""
        top = max(1.0, *(row.score for row in self.rows))
        return sorted((row for row in self.rows if row.score < top), key=lambda row: row.score)


def save(db: Connection, result: EvalResult) -> None:
    summary, rows = result.model_dump(exclude={"rows"}), [dumps(row.model_dump()) for row in result.rows]
    ended = evals.EvalSummary(
        result.finished_at, result.scoring.hash, int(result.passed), result.score.value, dumps(summary)
    )
    evals.finish(db, result.eval_id, result.workflow_id, ended, rows)


def without_rows(summary: str) -> EvalResult:
    return EvalResult(**json.loads(summary), rows=[])


def load(db: Connection, eval_id: str) -> EvalResult | None:
    if not (summary := evals.summary(db, eval_id)):
        return None
    return EvalResult(**json.loads(summary), rows=[*map(json.loads, evals.rows(db, eval_id))])


def read(path: Path) -> EvalResult:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(f"{path}: an eval's results are at most {MAX_FILE_BYTES:,} bytes")
    try:
        return EvalResult.model_validate(json.loads(content))
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"`{'.'.join(map(str, fault['loc'])) or 'the whole'}`: {fault['msg']}"
    except (ValueError, RecursionError) as error:
        cause = f"it is not JSON: {error}"
    raise UsageError(f"{path} is not the results of an eval ({cause}). `tuppence eval --out` writes them")
