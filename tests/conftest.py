"""The `lab` fixture: one control plane for each pytest process, and a new fleet and worker for each test."""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import pytest

from lab import instance
from tests.harness import real_operators, selection
from tests.harness.fixture import LabFixture
from tests.harness.shared_lab import SharedLab
from tests.harness.sre import Sre
from tests.release.released import unpack


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--fast", action="store_true", help="run only the quick tests that need no lab")
    parser.addoption("--long-sample", metavar="SEED", help="run only a few long tests, chosen by SEED")


def pytest_configure() -> None:
    # A shell ignores SIGINT in its background jobs, and the commands that we interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("fast"):
        chosen = list(filter(selection.is_fast, items))
    elif seed := config.getoption("long_sample"):
        chosen = selection.long_sample(items, seed)
    else:
        return
    config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
    items[:] = chosen


def pytest_runtest_setup(item: pytest.Item) -> None:
    wanted = os.environ.get("GPUREFIT_CHAOS") or item.config.getoption("long_sample")
    if item.get_closest_marker("long") and not wanted:
        pytest.skip("a long form; `make chaos` runs it")


@pytest.fixture(scope="session", autouse=True)
def no_lab_when_fast(pytestconfig: pytest.Config) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("fast"):
            patch.setattr(instance, "lab_programs", lambda: pytest.skip("it starts a lab; mark it `own_lab`"))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_default_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Whatever a test forgets, it cannot reach the cluster or the Temporal of whoever runs it."""
    empty = tmp_path_factory.mktemp("no-cluster") / "kubeconfig"
    empty.touch()
    with pytest.MonkeyPatch.context() as patch, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for name in [name for name in os.environ if name.startswith(("KUBERNETES_", "TEMPORAL_"))]:
            patch.delenv(name)
        patch.delenv("GPUREFIT_LAB_DIR", raising=False)
        patch.setenv("KUBECONFIG", str(empty))
        # Several labs share the machine, and their Go programs would each spin on every core.
        patch.setenv("GOMAXPROCS", "1")
        patch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{deaf.getsockname()[1]}")
        yield


@pytest.fixture(scope="session")
def shared_lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SharedLab]:
    shared = SharedLab(tmp_path_factory)
    yield shared
    shared.stop()


@pytest.fixture
def backend() -> str:
    """A test that is parametrized by this name gets a lab of that back end."""
    return "host"


@pytest.fixture
def lab(request: pytest.FixtureRequest, shared_lab: SharedLab, backend: str) -> Iterator[LabFixture]:
    options = {"nodes": 4, "worker": True, "dra": False, "backend": backend}
    # A test's own marker overrides its module's, option by option.
    for marker in reversed(list(request.node.iter_markers("lab"))):
        options |= marker.kwargs
    real = options.pop("real", False) and real_operators.is_named(options["backend"])
    if real:
        started = real_operators.lab_with(request.getfixturevalue("tmp_path"), **options)
    else:
        started = nullcontext(shared_lab.clean(**options))
    with started as fixture:
        yield fixture
        fixture.finish()


@pytest.fixture
def sre(lab: LabFixture) -> Sre:
    return Sre(lab)


@pytest.fixture(scope="session")
def released_source(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return unpack(tmp_path_factory.mktemp("release-0.1.0"))
