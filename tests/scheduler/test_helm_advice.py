"""What gpurefit says of a driver object that a Helm release owns."""

from copy import deepcopy

import pytest

from models.ledger import Ledger
from models.policy import Policy
from models.upgrade import Target, UpgradeRecord, UpgradeSpec
from scheduler.reports.plan import plan_upgrade
from scheduler.rollout.assessment import assess
from tests.builders import NOW, snapshot_of
from tests.scheduler.operator_scenes import (
    CORDON,
    NEW,
    OLD,
    SLOT,
    amd_node,
    backend,
    cluster_policy,
    device_config,
    module,
    nvidia_driver,
    nvidia_node,
)

POLICY, SPEC = Policy(mode="enforce"), UpgradeSpec(name="q1", version=NEW)
REMINDER = f"Helm release ns/gpu would undo the change, so give it --set-json 'driver.version=\"{NEW}\"' too"


def of_helm(item):
    item["metadata"]["annotations"] = {
        "meta.helm.sh/release-name": "gpu",
        "meta.helm.sh/release-namespace": "ns",
    }
    return item


def named_default(item):
    item = deepcopy(item)
    item["metadata"]["name"] = "default"
    return item


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        (
            [nvidia_node(), of_helm(cluster_policy(upgradePolicy={"autoUpgrade": True}))],
            "--set-json driver.upgradePolicy.autoUpgrade=false too",
        ),
        (
            [nvidia_node(), of_helm(nvidia_driver("default", default=True, nodeSelector=None, manager=None))],
            """--set-json 'driver.manager.env=[{"name":"ENABLE_GPU_POD_EVICTION","value":"false"}]' too""",
        ),
        # Its other variables may be secrets, and a list among Helm's values is replaced whole.
        (
            [nvidia_node(), of_helm(cluster_policy(manager={"env": [{"name": "PROXY", "value": "secret"}]}))],
            'add [{"name":"ENABLE_GPU_POD_EVICTION","value":"false"}] to its value driver.manager.env too',
        ),
        (
            [nvidia_node(labels={SLOT: "blue"}), of_helm(nvidia_driver("blue", upgradePolicy=None))],
            "change spec.upgradePolicy.autoUpgrade of NVIDIADriver blue there too",
        ),
        (
            [
                amd_node(),
                named_default(module(CORDON)),
                of_helm(named_default(device_config(upgradePolicy={}))),
            ],
            "--set-json deviceConfig.spec.driver.upgradePolicy.enable=false too",
        ),
    ],
)
def test_a_refusal_gives_the_value_before_the_patch(objects, words):
    (objection,) = backend(*objects).objections("580.65.06")
    assert f"{words}; kubectl patch " in objection.remedy


def test_the_plan_gives_the_value_of_the_version():
    plan = plan_upgrade(snapshot_of(nvidia_node(), of_helm(cluster_policy())), POLICY, Ledger(), SPEC, NOW)
    assert REMINDER in plan.backends[0].limits


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (of_helm(cluster_policy(version=NEW)), f"1 done; {REMINDER}"),
        (cluster_policy(version=NEW), "1 done"),
        (of_helm(cluster_policy(version=NEW, labels={"helm.toolkit.fluxcd.io/name": "gpu"})), "1 done"),
    ],
)
def test_an_upgrade_ends_with_a_reminder_unless_the_version_came_from_git(item, reason):
    record = UpgradeRecord(spec=SPEC, started_at=NOW, targets={"ClusterPolicy cp": Target(before=OLD)})
    result = assess(snapshot_of(nvidia_node(version=NEW), item), POLICY, Ledger(), record, NOW).record.result
    assert (result.phase, result.reason) == ("completed", reason)
