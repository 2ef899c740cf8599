"""Comparing an eval with an earlier one, row by row."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from tuppence.errors import UsageError
from tuppence.evaluate import noise, results
from tuppence.evaluate.fields import same
from tuppence.evaluate.results import EvalComparison, EvalResult, RowChange, ScoredRow, Scoring
from tuppence.json_types import Json
from tuppence.store.database.backend import Connection
from tuppence.store.quality import evals
from tuppence.workflow.values import plain, to_text

LAST = "last"
_LOOK_BACK = 20  # evals that passed, among which `last` looks for one with these rows

Input = Mapping[str, object]


class LabelledRow(NamedTuple):
    input: Input
    expected: Json


def same_inputs(inputs: Sequence[Input], earlier: Sequence[ScoredRow]) -> dict[int, ScoredRow]:
    """The earlier row for each position that has one. The file may have gained columns, or lost some."""
    before = [row.input for row in earlier]
    ours, theirs = ({plain(name) for each in side for name in each} for side in (inputs, before))
    if not (ours <= theirs or theirs <= ours):
        return {}
    shared = ours & theirs

    def positions(side: Sequence[Input]) -> dict[object, int]:
        keys = [
            frozenset(
                (plain(n), text) for n, v in each.items() if plain(n) in shared and (text := to_text(v))
            )
            for each in side
        ]
        counts = Counter(keys)
        return {key: at for at, key in enumerate(keys) if counts[key] == 1}

    then = positions(before)
    return {at: earlier[then[key]] for key, at in positions(inputs).items() if key in then}


def pairs(rows: Sequence[LabelledRow | ScoredRow], earlier: Sequence[ScoredRow]) -> dict[int, ScoredRow]:
    """A row whose expected value has changed is another test, so it has no pair."""
    found = same_inputs([row.input for row in rows], earlier)
    return {at: row for at, row in found.items() if same(rows[at].expected, row.expected)}


def compare(rows: Sequence[ScoredRow], earlier: EvalResult) -> EvalComparison:
    return compared([(rows[at], then) for at, then in pairs(rows, earlier.rows).items()], earlier.eval_id)


def compared(both: Sequence[tuple[ScoredRow, ScoredRow]], eval_id: str) -> EvalComparison:
    """Each pair is a row as it is now, and as it was in that eval."""
    changed = [
        (now.score - then.score, RowChange(line=now.line, score_before=then.score, output_before=then.output))
        for now, then in both
        if not math.isclose(now.score, then.score, abs_tol=1e-9)
    ]
    changed.sort(key=lambda each: -abs(each[0]))
    chance = noise.chance_of_loss([change for change, _ in changed])
    score_now, score_before = (fmean(row.score for row in side) for side in zip(*both, strict=True))
    return EvalComparison(
        eval_id=eval_id,
        compared=len(both),
        score_before=score_before,
        score_now=score_now,
        broke=[row for change, row in changed if change < 0],
        fixed=[row for change, row in changed if change > 0],
        p_value=chance,
        worse=chance <= noise.LEVEL and score_now < score_before,
    )


def baseline(
    db: Connection, against: str, workflow: str, scoring: Scoring, rows: Sequence[LabelledRow]
) -> EvalResult | None:
    """The eval that `--against` names. Only `last` may find none, as it must the first time."""
    if against == LAST:
        return _last_passed(db, workflow, scoring, rows)
    if not (found := results.load(db, against)):
        if not Path(against).is_file():
            newest = "".join(
                f". The latest eval of {workflow} is {id}" for id in evals.latest(db, workflow, 1)
            )
            raise UsageError(
                f"--against: '{against[:200]}' is not `last`, a file, or an eval in this database{newest}"
            )
        found = results.read(Path(against))
    if found.scoring.hash != scoring.hash:
        then, now = found.scoring.model_dump(), scoring.model_dump()
        differing = ", ".join(f"--{key.replace('function', 'score')}" for key in now if now[key] != then[key])
        raise UsageError(
            f"--against: {against} was scored by {found.scored_by}, with another {differing}. "
            "Score both in the same way"
        )
    if not pairs(rows, found.rows):
        raise UsageError(f"--against: {against} has none of these rows, with the same expected value")
    return found


def _last_passed(
    db: Connection, workflow: str, scoring: Scoring, rows: Sequence[LabelledRow]
) -> EvalResult | None:
    """A quick look at a few rows, or an eval of another file, must not become what all are held to."""
    best, most = None, 0
    for id in evals.latest(db, workflow, _LOOK_BACK, passed_by=scoring.hash):
        found = results.load(db, id)
        if found and (shared := len(pairs(rows, found.rows))) > most:
            best, most = found, shared
        if 2 * most > len(rows):
            break
    return best
