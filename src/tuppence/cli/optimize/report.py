"""What `optimize` shows: its report, and what to do next."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from tuppence.cli.terminal import counted, paragraph, say, table, warn
from tuppence.evaluate.intervals import percent
from tuppence.optimize.study.findings import mix_in_words, usd
from tuppence.optimize.study.report import INTERVALS, Figures, OptionKind, Report, own_score, span

_FIGURES = ("COST", "SAVING", "SCORE", "QUALITY KEPT", "INTERVAL")
_KINDS: dict[OptionKind, str] = {
    "cascade": (
        "A cascade asks a cheaper model first, and moves up from an invalid, disputed or unsure answer."
    ),
    "learned": "A learned router picks one of its models for each prompt, with no extra call.",
    "examples": "Examples are the current model's answers. An option with some is judged on the other rows.",
    "student": (
        "A student learns the step's labels from its teacher, and then gives the sure ones at no cost."
    ),
}


def print_report(report: Report) -> None:
    for sentence in report.summary:
        paragraph(sentence)
    if report.rows_checked_on:
        say()
        paragraph(f"{report.measured_on()} {INTERVALS}")
    if report.steps:
        _print_steps(report)
    if compared := report.compared():
        say(f"\nEnd to end, on the {counted(report.rows_checked_on, 'row')} set aside:\n")
        lines = [(part, found.label, *_cells(found)) for part, found in compared]
        _print_table(("", "MODELS"), lines, report)
    if mix := mix_in_words(report):
        say()
        paragraph(mix)
    if notes := report.remarks():
        say("\nNotes:")
        for note in notes:
            paragraph(note, "- ")


def advise(
    report: Report, out: Path | None, written: bool, self_contained: bool, configs: Sequence[Path]
) -> None:
    moves = report.assigned() if report.traced else report.chosen
    unwritten = ", ".join(step.step for step in report.steps if step.chosen and not step.assignable)
    if out and report.traced and unwritten:
        warn(f"\n{out} does not move {unwritten}: that would also move calls that were not checked.")
    if out and not written:
        warn(f"\nNothing moves, so {out} is left as it was. This report does not confirm what it holds.")
    elif out and not moves:
        warn(f"\nWrote {out}, which keeps the models as they are.")
    elif out and report.traced:
        files = shlex.join(word for file in (*configs, out) for word in ("--config", str(file)))
        served = report.workflow == "gateway"
        usage = f"serve {files}" if served else f"exec {files} -- PROGRAM"
        own = " Put the gateway's own file before it." if served and not configs else ""
        warn(f"\nWrote {out}. Use it with `tuppence {usage}`.{own}")
    elif out:
        after = "" if self_contained else ", after the --config and other options that you gave here"
        warn(f"\nWrote {out}. Use it with --config {out}{after}.")
    elif moves:
        warn("\nTo write the configuration, run the same command with --out FILE: it pays for nothing twice.")
    warn(f"`tuppence serve` shows this report, with its curve, at /optimize/{report.id}")


def _print_steps(report: Report) -> None:
    lines = []
    for step in report.steps:
        lines += [(step.step, option.label, *_cells(option)) for option in step.options]
        if check := step.check:
            lines.append((step.step, f"{check.name}, on the prompts set aside", *_cells(check)))
    if lines and report.traced:
        say("\nEach step alone, on the prompts used for choosing (costs are of one call):\n")
    elif lines:
        rows = counted(report.rows_chosen_on, "row")
        say(f"\nOne step moved at a time, on the {rows} used for choosing (costs are of a whole run):\n")
    if lines:
        _print_table(("STEP", "OPTION"), lines, report)
    if kinds := {kind for step in report.steps for option in step.options for kind in option.kinds}:
        say("\n" + "\n".join(note for kind, note in _KINDS.items() if kind in kinds))
    say()
    for step in report.steps:
        paragraph(step.outcome())


def _print_table(first: tuple[str, str], lines: Sequence[Sequence[str]], report: Report) -> None:
    header = [name for name in (*first, *_FIGURES) if name != "SCORE" or report.has_scores]
    say(table(header, lines, right=_FIGURES[:-1]))


def _cells(found: Figures) -> tuple[str, ...]:
    score, kept = filter(None, [own_score(found)]), found.quality
    return usd(found.cost_usd), percent(found.saving), *score, percent(kept.value), span(kept)
