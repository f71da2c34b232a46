"""Faults from outside the product. `make chaos` adds the long forms."""

import os

import pytest

from tests.harness.sre import Sre


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not os.environ.get("GPUREFIT_CHAOS"):
        pytest.skip("a long form; `make chaos` runs it")


@pytest.fixture
def sre(lab):
    yield Sre(lab)
    for node in lab.nodes():
        if node["spec"].get("unschedulable"):
            annotations = node["metadata"]["annotations"]
            assert annotations.get("gpurefit/reason") or annotations.get("gpurefit/token"), node["metadata"][
                "name"
            ]
