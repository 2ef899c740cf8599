"""The `optimize` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from tuppence.cli import options as o
from tuppence.cli.batch.command import Concurrency, Encoding, NoProgress
from tuppence.cli.streams import output_to_stderr
from tuppence.errors import UsageError
from tuppence.status import Status

ScoreFunction = Annotated[str | None, Option(metavar="MODULE:FUNCTION", help="Score by a Python function.")]
ScoredField = Annotated[
    str | None, Option(metavar="NAME", help="Score only this field of the output, or this step.")
]


class Suggesting(TyperCommand):
    """Without --candidates it is still bad usage, but the command gets far enough to suggest some."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        named = any(word.partition("=")[0] == "--candidates" for word in args)
        return super().parse_args(ctx, args if named else ["--candidates=", "--budget=0", *args])


SETTINGS = {"cls": Suggesting}


def optimize(
    candidates: Annotated[
        list[str],
        Option(
            metavar="A,B",
            help="The models to try: aliases, routers or provider:name. Leave it out to get suggestions.",
        ),
    ],
    budget: Annotated[float, Option(metavar="USD", help="The most that it may spend, over all restarts.")],
    workflow: Annotated[
        Path | None, Argument(metavar="WORKFLOW", help="A workflow file, or a folder with workflow.yaml.")
    ] = None,
    quality: Annotated[float, Option(metavar="Q", help="The share of today's quality to keep.")] = 0.95,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the configuration to this file.")] = None,
    data: Annotated[
        Path | None, Option(metavar="ROWS", help="Replay the rows of a file, and not recorded runs.")
    ] = None,
    expected: Annotated[
        str | None, Option(metavar="COLUMN", help="Score by this column, which the workflow never sees.")
    ] = None,
    score: ScoreFunction = None,
    judge: Annotated[str | None, Option(metavar="MODEL", help="Score by this model's verdicts.")] = None,
    field: ScoredField = None,
    app: Annotated[
        str | None,
        Option(metavar="NAME", help="In place of WORKFLOW: an app with captured prompts, or `gateway`."),
    ] = None,
    limit: Annotated[int, Option(metavar="N", min=2, max=100_000, help="The most rows to use.")] = 400,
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
    """Find the cheapest models that keep a workflow's quality. The same command again pays nothing twice."""
    import tempfile

    from tuppence.cli import replaying
    from tuppence.cli.display.progress import Lines
    from tuppence.cli.optimize import report as shown
    from tuppence.cli.terminal import say_json
    from tuppence.engine.start import models_used
    from tuppence.evaluate import samples
    from tuppence.evaluate.replays import Replays
    from tuppence.evaluate.request_replays import RequestReplays
    from tuppence.optimize.study import configuration, suggestions
    from tuppence.optimize.study.study import Study
    from tuppence.optimize.study.traced import TracedStudy
    from tuppence.optimize.study.trials import StudySettings
    from tuppence.store.quality import reports
    from tuppence.store.store import open_store
    from tuppence.workflow.loading.configuration import read_configuration

    if (workflow is None) == (app is None):
        raise UsageError("name either a WORKFLOW or, with --app, a traced app")
    if app is not None and any((data, field, model, assign, var)):
        raise UsageError("--data, --field, --model, --assign and --var are for a workflow, not --app")
    if expected is not None and not data:
        raise UsageError("--expected names a column of the file given with --data")
    o.load_env(env_file)
    names = (name.strip() for given in candidates for name in given.split(","))
    settings = StudySettings(
        list(dict.fromkeys(filter(None, names))), quality, budget, expected, field, score, judge
    )
    if not settings.candidates and workflow:
        definition = o.load(workflow, o.overrides(config, model, assign, var))
        raise suggestions.missing_candidates(definition, models_used(definition))
    with (
        replaying.reporting_a_stop(as_json),
        open_store(db if data else o.existing(db)) as store,
        tempfile.TemporaryDirectory() as scratch,
        output_to_stderr(),
    ):
        making = store, concurrency, replaying.RowProgress(quiet).tell, Lines(quiet=True).on_event
        self_contained, written = True, None
        if workflow is None:
            assert app is not None
            models, assigned = read_configuration(config or [])
            if not settings.candidates:
                used = store.read_sync(lambda tx: suggestions.models_of_app(tx, app, models))
                raise suggestions.missing_candidates(models, used)
            if out:
                configuration.refuse_bad_target(out, models, (*(config or ()), env_file, store.location))
            traced = TracedStudy(app, models, assigned, settings, RequestReplays(*making), limit)
            report = replaying.run_stoppably(traced.run(for_gateway=bool(out)))
            configuration.describe(report, models, traced.plan, config or ())
            if out and (traced.plan or not out.exists()):
                configuration.write_for_gateway(out, models, traced.plan, report)
                written = str(out)
        else:
            definition = o.load(workflow, o.overrides(config, model, assign, var))
            if out:
                configuration.refuse_bad_target(out, definition, (data, env_file, store.location))
            if data:
                rows = samples.from_file(data, definition, expected, limit, encoding, field)
            else:
                rows = store.read_sync(lambda tx: samples.from_history(tx, definition, limit))
            study = Study(definition, rows, settings, Replays(*making), Path(scratch))
            report = replaying.run_stoppably(study.run())
            configuration.describe(report, definition, study.plan, config or ())
            if out and (study.plan or not out.exists()):  # an empty plan never overwrites a file
                self_contained, written = configuration.write(out, definition, study.plan, report), str(out)
        report.id = store.write_sync(lambda tx: reports.save(tx, report.workflow, report.to_json()))
    if as_json:
        document = {"status": Status.COMPLETED, "error": None, **report.to_json(), "out": written}
        for name in ("rows_hash", "aliases", "configuration", "apply_with"):  # only for stored reports
            del document[name]
        say_json(document)
    else:
        shown.print_report(report)
    shown.advise(report, out, bool(written), self_contained, config or ())
