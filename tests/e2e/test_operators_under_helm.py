"""The values that gpurefit prints are the ones that the operators' own charts take."""

import pytest

from tests.harness.backends import driver_object, follow_advice, target
from tests.harness.real_operators import advised_values, helm, only_real

N0 = "gpu-0000"

pytestmark = pytest.mark.lab(nodes=1, real=True, stock=True)


@pytest.mark.parametrize("backend", [pytest.param(each, marks=only_real(each)) for each in ("nvidia", "amd")])
def test_the_printed_values_keep_the_patches_and_the_version_through_a_helm_upgrade(lab, sre):
    refusal = sre.start(exits=2).stderr
    assert follow_advice(lab, refusal) == len(advised_values(refusal)) == {"nvidia": 2, "amd": 1}[lab.backend]
    start = lambda: sre.start(exits=None)  # noqa: E731
    if lab.backend == "nvidia":
        lab.wait_for(lambda: "upgrade-enabled" not in start().stderr, "the operator to take in the patches")
        sre("node", "reboot", N0, "--wait")
    lab.wait_for(lambda: start().returncode == 0, "the upgrade to start")
    reminder = sre.result()["reason"]
    assert sre.drivers() == [lab.new]

    before = lab.api.get(driver_object(lab))["spec"]
    assert "conflict" in helm(lab, "upgrade", "--reuse-values", check=False).stderr
    helm(lab, "upgrade", "--reuse-values", *advised_values(refusal + reminder))
    assert (target(lab), lab.api.get(driver_object(lab))["spec"]) == (lab.new, before)
