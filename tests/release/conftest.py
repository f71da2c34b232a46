import pytest

from tests.release.released import Released


@pytest.fixture
def released(released_source, lab) -> Released:
    # It refuses a policy with a key that it does not know.
    lab.set_policy(steps=None, benchmarks=None)
    return Released(released_source, lab)
