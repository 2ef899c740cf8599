import pytest

from tests.support.commands import tuppence, tuppence_json
from tuppence.cli.files import examples_folder
from tuppence.workflow import loading
from tuppence.workflow.shapes import problems

NAMES = sorted(file.parent.name for file in examples_folder().glob("*/workflow.yaml"))


@pytest.mark.parametrize("name", NAMES)
def test_an_example_is_listed_and_explained_and_its_copy_is_valid(name, tmp_path):
    assert f"({name}/)" in (examples_folder() / "README.md").read_text(encoding="utf-8")
    tuppence("init", name, cwd=tmp_path)
    assert (tmp_path / name / "README.md").is_file()
    assert tuppence_json("check", name, cwd=tmp_path) == {"valid": True, "faults": [], "warnings": []}


@pytest.mark.parametrize("name", NAMES)
def test_the_answers_shown_to_a_model_fit_its_schema(name):
    for agent in loading.load(examples_folder() / name).agents.values():
        for shown in (agent.output_schema and agent.examples) or ():
            assert not list(problems(agent.output_schema, shown.output, None))
