"""Putting a request for approval to the person at the terminal."""

import contextlib
import sys

from tuppence.cli.display.report import pretty
from tuppence.cli.options import typed
from tuppence.cli.terminal import warn
from tuppence.engine.approvals.deciding import Review
from tuppence.engine.results import Approval
from tuppence.store.quality.feedback import local_user


def ask(request: Approval) -> Review | None:
    """None if they leave it for later."""
    with contextlib.suppress(ImportError):
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    warn(f"\n{request.step} asks for approval:\n\n{request.text.strip()}\n")
    choices = ["yes", "no", "later"]
    if request.schema is not None:
        warn(f"{pretty(request.value)}\n")
        choices.insert(1, "edit")
    question = f"Approve? {', '.join(f'[{word[0]}]{word[1:]}' for word in choices)}: "
    words = {spelling: word for word in choices for spelling in (word, word[0])}
    try:
        while not (said := words.get(_answer(question).lower())):
            pass
        if said == "later":
            return None
        review = Review(said != "no", by=local_user(), via="command")
        if said == "edit" and isinstance(request.value, dict | list):
            review = review._replace(fields=_corrections())
        elif said == "edit":
            review = review._replace(value=_answer("The right value: ") or None)
        return review._replace(comment=_answer("Comment (optional): "))
    except (EOFError, KeyboardInterrupt):
        warn("")
        return None


def _corrections() -> dict[str, str]:
    fields = {}
    while line := _answer("FIELD=VALUE, or Enter when done: "):
        name, equals, value = line.partition("=")
        if equals:
            fields[name.strip()] = value.strip()
        else:
            warn("That was left out, because it has no =")
    return fields


def _answer(question: str) -> str:
    print(question, end="", file=sys.stderr, flush=True)
    return typed(input()).strip()
