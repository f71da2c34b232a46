"""Faults from outside the product. `make chaos` adds the long forms."""

import pytest

from tests.harness.sre import Sre


@pytest.fixture
def sre(lab):
    yield Sre(lab)
    for node in lab.nodes():
        if node["spec"].get("unschedulable"):
            annotations = node["metadata"]["annotations"]
            assert annotations.get("gpurefit/reason") or annotations.get("gpurefit/token"), node["metadata"][
                "name"
            ]
