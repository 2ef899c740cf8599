"""Reads configuration files on their own, for the commands and the tracer that have no workflow."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from tuppence.errors import Fault
from tuppence.workflow import documents, reading
from tuppence.workflow.checks.references import References
from tuppence.workflow.definition import Definition
from tuppence.workflow.documents import Map
from tuppence.workflow.findings import Finding
from tuppence.workflow.gateway import Configuration, gateway_findings
from tuppence.workflow.loading import goagent, layers
from tuppence.workflow.loading.validation import validate
from tuppence.workflow.model_refs import Prices

_FOR_WORKFLOWS = ("agents", "tools", "variables")


def read_configuration(files: Sequence[Path]) -> tuple[Definition, dict[str, str]]:
    """A placeholder workflow with the files' models, prices and budgets, and their `assign`."""
    data, faults = _laid_over(files)
    moves, assigned = dict[str, str](), data.section("assign")
    for step, model in assigned.items():
        moves[step] = model if isinstance(model, str) else f"assign-{len(moves)}"
        if not isinstance(model, str):
            data.section("models").put(moves[step], model, assigned.places.get(step) or (None, None))
    for key in (*_FOR_WORKFLOWS, "assign", "gateway"):
        data.pop(key, None)
    return validate(data, faults, lambda found: References(found, False).check(()), Definition), moves


def has_gateway(files: Sequence[Path]) -> bool:
    return "gateway" in _laid_over(files)[0]


def has_moves(files: Sequence[Path]) -> bool:
    return bool(_laid_over(files)[0].get("assign"))


def is_configuration(file: Path) -> bool:
    """Whether a file is meant for `--config`, and can be checked with no workflow."""
    data = reading.read(file, []) if file.is_file() else Map()
    return "steps" not in data and (
        "gateway" in data or (bool(data.keys() & {"budgets", "notify"}) and "id" not in data)
    )


def read_gateway(
    files: Sequence[Path], served: bool = True, beside: Iterable[Definition] = ()
) -> Configuration:
    """An entry of `assign` that names a step of a workflow `beside` the gateway is that workflow's."""
    data, faults = _laid_over(files)
    if assigned := data.section("assign"):
        for place, step, _ in chain.from_iterable(workflow.walk() for workflow in beside):
            assigned.pop(place, None)
            assigned.pop(step.id, None)
    for key in _FOR_WORKFLOWS:
        data.pop(key, None)
    return validate(data, faults, partial(_findings, served=served), Configuration)


def read_prices(files: Sequence[str | os.PathLike[str]]) -> Prices:
    """Only `prices` is checked, since the other keys may refer to a workflow's."""
    data, faults = _laid_over([Path(layers.absolute(file)) for file in files])
    for key in data.keys() - {"id", "steps", "prices"}:
        del data[key]
    return validate(data, faults, lambda _: (), Definition).prices


def _findings(configuration: Configuration, served: bool) -> Iterator[Finding]:
    references = References(configuration, False)
    return chain(references.check(()), gateway_findings(configuration, references, served))


def _laid_over(files: Sequence[Path]) -> tuple[Map, list[Fault]]:
    data = documents.copied({"id": "configuration", "steps": [{"id": "none", "value": ""}]})
    faults: list[Fault] = []
    for file in files:
        config = reading.read(file, faults)
        if goagent.is_server(config):
            config = goagent.ServerConfig(config, file, faults).configuration()
        layers.anchor_models(config, file.absolute().parent)
        layers.lay_over(data, config, faults, file)
        if "gateway" in config:
            data.put("gateway", config["gateway"] or Map(), config.places.get("gateway") or (None, None))
    return data, faults
