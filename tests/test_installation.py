"""The advice on a missing extra follows the records that pip, uv and pipx leave."""

import json
import shlex
import sys
from importlib import metadata

import pytest

from tuppence.errors import needs_extra
from tuppence.installation import upgrade_command

GIT = {"url": "https://example.com/tuppence.git", "vcs_info": {"vcs": "git", "commit_id": "0" * 40}}
TAGGED = {**GIT, "vcs_info": {**GIT["vcs_info"], "requested_revision": "v1"}, "subdirectory": "lib"}
FOLDER = {"url": "HERE/my%20clone", "dir_info": {}}
EDITABLE = {**FOLDER, "dir_info": {"editable": True}}
WHEEL = {"url": "HERE/tuppence.whl", "archive_info": {}}
UV_TOOL = {"uv-receipt.toml": '[tool]\nrequirements = [{ name = "tuppence", extras = ["local"] }]'}
UV_TOOL_WITH = {"uv-receipt.toml": '[tool]\nrequirements = [{ name = "tuppence" }, { name = "pandas" }]'}
PIP, UV_PIP = "/env/python -m pip install", "uv pip install --python /env/python"


def pipx(source):
    tool = {"package": "tuppence", "package_or_url": source, "suffix": ""}
    return {"pipx_metadata.json": json.dumps({"main_package": tool})}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    def install(installer, origin, records):
        (info := tmp_path / "tuppence" / "tuppence-1.dist-info").mkdir(parents=True)
        (tmp_path / "my clone").mkdir()
        (tmp_path / "tuppence.whl").touch()
        requires = ["rich", "mcp<3,>=2.4; extra == 'mcp'", "gguf; extra == 'local'"]
        (info / "METADATA").write_text("".join(f"Requires-Dist: {line}\n" for line in requires))
        (info / "INSTALLER").write_text(f"{installer}\n")
        if origin:
            (info / "direct_url.json").write_text(json.dumps(origin).replace("HERE", tmp_path.as_uri()))
        for name, text in records.items():
            (info.parent / name).write_text(text)
        monkeypatch.syspath_prepend(info.parent)
        monkeypatch.setattr(sys, "prefix", str(info.parent))
        monkeypatch.setattr(sys, "executable", "/env/python")

    return install


@pytest.mark.parametrize(
    ("installer", "origin", "records", "command"),
    [
        ("pip", FOLDER, {}, f"{PIP} 'HERE/my clone[mcp]'"),
        ("pip", EDITABLE, {}, f"{PIP} --editable 'HERE/my clone[mcp]'"),
        ("pip", WHEEL, {}, f"{PIP} 'HERE/tuppence.whl[mcp]'"),
        ("pip", GIT, {}, f"{PIP} 'tuppence[mcp] @ git+{GIT['url']}'"),
        ("pip", TAGGED, {}, f"{PIP} 'tuppence[mcp] @ git+{GIT['url']}@v1#subdirectory=lib'"),
        ("uv", WHEEL, {}, f"{UV_PIP} 'HERE/tuppence.whl[mcp]'"),
        ("uv", GIT, UV_TOOL, f"uv tool install 'tuppence[local,mcp] @ git+{GIT['url']}'"),
        ("uv", EDITABLE, UV_TOOL, "uv tool install --editable 'HERE/my clone[local,mcp]'"),
        ("pip", FOLDER, pipx("/my clone[local]"), "pipx install --force 'HERE/my clone[local,mcp]'"),
        (
            "pip",
            GIT,
            pipx(f"tuppence[azure, local]@ git+{GIT['url']}"),
            f"pipx install --force 'tuppence[azure,local,mcp] @ git+{GIT['url']}'",
        ),
        # Where it cannot safely be installed again, the extra's own libraries are named.
        ("pip", None, {}, f"{PIP} 'mcp<3,>=2.4'"),
        ("pip", {**WHEEL, "url": "HERE/deleted.whl"}, {}, f"{PIP} 'mcp<3,>=2.4'"),
        ("uv", GIT, UV_TOOL_WITH, f"{UV_PIP} 'mcp<3,>=2.4'"),
        ("uv", GIT, {"uv-receipt.toml": "not = [toml"}, f"{UV_PIP} 'mcp<3,>=2.4'"),
        ("pip", None, pipx("tuppence"), "pipx runpip tuppence install 'mcp<3,>=2.4'"),
    ],
)
def test_the_command_fits_the_installation(installed, tmp_path, installer, origin, records, command):
    installed(installer, origin, records)
    cause, _, advised = needs_extra("A server", "mcp").partition(" Install it with: ")
    assert cause == "A server needs the `mcp` extra."
    assert shlex.split(advised) == shlex.split(command.replace("HERE", str(tmp_path)))


def test_a_library_is_upgraded_where_tuppence_is(installed):
    installed("uv", GIT, UV_TOOL)
    assert upgrade_command("genai-prices") == f"{UV_PIP} --upgrade genai-prices"


def test_a_copy_that_was_never_installed_is_sent_to_its_clone(monkeypatch):
    monkeypatch.setattr(metadata.Distribution, "discover", lambda **_: iter(()))
    assert needs_extra("A server", "mcp").endswith('In your clone of Tuppence, run: pip install ".[mcp]"')
