"""The `node` fixture. Tests share a node to save boots, and each ends with the referee."""

import contextlib
import os
from collections.abc import Iterator

import pytest

from lab.errors import LabError
from tests.vm.node.cache import require_tools
from tests.vm.node.joining import real_node
from tests.vm.node.real_node import RealNode


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "node(vendor='nvidia', driver=None, grub=False): what the node must have"
    )


def pytest_itemcollected(item: pytest.Item) -> None:
    item.add_marker(pytest.mark.timeout(2400))


def pytest_runtest_setup() -> None:
    if os.environ.get("GPUREFIT_TEST_VM") != "1":
        pytest.skip("needs QEMU; `make test-vm` runs it")
    try:
        require_tools()
    except LabError as error:
        pytest.exit(str(error), 1)


class SharedNode:
    def __init__(self, folders: pytest.TempPathFactory) -> None:
        self._folders = folders
        self._node: RealNode | None = None
        self.stack = contextlib.ExitStack()

    def get(self, vendor: str = "nvidia", driver: str | None = None, grub: bool = False) -> RealNode:
        """Boots a new one if the last is broken, or is not what the test asks for."""
        node = self._node
        of_its_kind = node and (node.vendor, node.machine.has_grub) == (vendor, grub)
        if not (of_its_kind and node.is_sound() and (not driver or node.loaded() == driver)):
            self._node = None
            self.stack.close()
            self._node = self.stack.enter_context(real_node(self._folders.mktemp("node"), vendor, grub=grub))
        return self._node


@pytest.fixture(scope="session")
def shared_node(tmp_path_factory) -> Iterator[SharedNode]:
    shared = SharedNode(tmp_path_factory)
    with shared.stack:
        yield shared


@pytest.fixture
def node(request, shared_node) -> Iterator[RealNode]:
    marker = request.node.get_closest_marker("node")
    node = shared_node.get(**(marker.kwargs if marker else {}))
    node.begin_test()
    yield node
    node.end_test()
