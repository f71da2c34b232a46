import pytest

from scheduler.benchmarks.student import critical_t


@pytest.mark.parametrize(
    ("chance", "freedom", "published"),
    [(0.025, 1, 12.706), (0.01, 2, 6.965), (0.005, 3, 5.841), (0.001, 4, 7.173), (0.0005, 15, 4.073)],
)
def test_it_agrees_with_the_tables(chance, freedom, published):
    assert critical_t(chance, freedom) == pytest.approx(published, abs=0.001)


def test_the_far_tail_agrees_with_the_closed_form_for_two_degrees():
    chance = 1e-7
    assert critical_t(chance, 2) == pytest.approx((1 - 2 * chance) / (2 * chance * (1 - chance)) ** 0.5)
