"""The `eval` command."""

import os
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from tuppence.cli import options as o
from tuppence.cli.batch.command import Concurrency, Encoding, NoProgress
from tuppence.cli.optimize.command import ScoredField, ScoreFunction
from tuppence.cli.streams import output_to_stderr
from tuppence.errors import UsageError
from tuppence.status import Status

MAX_ROWS = 100_000
MAX_RUBRIC_BYTES = 100_000


def eval(
    workflow: o.WorkflowFile,
    data: Annotated[Path, Option(metavar="ROWS", help="A CSV, TSV, JSON Lines or xlsx file.")],
    expected: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="The right answers, which the workflow never sees. Repeat it for each field.",
        ),
    ] = None,
    field: ScoredField = None,
    judge: Annotated[
        str | None, Option(metavar="MODEL", help="Score by this model, with --expected or --rubric.")
    ] = None,
    rubric: Annotated[
        str | None, Option(metavar="TEXT_OR_FILE", help="What an answer must do for the judge to pass it.")
    ] = None,
    score: ScoreFunction = None,
    minimum: Annotated[
        float | None, Option("--min", metavar="SCORE", help="Exit 1 below this score, such as 0.9.")
    ] = None,
    against: Annotated[
        str | None,
        Option(
            metavar="EVAL",
            help="Exit 1 on a loss that is more than noise, against an eval's id, its results file, or "
            "`last` for the last that passed.",
        ),
    ] = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Send every call: use no earlier eval's answers, and no cache.")
    ] = False,
    budget: Annotated[
        float | None, Option(metavar="USD", help="The most that it may spend, over all restarts.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the results here, as JSON.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML here, for CI.")] = None,
    limit: Annotated[
        int | None, Option(metavar="N", min=1, max=MAX_ROWS, help="Draw N rows, the same ones each time.")
    ] = None,
    concurrency: Concurrency = 8,
    encoding: Encoding = "utf-8",
    config: o.Configs = None,
    model: o.Models = None,
    assign: o.Assign = None,
    var: o.Vars = None,
    env_file: o.EnvFile = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
    quiet: NoProgress = False,
) -> None:
    """Score a workflow on the rows of a file. Only calls that have changed are paid for again."""
    from tuppence.cli import replaying
    from tuppence.cli.display.progress import Lines
    from tuppence.cli.eval import files, report
    from tuppence.cli.terminal import say_json
    from tuppence.engine.start import nano_budget
    from tuppence.evaluate import samples
    from tuppence.evaluate.eval_replays import EvalReplays
    from tuppence.evaluate.evaluator import EvalSettings, Evaluator
    from tuppence.evaluate.results import Scoring
    from tuppence.store.store import open_store

    columns = list(dict.fromkeys(map(o.typed, expected or ())))
    scoring = Scoring(expected=columns, field=field, judge=judge, rubric=_rubric(rubric), function=score)
    (settings := EvalSettings(scoring, minimum, against)).check()
    nano_budget(budget)
    o.load_env(env_file)
    definition = o.load(workflow, o.overrides(config, model, assign, var))
    rows = samples.from_file(data, definition, columns, limit or MAX_ROWS + 1, encoding, field)
    if len(rows.rows) > MAX_ROWS:
        raise UsageError(f"{data} has more than {MAX_ROWS:,} different rows. Draw some of them with --limit")
    with replaying.reporting_a_stop(as_json), open_store(db) as store, output_to_stderr():
        written = files.ResultFiles(out, junit, against, definition, (data, env_file, rubric, store.location))
        tell, listener = replaying.RowProgress(quiet).tell, Lines(quiet=True).on_event
        with written.reporting_a_stop():
            replays = EvalReplays(store, concurrency, tell, listener, budget, fresh)
            result = replaying.run_stoppably(Evaluator(definition, rows, settings, replays).run())
    document = {"status": Status.COMPLETED, "error": None, **result.to_json()}
    if as_json:
        say_json(document)
    else:
        report.print_result(result)
    written.write(result, document)
    raise Exit(0 if result.passed else 1)


def _rubric(given: str | None) -> str | None:
    """One word that ends in .txt or .md is a file, so that a mistyped name is never taken for the rubric."""
    if given is None:
        return None
    is_file = os.path.isfile(given) or (given.lower().endswith((".txt", ".md")) and len(given.split()) == 1)
    text = (o.read_text(given, MAX_RUBRIC_BYTES, "a rubric") if is_file else o.typed(given)).strip()
    if not text:
        raise UsageError("--rubric is empty. Say what an answer must do to pass")
    return text
