import pytest

from tests.harness.sre import Sre
from tests.release.released import Released, unpack


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("release-0.1.0"))


@pytest.fixture
def released(released_source, lab) -> Released:
    # It refuses a policy with a key that it does not know.
    lab.set_policy(steps=None, benchmarks=None)
    return Released(released_source, lab)


@pytest.fixture
def sre(lab) -> Sre:
    return Sre(lab)
