"""The tutorial is followed word for word, on the embedded model, and prints what the page says."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.test_docs import BLOCK, ROOT

FIGURE = re.compile(r"\d+(?:\.\d+)?")


def shapes(text):
    """Its lines, without the figures and the alignment that differ from one machine to another."""
    return {" ".join(FIGURE.sub("0", line).split()) for line in text.splitlines()}


def follow(page, folder):
    """Yields what each block of commands printed."""
    env = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    printed = ""
    for found in BLOCK.finditer(page):
        skipped, language, block = found.groups()
        if name := re.search(r"(?i)save (?:it|this) as\s`(\S+)`:\s*\Z", page[: found.start()]):
            (folder / name[1]).write_text(block, encoding="utf-8")
        elif language == "text":
            assert shapes(block) - {""} <= shapes(printed), printed
        elif not skipped:
            assert language == "sh", block
            done = subprocess.run(
                ["bash", "-ec", f"exec 2>&1\n{block}"], cwd=folder, env=env, stdout=subprocess.PIPE, text=True
            )
            exits = re.search(r"exit code (\d)\W*\Z", page[: found.start()])
            assert done.returncode == (int(exits[1]) if exits else 0), done.stdout
            for path in re.findall(r"^cd (\S+)", block, re.MULTILINE):
                folder /= path
            env |= dict(re.findall(r"^export (\w+)=(\S+)", block, re.MULTILINE))
            yield (printed := done.stdout)


def test_the_tutorial_caps_an_app_halves_its_bill_and_runs_a_workflow(tmp_path):
    (clone := tmp_path / "clone").mkdir()
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    printed = "".join(follow(page, clone))

    bills = re.findall(r"app\.py spent \$([\d.]+).* on (\d) calls", printed)
    (whole, calls), (capped, fewer), (cached, sent) = ((float(usd), int(count)) for usd, count in bills)
    assert (calls, sent) == (6, 3) and fewer < calls
    assert max(capped, cached) <= 0.002 < whole
    assert 0.45 < cached / whole < 0.55
    assert "Run first of bakery: completed" in printed
    assert re.search(r"^bakery +4 ", printed, re.MULTILINE)  # the resumed run asked nothing twice
