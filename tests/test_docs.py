"""The docs' examples run, their links lead somewhere, and the command reference is the commands' own help."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

from tuppence.cli.app import app
from tuppence.testing import ScriptedModel
from tuppence.workflow.loading import load
from tuppence.workflow.loading.configuration import read_gateway

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
REFERENCE = ROOT / "docs" / "reference" / "commands.md"
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# On these pages every command is run, except `serve`, which never ends. All pages have their flags checked.
WALKTHROUGHS = ("running.md", "approvals.md", "conversations.md", "budgets.md", "feedback.md", "keys.md")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def fitting(schema):
    """A small value that fits a schema."""
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "array":
        return [fitting(schema.get("items", {}))] * schema.get("minItems", 1)
    if schema.get("type") == "object":
        return {name: fitting(field) for name, field in schema.get("properties", {}).items()}
    return {"boolean": True, "integer": 1, "number": 1}.get(
        schema.get("type"), "text".ljust(schema.get("minLength", 0), "t")
    )


def commands_in(block):
    for line in block.replace("\\\n", " ").splitlines():
        if found := re.match(r"(?:\$ )?(?:\w+=\S+ )*tuppence ([^|>&]*)", line):
            exits = re.search(r"# exits (\d)", line)
            yield shlex.split(found[1], comments=True), int(exits[1]) if exits else 0


def check_flags(words):
    command = typer.main.get_command(app)
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    known = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    words = words[: words.index("--")] if "--" in words else words  # the rest is another program's
    assert {word.partition("=")[0] for word in words if word.startswith("--")} <= {*known, "--help"}


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := type(sys)("page"))
    with ScriptedModel(
        lambda request: fitting(request.output_schema) if request.output_schema else "An answer."
    ):
        for skipped, language, block in BLOCK.findall(page.read_text(encoding="utf-8")):
            if skipped:
                continue
            if language == "python":
                exec(compile(block, str(page), "exec"), vars(module))
            elif language == "yaml" and re.search(r"^steps:", block, re.MULTILINE):
                Path("workflow.yaml").write_text(block, encoding="utf-8")
                load("workflow.yaml", import_code=False)
            elif language == "yaml" and re.search(r"^gateway:", block, re.MULTILINE):
                Path("gateway.yaml").write_text(block, encoding="utf-8")
                read_gateway([Path("gateway.yaml")], served=False)
            elif language in ("console", "sh", "bash"):
                for words, code in commands_in(block):
                    check_flags(words)
                    if page.name in WALKTHROUGHS and words[0] != "serve":
                        done = CliRunner().invoke(app, words, catch_exceptions=False)
                        assert done.exit_code == code, done.output


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", BLOCK.sub("", page.read_text(encoding="utf-8"))
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_index_lists_every_page():
    index = (ROOT / "docs" / "README.md").read_text(encoding="utf-8")
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert {page for page in pages if f"]({page})" not in index} == {"README.md"}


def test_the_tour_of_the_code_names_what_is_there():
    tour = (ROOT / "docs" / "contributing" / "one-call.md").read_text(encoding="utf-8")
    stops = re.findall(r"^\| `(\S+\.py)`: `(\w+)`", tour, re.MULTILINE)
    assert stops
    for file, name in stops:
        source = (ROOT / "src" / "tuppence" / file).read_text(encoding="utf-8")
        assert re.search(rf"(?:^|class |def ){name}\b", source, re.MULTILINE), (file, name)


def command_reference():
    def sections(group, words):
        for name, command in group.commands.items():
            if hasattr(command, "commands"):
                yield from sections(command, [*words, name])
            else:
                shown = CliRunner().invoke(
                    app, [*words, name, "--help"], prog_name="tuppence", terminal_width=110
                )
                text = re.sub(r"\n +(-h, --help|--help, -h) .*", "", shown.output).strip()
                yield f"## {' '.join([*words, name])}\n\n```text\n{text}\n```\n"

    intro = "# Commands\n\nEach command's own `--help`. [Running](../running.md) has the exit codes.\n"
    return "\n".join([intro, *sections(typer.main.get_command(app), [])])


def test_the_command_reference_is_current():
    assert REFERENCE.read_text(encoding="utf-8") == command_reference(), "run: python -m tests.test_docs"


if __name__ == "__main__":
    REFERENCE.write_text(command_reference(), encoding="utf-8")
