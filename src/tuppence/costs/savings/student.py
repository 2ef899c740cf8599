"""Which steps a student could take, found by trying one on their stored calls. No model is asked."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from tuppence.agents import structured
from tuppence.agents.loop import REASK
from tuppence.costs.savings.levers import Lever, LeverSaving
from tuppence.gate.student.tally import MAX_EXAMPLES
from tuppence.gate.student.workers import NoEncoder, begin_loading
from tuppence.store import past_calls, students
from tuppence.store.database.backend import Connection
from tuppence.store.past_calls import PastCall
from tuppence.store.sources import Source
from tuppence.workflow.labels import Label, Unlearnable, declared_values, label_of

AGREEMENT = 0.95
FEWEST_CALLS = 200  # on which a trial is worth making
MAX_TRIALS = 5
_MAX_LOOKED_AT = 50  # of the dearest steps
_GLANCE = 40  # calls that tell whether a step's answers have the right form
_READING_S = 60  # spent on one step's prompts, at most


class TrainingExample(NamedTuple):
    text: str
    label: Label
    cost: int


class TrialOutcome(NamedTuple):
    calls: int
    answered: int
    wrong: int
    share_of_cost: float


class StepCost(NamedTuple):
    calls: int = 0
    cost: float = 0
    left: float = 0  # after the other levers


def try_student(
    db: Connection, workflow: str, step: str, agreement: float = AGREEMENT
) -> TrialOutcome | None:
    """What a student would have done on a step's newest calls, from nothing. Raises NoEncoder.

    None if the step's answers do not come from a fixed set, or too few of its calls are stored.
    """
    lessons, declared = _lessons(db, workflow, step, MAX_EXAMPLES)
    if len(lessons) < FEWEST_CALLS:
        return None
    learner = begin_loading(None)[1].result()
    from tuppence.gate.student.numerics import one_thread
    from tuppence.gate.student.trial import HistoryTrial

    templates, deadline = learner.templates_in(each.text for each in lessons), time.monotonic() + _READING_S
    in_time = (each for each in lessons if time.monotonic() < deadline)
    read = [(reading.features, each) for each in in_time if (reading := learner.read(each.text, templates))]
    inputs, lessons = [features for features, _ in read[::-1]], [each for _, each in read[::-1]]
    with one_thread():
        trial = HistoryTrial(learner.meaning_of, declared, agreement)
        answers = trial.answers(inputs, [each.label for each in lessons])
        taken = [(answer, each) for answer, each in zip(answers, lessons, strict=True) if answer]
    share = sum(each.cost for _, each in taken) / (sum(each.cost for each in lessons) or 1)
    return TrialOutcome(len(lessons), len(taken), sum(answer != each.label for answer, each in taken), share)


def student_amounts(
    db: Connection, costs: Mapping[tuple[str, str, str], StepCost], source_of: Callable[[str], Source]
) -> tuple[list[LeverSaving], list[str]]:
    """`costs` is by workflow, step and model. The notes name the other steps that a student could take."""
    amounts, notes, trials = list[LeverSaving](), list[str](), 0
    for place in _learnable(db, costs):
        (workflow, step, model), (calls, cost, left) = place, costs[place]
        could = f"A student could take {step} in {workflow}"
        try:
            tried = try_student(db, workflow, step) if trials < MAX_TRIALS else None
        except NoEncoder as error:
            notes.append(f"{could}, but none was tried. {str(error)[0].upper()}{str(error)[1:]}.")
            continue
        if not tried:
            few = f"it takes {FEWEST_CALLS} different stored calls to try one"
            notes.append(f"{could}, but {few if trials < MAX_TRIALS else 'only dearer steps were tried'}.")
            continue
        trials, share = trials + 1, tried.share_of_cost
        if not tried.answered:
            notes.append(f"{could}, but one that was tried on {tried.calls:,} of its calls answered none.")
            continue
        outcome = (
            f"tried on {tried.calls:,} calls, it answered {tried.answered / tried.calls:.0%}, "
            f"and {1 - tried.wrong / tried.calls:.1%} of all answers were the same"
        )
        figures = round(calls * tried.answered / tried.calls), left * share, cost * share
        amounts.append(
            LeverSaving(Lever.STUDENT, *place, *figures, *_setting(model, source_of(workflow)), outcome)
        )
    return amounts, notes


def worth_trying(
    db: Connection, costs: Mapping[tuple[str, str, str], StepCost], source_of: Callable[[str], Source]
) -> list[LeverSaving]:
    """The steps that `student_amounts` would try, each with what it cost. It loads no encoder."""
    busy = {place: cost for place, cost in costs.items() if cost.calls >= FEWEST_CALLS}
    return [
        LeverSaving(Lever.STUDENT, *place, *busy[place][:2], 0, *_setting(place[2], source_of(place[0])))
        for place in islice(_learnable(db, busy), MAX_TRIALS)
    ]


def _learnable(
    db: Connection, costs: Mapping[tuple[str, str, str], StepCost]
) -> Iterator[tuple[str, str, str]]:
    """The dearest steps whose answers come from a fixed set, and that have no student."""
    done = {(row.workflow, row.step) for row in students.every(db)}
    for place in sorted(costs, key=lambda place: -costs[place].cost)[:_MAX_LOOKED_AT]:
        if place[:2] not in done and _lessons(db, *place[:2], _GLANCE)[0]:
            done.add(place[:2])
            yield place


def _setting(model: str, source: Source) -> tuple[str, str]:
    if source == "workflow":
        return f"model: {{teacher: {model}}}", "on the step"
    once = ", once the app calls through it" if source == "traced" else ""
    router = f"routers: {{{model.partition(':')[2]}: {{teacher: {model}}}}}"
    return router, f"in the gateway's configuration{once}"


def _lessons(
    db: Connection, workflow: str, step: str, limit: int
) -> tuple[list[TrainingExample], dict[str, list[str]]]:
    """The newest first, of those with the newest call's schema and model. Repeats are left to the cache."""
    in_runs = list(past_calls.in_runs(db, workflow, step, limit))
    calls = in_runs or list(past_calls.in_traces(db, workflow, step, limit))
    if not calls:
        return [], {}
    schema, model = calls[0].schema, calls[0].model
    try:
        declared = declared_values(schema if isinstance(schema, dict) else None)
    except Unlearnable:
        return [], {}
    alike = [call for call in calls if (call.schema, call.model) == (schema, model) and call.messages]
    lessons: dict[str, TrainingExample] = {}
    for call in alike:
        text = "\n\n".join(message["content"] for message in call.messages)
        if not call.messages[-1]["content"].startswith(REASK):
            lessons.setdefault(
                text, TrainingExample(text, _label(call), 1 if call.cost is None else call.cost)
            )
    counts = Counter(frozenset(each.label.items()) for each in lessons.values() if each.label)
    repeated = sum(count for count in counts.values() if count > 1)
    from_a_set = declared or (len(counts) > 1 and repeated >= max(4, len(lessons) / 4))
    return [*lessons.values()] if from_a_set else [], declared


def _label(call: PastCall) -> Label:
    with contextlib.suppress(ValueError):
        return label_of(call.answer if call.schema is None else structured.parse(call.answer))
    return label_of(call.answer)  # a label needs no quotation marks
