"""Repairs and reboots of a real node."""

import tarfile
from hashlib import sha256
from pathlib import Path

from lab.api import ENGINE_CONFIG_MAPS
from tests.harness.detector import withdraw, xid

XID = "NVRM: Xid (PCI:0000:3b:00): 95, pid=4711, Uncontained: FBHUB. RST: Yes, D-RST: No"


def test_a_reset_repairs_an_xid(node):
    first_pod = node.start_workload()
    node.set_policy(remediation={"mode": "enforce", "clearTimeout": "60s", "breaker": {"maxFaulty": "100%"}})
    node.sh(f"echo '{XID}' >/dev/kmsg")

    with node.visit() as visit:
        xid(node.lab, node.name, 95, "COMPONENT_RESET")
        node.wait_for(lambda: node.events("reset"), "the reset")
        withdraw(node.lab, node.name)

    assert visit["outcome"] == "repaired", visit
    assert node.events("reset", "reboot") == ["reset"]
    assert XID in node.lab.api.get(f"{ENGINE_CONFIG_MAPS}/{visit['evidence']}")["data"]["kernel-log"]
    assert node.fabric_services() == ["active", "active"]
    assert node.running_pod() != first_pod


def test_a_host_that_does_not_return_is_quarantined_until_it_is_released(node):
    node.set_policy(reboot={"timeout": "100s"})
    node.machine.stay_off_after_shutdown()

    with node.visit() as visit:
        node.sre("node", "reboot", node.name)

    assert (visit["outcome"], node.sre.cordoned()) == ("quarantined", [node.name]), visit
    node.wait_for(lambda: not node.machine.is_on, "the guest to go off")

    node.power_on()
    node.sre("node", "release", node.name, "--wait")
    node.until_in_service()
    assert node.events("sync", "reboot", "boot") == ["sync", "reboot", "boot"]
    assert "has not come back" in visit["reason"]


def test_a_node_outside_its_fabric_is_not_released(node):
    node.sre("node", "hold", node.name, "--wait")
    node.sh("echo 'In Progress' >/run/fabric-state")
    node.set_policy(validation={"timeout": "60s"})

    refused = node.sre("node", "release", node.name, "--wait", exits=1)

    assert "has not joined the NVLink fabric" in refused.stderr and node.sre.cordoned() == [node.name]
    node.sh("rm /run/fabric-state")
    node.set_policy()
    node.sre("node", "release", node.name, "--wait")
    assert node.sre.cordoned() == []


def test_evidence_comes_back_through_the_kubelets_logs(node, tmp_path):
    # More than one part, and nothing that compresses.
    report = ["sh", "-c", "head -c 5000000 /dev/urandom >report.bin && sha256sum report.bin"]
    node.set_policy(remediation={"collectors": {"nvidia": {"command": report}}, "evidenceTimeout": "3m"})
    node.sh("echo 'NVRM: a line for the vendor' >/dev/kmsg")

    node.sre("node", "evidence", node.name, "-f", tmp_path / "rma.tar.gz")

    with tarfile.open(tmp_path / "rma.tar.gz") as archive:
        files = {Path(each.name).name: archive.extractfile(each).read() for each in archive if each.isfile()}
    assert b"NVRM: a line for the vendor" in files["kernel.log"]
    assert sha256(files["report.bin"]).hexdigest().encode() in files["console.txt"]
