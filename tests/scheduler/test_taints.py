from collections import defaultdict

import pytest

from models import keys
from models.upgrade import UpgradeRecord, UpgradeSpec
from scheduler.rollout.state import Rollout
from scheduler.rollout.taints import taint_changes
from tests.builders import NOW, node, pod, snapshot_of
from tests.scheduler.scenes import DEFAULTS


def tainted(name, effect="PreferNoSchedule", by="q1"):
    raw = node(name)
    raw["spec"]["taints"] = [{"key": keys.OUTDATED_TAINT, "value": by, "effect": effect}]
    return raw


@pytest.mark.parametrize(
    ("objects", "options", "no_schedule", "avoid", "clear"),
    [
        # An idle fleet has nothing to steer, and is spared a write to every node.
        ([pod("agent", "a", owner="DaemonSet/agent")], {}, "", "", ""),
        ([pod("job", "a")], {}, "", "ab", ""),
        ([pod("job", "c")], {}, "", "ab", ""),
        ([pod("job", "a")], {"phase": "canary"}, "", "", ""),
        ([tainted("a"), tainted("c"), tainted("d")], {}, "", "b", "d"),
        ([tainted("a"), tainted("b", by="another")], {"phase": "paused"}, "", "", "a"),
        ([tainted("a")], {"no_schedule": frozenset("a")}, "a", "b", ""),
        ([tainted("a", "NoSchedule")], {"no_schedule": frozenset("a"), "phase": "paused"}, "", "", ""),
        ([tainted("a", "NoSchedule")], {}, "", "ab", ""),
    ],
)
def test_which_nodes_are_tainted(objects, options, no_schedule, avoid, clear):
    record = UpgradeRecord(spec=UpgradeSpec(name="q1", version="580.1"), started_at=NOW)
    standing = defaultdict(dict, waiting={"a": ""}, blocked={"b": ""}, active={"c": ""}, done={"d": ""})
    snapshot = snapshot_of([node(name) for name in "abcd"] + objects)
    changes = taint_changes(snapshot, DEFAULTS, Rollout(record, standing, **options))
    assert changes == (set(no_schedule), set(avoid), set(clear))
