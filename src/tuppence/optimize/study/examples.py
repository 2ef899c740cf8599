"""Worked examples for a cheaper model, picked from the current model's answers."""

from collections import defaultdict
from itertools import zip_longest
from typing import NamedTuple

from tuppence.optimize.study.trials import RowSet
from tuppence.workflow.model_refs import Example
from tuppence.workflow.values import to_text

MAX_EXAMPLES = 16
MAX_TEXT = 8000  # characters in all of them
_OF_EACH_ANSWER = 2
_OF_FREE_TEXT = 4
_FEWEST_ROWS = 15
_ROWS_FOR_EACH = 3  # so that most rows are left to judge the examples


class ChosenExamples(NamedTuple):
    examples: tuple[Example, ...]
    others: RowSet  # the rows that ask none of the examples' questions


def picked(place: str, rows: RowSet) -> ChosenExamples | None:
    """From the rows that scored best. The answers take turns, so that a rare one is shown too."""
    best = max(trial.score or 0 for trial in rows.base)
    by_answer = defaultdict[str, list[Example]](list)
    seen = set[str]()
    for trial in rows.base:
        for said in trial.replay.answers_at(place)[:1] if trial.score == best else ():
            output = to_text(said.output)
            is_short = said.prompt and len(said.prompt + output) <= MAX_TEXT // _OF_FREE_TEXT
            if said.prompt and is_short and said.prompt not in seen and output.strip():
                seen.add(said.prompt)
                by_answer[output].append(Example(input=said.prompt, output=said.output))
    commonest = sorted(by_answer.values(), key=len, reverse=True)
    in_turn = [each for turn in zip_longest(*(some[:_OF_EACH_ANSWER] for some in commonest)) for each in turn]
    most = MAX_EXAMPLES if len(by_answer) < len(seen) else _OF_FREE_TEXT
    examples = [each for each in in_turn if each][: min(most, len(rows.base) // _ROWS_FOR_EACH)]
    while sum(len(to_text(each.input) + to_text(each.output)) for each in examples) > MAX_TEXT:
        examples.pop()
    shown = {to_text(each.input) for each in examples}
    others = rows.where(lambda base: all(said.prompt not in shown for said in base.replay.answers_at(place)))
    if len(rows.base) < _FEWEST_ROWS or len(examples) < 2 or 2 * len(others.base) < len(rows.base):
        return None
    return ChosenExamples(tuple(examples), others)
