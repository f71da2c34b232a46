from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.values import format_duration, parse_duration, share_of


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("90s", 90),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("1.5h", 5400),
        ("7d", 604800),
        ("250ms", 0.25),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@settings(derandomize=True)
@given(st.integers(0, 10**11))
def test_a_duration_reads_back_as_it_was_written(milliseconds):
    duration = timedelta(milliseconds=milliseconds)
    assert parse_duration(format_duration(duration)) == duration


@pytest.mark.parametrize(
    ("share", "total", "count"),
    [
        (3, 100, 3),
        ("25%", 24, 6),
        ("25%", 7, 1),
        ("10%", 4, 1),
        ("0%", 4, 0),
        ("0.7%", 1000, 7),
        ("100%", 9, 9),
    ],
)
def test_a_percentage_rounds_down_to_no_less_than_one(share, total, count):
    assert share_of(share, total) == count
