"""The node workflows and their activities, as generators that yield wherever the real ones wait.

They only carry out what the scheduler decides, in the order of `workflows/`. They call it through its
modules, so that a test can put a mistake back in.
"""

from datetime import timedelta

from models import keys
from models.goal import Goal
from models.history import Baseline, Outcome, State, read_baseline
from models.ledger import Stall
from models.marks import DrainMark
from models.node_change import NodeChange
from models.steps import Limits, Release, Ticket, Validated
from scheduler.claims import cordon, handover, holding, release, validation
from scheduler.claims.holding import Cause
from scheduler.drain import verdict
from scheduler.drain.removal import Way
from scheduler.fleet import gates
from scheduler.fleet.node_state import driver_version
from scheduler.remediation import health
from scheduler.rollout import changes, sharing
from tests.builders import rfc3339
from tests.model import controllers
from tests.model.world import WriteRefused

REFUSAL = "an admission policy refuses it"
_OUTCOMES = {Cause.WITHDRAWN: Outcome.SKIPPED, Cause.FAULTED: Outcome.HANDED_OVER}


class StepError(Exception):
    """Without a cause, the node is lost to the workflow."""

    def __init__(self, cause, reason):
        self.cause, self.reason = cause, reason


def write(world, referee, name, change):
    node = world.node(name)
    if patch := change and change.patch_for(node):
        referee.writing(name)
        if world.machines[name].guarded:
            raise WriteRefused
        world.patch_node(name, patch)
        referee.patched(node, world.node(name))


def stall(world, name, token=None):
    world.ledger = world.ledger.with_stall(name, Stall(cause=REFUSAL, since=world.now, token=token))


class NodeWorkflow:
    def __init__(self, world, referee, name, claim):
        self.world, self.referee, self.name, self.claim = world, referee, name, claim
        node = world.node(name)
        self.ticket = Ticket(
            node=name,
            claim=claim,
            limits=Limits.of(world.policy),
            previous=node and (driver_version(node, world.policy) or world.machines[name].loaded),
            changed=bool(node and node.changed),
            incident=node.incident if node and claim.purpose == "repair" else None,
            roll_back=world.policy.upgrade.on_failure == "rollback",
        )
        self.validated = None

    def upgrade(self):
        world, goal, ticket = self.world, self.claim.goal, self.ticket
        if not goal.versions:
            outcome, reason = yield from self.maintain(goal)
            return outcome, keys.drain_hold(self.claim.upgrade) if goal == "drain" else reason
        ticket.steps_before = {name: self._current(cordoned=False).kernel for name in goal.steps}
        record = world.ledger.upgrades.get(self.claim.upgrade)
        undoing = bool(record and goal != record.spec.goal)
        lacking = changes.lacking_steps(world.policy, ticket, ticket.steps_before, undoing=undoing)
        if goal.driver and (ticket.previous != goal.driver or ticket.changed):
            lacking.append(changes.driver_change(ticket, goal.driver))
        if not lacking:
            return Outcome.UNCHANGED, ""
        yield from self._cordon()
        yield from self._drain()
        try:
            yield from self._make(lacking)
        except StepError as error:
            if error.cause != Cause.FAILED or changes.undo_refusal(self.begun) is not None:
                raise
            try:
                yield from self._make(changes.undone(self.begun))
            except StepError as second:
                raise second if second.cause == Cause.FAULTED else error from None
            return Outcome.ROLLED_BACK, error.reason
        return Outcome.UPGRADED, ""

    def maintain(self, action):
        yield from self._cordon()
        if action != "release":
            yield from self._drain()
        if action == "drain":
            return Outcome.HELD, "drained"
        if action != "release":
            yield from self._reboot()
        yield from self._validate(None)
        return {"release": Outcome.RELEASED, "reboot": Outcome.REBOOTED}.get(action, Outcome.REPAIRED), ""

    def holding(self, work):
        try:
            outcome, reason = yield from work
        except StepError as error:
            outcome, reason = _OUTCOMES.get(error.cause, Outcome.GIVEN_BACK), error.reason
        yield
        while not self.release(outcome, reason):
            yield

    def release(self, outcome, reason):
        """One attempt. It returns whether the claim has ended."""
        world, name, claim = self.world, self.name, self.claim
        if not gates.may_write(world.policy):
            return False
        node = world.node(name)
        if node and node.uid == claim.uid and world.ledger.holds(name, claim.token):
            request = Release(ticket=self.ticket, outcome=outcome, reason=reason, validated=self.validated)
            change = release.decide_release(world.snapshot, world.policy, node, request, None, world.now)
            change = sharing.kept_if_wanted(
                world.snapshot, world.policy, world.ledger, node, request, change, world.now
            )
            try:
                write(world, self.referee, name, change)
            except WriteRefused:
                began = node.token == claim.token
                stall(world, name, claim.token if began else None)
                if began:
                    return False
        before = world.ledger
        world.ledger = handover.end_claim(world.snapshot, world.policy, before, name, claim, world.now)
        world.say(f"{claim.owner} ends: {outcome} {reason}")
        return True

    def _current(self, cordoned=True):
        node = self.world.node(self.name)
        if reason := holding.claim_lost(node, self.ticket, cordoned=cordoned):
            raise StepError(None, reason)
        return node

    def _may_disrupt(self, cordoned=True):
        """Waits while the engine is halted."""
        world = self.world
        while True:
            yield
            node = self._current(cordoned)
            found = holding.interruption(
                world.snapshot, world.policy, world.ledger, self.claim, node, world.now
            )
            if not found:
                return node
            if found.cause != Cause.HALTED:
                raise StepError(*found)

    def _write(self, change):
        try:
            write(self.world, self.referee, self.name, change)
        except WriteRefused:
            raise StepError(Cause.FAILED, REFUSAL) from None

    def _cordon(self):
        world = self.world
        while True:
            node = yield from self._may_disrupt(cordoned=False)
            if refusal := cordon.cordon_refusal(world.snapshot, world.policy, self.claim, node):
                raise StepError(*refusal)
            try:
                return self._write(
                    cordon.decide_cordon(world.snapshot, world.policy, self.ticket, node, world.now)
                )
            except StepError:
                if self.claim.purpose == "maintenance":
                    raise
                stall(world, self.name, self.claim.token if self.claim.purpose == "repair" else None)
                if self.claim.purpose == "upgrade":
                    raise StepError(Cause.WITHDRAWN, REFUSAL) from None

    def _drain(self):
        world, claim = self.world, self.claim
        state = verdict.DrainState(repair=claim.purpose == "repair", evict_after=claim.evict_after)
        deadline = max(world.now, claim.evict_after or world.now) + self.ticket.limits.drain
        while True:
            node = yield from self._may_disrupt()
            found = verdict.judge_drain(world.snapshot, world.policy, node, world.now, state)
            self._write(NodeChange(labels=found.barrier.labels, taints=found.barrier.taints))
            if found.drained:
                return
            for pod in found.notify:
                notice = {keys.CHECKPOINT_REQUESTED: rfc3339(world.now)}
                world.patch(pod, {"metadata": {"annotations": notice}})
            self._change_workloads(found)
            for removal in found.removals:
                self._remove(removal, state)
            if world.now < deadline:
                self._write(NodeChange(annotations={keys.REASON: found.waiting_for(state)}))
                self.referee.waiting(self.name)
                continue
            forced = verdict.force_at_timeout(world.snapshot, world.policy, found, state)
            if not forced:
                raise StepError(Cause.FAILED, "the drain timed out")
            for removal in forced:
                self._remove(removal, state)
            deadline = world.now + self.ticket.limits.drain

    def _change_workloads(self, found):
        def change(item, key, spec, pod=None):
            mark = DrainMark(uid=item.uid, node=self.name, token=self.claim.token, at=world.now, pod=pod)
            world.say(f"{self.claim.owner} sets {spec} on {item.name}")
            world.patch(item, {"metadata": {"annotations": {key: mark.model_dump_json()}}, "spec": spec})

        world = self.world
        for surge in found.surges:
            self.referee.seen["surged"] += 1
            change(surge.deployment, keys.SURGED, {"replicas": 2}, surge.pod.name)
        for stop in found.suspensions:
            self.referee.suspending(self.name, self.claim, stop.workload.switch)
            change(stop.workload.switch, keys.SUSPENDED, {"suspend": True})

    def _remove(self, removal, state):
        world = self.world
        if removal.way is Way.EVICT and world.pdb_refuses(removal.pod):
            self.referee.eviction_refused(removal.pod)
            state.answered(removal, verdict.Refusal(by_pdb=True, message="its PDB refuses"))
            return
        world.say(f"{self.claim.owner} removes {removal.pod.name} ({removal.way.name})")
        self.referee.removing(self.name, self.claim, removal.pod, evicted=removal.way is Way.EVICT)
        controllers.terminate(world, removal.pod)
        if job := controllers.job_of(world, removal.pod):
            world.patch(job, {"status": {"failed": job.failed + 1}})
        state.answered(removal, None)

    def _enter(self, state):
        self.validated = None
        self._write(NodeChange({keys.STATE: state}, {keys.CHANGED: "true", keys.REASON: None}))

    def _make(self, lacking):
        self.begun = []
        for change, reboot in changes.with_reboots(lacking):
            self.begun.append(change)
            yield from self._apply(change)
            if reboot:
                yield from self._reboot()
        yield from self._validate(lacking[-1].version if lacking[-1].name == "driver" else None)

    def _apply(self, change):
        world, wanted = self.world, Goal.of({change.name: change.version})
        yield from self._drain()
        node = self._current()
        if refusal := holding.install_refusal(world.policy, world.ledger, self.claim, node, wanted):
            raise StepError(None, refusal)
        if not node.ready:
            raise StepError(None, "the node is not Ready")
        self._enter(State.INSTALLING)
        world.say(f"{self.claim.owner} installs {change}")
        if change.name == "driver":
            self.referee.installing(self.name, self.claim, change.version, touched=node.changed)
            world.machines[self.name].installed = change.version
        else:
            self.referee.applying(self.name, self.claim, touched=node.changed)
            world.machines[self.name].next_kernel = change.version
        world.report(self.name, discovering=False)

    def _reboot(self):
        yield from self._drain()
        self._enter(State.REBOOTING)
        self.referee.rebooting(self.name)
        self.world.report(self.name, ready=False, discovering=False)
        yield
        if (machine := self.world.machines.get(self.name)) and machine.uid == self.claim.uid:
            self.world.boot(self.name)

    def _validate(self, version):
        world = self.world
        yield
        node = self._current()
        if found := holding.other_fault(world.snapshot, world.policy, self.claim, node, world.now):
            raise StepError(*found)
        machine = world.machines[self.name]
        baseline = read_baseline(node.annotations.get(keys.BASELINE)) or Baseline()
        faults = health.due_faults(world.snapshot, world.policy, node, world.now + timedelta(hours=1))
        if not machine.works or version not in (None, machine.loaded) or faults:
            raise StepError(Cause.FAILED, "the probe fails")
        if lack := validation.validation_refusal(world.snapshot, world.policy, node, baseline):
            raise StepError(Cause.FAILED, lack)
        self.referee.validated(self.name)
        self.validated = Validated(boot_id=node.boot_id, version=machine.loaded)
