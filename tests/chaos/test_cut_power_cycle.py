"""A power cycle that ends between its two commands may leave the machine off."""

import pytest

from tests.harness.detector import xid
from tests.harness.outside import Bmcs, put_secret
from tests.harness.runs import ENDED_BY

NODE = "gpu-0000"


@pytest.mark.long
@pytest.mark.lab(nodes=1)
@pytest.mark.parametrize("how", ENDED_BY)
def test_the_quarantine_says_that_the_machine_may_be_off(lab, sre, tmp_path, how):
    bmcs = Bmcs(lab, tmp_path, [NODE], dies_at_a_command=True)
    put_secret(lab, "gpurefit-bmc", bmcs.secret)
    settings = {"rules": {"Xid79": {"action": "power-cycle"}}, "powerCycle": {"redfish": {"urls": bmcs.urls}}}
    lab.set_policy(remediation=settings)
    with bmcs.running():
        xid(lab, NODE, 79)
        lab.wait_for(lambda: sre.note(NODE, "power").endswith("ForceOff"), "the command to switch off")
        lab.temporal("workflow", how, "-w", f"remediation/{NODE}")
        sre.until_state(NODE, "quarantined")
    assert "the machine may be off" in sre.note(NODE, "reason")
