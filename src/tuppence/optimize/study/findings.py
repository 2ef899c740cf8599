"""A report's verdict, and the sentences that state it."""

import json
import math
from collections.abc import Iterator, Sequence

from tuppence.evaluate.intervals import percent, with_interval
from tuppence.evaluate.replays import Replays
from tuppence.evaluate.samples import CONFLICTING, REPEATED
from tuppence.money import dollars, to_nano, to_usd
from tuppence.optimize.study.options import Option
from tuppence.optimize.study.report import Check, Report, StepReport, own_score, span
from tuppence.store.database.backend import Connection
from tuppence.store.quality import reports

_EARLIER_REPORTS = 100
_WORTH_A_RANGE = 0.01  # a saving's range is shown only if it is at least this wide


async def concluded(report: Report, replays: Replays, warnings: Sequence[str] = ()) -> Report:
    """Adds the verdict, the summary and the study's cost. A study that ended early keeps its own summary."""
    report.spent_usd = to_usd(replays.spent)
    if report.chosen and report.current:
        saved = report.current.cost_usd - report.chosen.cost_usd
        report.repaid_after_runs = math.ceil(report.spent_usd / saved)
    if not report.summary:
        report.summary = _of_traces(report) if report.traced else _of_workflow(report)
    if report.verdict == "cheaper" and not (report.score or report.has_scores):
        report.summary.append("Quality here means matching the current answers, which may be wrong.")
    report.summary = [*_opening(report), *report.summary, *warnings]
    tried = await replays.store.read(lambda db: _failed_before(db, report))
    if report.verdict == "cheaper" and tried:
        report.summary.append(
            "A check with other settings has already failed on these same rows. Trying until one passes "
            "makes the bound too hopeful, so confirm this on new rows."
        )
    repaid = report.repaid_after_runs
    repay = "" if repaid is None else f", which {repaid:,} run{' repays' if repaid == 1 else 's repay'}"
    report.summary.append(f"The optimisation cost {usd(report.spent_usd)}{repay}.")
    if replays.estimated:
        report.notes.append(
            "Some calls reported no usage. They count at their worst case, so costs are rough."
        )
    return report


def caveats(step: str, option: Option, rows_chosen_on: int) -> Iterator[str]:
    if option.has_examples:
        yield f"The examples for {step} are copied from your rows, so read them before you share the file."
    if "student" in option.kinds:
        yield (
            f"The student of {step} was measured after learning from {rows_chosen_on:,} rows, and "
            "saves less until it has seen as many. Its quality counts every mistake that its `agreement` "
            "allows."
        )


def _opening(report: Report) -> Iterator[str]:
    """What the finding must be read against: how much it covers, and how good the answers are today."""
    if (part := report.coverage) and part.is_partial and part.covered:
        whole = "the app's calls" if report.traced else "the rows"
        cost = "" if part.cost_share is None else f", and {percent(part.cost_share)} of their cost"
        causes = [why for why in report.left_out if why not in (REPEATED, CONFLICTING)]
        because = f", {'mostly ' if causes[1:] else ''}because {causes[0].rstrip('.')}" if causes else ""
        counts = f"{'about ' if part.estimated else ''}{part.covered:,} of {part.total:,}"
        yield (
            f"This covers only {part.share} of {whole} ({counts}){cost}. "
            f"It says nothing about the others, which were left out{because}."
        )
    scores = (
        {step.step: step.score for step in report.steps} if report.traced else {"the workflow": report.score}
    )
    found = [f"{name} scores {with_interval(score)}" for name, score in scores.items() if score]
    if found:
        yield f"As it is, {', '.join(found)}, by {report.scored_by}. Quality is measured against that."


def _failed_before(db: Connection, report: Report) -> bool:
    stored = (row.body for row in reports.recent(db, _EARLIER_REPORTS) if row.workflow == report.workflow)
    return any(
        earlier.rows_hash == report.rows_hash and earlier.verdict == "failed_check"
        for earlier in map(Report.model_validate, map(json.loads, stored))
    )


def usd(amount: float) -> str:
    return dollars(to_nano(amount))


def mix_in_words(report: Report) -> str | None:
    if not report.single_models:
        return None
    level = "the same quality" if report.chosen else "the target"
    if not (mix := report.random_mix):
        return f"No random mix of single models reaches {level} on these rows."
    if len(mix.shares) == 1:
        return f"At {level}, no random mix of single models is cheaper than {next(iter(mix.shares))} alone."
    shares = ", ".join(f"{share:.0%} of runs on {model}" for model, share in mix.shares.items())
    return (
        f"For comparison, a random mix ({shares}) would save {percent(mix.saving)} at {level}. "
        "It is fitted to the rows set aside, and so is unchecked."
    )


def _of_workflow(report: Report) -> list[str]:
    if not (chosen := report.chosen):
        return _unchanged(report, report.checks)
    assert report.current
    report.verdict = "cheaper"
    moves = "; ".join(f"{step} to {name}" for step, name in chosen.moves.items())
    sentences = [
        f"Move {moves}.",
        f"That saves {percent(chosen.saving)}, net of routing: {usd(chosen.cost_usd)} a run in place of "
        f"{usd(report.current.cost_usd)}.",
        f"It keeps {percent(chosen.quality.value)} of the quality ({span(chosen.quality)}) on "
        f"{report.rows_checked_on:,} rows that played no part in choosing. "
        f"The target is {percent(report.target)}.",
    ]
    if chosen.score and report.current.score:
        sentences.append(
            f"On those rows it scores {own_score(chosen)}, against {own_score(report.current)} now."
        )
    if report.field:
        sentences.append(f"Only {report.field} was scored.")
    if not report.checks[-1].passed:
        sentences.append("A bolder choice was checked after it, in an order fixed beforehand, and failed.")
    if (likely := chosen.saving_range) and likely.high - likely.low >= _WORTH_A_RANGE:
        expected = f"{percent(likely.low)} to {percent(likely.high)}"
        sentences.append(f"The saving varies by row: on others like these, expect {expected}.")
    return sentences


def _of_traces(report: Report) -> list[str]:
    checks = {step.step: step.check for step in report.steps if step.check}
    if not (passed := [(step, checks[step.step]) for step in report.steps if step.chosen]):
        return _unchanged(report, list(checks.values()))
    report.verdict = "cheaper"
    return [
        *(_traced_move(step, check) for step, check in passed),
        "Each step was checked alone: traces cannot show how errors compound.",
    ]


def _traced_move(step: StepReport, check: Check) -> str:
    kept = f"{percent(check.quality.value)} of"
    where = f"quality ({span(check.quality)}) on prompts that played no part in choosing"
    where += f", where it scores {own_score(check)}." if check.score else "."
    if not ((part := step.coverage) and part.is_partial) or step.assignable:
        cost = f"the cost of the {part.share} that was replayed" if part and part.is_partial else "its cost"
        saves = f"That saves {percent(check.saving)} of {cost}"
        return f"{step.step} can move to {check.name}. {saves}, and keeps {kept} its {where}"
    return (
        f"Calls like the {part.share} of {step.step} that could be replayed can move to {check.name}. That "
        f"saves {percent(check.saving * (part.cost_share or 0))} of the step's whole cost, and keeps {kept} "
        f"their {where} The step's other calls were not checked, so do not move it as a whole."
    )


def _unchanged(report: Report, checks: list[Check]) -> list[str]:
    rows, target = report.rows_chosen_on + report.rows_checked_on, percent(report.target)
    if rows < report.rows_needed:
        report.verdict = "too_few_rows"
        return [
            f"Nothing was changed: the sample is too small. Showing {target} of the quality takes about "
            f"{report.rows_needed:,} rows even if a cheaper model never loses, and there are {rows:,}.",
            "Add rows, or lower --quality. Until then the figures are only a hint.",
        ]
    if not checks:
        report.verdict = "nothing_safe"
        return [f"Nothing is safe to change: no option is both cheaper and keeps {target} of the quality."]
    report.verdict, check = "failed_check", checks[-1]
    if check.passed:
        return [f"Nothing was changed: on the rows set aside, {check.name} saved nothing."]
    sentences = [
        "Nothing is safe to change on this evidence.",
        f"The safest move ({check.name}) failed the check. On the rows set aside it kept "
        f"{percent(check.quality.value)} of the quality ({span(check.quality)}), and the lower end must "
        f"reach {target}.",
    ]
    return [*sentences, "More rows may settle it."] if check.quality.value > report.target else sentences
