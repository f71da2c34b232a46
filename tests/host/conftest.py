import pytest

from tests.host.harness import Host


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)
