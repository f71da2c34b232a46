import pytest

from tests.harness.sre import Sre


@pytest.fixture
def sre(lab) -> Sre:
    return Sre(lab)
