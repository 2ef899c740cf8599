import random

import pytest

from tuppence.evaluate.intervals import Interval
from tuppence.evaluate.replays import Replay, StepAnswer
from tuppence.optimize.study.check_order import check_order, is_hopeless
from tuppence.optimize.study.confidence import levels, probability
from tuppence.optimize.study.measures import Trial, best_bound, checked, figures, saving_range
from tuppence.optimize.study.report import Figures, Range


def option(name, saving, quality):
    return Figures(
        name=name, cost_usd=1 - saving, saving=saving, quality=Interval(quality, quality - 0.02, 1.1)
    )


def names(choices):
    return [{step: chosen.name for step, chosen in choice.items()} for choice in choices]


def test_the_safest_move_comes_first_and_losses_add_up():
    options = {
        "a": [option("bold", 0.4, 0.97), option("safe", 0.2, 1), option("bad", 0.5, 0.9)],
        "b": [option("bold", 0.3, 0.965), option("lucky", 0.001, 1.2)],
    }
    assert names(check_order(options, 0.95, 0.98)) == [{"a": "safe"}, {"a": "bold"}]


def test_the_luckiest_of_many_models_that_all_miss_the_target_is_seldom_accepted():
    draw, base = random.Random(1), [Trial(Replay("", cost=100), 1.0)] * 100

    def measured(model):
        cheap = Replay("", cost=90 - 5 * model)
        return figures(str(model), [Trial(cheap, draw.random() < 0.89) for _ in base], base)

    tempted = accepted = 0
    for _ in range(200):
        choices = check_order({"step": [measured(model) for model in range(8)]}, 0.9, best_bound(base))
        tempted += bool(choices)
        accepted += bool(choices) and measured(int(choices[0]["step"].name)).quality.low >= 0.9
    assert tempted > 180
    assert accepted <= 10


def test_a_fitted_confidence_that_misses_the_target_is_seldom_accepted():
    """Each model is wrong 25% of the time, however sure it is. So any level below 0.6 misses 0.9."""
    draw, base = random.Random(1), [Trial(Replay("", cost=100), 1.0)] * 100

    def answers():
        said = (StepAnswer("", "", 1, draw.random(), False) for _ in base)
        return [Trial(Replay("", cost=1, answers={"step": each}), draw.random() < 0.75) for each in said]

    def cascade(level, trials):
        kept = [trial if probability("step", trial) >= level else base[0] for trial in trials]
        return figures(str(level), kept, base)

    passed = []
    for _ in range(100):
        models = [answers() for _ in range(3)]
        found = [cascade(level, trials) for trials in models for level in levels("step", trials, base, 0.9)]
        for choice in check_order({"step": found}, 0.9, best_bound(base)):
            if cascade(level := float(choice["step"].name), answers()).quality.low < 0.9:
                break
            passed.append(level)
    assert len(passed) > 50
    assert sum(level < 0.6 for level in passed) <= 5


def test_the_careful_level_leaves_room_for_a_loss_that_other_rows_would_bring():
    """A quarter of the allowed loss is two of these rows. The model is wrong at 0.72, 0.52 and below 0.3."""
    sure = [0.97] * 30 + [0.72, 0.52] + [0.62] * 20 + [0.42] * 10 + [0.22] * 20
    trials = [
        Trial(Replay("", answers={"step": StepAnswer("", "", 1, each, False)}), each in (0.97, 0.62, 0.42))
        for each in sure
    ]
    assert levels("step", trials, [Trial(Replay(""), 1.0)] * 82, 0.9) == [0.6, 0.35]


def test_an_option_that_would_pass_is_seldom_dropped_and_a_bad_one_nearly_always():
    draw, base = random.Random(1), [Trial(Replay("", cost=100), 1.0)] * 160

    def dropped(right, cost=10):
        trials = [Trial(Replay("", cost=cost), draw.random() < right) for _ in base]
        return any(is_hopeless(trials[:rows], base[:rows], 0.9) for rows in (20, 40, 80))

    assert sum(dropped(0.93) for _ in range(200)) <= 2
    assert sum(dropped(0.7) for _ in range(200)) >= 190
    assert dropped(1, cost=100)


def test_rounding_error_does_not_put_a_router_before_a_plain_model():
    options = {"a": [option("cheap", 0.3, 1), option("learned", 0.1 + 0.2, 1)]}
    assert names(check_order(options, 0.95, 0.98)) == [{"a": "cheap"}]


def test_rows_that_are_left_out_count_as_lost():
    base = [Trial(Replay("", cost=100), 1.0)] * 10
    found = figures("", [Trial(Replay("", cost=10), 1.0)] * 7 + [Trial(Replay(""), None)] * 3, base)
    assert (found.quality.value, found.saving) == (0.7, 0.9)
    assert found.quality.high >= 1


def test_a_saving_is_as_uncertain_as_the_costs_vary():
    base = [Trial(Replay("", cost=100), 1.0)] * 100
    free = [Trial(Replay(""), 1.0)] * 100
    assert saving_range(free, base) == Range(low=1, high=1)
    found = saving_range(free[:50] + base[50:], base)
    assert (found.low, found.high) == pytest.approx((0.418, 0.582), abs=0.001)


@pytest.mark.parametrize(("accepted_lost", "passes"), [(None, True), (3, True), (0, False)])
def test_a_choice_that_does_worse_than_an_accepted_one_needs_a_wider_margin(accepted_lost, passes):
    base = [Trial(Replay("r", cost=1), 1.0)] * 80

    def check(lost, accepted):
        trials = [trial._replace(score=0.0) for trial in base[:lost]] + base[lost:]
        return checked(figures("", trials, base), {}, trials, base, 0.9, accepted)

    found = check(3, None if accepted_lost is None else check(accepted_lost, None))
    assert found.passed == (found.quality.low >= 0.9) == passes
