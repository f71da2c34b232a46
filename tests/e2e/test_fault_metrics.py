"""The worker's count of faulty nodes, and how long their cordons took."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.detector import withdraw, xid
from tests.telemetry.collectors import fetch, free_address

N0, N1, N2, N3 = (f"gpu-000{number}" for number in range(4))


@pytest.mark.lab(nodes=4, worker=False)
def test_faulty_nodes_are_counted_by_action_and_mode_and_each_cordon_is_timed(lab, sre):
    address = free_address()

    def samples(name):
        families = text_string_to_metric_families(fetch(address, "/metrics")[1])
        return [each for family in families for each in family.samples if each.name == name]

    def faults():
        found = samples("gpurefit_faults")
        return {(each.labels["mode"], each.labels["action"]): each.value for each in found if each.value}

    def cordons():
        return sum(each.value for each in samples("gpurefit_fault_to_cordon_seconds_count"))

    lab.set_policy(remediation={"mode": "observe"})
    # The last is an application's.
    for node, code in ((N0, 79), (N1, 79), (N2, 48), (N3, 13)):
        xid(lab, node, code)
    lab.start_worker(environment={"GPUREFIT_HTTP_ADDRESS": address})
    lab.wait_for(lambda: faults() == {("observe", "reboot"): 2, ("observe", "reset"): 1}, "the counts")
    assert cordons() == 0

    withdraw(lab, N2)
    lab.set_policy(remediation={"approval": True})
    lab.wait_for(lambda: faults() == {("enforce", "reboot"): 2}, "the counts to follow")
    lab.wait_for(lambda: cordons() == 2, "both cordons to be timed")
    assert sre.cordoned() == [N0, N1]
