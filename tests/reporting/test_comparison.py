"""How recorded recommendations and observed steps are grouped and summed."""

import pytest

from autoscaler.model.errors import InputError
from autoscaler.reporting.comparison import compare, comparison_text, format_changes
from autoscaler.reporting.decisions import Decision, SizeChange, Tally

PRICES = {"small": 1.0, "large": 2.5}


def record(at, event, since=0, pools=None, **fields):
    changes = {pool: SizeChange(machines=n, price=PRICES[pool]) for pool, n in (pools or {}).items()}
    return Decision(
        version=1, at=1000 + at, event=event, changes=changes, waiting_since=since and 1000 + since, **fields
    )


def advice(at, since=0, price=0.0, seen=0, **pools):
    observed, planned = Tally(machines=0, price=price, pending=2), Tally(machines=0, price=1, pending=0)
    return record(at, "Recommended", since, pools, observed=observed, planned=planned, seen=seen and 1000 + seen)


def step(at, since=0, **pools):
    return record(at, "Observed", since, pools)


def episodes(*log):
    return [(format_changes(e.observed.changes), format_changes(e.recommended.changes)) for e in compare(log).episodes]


def test_our_last_word_stands_against_the_sum_of_its_steps():
    log = (
        advice(2, 1, small=2),
        advice(3, 1, small=4),
        step(11, large=1),
        advice(12, 1, small=2),
        step(21, large=2),
        advice(22),
    )
    result = compare(log)
    assert episodes(*log) == [("large +3", "small +4")]
    assert (result.observed.price_added, result.recommended.price_added) == (7.5, 4)
    assert (result.observed.median_seconds_to_decide, result.recommended.median_seconds_to_decide) == (10, 1)


def test_pods_that_arrive_in_the_middle_of_an_episode_count_for_both():
    log = (
        advice(2, 1, small=4),
        step(11, large=1),
        advice(12, small=2),
        advice(15, small=6),
        step(21, large=3),
        advice(22),
    )
    assert episodes(*log) == [("large +4", "small +8")]


def test_a_plan_that_was_under_way_when_the_other_acted_is_not_a_second_need():
    assert episodes(advice(0), step(5, large=1), advice(6, 1, seen=4, small=2), advice(7, seen=6)) == [
        ("large +1", "small +2")
    ]


def test_each_need_is_an_episode_also_when_only_one_side_answers():
    log = (
        advice(1, small=1),
        advice(5),
        advice(6, small=-2),
        step(9, small=-1),
        advice(10),
        step(500, large=1),
        advice(501),
    )
    assert episodes(*log) == [("nothing", "small +1"), ("small -1", "small -2"), ("large +1", "nothing")]
    assert (compare(log).observed.machines_removed, compare(log).recommended.price_removed) == (1, 2)


def test_acting_before_we_had_planned_is_not_held_against_the_other():
    result = compare([advice(0), step(5, since=4, large=2), advice(6)])
    assert (result.observed.machines_added, result.observed.median_seconds_to_decide) == (0, 1)
    assert "not counted" in comparison_text(result)


def test_a_step_too_many_counts_but_not_one_for_pods_that_came_since():
    log = advice(1, small=2), step(5, large=1), advice(6), step(15, large=1), advice(16), step(25, since=24, large=5)
    assert episodes(*log) == [("large +2", "small +2"), ("large +5", "nothing")]
    assert compare(log).observed.machines_added == 2


def test_means_are_weighted_by_the_time_watched():
    log = advice(0, price=10), record(300, "Watching"), advice(400, price=20), record(500, "Stopped")
    result = compare([*log, record(9000, "Started"), advice(9001, price=99), record(9100, "Started")])
    assert (result.seconds_watched, result.observed.mean_price, result.recommended.mean_price) == (500, 12, 1)


def test_a_log_of_an_acting_daemon_has_nothing_to_compare():
    with pytest.raises(InputError, match="--recommend-only"):
        compare([record(0, "Bought")])
