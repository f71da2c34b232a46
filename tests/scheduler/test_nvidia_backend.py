"""What the `nvidia` back end refuses, and how it judges the operator's pods."""

from datetime import timedelta

import pytest

from scheduler.drain.operands import lifted, next_operands
from scheduler.drain.verdict import DrainState, judge_drain
from scheduler.operators.nvidia_pods import is_current
from tests import builders
from tests.builders import NOW, parse, rfc3339, snapshot_of
from tests.scheduler.operator_scenes import (
    DEPLOY,
    NEW,
    OLD,
    POLICY,
    SAFE,
    SLOT,
    backend,
    cluster_policy,
    driver_daemon_set,
    driver_pod,
    nvidia_driver,
    nvidia_node,
    nvidia_operand,
    template,
)

CRD_MODE = cluster_policy(useNvidiaDriverCRD=True)
BLUE = nvidia_node(labels={SLOT: "blue"})
EVICTING = [{"name": "ENABLE_GPU_POD_EVICTION", "value": "true"}]


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([nvidia_node(), cluster_policy()], None),
        ([nvidia_node(), driver_pod()], "no ClusterPolicy or NVIDIADriver in sight"),
        # Auto-upgrade, all three ways.
        (
            [nvidia_node(annotations={"nvidia.com/gpu-driver-upgrade-enabled": "true"}), cluster_policy()],
            "annotation",
        ),
        (
            [nvidia_node(), cluster_policy(upgradePolicy={"autoUpgrade": True})],
            "kubectl patch clusterpolicy cp --type merge",
        ),
        (
            [BLUE, CRD_MODE, nvidia_driver("blue", upgradePolicy=None)],
            '{"spec":{"upgradePolicy":{"autoUpgrade":false}}}',
        ),
        ([nvidia_node(), cluster_policy(upgradePolicy=None)], None),
        (
            [
                nvidia_node(),
                cluster_policy(
                    upgradePolicy={"autoUpgrade": True}, spec={"sandboxWorkloads": {"enabled": True}}
                ),
            ],
            None,
        ),
        (
            [
                BLUE,
                cluster_policy(useNvidiaDriverCRD=True, upgradePolicy={"autoUpgrade": True}),
                nvidia_driver("blue"),
            ],
            None,
        ),
        # Before v26.7, the ClusterPolicy's switch governs.
        ([BLUE, CRD_MODE, nvidia_driver("blue", upgradePolicy=None, default=None)], None),
        (
            [
                BLUE,
                cluster_policy(useNvidiaDriverCRD=True, upgradePolicy={"autoUpgrade": True}),
                nvidia_driver("blue", default=None),
            ],
            "ClusterPolicy cp has autoUpgrade on",
        ),
        # driver-manager.
        (
            [nvidia_node(), cluster_policy(manager=None)],
            '{"env":[{"name":"ENABLE_GPU_POD_EVICTION","value":"false"}]}',
        ),
        ([nvidia_node(), cluster_policy(manager={"env": SAFE[:1]})], None),
        (
            [nvidia_node(), cluster_policy(manager={"env": SAFE + EVICTING})],
            '"path":"/spec/driver/manager/env/-"',
        ),
        (
            [
                nvidia_node(),
                cluster_policy(manager={"env": [SAFE[0], {"name": "ENABLE_AUTO_DRAIN", "value": "1"}]}),
            ],
            "ENABLE_AUTO_DRAIN on",
        ),
        (
            [
                nvidia_node(),
                cluster_policy(),
                driver_pod(),
                *driver_daemon_set(template(env=EVICTING), template()),
            ],
            "gpurefit node reboot",
        ),
        (
            [
                nvidia_node(),
                cluster_policy(),
                driver_pod(),
                *driver_daemon_set(template(env=EVICTING + SAFE)),
            ],
            None,
        ),
        ([nvidia_node(), cluster_policy(usePrecompiled=True)], "precompiled"),
        ([nvidia_node(), cluster_policy(version="sha256:ab")], "digest"),
        # Pairs.
        ([BLUE, nvidia_driver("blue"), nvidia_driver("green", manager=None)], "under NVIDIADriver green"),
        ([BLUE, nvidia_driver("blue"), nvidia_driver("all", nodeSelector=None)], "select the same node"),
        (
            [BLUE, nvidia_node("b", labels={SLOT: "green"}), nvidia_driver("blue"), nvidia_driver("green")],
            "both have nodes",
        ),
        (
            [
                BLUE,
                nvidia_node("b", labels={SLOT: "green"}),
                nvidia_driver("blue"),
                nvidia_driver("green", version=NEW),
            ],
            None,
        ),
    ],
)
def test_nvidias_preflight(objects, words):
    found = [str(each) for each in backend(*objects).objections(NEW)]
    assert [words in each for each in found] == ([True] if words else [])


@pytest.mark.parametrize(
    ("manager", "pod_env", "upgrading", "refused", "replaced"),
    [
        ({"env": SAFE}, SAFE, False, False, False),
        ({"env": SAFE}, EVICTING, False, False, True),
        (None, EVICTING, False, True, False),
        (None, SAFE, False, False, False),
        (None, EVICTING, True, False, False),
    ],
)
def test_a_reboot_keeps_our_cordon_or_is_refused(manager, pod_env, upgrading, refused, replaced):
    node = nvidia_node(annotations={"nvidia.com/gpu-driver-upgrade-enabled": "true"} if upgrading else {})
    found = backend(
        node, cluster_policy(manager=manager), driver_pod(), *driver_daemon_set(template(env=pod_env))
    )
    assert (any(found.reboot_objections()), found.pod_must_go_before_a_reboot) == (refused, replaced)


@pytest.mark.parametrize(
    ("version", "daemon_set", "current"),
    [
        (OLD, driver_daemon_set(template()), True),
        (OLD, driver_daemon_set(template(), template()), True),
        (OLD, driver_daemon_set(template(digest=""), template(digest="")), False),
        (OLD, driver_daemon_set(template(), template(digest="d2")), False),
        (NEW, driver_daemon_set(template(), template(NEW, digest="d2")), False),
        # The operator is behind, and then the DaemonSet controller.
        (NEW, driver_daemon_set(template()), None),
        (NEW, driver_daemon_set(template(), template(NEW, digest="d2"), observed=False), None),
        (NEW, driver_daemon_set(template(), template(NEW, digest="d2"))[:-1], None),
    ],
)
def test_a_driver_pod_is_current_by_its_hash_or_its_digest(version, daemon_set, current):
    found = backend(nvidia_node(), cluster_policy(version=version), driver_pod(), *daemon_set)
    assert (found.desired and is_current(found.snapshot, found.pod, found.desired)) is current


@pytest.mark.parametrize(("age", "words"), [(None, "has no pod"), (2, "older than the driver"), (0.5, None)])
def test_the_validator_must_be_younger_than_the_driver_pod(age, words):
    validator = nvidia_operand("operator-validator")
    validator["metadata"]["creationTimestamp"] = rfc3339(NOW - timedelta(days=age or 0))
    node = nvidia_node(labels={f"{DEPLOY}operator-validator": "true"})
    lack = backend(node, cluster_policy(), driver_pod(), *([validator] if age else [])).validation_refusal()
    assert words in lack if words else lack is None


def test_nvidias_operands_are_paused_by_label_in_tiers_and_only_others_need_the_taint():
    switches = {f"{DEPLOY}dcgm": "true", f"{DEPLOY}dra-driver": "true", f"{DEPLOY}nvsm": "false"}

    def tier(*pods):
        snapshot = snapshot_of(nvidia_node(labels=switches), cluster_policy(), *pods)
        barrier, due = next_operands(snapshot, POLICY, snapshot.nodes["a"])
        return [key.removeprefix(DEPLOY) for key in barrier.labels], [*barrier.taints], [p.name for p in due]

    dcgm, dra_driver = (
        nvidia_operand("dcgm", tolerations=[{"operator": "Exists"}]),
        nvidia_operand("dra-driver"),
    )
    foreign = builders.pod("my-dcgm", "a", owner="DaemonSet/")
    assert tier(dcgm, dra_driver) == (["dcgm"], [], ["dcgm"])
    assert tier(dra_driver) == (["dcgm", "dra-driver"], [], ["dra-driver"])
    assert tier(foreign) == (["dcgm"], ["gpurefit/driver-change"], ["my-dcgm"])


@pytest.mark.parametrize(
    ("selector", "terminating", "awaited"),
    [("resource.nvidia.com/computeDomain", False, True), ("other", True, True), ("other", False, False)],
)
def test_the_dra_driver_outlasts_the_imex_daemon_and_any_daemon_that_is_releasing_a_claim(
    selector, terminating, awaited
):
    spec = {
        "nodeSelector": {selector: "x"},
        "tolerations": [{"operator": "Exists"}],
        "resourceClaims": [{"name": "daemon", "resourceClaimName": "daemon"}],
    }
    daemon = builders.pod("daemon", "a", owner="DaemonSet/", spec=spec, terminating=terminating)
    node = nvidia_node(labels={f"{DEPLOY}dra-driver": "true"})
    snapshot = snapshot_of(node, cluster_policy(), nvidia_operand("dra-driver"), daemon)
    verdict = judge_drain(snapshot, POLICY, snapshot.nodes["a"], NOW, DrainState())
    assert [pod.name for pod in verdict.remaining] == ["daemon" if awaited else "dra-driver"]
    assert (len(verdict.removals), len(verdict.barrier.labels)) == ((0, 0) if awaited else (1, 1))


def test_only_our_own_pauses_are_lifted():
    values = [
        "paused-by-gpurefit",
        "paused-by-gpurefit_paused-for-driver-upgrade",
        "paused-for-driver-upgrade",
        "false",
    ]
    node = parse(builders.node("a", labels={f"{DEPLOY}{n}": value for n, value in enumerate(values)}))
    assert lifted(node).labels == {f"{DEPLOY}0": "true", f"{DEPLOY}1": "paused-for-driver-upgrade"}
    assert "amd-gpu-driver-upgrade" not in lifted(node).taints


def test_no_secret_of_an_environment_is_kept():
    kept = parse(cluster_policy(manager={"env": [{"name": "HTTPS_PROXY", "value": "user:hunter2"}]}))
    assert "hunter2" not in repr(kept)
