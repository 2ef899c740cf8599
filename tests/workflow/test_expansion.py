"""Aliases and included files that would multiply are refused before they are copied."""

import json

import pytest

from tuppence.errors import WorkflowError
from tuppence.workflow import documents
from tuppence.workflow.loading import load

STEP = "steps: [{id: a, value: x}]\n"


def tripled(times):
    lines = (f" a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(times))
    return "variables:\n a0: &a0 {}\n" + "".join(lines) + STEP


def including(*names, **keys):
    steps = [{"id": f"s{n}", "workflow": f"{name}.yaml"} for n, name in enumerate(names)]
    return json.dumps({"steps": steps, **keys})


def chain(files, copies):
    links = {n: including(*[n + 1] * copies) for n in range(files)}
    return {"workflow": including(0), **links, files: STEP}


MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: *a{n}, k{n}: *a{n}}}\n" for n in range(60))
LARGE_MODEL = {"default": {"model": "openai:gpt-4o", "extra_body": {"text": "x" * 10**6}}}
BOMBS = {
    "aliases": ({"workflow": tripled(60)}, "aliases add more than 1,000,000"),
    "merges": ({"workflow": MERGES}, "aliases add more than 1,000,000"),
    "aliases in several files": (
        {"workflow": including(*range(4)), **dict.fromkeys(range(4), tripled(11))},
        "aliases add more than 1,000,000 values to the workflow's files",
    ),
    "ten of each file": (chain(15, 10), "more than 100,000 steps"),
    "two of each file": (chain(18, 2), "more than once adds more than 1,000,000"),
    "a model that each inherits": (
        {"workflow": including(*[0] * 200, models=LARGE_MODEL), 0: STEP},
        "more than once adds more than 1,000,000",
    ),
    "files that all include each other": (
        {"workflow": including(0), **dict.fromkeys(range(9), including(*range(9)))},
        "includes itself",
    ),
}


def save(folder, files):
    for name, text in files.items():
        (folder / f"{name}.yaml").write_text(text)
    return folder


@pytest.mark.parametrize(("files", "words"), BOMBS.values(), ids=BOMBS)
def test_little_is_built_before_the_refusal(tmp_path, monkeypatch, files, words):
    made = []

    def counting(self):
        made.append(None)
        self.places = {}

    for kind in (documents.Map, documents.Seq):
        monkeypatch.setattr(kind, "__init__", counting)
    with pytest.raises(WorkflowError, match=words):
        load(save(tmp_path, files))
    assert 0 < len(made) < 3000


def test_each_alias_is_a_copy_that_the_loader_may_change(tmp_path):
    text = "steps:\n- {id: a, steps: &inner [{id: b, workflow: 0.yaml}]}\n- {id: c, steps: *inner}"
    places = {place for place, _, _ in load(save(tmp_path, {"workflow": text, 0: STEP})).walk()}
    assert places == {"a", "a/b", "a/b/a", "c", "c/b", "c/b/a"}
