"""Whether an eval passes, with a sentence for each reason."""

import math
from collections import Counter
from collections.abc import Iterator

from tuppence.evaluate.intervals import as_score, percent
from tuppence.evaluate.noise import FEWEST_LOSSES, LEVEL
from tuppence.evaluate.results import EvalCheck, EvalComparison, EvalResult

_NOTHING_TO_COMPARE = (
    "There is no `last` to compare with: in this database, no eval with these rows and this scoring has "
    "passed. Where the database is new each time, as in CI, give --against a file written by --out."
)


def checks_of(result: EvalResult, minimum: float | None, against: bool) -> Iterator[EvalCheck]:
    if result.failed == result.row_count:
        cause = Counter(row.reason for row in result.rows).most_common(1)[0][0]
        yield EvalCheck(name="completes", passed=False, message=f"The workflow failed on every row: {cause}")
    if minimum is not None:
        yield _reaches(result, minimum)
    if result.against:
        yield holds(result, result.against)
    elif against:
        yield EvalCheck(name="against", passed=None, message=_NOTHING_TO_COMPARE)


def _reaches(result: EvalResult, minimum: float) -> EvalCheck:
    score, top = result.score, max(result.score.high, minimum)
    passed = round(score.value, 12) >= minimum
    value, least = as_score(score.value, top), as_score(minimum, top)
    if value == least and not passed:
        value, least = f"{score.value:.6g}", f"{minimum:g}"
    message = f"The score of {value} {'reaches' if passed else 'is below'} the minimum of {least}."
    if passed and score.low < minimum:
        message += " These rows are too few to be sure that others would."
    return EvalCheck(name="min", passed=passed, message=message)


def holds(result: EvalResult, found: EvalComparison) -> EvalCheck:
    top = max(result.score.high, found.score_before)
    rows = f"{found.compared:,} rows" if found.compared > 1 else "one row"
    if found.compared < result.row_count:
        rows = (
            f"only {found.compared:,} of the {result.row_count:,} rows, since the others are new or changed"
        )
    message = (
        f"Against eval {found.eval_id}, on {rows}: {len(found.broke):,} broke and {len(found.fixed):,} "
        f"{'was' if len(found.fixed) == 1 else 'were'} fixed. The score was "
        f"{as_score(found.score_before, top)} and is {as_score(found.score_now, top)}."
    )
    if found.compared < FEWEST_LOSSES:
        message += f" It takes {FEWEST_LOSSES} rows to tell any loss from noise."
        return EvalCheck(name="against", passed=None, message=message)
    if found.worse:
        chance = f"p = {found.p_value:.2g}" if found.p_value >= 0.001 else "p < 0.001"
        message += f" That loss is more than noise ({chance})."
    elif found.score_now < found.score_before:
        often = percent(math.ceil(1000 * found.p_value) / 1000)  # up, so that it never reads as the level
        message += f" Noise alone gives so large a loss {often} of the time."
        message += f" An eval fails only if that is {percent(LEVEL)} or less."
    return EvalCheck(name="against", passed=not found.worse, message=message)
