"""Rules about the source as a whole. Each is also tried on a planted fault, to show that it can fail."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "src" / "tuppence"

SQL = re.compile(
    r"\b(SELECT |INSERT (OR \w+ )?INTO |UPDATE \S+ SET |DELETE FROM |(CREATE|ALTER|DROP) (TABLE|INDEX) "
    r"|WHERE |(ORDER|GROUP) BY |PRAGMA )"
)
UNNAMED_INSERT = re.compile(r"\bINSERT (?:OR \w+ )?INTO \S+\s+(?:VALUES|SELECT)\b.*")
RELEASED_INSERT = "INSERT INTO schema_version VALUES (0);"  # a released migration is never edited


@pytest.fixture(scope="module")
def modules():
    files = sorted(PACKAGE.rglob("*.py"))
    assert len(files) > 100
    return {file.relative_to(PACKAGE).as_posix(): ast.parse(file.read_bytes()) for file in files}


def strings(node):
    """Every string but the docstrings. An f-string has `{}` in place of each value."""
    match node:
        case ast.Expr(value=ast.Constant()):
            pass
        case ast.Constant(value=str(text)):
            yield text
        case ast.JoinedStr():
            yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
            for part in node.values:
                if isinstance(part, ast.FormattedValue):
                    yield from strings(part.value)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from strings(child)


def repeated_class_names(modules):
    files = defaultdict(list)
    for file, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                files[node.name].append(file)
    return [(name, found) for name, found in files.items() if len(found) > 1]


def sql_outside_the_store(modules):
    outside = {file: tree for file, tree in modules.items() if not file.startswith("store/")}
    return [(file, text) for file, tree in outside.items() for text in strings(tree) if SQL.search(text)]


def inserts_without_columns(modules):
    return [
        (file, insert)
        for file, tree in modules.items()
        for text in strings(tree)
        for insert in UNNAMED_INSERT.findall(text)
        if insert != RELEASED_INSERT
    ]


def circle(modules):
    """import-linter looks between siblings, so it misses a circle that passes through an `__init__.py`."""
    names = {file: f"tuppence/{file}".removesuffix(".py").removesuffix("/__init__") for file in modules}
    names = {file: name.replace("/", ".") for file, name in names.items()}
    known, imports = set(names.values()), defaultdict(set)
    for file, tree in modules.items():
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                inner = f"{node.module}.{alias.name}"
                imports[names[file]].add(inner if inner in known else node.module)
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return [error.args[1]]
    return []


def test_no_imports_go_in_a_circle(modules):
    assert circle(modules) == []


def test_a_planted_circle_through_a_package_is_found():
    package = {"engine/__init__.py": ast.parse("from tuppence.engine import new")}
    assert circle({**package, "engine/new.py": ast.parse("from tuppence.engine.old import Run")}) == []
    assert len(circle({**package, "engine/new.py": ast.parse("from tuppence.engine import Run")})) == 1


def test_no_class_name_is_defined_twice(modules):
    assert repeated_class_names(modules) == []


def test_all_sql_is_in_the_store(modules):
    assert sql_outside_the_store(modules) == []


def test_every_insert_names_its_columns(modules):
    assert inserts_without_columns(modules) == []


@pytest.mark.parametrize(
    ("rule", "sound", "faulty"),
    [
        (repeated_class_names, "class RunBody: ...", "def make():\n    class Run: ..."),
        (sql_outside_the_store, 'say("Select a run")', 'db.execute(f"SELECT {columns} FROM runs")'),
        (sql_outside_the_store, '"""The store adds WHERE to it."""', 'runs.select(db, "WHERE id = ?")'),
        (inserts_without_columns, 'sql = "INSERT INTO a (b) VALUES (?)"', 'sql = "INSERT INTO a VALUES (?)"'),
        (inserts_without_columns, 'f"INSERT INTO {a} ({b}) VALUES (?)"', 'f"INSERT INTO {a} " "VALUES (?)"'),
    ],
)
def test_a_planted_fault_is_found(rule, sound, faulty):
    store = {"store/runs.py": ast.parse('class Run:\n    query = "SELECT id FROM runs"')}
    assert rule({**store, "engine/new.py": ast.parse(sound)}) == []
    assert len(rule({**store, "engine/new.py": ast.parse(faulty)})) == 1


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("from tuppence import Workflow", ("tuppence.gate", "tuppence.engine.run", "tuppence.store.store")),
        (
            "from tuppence.cli import main; sys.argv[1:] = ['--help']; main()",
            ("tuppence.cli.options", "pydantic"),
        ),
        (
            "from tuppence import Workflow; Workflow('w').add_step('s', value=1).run_sync(db=':memory:')",
            ("tuppence.gate.student", "numpy", "PIL", "pypdfium2", "aiohttp", "psycopg"),
        ),
    ],
)
def test_start_up_loads_only_what_it_needs(program, unwanted):
    code = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {program}"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tuppence" in loaded
    assert not set(loaded) & set(unwanted)
