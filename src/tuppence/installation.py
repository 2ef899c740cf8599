"""Commands that add to this copy of Tuppence, in the terms of the tool that installed it.

Tuppence is on no registry, so a command always names its source. The name alone could fetch another package.
"""

import json
import re
import shlex
import sys
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname


def extra_command(extra: str) -> str | None:
    """The command that installs an extra, or None if Tuppence runs from a folder and was never installed."""
    try:
        package = metadata.distribution("tuppence")
    except metadata.PackageNotFoundError:
        return None
    # Records that cannot be read leave the last way, which needs none.
    with suppress(OSError, ValueError, LookupError, TypeError):
        if words := _reinstall(package, extra):
            return shlex.join(words)
    marker = re.compile(rf"""extra == ["']{re.escape(extra)}["']""")
    needed = [line.partition(";")[0].strip() for line in package.requires or () if marker.search(line)]
    return shlex.join([*_installer(), *needed]) if needed else None


def upgrade_command(library: str) -> str:
    return shlex.join([*_installer(), "--upgrade", library])


def _installer() -> list[str]:
    """The words that install a library beside Tuppence, whichever environment is active."""
    home = Path(sys.prefix)
    if (home / "pipx_metadata.json").exists():
        return ["pipx", "runpip", home.name, "install"]
    with suppress(metadata.PackageNotFoundError):
        if (metadata.distribution("tuppence").read_text("INSTALLER") or "").strip() == "uv":
            return ["uv", "pip", "install", "--python", sys.executable]
    return [sys.executable, "-m", "pip", "install"]


def _reinstall(package: metadata.Distribution, extra: str) -> list[str] | None:
    """uv and pipx replace a tool's whole list of extras, so they are given the earlier ones too."""
    home, extras = Path(sys.prefix), [extra]
    if (receipt := home / "uv-receipt.toml").exists():
        tool, *others = tomllib.loads(receipt.read_text(encoding="utf-8"))["tool"]["requirements"]
        if others or tool["name"] != "tuppence":  # installing again would remove them
            return None
        command, extras = ["uv", "tool", "install"], [*tool.get("extras", ()), extra]
    elif (record := home / "pipx_metadata.json").exists():
        tool = json.loads(record.read_text(encoding="utf-8"))["main_package"]
        if tool["package"] != "tuppence" or tool.get("suffix"):
            return None
        earlier = re.search(r"\[([\w, -]+)\]\s*(?:@|$)", tool["package_or_url"])
        command = ["pipx", "install", "--force"]
        extras += earlier[1].replace(",", " ").split() if earlier else ()
    else:
        command = _installer()
    source = _source(package, extras)
    return [*command, *source] if source else None


def _source(package: metadata.Distribution, extras: Iterable[str]) -> list[str] | None:
    """Where it was installed from, as PEP 610 records it, unless that is unknown or gone."""
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if not (url := origin.get("url")):
        return None
    wanted = f"[{','.join(sorted(set(extras)))}]"
    path = Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None
    if path and not path.exists():
        return None
    if vcs := origin.get("vcs_info"):
        revision = vcs.get("requested_revision")
        url = url.replace("file:///", "file://localhost/")  # pip 23 refuses this form of URL without a host
        url = f"{vcs['vcs']}+{url}" + (f"@{revision}" if revision else "")
    elif path and "subdirectory" not in origin:
        editable = ["--editable"] if origin.get("dir_info", {}).get("editable") else []
        return [*editable, f"{path}{wanted}"]
    if "subdirectory" in origin:
        url += f"#subdirectory={origin['subdirectory']}"
    return [f"tuppence{wanted} @ {url}"]
