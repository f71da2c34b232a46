"""Which parts a node's GPUs are, which of them a fault is about, and how often each has failed."""

import random
from datetime import timedelta

import pytest

from models import keys
from models.cluster.base import ConfigMap
from models.gpu import Culprit, Gpu, PastIncident, write_gpus
from models.history import HistoryEntry, write_history
from models.incident import Finding, Incident, write_alerts
from models.policy.remediation import AlertPolicy
from models.snapshot import Snapshot
from scheduler.fleet.identities import known_gpus, reported_gpus, with_answers
from scheduler.remediation import offences
from scheduler.remediation.alerts import Report, alert_of
from scheduler.remediation.culprits import with_culprits, with_returned_gpus
from scheduler.remediation.ladder import lemon
from scheduler.reports.evidence import Gathered, archive_of
from scheduler.reports.gpus import gpu_notes
from tests.builders import NOW, node, parse, resource_slice, snapshot_of
from tests.scheduler.scenes import DEFAULTS
from tests.scheduler.test_faults import EKS, XID, policy_of, sick


def part(number, slot=None, **fields):
    slot = number if slot is None else slot
    uuid = f"GPU-{number:08x}-aaaa-bbbb-cccc-0123456789ab"
    return Gpu(
        **{"index": slot, "pci": f"0000:{0x3B + slot:02x}:00", "uuid": uuid, "serial": f"S{number}"} | fields
    )


FOUR = [part(number) for number in range(4)]
RECORDED = {keys.GPUS: write_gpus(FOUR)}


def blamed(raw, *others):
    raw["metadata"]["annotations"] = RECORDED | raw["metadata"]["annotations"]
    snapshot = snapshot_of(raw, *others)
    notes = gpu_notes(snapshot, DEFAULTS, snapshot.nodes["n"], NOW)
    return {
        each.gpu.serial or each.gpu.uuid or each.gpu.pci: " ".join(each.faults)
        for each in notes
        if each.faults
    }


def sentinel(*entries, kind=XID):
    return sick(kind, "".join(f"ErrorCode:{each} Recommended Action=RESTART_BM;" for each in entries))


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (sentinel("79 PCI:0000:3c:00"), {"S1": "Xid79"}),
        (sentinel(f"79 PCI:0000:3c:00 GPU_UUID:{part(2).uuid}"), {"S2": "Xid79"}),
        (sentinel(f"79 PCI:0000:3c:00 GPU_UUID:{part(9).uuid}"), {part(9).uuid: "Xid79"}),
        (sentinel("79 PCI:0000:3b:00", "79 PCI:0000:3d:00"), {"S0": "Xid79", "S2": "Xid79"}),
        (sentinel("79 PCI:0000:3b:00", "13 PCI:0000:3d:00"), {"S0": "Xid79"}),
        (sentinel("79 PCI:0000:99:00"), {"0000:99:00": "Xid79"}),
        (sentinel("DCGM_FR_FAULTY_MEMORY GPU:3", kind="GpuMemWatch"), {"S3": "GpuMemWatch"}),
        (sentinel("20034 PCI:0000:3b:00", kind="SysLogsSXIDError"), {}),
        (
            sick(
                "GpuXid", "NVRM: Xid (PCI:0000:3b:00): 48, pid=1 NVRM: Xid (PCI:0000:3e:00): 79, off the bus"
            ),
            {"S0": "Xid48", "S3": "Xid79"},
        ),
        (sick("GpuXid", "Xid 119, waiting for GPU2 GSP"), {}),
        (sick(EKS, "XID 79 detected on GPU 1", status="False", reason="NvidiaXID79Error"), {"S1": "Xid79"}),
        (sick("AMDGPUHwsHang", "amdgpu 0000:3d:00.0: HW Exception by GPU node-2"), {"S2": "AMDGPUHwsHang"}),
        (sick("KernelDeadlock", "nvme 0000:01:00.0 at 12:30:45"), {}),
        (sick("GPUMissing", "GPU: 3 of 4"), {}),
    ],
)
def test_a_detectors_words_name_the_gpu(raw, expected):
    assert blamed(raw) == expected


@pytest.mark.parametrize(
    ("labels", "serial"),
    [
        ({"UUID": part(1).uuid, "gpu": "0"}, "S1"),
        ({"pci_bus_id": "00000000:3D:00.0"}, "S2"),
        ({"gpu": "3"}, "S3"),
        ({"serial_number": "S1", "gpu_id": "0"}, "S1"),
        ({"gpu": "all"}, None),
    ],
)
def test_an_alerts_labels_name_the_gpu(labels, serial):
    report = Report(status="firing", labels={"alertname": "GpuHot"} | labels)
    alerts = write_alerts({"a": alert_of(AlertPolicy(), report, parse(node("n")), NOW)})
    assert blamed(node("n", annotations={keys.ALERTS: alerts})) == (
        {serial: "alert:GpuHot"} if serial else {}
    )


@pytest.mark.parametrize("nested", [False, True], ids=["v1", "v1beta1"])
def test_a_tainted_dra_device_is_its_gpu_and_mig_devices_share_theirs(nested):
    devices = resource_slice("n", 3)
    attributes = [{"uuid": part(1).uuid}, *({"uuid": f"MIG-{n}", "parentUUID": part(7).uuid} for n in "ab")]
    for device, its in zip(devices["spec"]["devices"], attributes, strict=True):
        body = {"attributes": {key: {"string": value} for key, value in its.items()}}
        body["taints"] = [{"key": "gpu.nvidia.com/gpu-lost", "effect": "NoSchedule"}]
        device |= {"basic": body} if nested else body
    assert blamed(node("n", gpus=None), devices) == {"S1": "GpuLost", part(7).uuid: "GpuLost"}
    bare = node("n", gpus=None)
    assert len(known_gpus(snapshot_of(bare, devices), DEFAULTS, parse(bare))) == 2


def incident_of(*names, **fields):
    return Incident(id="now", boot_id="b", since=NOW, faults=[Finding(name=name) for name in names], **fields)


@pytest.mark.parametrize(
    ("fault", "log", "silent", "serials"),
    [
        ("Xid48", "NVRM: Xid (PCI:0000:3b:00): 13, x\nNVRM: Xid (PCI:0000:3c:00): 48, y", [], ["S1"]),
        ("AMDGPUHwsHang", "amdgpu 0000:3b:00.0: ring up\namdgpu 0000:3e:00.0: ring timeout", [], ["S3"]),
        ("AMDGPUHwsHang", "amdgpu 0000:3b:00.0: ring timeout\namdgpu 0000:3e:00.0: ring timeout", [], []),
        ("MissingGPU", "", [2], ["S2"]),
        ("MissingGPU", "", [0, 1, 2], []),
        ("KernelDeadlock", "NVRM: Xid (PCI:0000:3c:00): 48, y", [2], []),
    ],
)
def test_a_fault_that_names_no_gpu_is_tied_by_the_kernel_log_or_by_silence(fault, log, silent, serials):
    gpus = [part(number, silent=number in silent) for number in range(4)]
    assert [each.gpu.serial for each in with_culprits(incident_of(fault), gpus, log).culprits] == serials


def test_a_fault_stays_with_its_part_when_another_takes_its_place():
    log = "NVRM: Xid (PCI:0000:3b:00): 79, gone"
    tied = with_culprits(with_culprits(incident_of("Xid79"), [], log), FOUR, log)
    assert with_culprits(tied, [part(9, 0)], log).culprits == [Culprit(gpu=part(0), faults=["Xid79"])]


@pytest.mark.parametrize("lost", [Gpu(pci=FOUR[0].pci), part(0, silent=True)], ids=["unknown", "recorded"])
@pytest.mark.parametrize(
    ("answer", "rung", "work_done", "takes_the_blame"),
    [
        (part(9, 0), "reboot", False, True),
        (part(9, 0), "reboot", True, False),
        (part(9, 0), "replace", False, False),
        (part(1, 0), "reboot", False, False),
        (Gpu(pci=FOUR[0].pci), "reboot", False, False),
    ],
)
def test_a_gpu_that_a_remedy_brings_back_takes_the_blame(lost, answer, rung, work_done, takes_the_blame):
    incident = incident_of("Xid79", culprits=[Culprit(gpu=lost, faults=["Xid79"])], work_done=work_done)
    (culprit,) = with_returned_gpus(incident, [rung], FOUR[1:], [answer]).culprits
    assert culprit == Culprit(gpu=answer if takes_the_blame else lost, faults=["Xid79"])


def test_a_part_that_physical_work_has_fitted_is_not_blamed_for_its_address():
    log = "NVRM: Xid (PCI:0000:3b:00): 79, gone"
    tied = with_culprits(incident_of("Xid79", work_done=True), [], log)
    assert with_culprits(tied, FOUR, log) == tied


@pytest.mark.parametrize(
    "blank", ["[N/A]", "N/A", "[Unknown Error]", "0", "0000000000000", "ffffffffffffffff", ""]
)
def test_gpus_without_serials_are_not_one_part(blank):
    first, second = reported_gpus("".join(f"gpu={n}, 0000:0{n}:00.0, GPU-{n}, {blank}, 1, M\n" for n in "12"))
    assert (first.serial, first.is_same_part(second), first.is_same_part(first)) == ("", False, True)


def test_a_hosts_report_stays_text():
    (gpu,) = reported_gpus(
        "gpu=x\ngpu=1,2,3,4,5,6\ngpu=x, 0000:01:00.0, u, \x1b[2J" + "s" * 999 + ", f, m, n"
    )
    assert gpu.serial.isprintable() and (len(gpu.serial), gpu.index, gpu.model) == (64, None, "m, n")


@pytest.mark.parametrize("seed", range(50))
def test_the_record_follows_swaps_and_moves_and_keeps_what_has_gone_silent(seed):
    chance, fitted, record, fresh = random.Random(seed), list(range(8)), [], iter(range(8, 99))
    for _ in range(12):
        lost = chance.sample(range(8), chance.choice([0, 0, 1, 2])) if record else []
        if not lost:
            fitted[chance.randrange(8)] = next(fresh)
            chance.shuffle(fitted)
        answers = [part(number, slot) for slot, number in enumerate(fitted) if slot not in lost]
        record = with_answers(parse(node("n", annotations={keys.GPUS: write_gpus(record)})), answers)
        assert record == [part(number, slot, silent=slot in lost) for slot, number in enumerate(fitted)]


def test_a_failing_gpu_keeps_its_serial_and_one_that_was_taken_out_is_forgotten():
    assert with_answers(parse(node("n", annotations=RECORDED)), [*FOUR[:3], Gpu(pci=FOUR[3].pci)]) == FOUR
    accepted = parse(node("n", annotations=RECORDED | {keys.EXPECTED_GPUS: "3"}))
    assert with_answers(accepted, FOUR[:3]) == FOUR[:3]


def test_an_archive_says_that_the_faulty_part_has_been_swapped():
    incident = incident_of("Xid79", culprits=[Culprit(gpu=FOUR[0], faults=["Xid79"])])
    raw = node("n", annotations=RECORDED | {keys.INCIDENT: incident.model_dump_json()})
    gathered = Gathered(gpus=[part(9, 0), *FOUR[1:]])
    readme = archive_of(snapshot_of(raw), DEFAULTS, "n", gathered, NOW)["README.txt"].decode()
    faulty, fitted = readme.partition("Missing")[0].split("All GPUs")
    assert f"Xid79 on {FOUR[0]}" in faulty and "serial S0" not in fitted and "serial S9" in fitted
    assert f"The present state of {FOUR[0]}: another part is in its place" in gathered.missing


def recording(data, *raws):
    record = ConfigMap(name=keys.INCIDENTS_CONFIGMAP, namespace=keys.NAMESPACE, data=data)
    return Snapshot([record, *map(parse, raws)])


def is_lemon(*story, gpu=FOUR[0]):
    """Each event is a release, or the node, the part and the rung of an earlier Xid79."""
    data, history = {}, []
    for number, event in enumerate(story):
        at = NOW - timedelta(minutes=30 * (len(story) - number))
        entry = {"token": str(number), "owner": "o", "purpose": "repair", "since": at, "at": at}
        if event == "release":
            history.append(HistoryEntry(**entry, outcome="released"))
            continue
        name, failed, rung = event
        culprits = [Culprit(gpu=failed, faults=["Xid79"])] if failed else []
        past = PastIncident(
            id=str(number), node=name, node_uid=f"uid-{name}", since=at, culprits=culprits, rung=rung
        )
        data[past.id] = past.model_dump_json()
        if name == "n":
            history.append(
                HistoryEntry(
                    **entry, outcome="repaired", faults=["Xid79"], evidence=keys.evidence_name(past.id)
                )
            )
    raw = node("n", annotations=RECORDED | {keys.HISTORY: write_history(history)})
    incident, policy = (
        incident_of("Xid79", culprits=[Culprit(gpu=gpu, faults=["Xid79"])]),
        policy_of(attempts=2),
    )
    counted = offences.offences_of(recording(data | {"odd": "{"}, raw), policy, parse(raw), incident)
    return bool(lemon(policy, parse(raw), incident.faults, NOW, counted))


HERE, THERE, GONE = ("n", FOUR[0], "reboot"), ("m", part(0, 5), "reboot"), ("n", part(9, 0), "reboot")


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ([HERE, HERE], True),
        ([THERE], False),
        ([THERE, THERE], True),
        ([THERE, HERE], True),
        ([("m", part(0, 5, serial=""), "manual")] * 2, True),
        ([("m", part(0, 5), "recheck")] * 4, False),
        ([("m", part(0, 5), "recheck")] * 5, True),
        ([("m", part(8), "reboot")] * 5, False),
        ([GONE, GONE], False),
        ([GONE, HERE], False),
        ([("n", FOUR[1], "reboot")] * 2, True),
        ([("n", None, "reboot")] * 2, True),
        ([("n", Gpu(pci=FOUR[0].pci), "reboot")] * 2, True),
        ([THERE, THERE, "release"], True),
        ([THERE, THERE, HERE, "release"], False),
    ],
)
def test_offences_follow_the_part(story, expected):
    assert is_lemon(*story) is expected


def test_a_part_that_no_probe_shows_is_not_taken_for_swapped_while_it_still_fails():
    assert is_lemon(GONE, GONE, gpu=GONE[1])


@pytest.mark.parametrize("seed", range(10))
def test_the_record_is_bounded_keeps_the_newest_and_is_written_once(seed, monkeypatch):
    monkeypatch.setattr(offences, "MOST_BYTES", 5000)
    chance, data, found = random.Random(seed), {"later": "a later release's"}, parse(node("n"))
    for number in range(60):
        culprits = [Culprit(gpu=gpu, faults=["Xid79"]) for gpu in FOUR[: chance.randrange(5)]]
        update = {"id": str(number), "since": NOW + timedelta(hours=number)}
        incident = incident_of("Xid79", culprits=culprits).model_copy(update=update)
        changes = offences.record_changes(recording(data), found, incident, "reboot")
        data = {key: text for key, text in (data | changes).items() if text}
        snapshot = recording(data)
        kept = [int(each.id) for each in offences.past_incidents(snapshot)]
        assert kept == list(range(kept[0], number + 1)) and len(kept) > min(number, 4) and "later" in data
        assert sum(len(key + text) for key, text in data.items()) <= 5000
        assert offences.record_changes(snapshot, found, incident, "reboot") == {}
