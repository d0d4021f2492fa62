"""Disruption windows and budgets, as people write them."""

import pytest

from autoscaler.model.clock import NEVER
from autoscaler.model.disruption import next_opening, nodes_at_once, parse_window
from autoscaler.model.errors import InputError
from autoscaler.model.times import format_time, parse_time

NIGHTS = "Mon-Fri 22:00-06:00 Europe/Berlin; Sat,Sun"


def opens(now, *texts):
    moment = next_opening([parse_window(text) for text in texts], parse_time(now + ":00Z"))
    return None if moment == NEVER else format_time(moment).removesuffix(":00Z")


@pytest.mark.parametrize(
    ("text", "now", "expected"),
    [
        (NIGHTS, "2030-01-08T12:00", "2030-01-08T21:00"),
        (NIGHTS, "2030-01-09T04:59", "2030-01-09T04:59"),
        (NIGHTS, "2030-01-09T05:00", "2030-01-09T21:00"),
        (NIGHTS, "2030-01-13T22:59", "2030-01-13T22:59"),  # Sunday ends by Berlin's clock too.
        (NIGHTS, "2030-01-13T23:00", "2030-01-14T21:00"),
        (NIGHTS, "2030-04-01T12:00", "2030-04-01T20:00"),  # Summer time.
        ("Sun 01:00-04:00 Europe/Berlin", "2030-03-31T01:59", "2030-03-31T01:59"),  # This night is an hour shorter,
        ("Sun 01:00-04:00 Europe/Berlin", "2030-03-31T02:00", "2030-04-06T23:00"),
        ("Sun 01:00-04:00 Europe/Berlin", "2030-10-27T02:59", "2030-10-27T02:59"),  # and this one longer.
        ("saturday, SUNDAY 9:00 \u2013 24:00 utc", "2030-01-07T00:00", "2030-01-12T09:00"),
        ("03:00-04:00 Wed, Thu", "2030-01-09T12:00", "2030-01-10T03:00"),
        ("Fri-Mon", "2030-01-08T00:00", "2030-01-11T00:00"),
        ("01:00-02:00,13:00-14:00", "2030-01-07T02:00", "2030-01-07T13:00"),
        ("Sat\nTue 10:00-11:00 Etc/GMT-2;", "2030-01-07T00:00", "2030-01-08T08:00"),
    ],
)
def test_when_a_window_next_opens(text, now, expected):
    assert opens(now, text) == expected


def test_two_windows_must_both_be_open():
    assert opens("2030-01-07T00:00", "Tue,Thu", "Wed-Fri 10:00-11:00") == "2030-01-10T10:00"
    assert opens("2030-01-07T00:00", "Tue", "Wed") is None


@pytest.mark.parametrize(
    ("text", "named"),
    [
        *((text, text) for text in ("Mo-Fr", "25:00-26:00", "10:00-10:00", "10:60-11:00", "22-6", "../../etc/passwd")),
        ("Sat Europe/Berlim", "Europe/Berlim"),
        ("Sat UTC Europe/Berlin", "Europe/Berlin"),
        ("Europe/Berlin", "neither days nor hours"),
        (" ; ", "names no time"),
        ("Tue 01:00-03:00, Sun 12:00-18:00", "'Sun' begins another entry"),
        ("Tue 01:00-03:00 UTC, Sat,Sun", "'Sat' begins another entry"),
        ("01:00-03:00 Tue 12:00-18:00 Sun", "'12:00-18:00' begins another entry"),
        pytest.param("Sat" + " " * 200_000 + "Sun", "200,006 characters; the limit for a window is 2,000", id="long"),
    ],
)
def test_a_window_that_cannot_be_read_is_refused_with_the_word_at_fault(text, named):
    with pytest.raises(InputError, match=named):
        parse_window(text)


def test_a_budget_is_a_count_or_a_percentage_that_is_rounded_up():
    assert [nodes_at_once(text, 25) for text in ("0", " 3", "10%", "0 %", "100%", "0.5%")] == [0, 3, 3, 0, 25, 1]
    for text in ("-1", "101%", "two", "1.5", " "):
        with pytest.raises(InputError):
            nodes_at_once(text, 25)
