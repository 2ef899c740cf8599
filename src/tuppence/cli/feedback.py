"""The `feedback` command."""

import textwrap
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tuppence.cli import options as o
from tuppence.cli.terminal import local_time, say, say_json, warn

if TYPE_CHECKING:
    from tuppence.store.quality.feedback import Feedback


def feedback(
    id: Annotated[
        str, Argument(metavar="ID", help="A run's id, or a call's from x-tuppence-call or span.call_id.")
    ],
    score: Annotated[float | None, Option(metavar="0..1", help="From 0 (wrong) to 1 (right).")] = None,
    output: Annotated[str | None, Option(metavar="TEXT", help="The output as it should have been.")] = None,
    output_json: Annotated[str | None, Option(metavar="JSON", help="The same, as JSON.")] = None,
    output_file: Annotated[
        str | None, Option(metavar="FILE", help="Read it from a UTF-8 file; - is stdin.")
    ] = None,
    comment: Annotated[str | None, Option(metavar="TEXT", help="What was right or wrong.")] = None,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Score, correct or comment on a run or an app's call. With only an id, list its feedback."""
    from tuppence.store.quality import feedback as stored
    from tuppence.store.store import open_store

    id, sources = o.typed(id), (output, output_json, output_file)
    corrected = None if sources == (None,) * 3 else o.text_or_json("output", "with --output", *sources)
    with open_store(o.existing(db)) as store:
        if any(part is not None for part in (score, comment, *sources)):
            given = stored.checked(score, corrected, o.typed(comment or ""), stored.local_user(), "command")
            given = stored.give_sync(store, id, given)
            say_json(given.to_json()) if as_json else print_feedback([given])
            return
        found = store.read_sync(lambda tx: stored.of(tx, stored.find(tx, id)))
    if as_json:
        say_json([piece.to_json() for piece in found])
    elif found:
        print_feedback(found)
    else:
        warn("It has no feedback. Give some with --score, --output or --comment.")


def print_feedback(found: "list[Feedback]") -> None:
    from tuppence.cli.display.report import pretty

    for number, piece in enumerate(found):
        when = local_time(piece.at)
        say("\n" * bool(number) + f"Feedback{f' from {piece.by}' if piece.by else ''}, {when}")
        corrected = f"corrected output of {piece.step}" if piece.step else "corrected output"
        parts = {
            "score": None if piece.score is None else f"{piece.score:g}",
            corrected: None if piece.output is None else pretty(piece.output),
            "comment": piece.comment or None,
        }
        for name, text in parts.items():
            if text is not None:
                say(f"  {name}: {textwrap.indent(text, '    ').lstrip()}")
