"""The `tuppence` command in a process of its own, as a user runs it."""

import json
import subprocess
import sys
import time

COMMAND = [sys.executable, "-m", "tuppence"]


def tuppence(*args, code=0, stdin="", **options):
    """Run a command, and check its exit code and that it printed no traceback."""
    done = subprocess.run(
        [*COMMAND, *map(str, args)], input=stdin, capture_output=True, encoding="utf-8", **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def tuppence_json(*args, **options):
    return json.loads(tuppence(*args, "--json", **options).stdout)


def spawn(*args, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, args)], encoding="utf-8", **pipes | options)


def until(condition, patience=120):
    """Wait for something that another process or thread will do, and return it."""
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return found
