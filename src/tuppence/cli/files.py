"""Commands on workflow files. None of them calls a model."""

import re
import shlex
import shutil
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from tuppence.cli import options as o
from tuppence.cli.terminal import counted, say, say_json, warn
from tuppence.errors import UsageError, WorkflowError


def examples_folder() -> Path:
    """A wheel carries the examples inside the package; a checkout has them beside `src`."""
    package = Path(__file__).parents[1]
    return package / "examples" if (package / "examples").is_dir() else package.parents[1] / "examples"


def init(
    example: Annotated[
        str | None, Argument(metavar="EXAMPLE", help="Leave it out to list the examples.")
    ] = None,
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="Default: a folder of the example's name.")
    ] = None,
) -> None:
    """Copy an example into a folder of your own."""
    names = sorted(file.parent.name for file in examples_folder().glob("*/workflow.yaml"))
    if example is None:
        say("\n".join(names))
        return
    if example not in names:
        raise UsageError(f"there is no example {example}. The examples are: {', '.join(names)}")
    source, folder = examples_folder() / example, folder or Path(example)
    files = [
        file.relative_to(source) for file in source.rglob("*") if file.is_file() and file.suffix != ".pyc"
    ]
    if taken := [file for file in files if (folder / file).exists()]:
        raise UsageError(f"{folder / taken[0]} exists, so nothing was copied. Name another folder")
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / file, folder / file)
    say(f"Copied {example} to {folder}: {', '.join(sorted(map(str, files)))}")
    guide = (source / "README.md").read_text(encoding="utf-8")
    if first := re.search(rf"^(tuppence run) {example}( [^#\n]*)", guide, re.MULTILINE):
        say(f"Try: {first[1]} {shlex.quote(str(folder))}{first[2]}".rstrip())


def check(
    workflow: o.WorkflowFile,
    config: o.Configs = None,
    model: o.Models = None,
    assign: o.Assign = None,
    var: o.Vars = None,
    as_json: o.AsJson = False,
) -> None:
    """Report everything that is wrong with a workflow, or with a gateway's configuration."""
    from dataclasses import asdict

    from tuppence.engine.model_warnings import review, review_configuration
    from tuppence.workflow.loading.configuration import is_configuration, read_gateway

    try:
        if is_configuration(workflow):
            configuration = read_gateway([workflow, *(config or ())], served=False)
            warnings, name = review_configuration(configuration), str(workflow)
            summary = counted(len(configuration.every_budget), "budget")
            if configuration.gateway and configuration.gateway.models:
                summary += f", and a gateway to {', '.join(configuration.gateway.models)}"
            elif configuration.gateway:
                warnings.append("`gateway` lists no `models`, which will do for `exec` but not for `serve`")
        else:
            definition = o.load(workflow, o.overrides(config, model, assign, var))
            warnings, name = review(definition), definition.id
            summary = counted(sum(1 for _ in definition.walk()), "step")
    except WorkflowError as error:
        if not as_json:
            raise
        say_json({"valid": False, "faults": [asdict(fault) for fault in error.faults], "warnings": []})
        raise Exit(2) from None
    if as_json:
        say_json({"valid": True, "faults": [], "warnings": warnings})
        return
    for warning in warnings:
        warn(f"warning: {warning}")
    say(f"{name} is valid: {summary}")


def graph(
    workflow: o.WorkflowFile,
    format: Annotated[
        Literal["mermaid", "svg"] | None, Option(help="Default: by the name of --out, or mermaid.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write to a file.")] = None,
    config: o.Configs = None,
    model: o.Models = None,
    assign: o.Assign = None,
    var: o.Vars = None,
) -> None:
    """Draw a workflow as Mermaid or SVG."""
    from tuppence.workflow import diagrams

    if out and out.suffix.lower() in (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf"):
        raise UsageError(f"cannot draw a {out.suffix} file. Name a .svg file, or a .mmd file for Mermaid")
    definition = o.load(workflow, o.overrides(config, model, assign, var), import_code=False)
    as_svg = format == "svg" if format else out is not None and out.suffix.lower() == ".svg"
    picture = diagrams.svg(definition) if as_svg else diagrams.mermaid(definition)
    if not out:
        say(picture.rstrip())
    elif out.exists() and out.samefile(definition.file or ""):
        raise UsageError(f"{out} is the workflow itself. Give --out another file")
    else:
        out.write_text(picture.rstrip() + "\n", encoding="utf-8")


def schema() -> None:
    """Print the JSON Schema of workflow files, for an editor."""
    from tuppence.workflow.schema import json_schema

    say_json(json_schema())
