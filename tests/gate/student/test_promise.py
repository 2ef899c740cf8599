"""The bounds and the tally, on guesses whose chance of being wrong is known."""

import itertools
import math
import random

import numpy as np
import pytest

from tuppence.gate.student import bound, examples, numerics
from tuppence.gate.student.price import PriceEstimate
from tuppence.gate.student.tally import MAX_EXAMPLES, Guess, InputHistory, Outdated, Reason, StudentTally

YES, NO = {"$": "true"}, {"$": "false"}
_numbers = itertools.count()


def new_input():
    return InputHistory(f"{next(_numbers):08x}")


def play(calls, chance_of_a_mistake, seed=0, tally=None, teacher=True):
    """Yields, for each call, whether the student answered and whether wrongly."""
    draw, tally = random.Random(seed), tally or StudentTally()
    for _ in range(calls):
        guess = Guess(draw.choice([YES, NO]), 0.002 + 0.5 * draw.random() ** 2)
        wrong = draw.random() < chance_of_a_mistake(guess.doubt)
        check = tally.decide(guess, draw.random(), 0.95, new_input())
        if check and teacher:
            tally.teach((NO if guess.label == YES else YES) if wrong else guess.label, check, 0.95)
        yield not check, not check and wrong


def test_the_bound_holds_at_every_look_although_calls_are_chosen_by_their_results():
    broken, closest = 0, 0
    for seed in range(150):
        draw, answered, checked, caught, wrong, gap = random.Random(seed), 0, 0.1, 0, 0, math.inf
        for call in range(1000):
            doubt = draw.random() / 4
            mistake = draw.random() < 1.5 * doubt
            if caught <= 1.5 * checked and call > 20:  # it answers for as long as its checks have been lucky
                answered, wrong = answered + doubt, wrong + mistake
            if call % 3 == 0 or caught > 1.5 * checked:
                checked, caught = checked + doubt, caught + (draw.random() < 1.5 * doubt)
            if call % 20 == 0 and answered:
                gap = min(
                    gap, bound.most_wrong(bound.DoubtTotals(answered, checked, caught)) / (wrong or 0.1)
                )
        broken, closest = broken + (gap < 1), closest + (gap < 1.5)
    assert broken <= 7
    assert closest > 30  # and it is not idly wide


@pytest.mark.parametrize("chance", [0.02, 0.1, 0.6])
def test_an_audit_is_a_fair_bet(chance):
    unseen, caught = math.exp(bound.STAKE), math.exp(-bound.STAKE * bound.charge(chance))
    assert (1 - chance) * unseen + chance * caught == pytest.approx(1)


@pytest.mark.parametrize("factor", [0.5, 1, 2.5])
def test_the_promise_holds_and_is_used_whatever_the_scale_of_the_doubts(factor):
    for seed in range(3):
        answered, wrong = map(sum, zip(*play(3000, lambda doubt: factor * doubt, seed), strict=True))
        assert 60 < wrong <= 150
        assert answered > 900


def test_an_easy_step_is_taken_over_although_its_checks_find_no_mistake():
    assert bound.most_wrong(bound.DoubtTotals(answered=3, checked=1, caught=0)) < 45


def test_audits_alone_hold_a_student_whose_surest_guesses_are_its_worst():
    answered, wrong = map(sum, zip(*play(20_000, lambda doubt: 0.3 if doubt < 0.04 else 0), strict=True))
    assert answered and wrong <= 1000 + bound.MARGIN + 100 - 1000 / 25


def test_audits_never_stop_and_the_interval_has_the_truth():
    tally = StudentTally()
    wrong = sum(wrong for _, wrong in play(6000, lambda doubt: doubt, tally=tally))
    fewest, likely, most = tally.wrong()
    assert fewest < wrong < most <= 300 and fewest <= likely <= most
    sure, draw = Guess(YES, 1e-6), random.Random(0)
    checks = [tally.decide(sure, draw.random(), 0.95, new_input()) for _ in range(1000)]
    assert 10 <= sum(bool(check and check.reason == Reason.AUDIT) for check in checks) <= 40


def repeat(tally, times, guess, label):
    """One input again and again. Returns how often the student answered it."""
    draw, input, answered = random.Random(0), new_input(), 0
    for _ in range(times):
        if check := tally.decide(guess, draw.random(), 0.95, input):
            tally.teach(label, check, 0.95, again=bool(input.told))
            input = input._replace(told=label)
        answered += not check
    return answered


def test_checks_of_one_input_say_next_to_nothing_about_others():
    tally = StudentTally()
    assert repeat(tally, 3000, Guess(YES, 0.4), YES) > 2400
    assert sum(band.checked for band in tally.bands) == pytest.approx(0.4, abs=0.1)
    assert tally.repeats.checked < 6


def test_an_input_that_keeps_coming_is_not_answered_wrongly_twice():
    tally = StudentTally()
    list(play(2000, lambda doubt: doubt / 2, tally=tally))
    caught = sum(band.caught for band in tally.bands)
    assert repeat(tally, 100, Guess(YES, 0.001), NO) == 1
    assert sum(band.caught for band in tally.bands) == caught + 1 and not tally.outdated


def test_calls_with_one_input_that_are_under_way_together_make_one_check():
    tally, input = StudentTally(), new_input()
    checks = [tally.decide(Guess(YES, 0.1), 1, 0.95, input) for _ in range(8)]
    for at, check in enumerate(checks):
        tally.teach(NO, check, 0.95, again=at > 0)
    assert sum(band.caught for band in tally.bands) == 1


def test_examples_that_were_picked_for_being_hard_do_not_raise_the_doubts_of_sure_guesses():
    draw = np.random.default_rng(0)
    odds, hard = draw.uniform(-5, 0, 4000), draw.random(4000) < 0.8
    wrong = draw.random(4000) < 1 / (1 + np.exp(-odds - hard))
    curves = numerics.fit_doubts(np.column_stack([odds, np.full(4000, 5)]), wrong, hard)
    sure, unsure = numerics.doubts_by(curves, np.array([[-4, 5], [-1, 5]]))
    assert sure == pytest.approx(0.018, abs=0.008) and unsure == pytest.approx(0.5, abs=0.05)


def test_a_good_stretch_does_not_pay_for_a_bad_one():
    tally = StudentTally()
    list(play(10_000, lambda doubt: 0, tally=tally))
    assert tally.earned == pytest.approx(500) and tally.room() < 110


def test_it_stops_while_the_teacher_answers_no_audit():
    tally = StudentTally()
    list(play(2000, lambda doubt: doubt / 4, tally=tally))
    answered = [answered for answered, _ in play(4000, lambda doubt: 0, tally=tally, teacher=False)]
    assert any(answered[:100]) and not any(answered[-1000:])


def test_a_teacher_that_changes_its_mind_outdates_the_examples_before():
    tally = StudentTally()
    list(play(2000, lambda doubt: doubt, tally=tally))
    assert not tally.outdated
    before = tally.examples
    assert sum(wrong for _, wrong in play(100, lambda doubt: 1, 1, tally)) < 20
    assert tally.epoch and tally.study_due
    assert all(any(each.covers(before - 10, label) for each in tally.outdated) for label in (YES, NO))


def test_the_newest_examples_are_kept_and_a_few_of_a_rare_label():
    labels = {number: NO if number < 20 else YES for number in range(MAX_EXAMPLES + 500)}
    kept = examples.kept(labels, [])
    assert len(kept) == MAX_EXAMPLES and kept[:11] == [*range(10, 20), 510]
    assert examples.kept(labels, [Outdated(3400, ("$", "true"))]) == [*range(20), *range(3400, 3500)]


def test_a_saving_follows_the_length_of_the_input():
    price = PriceEstimate()
    assert price.of(10) is None
    for size in (100, 300, 200):
        price.add(size, 1000 + 5 * size)
    assert price.of(50) == 1250
