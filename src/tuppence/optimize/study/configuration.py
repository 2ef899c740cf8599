"""The configuration file that a study writes."""

import io
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml

from tuppence.engine.start import models_used
from tuppence.errors import TuppenceError, UsageError
from tuppence.evaluate.outputs import refuse_input, refuse_unwritable, replace_text
from tuppence.evaluate.replays import Variant
from tuppence.gate.routing import options_of
from tuppence.optimize.study.options import Plan, variant_of
from tuppence.optimize.study.report import Report
from tuppence.workflow import loading
from tuppence.workflow.checks.references import inner_models
from tuppence.workflow.code import Code
from tuppence.workflow.definition import Definition, LearnedRouter, ModelRef, ModelSpec, Overrides, Shape
from tuppence.workflow.frozen import as_data
from tuppence.workflow.loading import layers


class _Dumper(yaml.SafeDumper):  # type: ignore[misc]
    """Also quotes the texts that only YAML 1.2 takes for numbers, such as 1e3."""

    def choose_scalar_style(self) -> object:
        is_text = self.event.tag.endswith(":str")
        if is_text and not re.fullmatch(r"[A-Za-z][ -~]*", self.event.value):
            return '"'
        return super().choose_scalar_style()


def refuse_bad_target(out: Path, definition: Definition, others: Iterable[str | Path | None]) -> None:
    """Checks that `out` can be written and is not an input. Call it before anything is spent."""
    refuse_input("--out", out, definition, others)
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise UsageError(f"--out {out}: a configuration is written as YAML, so end its name in .yaml")
    refuse_unwritable("--out", out)


def write(out: Path, definition: Definition, plan: Plan, report: Report) -> bool:
    """Writes the file. Returns whether it gives the checked workflow without the study's other options."""
    assert definition.file
    checked = variant_of(definition, plan)
    data = _plain(_differences(checked.definition, plan))
    for step, option in plan.items():
        if isinstance(option.ref, LearnedRouter):
            # Its name has a hash of its content, so a router that is in use is never replaced by another.
            name = f"{out.stem}.router-{Path(option.ref.learned).name}"
            shutil.copyfile(option.ref.learned, out.with_name(name))
            data["assign"][step] = {"learned": name}
    _save(out, data, report)
    try:
        loaded = Variant(loading.load(definition.file, Overrides(configs=(str(out),))))
    except TuppenceError:
        return False
    return _what_counts(loaded) == _what_counts(checked)


def _what_counts(variant: Variant) -> object:
    """A version leaves out the models' prices and limits, the `budgets` and the webhooks."""
    workflow = variant.definition
    return variant.version, list(models_used(workflow)), workflow.every_budget, workflow.notify


def write_for_gateway(out: Path, models: Definition, plan: Plan, report: Report) -> None:
    """It defines no alias, since that could change what other steps' calls get."""
    _save(out, {"assign": {step: _in_full(models, option.ref) for step, option in plan.items()}}, report)


def describe(report: Report, definition: Definition, plan: Plan, configs: Iterable[Path]) -> None:
    """Adds what a reader of the stored report needs in order to understand it and to apply it."""
    names = [name for step in report.steps for name in (step.current, *(one.name for one in step.options))]
    words = set(re.findall(r"[\w.:/-]+", " ".join(names)))
    report.aliases = {name: spec.model for name, spec in definition.aliased_models().items() if name in words}
    moves = {step: option.ref for step, option in plan.items()}
    if moves and not any(isinstance(ref, LearnedRouter) for ref in moves.values()):
        report.configuration = yaml.dump(
            {"assign": _plain(moves)}, None, _Dumper, sort_keys=False, allow_unicode=True
        )
    files = [*map(os.path.abspath, configs), *(file for one in plan.values() for file in one.configs)]
    of_an_app = "serve" if report.workflow == "gateway" else "exec"
    report.apply_with = [of_an_app] if report.traced else ["run", definition.file or "WORKFLOW"]
    report.apply_with += [word for file in dict.fromkeys(files) for word in ("--config", file)]


def _in_full(definition: Definition, ref: ModelRef) -> object:
    target = definition.resolve(ref)
    if isinstance(target, LearnedRouter) or getattr(target, "key_file", None):  # these need their own files
        return _plain(ref)
    data = _plain(target)
    for (*above, key), inner in inner_models(target):
        reduce(getitem, above, data)[key] = _in_full(definition, inner)
    return data["model"] if data.keys() == {"model"} else data


def _save(out: Path, data: object, report: Report) -> None:
    text = io.StringIO()
    for line in (f"Written by `tuppence optimize` for {report.workflow}.", *report.summary):
        text.write(f"# {' '.join(''.join(c if c.isprintable() else ' ' for c in line).split())}\n")
    yaml.dump(data or {"assign": {}}, text, _Dumper, sort_keys=False, allow_unicode=True, width=4096)
    replace_text(out, text.getvalue())


def _differences(checked: Definition, plan: Plan) -> dict[str, object]:
    """Everything that the study's options changed in the workflow, and the models that the plan names."""
    assert checked.file
    try:
        alone = loading.load(checked.file)
    except TuppenceError:  # it names models that only its configuration defines
        alone = Definition(id=checked.id, steps=())
    pinned = {"default"} if os.environ.get("TUPPENCE_MODEL") else set()
    pinned.update(name for option in plan.values() for name in _names(checked, option.ref))
    data = {
        key: getattr(checked, key) for key in layers.BUDGETS if getattr(checked, key) != getattr(alone, key)
    }
    for section in layers.SECTIONS[:-1]:
        before = getattr(alone, section)
        data[section] = {
            name: entry
            for name, entry in getattr(checked, section).items()
            if (name not in before or before[name] != entry or (section == "models" and name in pinned))
            and not getattr(entry, "key_file", None)  # its key is in a server.yaml, and must stay there
        }
    usual = {place: step.model for place, step, _ in alone.walk()}
    data["assign"] = {
        place: step.model
        for place, step, _ in checked.walk()
        if step.model and step.model != usual.get(place)
    }
    return {key: value for key, value in data.items() if value not in ({}, None)}


def _names(definition: Definition, ref: ModelRef) -> Iterator[str]:
    if isinstance(ref, str):
        yield ref
    if not isinstance(target := definition.resolve(ref), ModelSpec):
        for option in options_of(definition, target):
            yield from _names(definition, option)


def _plain(value: object) -> Any:
    match value := as_data(value):
        case dict():
            return {key: _plain(member) for key, member in value.items()}
        case list():
            return [_plain(member) for member in value]
        case Shape():
            return value.model.ref if value.model else value.json
        case Code():
            return value.ref
    return float(value) if isinstance(value, Decimal) else value
