"""An eval's result, for a terminal."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tuppence.cli.terminal import cost, counted, one_line, paragraph, say, seconds, table
from tuppence.evaluate.fields import paired, same
from tuppence.evaluate.intervals import as_score, percent, with_interval
from tuppence.evaluate.results import EvalResult, RowChange, ScoredRow
from tuppence.json_types import Json
from tuppence.workflow.values import to_text

SHOWN = 10  # lines of each table
_MOST_FIELDS = 50
_MARKS = {True: "Passed", False: "FAILED", None: "Not checked"}
_UNSENT = {
    "cache": "The cache answered {} in place of the model. --fresh asks the model.",
    "student": "A student answered {} in place of the model, so the score is partly the student's.",
}


def print_result(result: EvalResult) -> None:
    for sentence in (*_score(result), *_costs(result)):
        paragraph(sentence)
    if len(found := result.field_scores) > 1:
        lowest = sorted(found, key=lambda each: each.score.value)[:_MOST_FIELDS]
        lines = [(one_line(f.field, 40), f"{f.rows:,}", with_interval(f.score)) for f in lowest]
        _table("The score of each field", len(found), ("FIELD", "ROWS", "SCORE"), lines)
    if confusions := result.confusions[:SHOWN]:
        cells = [(f"{c.rows:,}", *(_cell(v, 30) for v in (c.field, c.expected, c.got))) for c in confusions]
        _table("The commonest confusions", 0, ("ROWS", "FIELD", "EXPECTED", "GOT"), cells)
    if against := result.against:
        by_line = {row.line: row for row in result.rows}
        for title, changes in (("Broke", against.broke), ("Fixed", against.fixed)):
            _rows(title, [by_line[change.line] for change in changes], result, {c.line: c for c in changes})
    shown = {change.line for change in against.broke[:SHOWN]} if against else set()
    others = [row for row in result.worst() if row.line not in shown]
    _rows("The worst of the other rows" if shown else "The worst rows", others, result, {})
    left_out = [f"{counted(rows, 'row')} left out: {why}" for why, rows in result.left_out.items()]
    if notes := [*left_out, *result.notes]:
        say("\nNotes:")
        for note in notes:
            paragraph(note, "- ")
    say()
    for check in result.checks:
        paragraph(f"{_MARKS[check.passed]}: {one_line(check.message, 600)}")
    say(f"This is eval {result.eval_id}. --json and --out give every row in full.")


def input_text(row: ScoredRow) -> str:
    """The longest value first, since an id says little."""
    return " | ".join(sorted(filter(None, map(to_text, row.input.values())), key=len, reverse=True))


def _score(result: EvalResult) -> Iterator[str]:
    rows = f"{result.row_count:,} {result.source}"
    if left_out := sum(result.left_out.values()):
        rows += f" ({left_out:,} more {'is' if left_out == 1 else 'are'} left out)"
    yield f"{result.workflow_id} scores {with_interval(result.score)} on {rows}, by {result.scored_by}."
    for status, words in (("failed", "failed"), ("unscored", "could not be scored")):
        if causes := Counter(row.reason or "" for row in result.rows if row.status == status):
            count, cause = causes.total(), one_line(causes.most_common(1)[0][0], 300)
            yield (
                f"{counted(count, 'row')} ({percent(count / result.row_count)}) {words}, which counts as 0. "
                f"The {'cause' if len(causes) == 1 else 'commonest cause'}: {cause}"
            )
    calls = sum(result.calls.values())
    for by, sentence in _UNSENT.items():
        if by in result.calls:
            yield sentence.format(f"{result.calls[by]:,} of the {counted(calls, 'call')}")


def _costs(result: EvalResult) -> Iterator[str]:
    each, time, calls = result.row_cost_usd, result.row_seconds, result.calls
    price = "has no known cost" if each is None else f"costs {cost(result.row_money)}"
    yield f"A row {price}, and " + ("was not timed." if time is None else f"typically takes {seconds(time)}.")
    spent = cost(result.paid)
    spent = "The cost of this eval is not known" if spent == "unpriced" else f"This eval cost {spent}"
    reused = f" and reused {calls['reused']:,} from earlier evals" if "reused" in calls else ""
    judged = ", with its judge" if result.scoring.judge else ""
    yield f"{spent}{judged}. The workflow sent {counted(calls.get('sent', 0), 'call')}{reused}."


def _rows(title: str, rows: Sequence[ScoredRow], result: EvalResult, before: Mapping[int, RowChange]) -> None:
    def line(row: ScoredRow) -> dict[str, str]:
        change = before.get(row.line)
        earlier = change.output_before if change else None
        values = {"EXPECTED": row.expected, "BEFORE": earlier, "GOT": row.output}
        if len(result.field_scores) > 1 and row.status == "scored":
            values = _differing(values)
        return {
            "LINE": str(row.line),
            "SCORE": as_score(row.score, result.score.high),
            "INPUT": _cell(input_text(row), 44),
            **{name: "" if value is None else _cell(value, 28) for name, value in values.items()},
            "REASON": one_line(row.reason or "", 80),
        }

    if lines := [line(row) for row in rows[:SHOWN]]:
        header = [name for name in lines[0] if any(each[name] for each in lines)]
        _table(title, len(rows), header, [[each[name] for name in header] for each in lines])


def _differing(values: Mapping[str, Json]) -> dict[str, Json]:
    """Of objects, only the fields in which one of them is not as expected."""
    sides = {name: [*paired(v, values["EXPECTED"])] for name, v in values.items() if v is not None}
    wrong = {field for side in sides.values() for field, got, wanted in side if not same(got, wanted)}
    texts = {
        name: ", ".join(f"{field}: {to_text(got)}" for field, got, _ in side if field in wrong)
        for name, side in sides.items()
    }
    return {name: texts.get(name) for name in values}


def _table(title: str, total: int, header: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
    say(f"\n{title}" + (f" ({len(lines)} of {total:,}):\n" if total > len(lines) else ":\n"))
    say(table(header, lines, right=("ROWS", "LINE", "SCORE") if "LINE" in header else ("ROWS",)))


def _cell(value: object, most: int) -> str:
    return one_line(to_text(value), most) or "(nothing)"
