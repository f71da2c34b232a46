"""The values that gpurefit prints are the ones that the operators' own charts take."""

import re
import shlex

import pytest

from tests.harness.backends import driver_object, follow_advice, target
from tests.harness.real_operators import helm, only_real

pytestmark = pytest.mark.lab(nodes=1, real=True)

_CARELESS = {
    "nvidia": ["driver.manager.env=[]", "driver.upgradePolicy.autoUpgrade=true"],
    "amd": [
        "deviceConfig.spec.driver.tolerations=[]",
        "deviceConfig.spec.driver.upgradePolicy.enable=true",
        # Without this, the chart leaves its DeviceConfig alone after the installation.
        "crds.defaultCR.upgrade=true",
    ],
}


def advised_values(text):
    return [f"--set-json={shlex.split(each)[0]}" for each in re.findall(r"--set-json (\S+) too", text)]


@pytest.mark.parametrize("backend", [pytest.param(each, marks=only_real(each)) for each in _CARELESS])
def test_the_printed_values_keep_the_patches_and_the_version_through_a_helm_upgrade(lab, sre):
    helm(lab, "upgrade", "--reuse-values", *(f"--set-json={each}" for each in _CARELESS[lab.backend]))
    plan = lambda: sre("doctor", "-o", "json", exits=None).stdout  # noqa: E731
    lab.wait_for(lambda: plan().count("kubectl patch") >= 2, "the operator to take in the settings")
    refusal = sre.start(exits=2).stderr
    assert (follow_advice(lab, refusal), len(advised_values(refusal))) == (2, 2)
    lab.wait_for(lambda: sre.start(exits=None).returncode == 0, "the operator to take in the patches")
    reminder = sre.result()["reason"]
    assert sre.drivers() == [lab.new]

    before = lab.api.get(driver_object(lab))["spec"]
    undoing = helm(lab, "upgrade", "--reuse-values", check=False)
    assert "conflict" in undoing.stderr
    helm(lab, "upgrade", "--reuse-values", *advised_values(refusal + reminder))
    assert (target(lab), lab.api.get(driver_object(lab))["spec"]) == (lab.new, before)
