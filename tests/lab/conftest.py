import pytest

from tests.harness.fixture import LabFixture
from tests.harness.impostor import Impostor


@pytest.fixture
def engine(lab: LabFixture) -> Impostor:
    return Impostor(lab)
