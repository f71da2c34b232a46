"""A fault is followed to its GPU, and the GPU from one machine to the next and to its vendor."""

import gzip
import json
import subprocess
import tarfile

import pytest

from lab import names
from lab.api import ENGINE_CONFIG_MAPS, NODES
from lab.processes import python_module
from lab.simulator.parcels import bug_report
from tests.e2e.test_remediation import N0, N1, N2, NO_BREAKER, until_outcomes
from tests.harness.detector import report, withdraw, xid
from tests.harness.outside import listener, put_secret

COLLECTOR = {"collectors": {"nvidia": {"command": ["nvidia-bug-report.sh", "--safe-mode"]}}}


def first_gpu(sre, node):
    return json.loads(sre.note(node, "gpus"))[0]


def fit(lab, sre, node, serial):
    """As a technician would, with the machine off."""
    lab.annotate(node, {"lab/gpu-0": serial})
    sre("node", "reboot", node, "--wait")
    assert first_gpu(sre, node)["serial"] == serial


def files_in(path):
    with tarfile.open(path) as archive:
        return {each.name.partition("/")[2]: archive.extractfile(each).read() for each in archive}


@pytest.mark.lab(nodes=2)
def test_a_swapped_gpu_starts_clean_and_a_moved_one_does_not_though_its_node_is_gone(lab, sre):
    lab.set_policy(remediation=NO_BREAKER | {"attempts": 1}, budget={"maxUnavailable": 2})
    xid(lab, N0, 79)
    until_outcomes(sre, N0, "repaired")
    bad = first_gpu(sre, N0)

    fit(lab, sre, N0, "1650000000001")
    xid(lab, N0, 79)
    until_outcomes(sre, N0, "repaired", "rebooted", "repaired")
    xid(lab, N0, 79)
    until_outcomes(sre, N0, "repaired", "rebooted", "repaired", "quarantined")
    assert "Xid79 is back after 1 repair" in sre.note(N0, "reason")
    lab.delete_node(N0)
    assert f"Xid79 on GPU 0 at 0000:3b:00 (serial {bad['serial']}, " in sre("node", "history", N0).stdout

    fit(lab, sre, N1, bad["serial"])
    assert f"1 on {N0}" in sre("node", "explain", N1).stdout
    xid(lab, N1, 79)
    until_outcomes(sre, N1, "rebooted", "quarantined")
    assert f"Xid79 is back on the same GPU after 1 incident on {N0}" in sre.note(N1, "reason")
    note = sre.json("node", "explain", N1)["devices"][0]
    assert (note["gpu"], note["faults"]) == (bad | {"silent": False}, ["Xid79"])
    assert [each["node"] for each in note["incidents"]] == [N0, N1]


@pytest.mark.parametrize(
    "backend",
    [pytest.param(each, marks=pytest.mark.lab(nodes=1, backend=each)) for each in ("host", "nvidia", "amd")],
)
def test_an_upgrade_records_the_gpus_with_the_pods_that_it_runs_anyway(lab, sre, backend):
    sre.start("--wait", version=lab.new)
    gpus = json.loads(sre.note(N0, "gpus"))
    assert len({(gpu["pci"], gpu["uuid"], gpu["serial"]) for gpu in gpus if gpu["firmware"]}) == 8
    written = [each["objectRef"].get("name", "") for each in sre.writes()]
    assert not [name for name in written if "identify" in name or name == "gpurefit-incidents"]


@pytest.mark.lab(nodes=2)
def test_a_gpu_that_is_gone_is_known_from_before_and_a_refused_record_holds_no_node(lab, sre):
    lab.set_policy(remediation=NO_BREAKER | {"rules": {"MissingGPU": {"action": "manual"}}})
    lab.annotate(N0, {"lab/hide-serials": "true"})
    sre("node", "reboot", N0, "--wait")
    uuid = first_gpu(sre, N0)["uuid"]
    lab.refuse("configmaps", "CREATE", "UPDATE", when="object.metadata.name == 'gpurefit-incidents'")

    xid(lab, N1, 79)
    lab.inject(N0, "missing-gpu")
    lab.inject(N0, "power-cycle")
    until_outcomes(sre, N0, "rebooted", "quarantined")
    until_outcomes(sre, N1, "repaired")
    (note,) = [each for each in sre.json("node", "explain", N0)["devices"] if each["faults"]]
    assert (note["gpu"]["uuid"], note["gpu"]["serial"], note["gpu"]["silent"]) == (uuid, "", True)
    assert "could not record the incident" in lab.worker_log()
    assert lab.api.find(f"{ENGINE_CONFIG_MAPS}/gpurefit-incidents") is None


@pytest.mark.lab(nodes=1)
def test_a_gpu_that_returns_is_named_though_the_record_lacked_it_or_had_its_predecessor(lab, sre):
    def blamed():
        (culprit,) = sre.json("node", "history", N0)["incidents"][-1]["culprits"]
        return culprit["gpu"]["serial"]

    lab.set_policy(remediation=NO_BREAKER)
    lab.inject(N0, "gpu-off-bus")
    until_outcomes(sre, N0, "repaired")
    assert blamed() == first_gpu(sre, N0)["serial"]

    lab.annotate(N0, {"lab/gpu-0": "1650000000001"})
    lab.inject(N0, "gpu-off-bus")
    until_outcomes(sre, N0, "repaired", "repaired")
    assert blamed() == "1650000000001"


@pytest.mark.lab(nodes=1, dra=True)
def test_dra_names_the_gpu_of_a_node_that_was_never_probed(lab, sre):
    lab.set_policy(mode="observe")
    report(lab, N0, "SysLogsXIDError", "ErrorCode:79 PCI:0000:3d:00 Recommended Action=RESTART_BM;")
    devices = sre.json("node", "explain", N0)["devices"]
    assert [each["faults"] for each in devices] == [[], [], ["Xid79"], [], [], [], [], []]
    assert devices[2]["gpu"]["uuid"].startswith("GPU-")


@pytest.mark.lab(nodes=2)
def test_a_ticket_silences_a_quarantine_and_outlasts_a_failed_release(lab, sre):
    heard = []

    def out(node):
        return next(each for each in sre.json("status")["outOfService"] if each["node"] == node)

    with listener(lambda _, body: heard.append(body) or 200) as url:
        put_secret(lab, "hooks", {"url": url})
        notify = {"webhooks": [{"secret": "hooks", "key": "url"}], "groupBy": []}
        lab.set_policy(remediation=NO_BREAKER, notify=notify, budget={"maxUnavailable": 2})
        assert "is in service" in sre("node", "ack", N0, "--ticket", "RMA-1", exits=1).stderr
        assert "--ticket" in sre("node", "ack", N0, "--ticket", " ", exits=2).stderr
        assert "200" in sre("node", "ack", N0, "--ticket", "x" * 201, exits=2).stderr

        xid(lab, N0, 54)
        lab.wait_for(lambda: heard, "the notification")
        assert f"Xid54 on GPU 0 at 0000:3b:00 (serial {first_gpu(sre, N0)['serial']}" in heard[0]["message"]
        sre.until_unclaimed()
        since = out(N0)["since"]
        sre("node", "drain", N0, "--reason", "rack 7", "--wait")
        sre("node", "ack", N0, "--ticket", "RMA-4411\x1b[2J")
        sre("node", "ack", N0, "--ticket", "RMA-4411")
        assert "still has Xid54" in sre("node", "release", N0, "--wait", exits=1).stderr
        sre.until_unclaimed()

        shown = out(N0)
        assert (shown["state"], shown["ticket"], shown["since"]) == ("quarantined", "RMA-4411", since)
        assert shown["reason"].startswith(
            "Xid54: no rule repairs it automatically; held: rack 7; since then: "
        )
        assert "RMA-4411" in sre("status").stdout and "RMA-4411" in sre("node", "explain", N0).stdout

        # A later notification shows that the notifier has had its look at all of the above.
        xid(lab, N1, 54)
        lab.wait_for(lambda: len(heard) > 1, "the other node's notification")
        sre("node", "ack", N1, "--ticket", "RMA-2")
        sre("node", "reboot", N1, "--wait")
        assert (out(N1)["state"], out(N1)["reason"]) == ("held", "ticket RMA-2")
        withdraw(lab, N0)
        sre("node", "release", N0, "--wait")
        xid(lab, N0, 54)
        lab.wait_for(lambda: len(heard) > 2, "the next quarantine's notification")
    assert [each["subject"] for each in heard] == [N0, N1, N0] and out(N0)["ticket"] is None


@pytest.mark.lab(nodes=3)
def test_the_archive_has_what_can_be_had_and_says_what_cannot(lab, sre, tmp_path):
    lab.set_policy(remediation=NO_BREAKER | COLLECTOR)
    lab.annotate(N0, {"lab/report-bytes": "9000000"})
    xid(lab, N0, 54)
    sre.until_state(N0, "quarantined")
    sre.until_unclaimed()
    sre("node", "ack", N0, "--ticket", "RMA-4411")
    fault = f"Xid54 on GPU 0 at 0000:3b:00 (serial {first_gpu(sre, N0)['serial']}"

    def gathered(node):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.tar.gz"
        said = sre("node", "evidence", node, "-f", file).stderr
        files = files_in(file)
        missing = [line.removeprefix("missing: ") for line in said.splitlines() if line.startswith("missing")]
        assert all(line in files["README.txt"].decode() for line in missing)
        return files, files["README.txt"].decode(), " ".join(missing)

    files, summary, missing = gathered(N0)
    assert files["collector/bug-report.log.gz"] == bug_report(N0, 9_000_000) and not missing
    assert b"Xid (PCI:0000:3b:00): 54" in files["host/kernel.log"]
    assert all(each in summary for each in (fault, "RMA-4411", "6.8.0", names.INITIAL_DRIVER, "96.00.74"))
    assert b"Reported: Xid54" in files["timeline.txt"] and b"Ended as quarantined" in files["timeline.txt"]
    ran = [entry["command"] for entry in lab.journal(N0) if entry["event"] == "collector"]
    assert ran == [COLLECTOR["collectors"]["nvidia"]["command"]]
    lab.wait_for(lambda: not lab.pods(names.ENGINE_NAMESPACE), "its pods to go")

    piped = subprocess.run(
        python_module("cli", "node", "evidence", N1, "-f", "-"), env=lab.environment(), capture_output=True
    )
    assert (piped.returncode, gzip.decompress(piped.stdout).count(bug_report(N1, 100_000))) == (0, 1)

    before = (tmp_path / "0.tar.gz").read_bytes()
    assert "exists already" in sre("node", "evidence", N0, "-f", tmp_path / "0.tar.gz", exits=2).stderr
    assert (tmp_path / "0.tar.gz").read_bytes() == before
    assert "No such file" in sre("node", "evidence", N0, "-f", tmp_path / "no" / "a", exits=2).stderr
    assert "no record of it" in sre("node", "evidence", "gpu-9", "-f", tmp_path / "a", exits=2).stderr

    lab.annotate(N1, {"lab/collector-exit": "124"})
    files, _, missing = gathered(N1)
    assert "collector/bug-report.log.gz" in files and "was stopped after 15m" in missing
    lab.annotate(N1, {"lab/collector-exit": None})
    lab.inject(N2, "task-image-missing", persistent=True)
    assert "its pod cannot start" in gathered(N2)[2]

    lab.inject(N0, "power-off")
    lab.wait_for(lambda: "NodeStatusUnknown" in json.dumps(lab.api.get(f"{NODES}/{N0}")), "it to be down")
    for cause in ("the node is not Ready", "the Node has been deleted"):
        files, summary, missing = gathered(N0)
        assert fault in summary and "6.8.0" in summary and f"collector's output: {cause}" in missing
        assert any(b"Xid (PCI" in text for name, text in files.items() if name.endswith("/kernel-log.txt"))
        lab.api.delete(f"{NODES}/{N0}")

    lift = lab.refuse("pods", "CREATE")
    as_worker = {"KUBECONFIG": str(lab.directory.worker_kubeconfig)}
    assert "denied" in sre("node", "evidence", N1, "-f", tmp_path / "refused", env=as_worker).stderr
    lift()
    assert "missing" not in sre("node", "evidence", N1, "-f", tmp_path / "worker", env=as_worker).stderr

    lab.set_policy(mode="observe")
    writes = len(sre.writes())
    assert "observe" in gathered(N1)[2] and len(sre.writes()) == writes


@pytest.mark.lab(nodes=2)
def test_evidence_outlasts_its_time_only_while_its_node_is_out(lab, sre):
    lab.set_policy(remediation=NO_BREAKER | {"evidenceTtl": "1s"})
    xid(lab, N0, 54)
    until_outcomes(sre, N0, "quarantined")
    xid(lab, N1, 79)
    until_outcomes(sre, N1, "repaired")

    def kept(node):
        return lab.api.find(f"{ENGINE_CONFIG_MAPS}/{json.loads(sre.note(node, 'history'))[0]['evidence']}")

    lab.wait_for(lambda: not kept(N1), "the repaired node's evidence to expire")
    assert kept(N0)
