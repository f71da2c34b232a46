"""Physical GPUs, the shares that a node offers of them, and changes from one layout to another."""

import random
from datetime import timedelta

import pytest

from models.history import Baseline, HistoryEntry, write_history
from scheduler.claims.validation import validation_refusal
from scheduler.fleet.layout import layout_of
from scheduler.remediation.health import counts_from, node_faults
from scheduler.remediation.most_seen import MostSeen
from tests.builders import NOW, node, parse, pod, snapshot_of
from tests.scheduler.scenes import DEFAULTS, explained, planned

GPU, SHARED, SLICE = "nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-1g.10gb"
VGPU, COUNT, REPLICAS, MIG = (
    "volcano.sh/vgpu-number",
    f"{GPU}.count",
    f"{GPU}.replicas",
    "nvidia.com/mig.config",
)
PRODUCT = f"{GPU}.product"
UUIDS = ":".join(f"GPU-0000000{number}-aaaa,10,81920,100,H100,0,true" for number in range(4))


def offering(resources, labels=None, name="a", **options):
    """An amount is a number, or a capacity with what is allocatable of it."""
    raw = node(name, gpus=None, labels={key: str(value) for key, value in (labels or {}).items()}, **options)
    for resource, amount in resources.items():
        pair = amount if isinstance(amount, tuple) else (amount, amount)
        raw["status"]["capacity"] = raw["status"]["capacity"] | {resource: str(pair[0])}
        raw["status"]["allocatable"] = raw["status"]["allocatable"] | {resource: str(pair[1])}
    return raw


@pytest.mark.parametrize(
    ("raw", "gpus", "shares"),
    [
        (offering({GPU: 8}, {COUNT: 8, REPLICAS: 1}), 8, None),
        (offering({GPU: 32}, {COUNT: 8, REPLICAS: 4}), 8, 32),
        (offering({GPU: 8 * 81920}, {COUNT: 8, REPLICAS: 81920}), 8, 655360),
        (offering({GPU: (8, 0), SHARED: 32}, {COUNT: 8, REPLICAS: 4}), 8, 32),
        (offering({GPU: 16}, {"cloud.google.com/gke-max-shared-clients-per-gpu": 8}), 2, 16),
        (offering({GPU: 14}, {"cloud.google.com/gke-gpu-partition-size": "1g.5gb"}), 2, 14),
        (offering({GPU: 56}, {COUNT: 56, f"{GPU}.product": "A100-SXM4-40GB-MIG-1g.5gb"}), 8, 56),
        (offering({GPU: 6, SLICE: 14}, {COUNT: 8}), 8, 20),
        (offering({SLICE: 14}, {f"{SLICE}.replicas": 2}), 1, 14),
        (offering({GPU: 40, f"{GPU}mem": 9999}, annotations={"hami.io/node-nvidia-register": UUIDS}), 4, 40),
        (offering({GPU: 0, VGPU: 80, "volcano.sh/vgpu-cores": 800}), 8, 80),
        (offering({"nvidia.com/GH100_H100_SXM5_80GB": 8, "nvidia.com/GH100_H100_NVSWITCH": 4}), 8, None),
        (offering({"amd.com/gpu": 64}, {"amd.com/gpu.compute-memory-partition": "cpx_nps4"}), 8, 64),
    ],
)
def test_a_healthy_node_in_each_layout(raw, gpus, shares):
    snapshot = snapshot_of(raw)
    answer = explained(snapshot)
    assert (answer.gpus, answer.shares, answer.warnings) == (gpus, shares, [])
    assert node_faults(snapshot, DEFAULTS, snapshot.nodes["a"], NOW) == []


@pytest.mark.parametrize("gpus", [1, 4, 8])
@pytest.mark.parametrize(
    ("product", "on_each"),
    [
        ("H100-80GB-HBM3", {"3g.40gb": 2}),
        ("H100-80GB-HBM3", {"2g.20gb": 3}),
        ("H100-80GB-HBM3", {"4g.40gb": 1}),
        ("H100-80GB-HBM3", {"1g.20gb": 4}),
        ("H100-80GB-HBM3", {"1g.10gb": 7}),
        ("H100-80GB-HBM3", {"1g.10gb.me": 1}),
        ("H100-80GB-HBM3", {"1c.3g.40gb": 6}),
        ("H100-80GB-HBM3", {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}),
        ("H100-80GB-HBM3", {"4g.40gb": 1, "3g.40gb": 1}),
        ("A100-SXM4-40GB", {"1g.10gb": 4}),
        ("H200", {"1g.35gb": 4}),
        ("A30", {"1g.6gb": 4}),
        ("A30", {"2g.12gb": 1, "1g.6gb": 2}),
        ("A30", {"4g.24gb": 1}),
        ("RTX-PRO-6000-Blackwell-Server-Edition", {"2g.48gb": 2}),
    ],
)
def test_the_gpus_behind_mig_devices(product, on_each, gpus):
    mixed = {f"nvidia.com/mig-{profile}": count * gpus for profile, count in on_each.items()}
    nodes = [offering(mixed, {PRODUCT: f"NVIDIA-{product}"})]
    for profile, count in on_each.items() if len(on_each) == 1 else ():
        nodes.append(offering({GPU: count * gpus}, {PRODUCT: f"NVIDIA-{product}-MIG-{profile}"}))
    assert {explained(snapshot_of(raw)).gpus for raw in nodes} == {gpus}


@pytest.mark.parametrize("seed", range(40))
def test_shared_gpus_count_once_however_many_use_them(seed):
    chance = random.Random(seed)
    gpus, replicas = chance.choice([1, 2, 8]), chance.choice([2, 12, 16384])
    asked = [chance.randint(1, replicas) for _ in range(chance.randint(1, 2 * gpus))]
    pods = [pod(f"p{number}", "a", gpus=amount) for number, amount in enumerate(asked)]
    answer = explained(snapshot_of(offering({GPU: gpus * replicas}, {REPLICAS: replicas}), pods))
    assert (answer.gpus_in_use, answer.warnings) == (min(sum(asked), gpus), [])
    # Each has run for an hour.
    assert answer.gpu_hours_at_risk == pytest.approx(answer.gpus_in_use, abs=0.1)


@pytest.mark.parametrize("resource", ["aliyun.com/gpu-count", "nvidia.com/a100", "example.com/vGPU"])
def test_an_unknown_gpu_resource_is_named_and_its_holder_is_busy(resource):
    answer = explained(snapshot_of(offering({GPU: 0, resource: 8}), pod("p", "a", limits={resource: "2"})))
    assert (answer.gpu_holders, answer.gpus_in_use) == (["team/p"], 1)
    assert [each.partition(",")[0] for each in answer.warnings] == [resource]


def test_a_pod_that_asks_only_for_gpu_memory_is_busy():
    holder = pod("p", "a", limits={"aliyun.com/gpu-mem": "4"})
    assert explained(snapshot_of(offering({GPU: 0}), holder)).gpu_holders == ["team/p"]


def watched(*states):
    """By fault, the minutes until a watcher counts it, given what the node shows every 15 minutes."""
    most = MostSeen()
    for number, raws in enumerate(states):
        for raw in raws if isinstance(raws, list) else [raws]:
            snapshot, now = snapshot_of(raw), NOW + timedelta(minutes=15 * number)
            most.look(snapshot, DEFAULTS, seen := snapshot.nodes["a"], now)
    found = node_faults(snapshot, DEFAULTS, seen, now, most.gpus)
    return {each.name: (counts_from(DEFAULTS, seen, each, now) - now).seconds // 60 for each in found}


SLICED, WHOLE = offering({GPU: 32}, {COUNT: 8, REPLICAS: 4}), offering({GPU: 8}, {COUNT: 8, REPLICAS: 1})
SEVENTHS = offering({GPU: 56}, {MIG: "all-1g"})


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([SLICED, WHOLE], {}),
        ([SLICED, offering({GPU: 28}, {COUNT: 7, REPLICAS: 4})], {"MissingGPU": 10}),
        ([SLICED, offering({GPU: 16}, {COUNT: 4, REPLICAS: 4})], {"MissingGPU": 10}),
        ([SLICED, *[offering({GPU: amount}, {COUNT: 8, REPLICAS: 2}) for amount in (32, 32, 16)]], {}),
        ([SLICED, offering({GPU: 8})], {}),
        ([offering({GPU: 80}, {COUNT: 8}), offering({GPU: 40}, {COUNT: 8})], {}),
        ([offering({GPU: 8, VGPU: 80}, {COUNT: 8}), offering({GPU: 8, VGPU: 0}, {COUNT: 8})], {}),
        ([offering({GPU: 32}), offering({GPU: 8})], {}),
        ([offering({GPU: 32}), offering({GPU: 28})], {"MissingGPU": 0}),
        ([offering({GPU: (1, 0), SLICE: 49})], {"MissingGPU": 10}),
        ([offering({GPU: (8, 7)}, {f"{MIG}.state": "pending"})], {"MissingGPU": 0}),
        ([WHOLE, offering({GPU: (8, 0), "nvidia.com/a100": 8})], {}),
        ([offering({GPU: 8, "nvidia.com/IB_vf": (8, 7), "nvidia.com/GA102_AUDIO": (8, 7)})], {}),
        ([SLICED, offering({GPU: (32, 28)}, {COUNT: 8, REPLICAS: 4})], {"MissingGPU": 0}),
        ([SEVENTHS, [offering({GPU: amount}, {MIG: "all-disabled"}) for amount in (56, (56, 0), 8)]], {}),
        (
            [SEVENTHS, offering({GPU: (56, 0)}, {MIG: "all-disabled", f"{MIG}.state": "pending"})],
            {"MigManagerStuck": 30},
        ),
        ([offering({GPU: 0}, {MIG: "all-1g", f"{MIG}.state": "rebooting"})], {"MigManagerStuck": 30}),
        ([offering({GPU: 7}, {MIG: "all-disabled", COUNT: 8})], {"MissingGPU": 0}),
        ([offering({GPU: 7}, {"nvidia.com/gpu.workload.config": "container", COUNT: 8})], {"MissingGPU": 0}),
        ([offering({GPU: 7}, {"nvidia.com/device-plugin.config": "plain", COUNT: 8})], {"MissingGPU": 0}),
        ([offering({GPU: 8}, {MIG: "all-disabled", COUNT: 56})], {}),
        ([offering({GPU: 2}, {MIG: "all-disabled", COUNT: 14, PRODUCT: "A100-MIG-1g.5gb"})], {}),
        ([offering({GPU: 4}, {MIG: "half-of-them", COUNT: 8})], {}),
        (
            [SEVENTHS, *[offering({GPU: amount}, {MIG: "all-disabled"}) for amount in (8, 8, 7)]],
            {"MissingGPU": 0},
        ),
        ([offering({SHARED: 32}), offering({SHARED: (32, 0), GPU: 8})], {}),
        ([offering({GPU: 7, SLICE: 7}), offering({GPU: 7, SLICE: (7, 0)})], {"MissingGPU": 10}),
        ([offering({GPU: 8, SHARED: 0}), offering({GPU: 0, SHARED: 0})], {"NoGPUs": 5}),
        ([WHOLE, offering({GPU: 8}), offering({GPU: 7})], {"MissingGPU": 0}),
    ],
)
def test_a_change_of_layout_is_no_fault_and_a_lost_gpu_still_is(states, expected):
    assert watched(*states) == expected


@pytest.mark.parametrize(
    ("had", "then", "offered", "missing"),
    [(32, SLICED, 8, False), (8, WHOLE, 4, True), (32, None, 8, False), (8, None, 7, True)],
)
def test_the_last_history_entry_counts_only_under_its_own_layout(had, then, offered, missing):
    layout = layout_of(DEFAULTS, parse(then)) if then else {}
    common = {
        "token": "t",
        "owner": "o",
        "purpose": "upgrade",
        "outcome": "upgraded",
        "since": NOW,
        "at": NOW,
    }
    notes = {"gpurefit/history": write_history([HistoryEntry(**common, gpus=had, layout=layout)])}
    assert bool(watched(offering({GPU: offered}, {REPLICAS: 1}, annotations=notes))) is missing


ONE_SLICE_EACH = offering({"nvidia.com/mig-7g.80gb": 8}, {MIG: "all-7g"})


@pytest.mark.parametrize(
    ("before", "after", "lacks"),
    [
        (SLICED, WHOLE, None),
        (SLICED, offering({GPU: 8}), "8 of 32"),
        (SLICED, offering({GPU: 0}, {REPLICAS: 1}), "0 of 1"),
        (ONE_SLICE_EACH, offering({GPU: 8}, {MIG: "all-7g"}), "does not offer nvidia.com/mig-7g.80gb"),
        (SEVENTHS, offering({GPU: 56}, {MIG: "all-1g", f"{MIG}.state": "pending"}), "MIG manager"),
        (ONE_SLICE_EACH, offering({GPU: 8}, {MIG: "all-disabled"}), None),
    ],
)
def test_validation_waits_for_the_layout_unless_a_person_has_changed_it(before, after, lacks):
    offered = explained(snapshot_of(before))
    baseline = Baseline(gpus=offered.shares or offered.gpus, layout=layout_of(DEFAULTS, parse(before)))
    refusal = validation_refusal(snapshot_of(after), DEFAULTS, parse(after), baseline)
    assert lacks in refusal if lacks else refusal is None


@pytest.mark.parametrize(
    ("odd", "peers", "warned"),
    [
        ({}, 2, True),
        ({}, 1, False),
        ({"annotations": {"gpurefit/expected-gpus": "7"}}, 2, False),
        ({"labels": {"node.kubernetes.io/instance-type": "small"}}, 2, False),
    ],
)
def test_a_node_born_with_fewer_gpus_than_its_like(odd, peers, warned):
    kind = {"labels": {"node.kubernetes.io/instance-type": "large"}}
    snapshot = snapshot_of(node("a", gpus=7, **kind | odd), [node(f"p{n}", **kind) for n in range(peers)])
    for warnings in (explained(snapshot).warnings, planned(snapshot, DEFAULTS).warnings):
        assert any("a has 7 GPUs, though 2 nodes like it have 8" in each for each in warnings) is warned


H100, THIRDS = {PRODUCT: "H100"}, {PRODUCT: "H100", MIG: "all-3g.40gb"}
IN_FOUR = {PRODUCT: "H100-SHARED", REPLICAS: 4}


@pytest.mark.parametrize(
    ("odd", "like", "advice"),
    [
        (
            ({GPU: 28}, IN_FOUR | {COUNT: 7}),
            ({GPU: 32}, IN_FOUR | {COUNT: 8}),
            "=32 to have it repaired, or 28 ",
        ),
        (({SHARED: 28}, IN_FOUR), ({GPU: 8}, H100), "=32 to have it repaired, or 28 "),
        (({"nvidia.com/mig-3g.40gb": 14}, THIRDS), ({"nvidia.com/mig-3g.40gb": 16}, THIRDS), "=16 to have"),
        (({"nvidia.com/mig-3g.40gb": 8}, THIRDS), ({GPU: 8}, H100), None),
        (({GPU: 8}, IN_FOUR | {COUNT: 8}), ({GPU: 8}, H100), None),
        (({GPU: (8, 7)}, H100), ({GPU: 8}, H100), None),
    ],
)
def test_a_divided_or_shared_node_is_compared_by_the_gpus_behind_its_shares(odd, like, advice):
    warnings = explained(snapshot_of(offering(*odd), [offering(*like, name=name) for name in "bc"])).warnings
    assert [advice in each and "a has 7 GPUs" in each for each in warnings] == [True] * bool(advice)


@pytest.mark.parametrize(
    ("image", "blocked"),
    [
        ("Talos (v1.13.6)", True),
        ("Bottlerocket OS 1.52.0 (aws-k8s-1.33-nvidia)", True),
        ("Container-Optimized OS from Google", True),
        ("Red Hat Enterprise Linux CoreOS 418.94", True),
        ("Amazon Linux 2", True),
        ("Amazon Linux 2023.6.20250115", False),
        ("Red Hat Enterprise Linux 9.4 (Plow)", False),
        ("Ubuntu 24.04.2 LTS", False),
    ],
)
def test_a_host_without_apt_or_dnf_is_blocked_and_the_others_go_on(image, blocked):
    odd = node("a")
    odd["status"]["nodeInfo"]["osImage"] = image
    plan = planned(snapshot_of(odd, node("b")), DEFAULTS)
    assert [(each.node, image in each.reason) for each in plan.blocked] == [("a", True)] * blocked
    assert sorted(name for wave in plan.waves for name in wave.nodes) == ["a", "b"][blocked:]
