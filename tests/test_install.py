"""Tuppence works when it is installed away from the checkout."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv", "--quiet"]


def from_wheel(folder):
    subprocess.run(
        [*UV, "build", "--no-build-isolation", "--out-dir", folder, ROOT], check=True
    )  # by way of the sdist
    return next(folder.glob("*.whl"))


def from_git(folder):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_an_installed_copy_has_its_data_and_runs_an_example(tmp_path, source):
    installed = tmp_path / "site"
    flags = [
        "--python",
        sys.executable,
        "--target",
        installed,
        "--no-deps",
        "--no-build-isolation",
        "--no-cache",
    ]
    origin = source(tmp_path / "dist")
    subprocess.run([*UV, "pip", "install", *flags, origin], check=True)
    # -S keeps the checkout's own editable install out of sight, while its dependencies stay in it.
    libraries = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(installed), *libraries])}

    def tuppence(*args):
        return subprocess.check_output(
            [sys.executable, "-S", installed / "bin" / "tuppence", *args], cwd=tmp_path, env=env
        )

    data = {
        file.relative_to(ROOT / "src")
        for file in (ROOT / "src").rglob("*.*")
        if file.suffix in (".jinja", ".html", ".css", ".js", ".typed")
    }
    assert source is from_git or all((installed / file).exists() for file in data)
    # The advice on an extra names this copy's own source, which also shows that the checkout's is not in use.
    ask = "import tuppence.errors as e; print(e.__file__); print(e.needs_extra('It', 'mcp'))"
    said = subprocess.check_output([sys.executable, "-S", "-c", ask], cwd=tmp_path, env=env, text=True)
    file, advice = said.splitlines()
    assert Path(file).is_relative_to(installed)
    assert shlex.split(advice.partition("Install it with: ")[2]) == [
        *("uv", "pip", "install", "--python", sys.executable),
        f"tuppence[mcp] @ git+file://localhost{ROOT}" if source is from_git else f"{origin}[mcp]",
    ]
    tuppence("init", "research")
    result = json.loads(
        tuppence("run", "research", "Should a cafe open on Sundays?", "--model", "local:tiny", "--json")
    )
    assert set(result["output"]) == {"summary", "key_findings", "priorities"}
