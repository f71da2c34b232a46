"""Which back end a node has, and what a drain makes of the operators' pods."""

import pytest

from models.policy import Policy
from scheduler.drain.roles import Role, role_of
from tests import builders
from tests.builders import parse, snapshot_of
from tests.scheduler.operator_scenes import (
    DEPLOY,
    POLICY,
    amd_node,
    backend,
    cluster_policy,
    device_config,
    driver_pod,
    nvidia_driver,
    nvidia_node,
    nvidia_operand,
)

CRD_MODE = cluster_policy(useNvidiaDriverCRD=True)


@pytest.mark.parametrize(
    ("objects", "name"),
    [
        ([builders.node("a")], "host"),
        ([nvidia_node(), cluster_policy()], "nvidia"),
        ([nvidia_node(), cluster_policy(enabled=False)], "host"),
        ([nvidia_node(labels={f"{DEPLOY}driver": "pre-installed"}), cluster_policy()], "host"),
        ([nvidia_node(), CRD_MODE, nvidia_driver("blue")], "host"),
        ([nvidia_node(), nvidia_driver("any", default=True, nodeSelector=None)], "nvidia"),
        ([nvidia_node(), driver_pod()], "nvidia"),
        ([amd_node(), device_config(), cluster_policy()], "amd"),
        ([amd_node(), device_config(enable=False)], "host"),
        ([amd_node(), device_config(spec={"selector": {"pool": "other"}})], "host"),
        ([amd_node()], "amd"),
    ],
)
def test_the_back_end_is_detected_for_each_node(objects, name):
    assert backend(*objects).name == name


def test_the_policy_overrides_detection():
    policy = Policy.model_validate({"driver": {"backend": "host"}})
    assert backend(nvidia_node(), cluster_policy(), policy=policy).name == "host"


@pytest.mark.parametrize(
    ("pod", "role"),
    [
        *(
            (builders.pod(f"dc-{name}", "a", owner="DaemonSet/"), Role.OPERAND)
            for name in (
                "device-plugin",
                "node-labeller",
                "metrics-exporter",
                "test-runner",
                "device-config-manager",
            )
        ),
        (builders.pod("dc-dra-driver", "a", owner="DaemonSet/"), Role.DRA_DRIVER),
        (builders.pod("rdma-device-plugin", "a", owner="DaemonSet/"), Role.STAYS),
        (builders.pod("kmm-worker-a-dc", "a", owner="NodeModulesConfig/a"), Role.STAYS),
        (builders.pod("impostor", "a", gpus=1, owner="NodeModulesConfig/a"), Role.WORKLOAD),
        *(
            (
                builders.pod("kmm", "a", owner=f"{kind}/dc", labels={f"kmm.node.kubernetes.io/{key}": "dc"}),
                Role.STAYS,
            )
            for kind, key in (("Module", "module.name"), ("ModuleImagesConfig", "image-owner"))
        ),
        (builders.pod("of-another-kind-of-module", "a", owner="Module/dc"), Role.WORKLOAD),
        (driver_pod(), Role.STAYS),
        (nvidia_operand("nvsm"), Role.OPERAND),
        (nvidia_operand("dra-driver"), Role.DRA_DRIVER),
        (nvidia_operand("container-toolkit"), Role.STAYS),
    ],
)
def test_what_a_drain_makes_of_the_operators_pods(pod, role):
    assert role_of(snapshot_of(device_config()), POLICY, parse(pod)) is role
