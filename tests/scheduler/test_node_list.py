"""One row for each GPU node."""

import pytest

from models import keys
from models.incident import Alert, Finding, Incident, write_alerts
from models.ledger import Ledger
from scheduler.reports.node_list import list_nodes
from tests.builders import NOW, node, parse, pod, snapshot_of
from tests.scheduler.claim_scenes import NEW, OLD, at_version, claim, ledger_of, upgrade
from tests.scheduler.scenes import HOUR, policy

RULES = policy()
XID = Incident(id="i", boot_id="boot-a", since=NOW - HOUR, faults=[Finding(name="Xid79")]).model_dump_json()


def rows(snapshot, ledger=None, rules=RULES, now=NOW):
    return {row.node: row for row in list_nodes(snapshot, rules, ledger or Ledger(), now)}


def out(state, marks=None, **options):
    return node("a", labels={keys.STATE: state}, annotations=marks, cordoned=True, **options)


def test_a_row_says_where_a_node_is_and_what_it_has():
    labels = {"example.com/pool": "train", "example.com/rack": "r1"}
    snapshot = snapshot_of(at_version("a", OLD, labels=labels), node("cpu", gpus=None), pod("p", "a", gpus=3))
    (row,) = rows(snapshot).values()
    assert row.model_dump(exclude_defaults=True) == {
        "node": "a",
        "pool": "train",
        "rack": "r1",
        "state": "in service",
        "driver": OLD,
        "gpus": 8,
        "gpusInUse": 3,
    }
    pools = [{"name": "mine", "nodeSelector": {"example.com/rack": "r1"}, "maxUnavailable": 1}]
    assert rows(snapshot, rules=policy(budget={"pools": pools}))["a"].pool == "mine"


@pytest.mark.parametrize(
    ("item", "claimed", "expected"),
    [
        (node("a"), True, ("claimed", "healthy", [])),
        (node("a", cordoned=True), False, ("cordoned", "healthy", [])),
        (node("a", ready=False), False, ("NotReady", "not-ready", ["NotReady"])),
        (node("a", labels={keys.STATE: "quarantined"}), False, ("in service", "healthy", [])),
        (out("quarantined", {keys.CHANGED: "true"}), False, ("quarantined", "unvalidated", [])),
        (out("draining", {keys.TOKEN: "t", keys.INCIDENT: XID}), True, ("draining", "faulty", ["Xid79"])),
        (
            out("rebooting", {keys.TOKEN: "t", keys.CHANGED: "true"}, ready=False),
            True,
            ("rebooting", "unvalidated", []),
        ),
    ],
)
def test_state_and_health(item, claimed, expected):
    row = rows(snapshot_of(item), Ledger(claims={"a": claim()} if claimed else {}))["a"]
    assert (row.state, row.health, row.faults) == expected
    assert row.owner == ("upgrade/q1/a" if claimed else None)


def test_remembered_rows_follow_the_cluster_and_the_clock():
    alert = Alert(name="GpuXid", xid=79, started=NOW, expires=NOW + HOUR, boot_id="boot-a")
    snapshot = snapshot_of(node("a"))
    assert rows(snapshot)["a"].health == "healthy"
    snapshot.put(parse(node("a", annotations={keys.ALERTS: write_alerts({"f": alert})})))
    snapshot.put(parse(pod("p", "a", gpus=2)))
    row = rows(snapshot)["a"]
    assert (row.faults, row.gpus_in_use) == (["Xid79"], 2)
    assert rows(snapshot, now=NOW + 2 * HOUR)["a"].faults == []


def test_the_rollout_that_is_due_first_takes_a_node():
    snapshot = snapshot_of(at_version("a", OLD), at_version("b", NEW), at_version("c", OLD))
    later = upgrade("night", None, spec={"action": "reboot", "startAt": NOW + HOUR, "nodes": ["a", "b"]})
    repair = claim(owner="remediation/c", purpose="repair", upgrade=None, version=None)
    ledger = ledger_of(later, upgrade(), claims={"c": repair})
    assert [row.rollout for row in rows(snapshot, ledger).values()] == ["q1", "night", "q1"]
    assert {row.rollout for row in rows(snapshot, ledger_of(upgrade(aborted=True))).values()} == {None}
