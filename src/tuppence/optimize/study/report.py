"""What a study found. It is stored as JSON, and both the terminal and the dashboard show it."""

from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field

from tuppence.evaluate.intervals import Interval, as_score, percent
from tuppence.json_types import JsonObject
from tuppence.optimize.evaluation import Mix

INTERVALS = (
    "Each end of an interval is a one-sided 95% bound, and a check needs the lower to meet the target."
)
_CAUSES = 10  # the most causes of left-out rows to show
NO_GAIN = "its move kept the quality in the check, but added no saving"

OptionKind = Literal["cascade", "learned", "examples", "student"]
Verdict = Literal["cheaper", "nothing_safe", "failed_check", "too_few_rows", "nothing_to_weigh"]


def _in_json(name: str, own: str, **options: Any) -> Any:
    """A field whose name in JSON is the one that other commands use."""
    return Field(serialization_alias=name, validation_alias=AliasChoices(name, own), **options)


class Range(BaseModel):
    """Each end is a one-sided 95% bound."""

    low: float
    high: float


class Coverage(BaseModel):
    """How much of the traffic could be replayed. A finding says nothing about the rest."""

    covered: int
    total: int
    cost_share: float | None = None  # for a traced app
    estimated: bool = False  # from the latest calls

    @property
    def is_partial(self) -> bool:
        return self.covered < self.total

    @property
    def share(self) -> str:
        """Rounded down, so that a part never reads as the whole."""
        return percent(1000 * self.covered // (self.total or 1) / 1000)


class Figures(BaseModel):
    """How whole runs did with some choice of models, against the current workflow on the same rows."""

    name: str
    cost_usd: float  # of one run, with every call that routing takes
    saving: float
    quality: Interval
    score: Interval | None = None  # its own mean score, unless it is only scored against the current answers
    dropped_after: int | None = None  # the rows that it got, if those already showed it to be hopeless
    kinds: tuple[OptionKind, ...] = Field((), exclude=True)  # only for the terminal to explain

    @property
    def label(self) -> str:
        return f"{self.name} (dropped after {self.dropped_after:,} rows)" if self.dropped_after else self.name


class Check(Figures):
    """A set of moves, by step, tried together on the rows that were set aside."""

    moves: dict[str, str]
    passed: bool
    saving_range: Range | None = None  # on other rows like these; None if no row has a cost to compare

    def result(self, chosen: "Check | None" = None) -> str:
        """One that keeps the quality is still of no use unless it saves, or leads to the `chosen` one."""
        useful = self.moves.keys() <= chosen.moves.keys() if chosen else self.saving > 0
        return "failed" if not self.passed else "passed" if useful else "no gain"


class StepReport(BaseModel):
    """Each option moves this step alone. They are measured on the rows used for choosing."""

    step: str = _in_json("id", "step")
    current: str
    cost_usd: float = 0  # this step's cost in one run
    options: list[Figures] = []
    chosen: str | None = None
    reason: str = ""  # why it stays as it is
    check: Check | None = None  # only for a traced app, whose steps are checked one by one
    coverage: Coverage | None = None  # likewise: of its calls
    assignable: bool = False  # every kind of its calls was replayed whole, so a gateway may move it
    score: Interval | None = None  # as it is: of its captured answers, or of the runs used for choosing

    def outcome(self) -> str:
        does = f"moves from {self.current} to {self.chosen}" if self.chosen else f"stays on {self.current}"
        if self.chosen and self.coverage and self.coverage.is_partial and not self.assignable:
            does += f", but only for calls like the {self.coverage.share} that could be replayed"
        return f"{self.step} {does}{f': {self.reason}' if self.reason else ''}."


class Report(BaseModel):
    id: str = _in_json("report_id", "id", default="")
    workflow: str = _in_json("workflow_id", "workflow")
    traced: bool = False
    verdict: Verdict = "nothing_to_weigh"
    summary: list[str] = []  # the finding, in sentences
    target: float
    source: str
    scored_by: str = ""
    field: str | None = None  # the part that was scored, if not the whole output
    score: Interval | None = None  # of the workflow as it is, on all rows, where there is a right answer
    coverage: Coverage | None = None  # of the rows, or of a traced app's calls
    rows_chosen_on: int = 0
    rows_checked_on: int = 0
    rows_hash: str = ""
    rows_needed: int = 0  # in all, to show the target if no row loses
    left_out: dict[str, int] = {}  # rows, by cause
    steps: list[StepReport] = []
    # From here on, the figures are those of the rows that were set aside.
    current: Figures | None = None
    checks: list[Check] = []
    chosen: Check | None = None
    single_models: list[Figures] = []
    best_single_model: str | None = None
    random_mix: Mix | None = None
    spent_usd: float = 0
    repaid_after_runs: int | None = None
    notes: list[str] = []
    aliases: dict[str, str] = {}  # the model behind each that the report names
    configuration: str = ""  # the moves as YAML. Empty if they need a file of their own, as a router's
    apply_with: list[str] = []  # the words of a command that uses it, but for its own `--config`

    def to_json(self) -> JsonObject:
        return self.model_dump(mode="json", by_alias=True)

    def assigned(self) -> dict[str, str]:
        """The moves that a gateway can make."""
        return {step.step: step.chosen for step in self.steps if step.chosen and step.assignable}

    def measured_on(self) -> str:
        rows = f"{self.rows_chosen_on + self.rows_checked_on:,} {self.source}"
        return f"Measured on {f'up to {rows} a step' if self.traced else rows}, by {self.scored_by}."

    @property
    def has_scores(self) -> bool:
        measured = (*(found for step in self.steps for found in step.options), self.current)
        return any(found and found.score for found in measured)

    def remarks(self) -> list[str]:
        causes = [
            f"{rows:,} {'row' if rows == 1 else 'rows'} left out: {why}"
            for why, rows in self.left_out.items()
        ]
        more = [f"and rows left out for {len(causes) - _CAUSES:,} other causes"] if causes[_CAUSES:] else []
        return [*causes[:_CAUSES], *more, *self.notes]

    def compared(self) -> list[tuple[str, Figures]]:
        """Everything that was measured on the rows set aside, each with a label for its role."""
        found: list[tuple[str, Figures]] = [("now", self.current)] if self.current else []
        for check in self.checks:
            found.append(("chosen" if check == self.chosen else check.result(self.chosen), check))
        for single in self.single_models:
            found.append(
                ("best single model" if single.name == self.best_single_model else "single model", single)
            )
        return found


def own_score(found: Figures) -> str:
    return as_score(found.score.value, found.score.high) if found.score else ""


def span(quality: Interval) -> str:
    """Empty where nothing is uncertain."""
    return "" if quality.low == quality.high else f"{percent(quality.low)} to {percent(quality.high)}"
