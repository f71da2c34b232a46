"""Cordons faulty nodes as their faults appear, unless so many do that the breaker opens."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from uuid import uuid4

from activities.base import now
from activities.stalls import stalling
from kube.api import KubeError
from kube.changed_nodes import ChangedNodes
from kube.cluster import Cluster
from kube.events import leave_event
from kube.lookups import kured_is_acting
from models import keys
from models.cluster.base import ConfigMap
from models.cluster.node import Node
from models.history import State
from models.incident import Finding, Incident
from models.ledger import Breaker, Ledger
from models.node_change import NodeChange
from models.policy import Policy
from models.stored import our_configmap
from scheduler.claims.marks import describe, fault_cordon
from scheduler.claims.validation import baseline_of
from scheduler.fleet.gates import repairs_enforced, repairs_halted
from scheduler.fleet.gpus import in_fleet
from scheduler.fleet.node_state import driver_version
from scheduler.fleet.other_controllers import KURED_REBOOTING
from scheduler.fleet.taints import emptied_by_taint
from scheduler.remediation.detectors import unread_conditions
from scheduler.remediation.device_faults import ADMISSION_ERRORS
from scheduler.remediation.gpu_counts import expected_gpus
from scheduler.remediation.health import counts_from, node_faults
from scheduler.remediation.most_seen import MostSeen
from scheduler.remediation.triage import counted_since, incident_refusal, last_faulted, storm
from scheduler.reports.faults import explain, unread_warning
from worker.fault_metrics import FaultMetrics
from worker.repair_starter import RepairStarter
from worker.surprises import surviving

log = logging.getLogger(__name__)

_AFTER_AN_ERROR = timedelta(seconds=2)
_AFTER_A_SURPRISE = timedelta(seconds=30)
_ASK_KURED_AGAIN = timedelta(seconds=10)
_UNDER_AN_UPGRADE = timedelta(seconds=5)
_STORM_CHECK = timedelta(minutes=1)


@dataclass
class _Seen:
    """What no single look at a node shows. Losing it only delays a cordon, or falls back on capacity."""

    uid: str
    labels: Mapping[str, str] = field(default_factory=dict)
    replacing: bool = False
    most: MostSeen = field(default_factory=MostSeen)
    first_seen: dict[tuple[str, str], datetime] = field(default_factory=dict)
    """By boot ID and fault."""
    boot_id: str = ""
    booted: datetime | None = None
    """When the boot ID was seen to change."""
    reported: frozenset[tuple[str, str]] = frozenset()


class FaultWatcher:
    def __init__(self, cluster: Cluster, starter: RepairStarter) -> None:
        self._cluster, self._starter = cluster, starter
        self._changed = ChangedNodes(cluster.snapshot)
        self._metrics = FaultMetrics()
        self._fleet: dict[str, _Seen] = {}
        self._faulty: dict[str, list[Finding]] = {}
        self._unread: dict[str, set[str]] = {}
        self._metrics.show_unread(self._unread)
        self._faulted_at: dict[str, datetime] = {}
        self._replaced: dict[str, _Seen] = {}
        self._look_again: dict[str, datetime] = {}
        self._writing: set[str] = set()
        self._policy: Policy | None = None
        self._ledger, self._ledger_source = cluster.ledger.cached, self._stored_ledger()
        self._new_incident = False
        self._writes = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._writes:
            while True:
                if not self._cluster.cache.fresh:
                    await asyncio.sleep(0.2)
                    continue
                with surviving("watch for faults"):
                    await self._turn()
                    await self._changed.wait(*self._look_again.values())
                    continue
                # What was due is lost, so every node gets another look.
                self._policy = None
                await asyncio.sleep(_AFTER_AN_ERROR.total_seconds())

    async def _turn(self) -> None:
        due = {}
        for name in self._to_look_at():
            with surviving(f"look for faults on {name}"):
                if faults := self._look(name):
                    due[name] = faults
                continue
            self._look_again[name] = now() + _AFTER_A_SURPRISE
        await self._act(due)

    def _stored_ledger(self) -> ConfigMap | None:
        return our_configmap(self._cluster.snapshot, keys.LEDGER_CONFIGMAP)

    def _to_look_at(self) -> set[str]:
        cluster, moment = self._cluster, now()
        names = self._changed.take() | {name for name, at in self._look_again.items() if at <= moment}
        if cluster.policy is not self._policy:
            names |= cluster.snapshot.nodes.keys()
        # Until a ledger is stored, each read of it looks at every node.
        if (source := self._stored_ledger()) is not self._ledger_source:
            self._ledger, self._ledger_source = cluster.ledger.cached, source
            # A claim may have ended, or the breaker closed. Neither matters to a node that is cordoned.
            faulty = filter(None, map(cluster.snapshot.nodes.get, self._faulty))
            names |= {node.name for node in faulty if not node.unschedulable}
        self._policy = cluster.policy
        for name in [*filter(self._is_left_to_its_upgrade, names)]:
            if self._look_again.setdefault(name, moment + _UNDER_AN_UPGRADE) > moment:
                names.remove(name)
        for name in names:
            self._look_again.pop(name, None)
        return names - self._writing

    def _is_left_to_its_upgrade(self, name: str) -> bool:
        """Such a node changes all the time, and its own steps look for faults until they release it."""
        node, claim = self._cluster.snapshot.nodes.get(name), self._ledger.claims.get(name)
        return bool(
            node and claim and name in self._fleet and (claim.purpose, claim.token) == ("upgrade", node.token)
        )

    def _look(self, name: str) -> list[Finding]:
        """Returns the faults for which the node should now be cordoned."""
        snapshot, policy, moment = self._cluster.snapshot, self._cluster.policy, now()
        node = snapshot.nodes.get(name)
        self._starter.consider(name, node)
        seen = self._fleet.get(name)
        if seen and (node is None or node.uid != seen.uid):
            del self._fleet[name]
            # A node that we replaced still counts, or a bad detector could eat the fleet.
            if seen.replacing:
                self._replaced[name] = seen
            else:
                self._faulted_at.pop(name, None)
        if node is None or not in_fleet(snapshot, policy, name):
            self._fleet.pop(name, None)
            self._unread.pop(name, None)
            self._note(name, [])
            return []
        self._note_unread(node)
        faulted = last_faulted(node)
        if faulted and faulted > self._faulted_at.get(name, counted_since(policy, self._ledger, moment)):
            self._faulted_at[name], self._new_incident = faulted, True

        seen = self._fleet.get(name) or self._fleet.setdefault(name, _Seen(node.uid))
        seen.labels, seen.replacing = node.labels, node.state == State.REPLACING
        if seen.boot_id not in ("", node.boot_id):
            seen.booted = moment
        seen.boot_id = node.boot_id
        seen.most.look(snapshot, policy, node, moment)
        faults = node_faults(snapshot, policy, node, moment, seen.most.gpus)
        marks = [(node.boot_id, fault.name) for fault in faults]
        # What an owner's work causes starts to count when the owner is done.
        seen.first_seen = {
            mark: moment if node.token else seen.first_seen.get(mark, moment) for mark in marks
        }
        self._note(name, faults)
        if not faults:
            seen.reported = frozenset()
            if node.incident and not (node.state or node.unschedulable) and repairs_enforced(policy):
                self._write(node, [])
            return []

        times = [
            counts_from(policy, node, fault, seen.first_seen[node.boot_id, fault.name], seen.booted)
            for fault in faults
        ]
        if emptied_by_taint(node):
            # The operands need their time to return once the taint is lifted.
            seen.first_seen = {}
        if not node.state and (later := [at for at in times if at > moment]):
            self._look_again[name] = min(later)
        if any(fault.name == ADMISSION_ERRORS for fault in faults):
            # Nothing on the node changes when a storm ends.
            self._look_again[name] = min(
                self._look_again.get(name, moment + _STORM_CHECK), moment + _STORM_CHECK
            )
        due = [fault for fault, at in zip(faults, times, strict=True) if at <= moment]
        ledger = self._ledger
        self._report(node, seen, due, ledger)
        return due if due and not incident_refusal(ledger, node, due, kured_acting=False) else []

    def _note(self, name: str, faults: list[Finding]) -> None:
        if faults:
            self._faulty[name] = faults
        else:
            self._faulty.pop(name, None)

    def _note_unread(self, node: Node) -> None:
        unread = unread_conditions(self._cluster.policy.remediation, node)
        known = self._unread.pop(node.name, set())
        for condition in unread:
            self._unread.setdefault(node.name, set()).add(condition.type)
            if condition.type not in known:
                log.warning("%s: %s", node.name, unread_warning(condition))

    def _report(self, node: Node, seen: _Seen, due: list[Finding], ledger: Ledger) -> None:
        """Logs each fault once in a boot, however often its detector repeats it."""
        for fault in due:
            if (node.boot_id, fault.name) not in seen.reported and not node.token:
                log.warning(
                    "%s: %s", node.name, explain(self._cluster.policy, ledger, node, fault, now()).reason
                )
        seen.reported = frozenset((node.boot_id, fault.name) for fault in due)

    async def _act(self, due: dict[str, list[Finding]]) -> None:
        cluster, moment = self._cluster, now()
        policy, ledger = cluster.policy, self._ledger
        self._metrics.show(
            (faults[0].action for faults in self._faulty.values()), enforcing=repairs_enforced(policy)
        )
        if repairs_halted(policy, ledger) or not (due or self._new_incident):
            return
        self._new_incident = False
        since = counted_since(policy, ledger, moment)
        self._faulted_at = {name: at for name, at in self._faulted_at.items() if at > since}
        self._replaced = {name: seen for name, seen in self._replaced.items() if name in self._faulted_at}
        faulted = {
            name: self._fleet.get(name) or self._replaced.get(name) or _Seen("")
            for name in self._faulted_at.keys() | self._writing | due.keys()
        }
        if reason := storm(policy, self._fleet.values(), faulted):
            await self._open_breaker(reason, ledger, due)
            return
        for name, faults in due.items():
            self._write(cluster.snapshot.nodes[name], faults)

    async def _open_breaker(self, reason: str, judged_on: Ledger, due: dict[str, list[Finding]]) -> None:
        def decide(ledger: Ledger) -> Ledger:
            if ledger.breaker or ledger.breaker_reset_at != judged_on.breaker_reset_at:
                return ledger
            return ledger.model_copy(update={"breaker": Breaker(reason=reason, since=now())})

        try:
            await self._cluster.ledger.change(decide)
            log.error("the breaker is open: %s", reason)
        except KubeError as error:
            log.warning("could not open the breaker, and will try again: %s", error)
            self._new_incident = True
            self._look_again |= dict.fromkeys([*due, *self._faulted_at], now() + _AFTER_AN_ERROR)

    def _write(self, node: Node, faults: list[Finding]) -> None:
        """Starts the write and returns: one slow request must not hold up the next node's cordon."""
        self._writes.create_task(self._attempt(node, faults))
        if faults:
            self._writing.add(node.name)
            self._starter.give_way()

    async def _attempt(self, node: Node, faults: list[Finding]) -> None:
        again = _AFTER_A_SURPRISE
        with surviving(f"act on the faults of {node.name}"):
            again = await self._try_writing(node, faults)
        self._writing.discard(node.name)
        self._look_again[node.name] = now() + again
        self._changed.event.set()

    async def _try_writing(self, node: Node, faults: list[Finding]) -> timedelta:
        """Returns how soon the node needs another look."""
        try:
            if not faults:
                await self._cluster.nodes.change(node, _forget_overruled_incident)
            elif KURED_REBOOTING in node.annotations and await kured_is_acting(self._cluster.api, node):
                return _ASK_KURED_AGAIN
            else:
                async with stalling(self._cluster, node.name):
                    await self._cordon(node, faults)
                    return timedelta()
                return _AFTER_AN_ERROR
        except KubeError as error:
            log.warning("could not write to %s, and will try again: %s", node.name, error)
            return _AFTER_AN_ERROR
        return timedelta()

    async def _cordon(self, found: Node, faults: list[Finding]) -> None:
        cluster, seen = self._cluster, self._fleet.get(found.name) or _Seen(found.uid)
        names, incident_id = {fault.name for fault in faults}, uuid4().hex[:12]
        due_at = min(
            counts_from(cluster.policy, found, each, seen.first_seen.get((found.boot_id, each.name), now()))
            for each in faults
        )

        def decide(node: Node) -> NodeChange | None:
            snapshot, policy, ledger = cluster.snapshot, cluster.policy, cluster.ledger.cached
            left = [
                each
                for each in node_faults(snapshot, policy, node, now(), seen.most.gpus)
                if each.name in names
            ]
            if (node.uid, node.boot_id) != (found.uid, found.boot_id) or not left:
                return None
            if repairs_halted(policy, ledger) or incident_refusal(ledger, node, left, kured_acting=False):
                return None
            baseline = baseline_of(snapshot, policy, node, driver_version(node, policy))
            baseline.gpus = expected_gpus(snapshot, policy, node, max(seen.most.gpus, baseline.gpus))
            return fault_cordon(
                node, Incident(id=incident_id, boot_id=node.boot_id, since=now(), faults=left), baseline
            )

        node = await cluster.nodes.change(found, decide)
        if node and node.incident and node.incident.id == incident_id:
            self._faulted_at[node.name] = node.incident.since
            self._metrics.fault_to_cordon.record(max((now() - due_at).total_seconds(), 0))
            self._writes.create_task(self._announce(node, node.incident))

    async def _announce(self, node: Node, incident: Incident) -> None:
        await self._starter.lull()
        with surviving(f"announce the faults of {node.name}"):
            await leave_event(
                self._cluster.api, node, "Faulty", describe(incident), occasion=incident.id, warning=True
            )


def _forget_overruled_incident(node: Node) -> NodeChange | None:
    """Its faults are gone, so should they return they are news."""
    return None if node.state or node.unschedulable else NodeChange(annotations={keys.INCIDENT: None})
