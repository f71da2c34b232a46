import random
from datetime import timedelta
from itertools import islice

import pytest

from models.measurement import Measurement
from scheduler.benchmarks.fleet_loss import fleet_loss
from tests.scheduler.benchmarks.measuring import AT, LOST, PASSED, benchmark, measure, noisy, runs


def node(after, **keys):
    fields = {
        "benchmark": "gemm",
        "token": "t",
        "at": AT,
        "before": runs(*[100] * 3),
        "runs": runs(*[after] * 3),
    }
    return Measurement(**fields | keys)


def fleet(after, count=10, **keys):
    return [node(after + 0.02 * (number % 3 - 1), **keys) for number in range(count)]


def test_it_names_the_loss():
    assert fleet_loss("gemm", benchmark(), fleet(98.5)) == (
        "loss/gemm",
        "tflops of gemm fell 1.5% at the median of 10 nodes, and the fleet's tolerance is 0.5%",
    )


@pytest.mark.parametrize(
    ("measurements", "concerned"),
    [
        pytest.param([], False, id="nothing"),
        pytest.param(fleet(100), False, id="no loss"),
        pytest.param(fleet(99.6, 500), False, id="within the tolerance"),
        pytest.param(fleet(101.5), False, id="a gain"),
        pytest.param(fleet(98.5, 4), False, id="too few nodes"),
        pytest.param(fleet(98.5, benchmark="other"), False, id="another benchmark"),
        pytest.param([*fleet(100), node(10), node(10)], False, id="two collapsed nodes"),
        pytest.param([*fleet(98.5, 40), node(1000)], True, id="a lucky node hides nothing"),
        pytest.param([node(99)] * 8, True, id="no variance"),
        pytest.param([*fleet(98.5), node(LOST), node(PASSED), node(1, before=[])], True, id="gaps"),
    ],
)
def test_concerns(measurements, concerned):
    assert bool(fleet_loss("gemm", benchmark(), measurements)) == concerned


def test_a_time_is_worse_when_it_rises():
    assert "rose 1.5%" in fleet_loss("gemm", benchmark(better="lower"), fleet(101.5)).reason
    assert fleet_loss("gemm", benchmark(better="lower"), fleet(98.5)) is None


def test_a_team_counts_once_for_each_claim():
    team = [f"gpu-{number}" for number in range(8)]
    assert fleet_loss("gemm", benchmark(nodes=8), fleet(98.5, 8, team=team)) is None
    claims = [node(98.5, team=team, at=AT + timedelta(hours=hour)) for hour in range(6) for _ in team]
    assert "of 6 teams" in fleet_loss("gemm", benchmark(nodes=8), claims).reason


def rollouts_paused(level, noise, *, nodes, rollouts, figures=1):
    """Draws from one pool of measured nodes, and looks after every one."""
    chance, policy = random.Random(0), benchmark()
    old, new = noisy(chance, 1, noise, figures), noisy(chance, level, noise, figures)
    pool = [measure(policy, old, new) for _ in range(1000 // figures)]
    drawn = (chance.sample(pool, nodes) for _ in range(rollouts))
    return sum(any(fleet_loss("gemm", policy, done[: look + 1]) for look in range(nodes)) for done in drawn)


def test_a_loss_that_no_node_shows_is_caught():
    assert rollouts_paused(0.99, 0.003, nodes=30, rollouts=50) == 50
    assert rollouts_paused(0.97, 0.03, nodes=60, rollouts=20) == 20


def test_continual_looks_at_the_very_tolerance_rarely_raise_an_alarm():
    assert rollouts_paused(0.995, 0.003, nodes=40, rollouts=200) <= 2


def test_the_worst_of_many_noisy_figures_is_not_taken_for_a_loss():
    chance, policy = random.Random(0), benchmark()
    stream = noisy(chance, 1, 0.05, figures=16)
    measured = [node(1, before=list(islice(stream, 3)), runs=list(islice(stream, 3))) for _ in range(300)]
    assert not any(fleet_loss("gemm", policy, measured[:look]) for look in range(10, 301, 10))
