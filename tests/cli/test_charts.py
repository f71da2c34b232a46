"""Bars are scaled from zero, and a page needs neither a map nor a table of nodes."""

import pytest

from cli.views.charts import Bar, Chart
from cli.views.page import Page, render


def chart(values, columns=False):
    return Chart("Lost", "hours", [Bar(f"day {at}", x, f"{x} h") for at, x in enumerate(values)], columns)


@pytest.mark.parametrize(
    ("values", "sizes"),
    [
        ([98, 100, 50], [98, 100, 50]),
        ([0.1, 0.4], [25, 100]),
        ([0, 0], [0, 0]),
        ([-3, float("nan"), float("inf"), 2], [0, 0, 0, 100]),
        ([], []),
    ],
)
def test_bars_are_scaled_from_zero_to_the_highest(values, sizes):
    assert [size for _, size in chart(values).sized] == sizes


def test_a_long_series_has_a_few_labels_each_under_its_column():
    assert chart([1, 1]).ticks == [(25, "day 0"), (75, "day 1")]
    assert [label for _, label in chart([1] * 400).ticks] == [f"day {at}" for at in (40, 120, 200, 280, 360)]


def test_a_page_of_charts_alone_leaves_out_the_map_and_the_empty_charts():
    charts = [chart([1, 4]), chart([2, 8, 0], columns=True), Chart("Empty", "", [], columns=True)]
    text = render(Page("Fleet", "", [], [], [], charts=charts))
    assert 'style="width:25.0%"' in text and 'style="height:25.0%"' in text and "highest: 8 h (day 1)" in text
    assert "Rack map" not in text and "Empty" not in text
