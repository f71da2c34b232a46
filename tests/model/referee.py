"""Checks the promises at each effect, from what is true of the machines and what people have asked for.

It keeps its own account of each upgrade, and asks the scheduler only for the status that a person sees.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from models import keys
from models.cluster.owners import Deployment, Job
from models.history import Outcome
from scheduler.reports.status import overview
from tests.model import controllers
from tests.model.world import RACK


class Broken(AssertionError):
    def __init__(self, promise, what):
        super().__init__(f"{promise}: {what}")
        self.promise = promise


def require(holds, promise, what):
    if not holds:
        raise Broken(promise, what)


def share(limit, total):
    return limit if isinstance(limit, int) else max(total * int(limit[:-1]) // 100, 1)


def has_goal(machine, spec):
    found = {"driver": machine.loaded, "kernel": machine.kernel}
    return spec.goal.versions.items() <= found.items()


@dataclass(eq=False)
class Upgrade:
    spec: object
    order: int
    """Its place among all starts."""
    canaries: dict
    """When each machine, by UID, came back with the new driver."""
    first_order: int
    promoted: bool = False
    aborted: bool = False
    rolling_back: bool = False
    paused_at: datetime | None = None
    due_at: datetime | None = None
    approved: set = field(default_factory=set)
    claimed: set = field(default_factory=set)
    failed: set = field(default_factory=set)
    """Since a person last accepted the failures."""
    failing: set = field(default_factory=set)
    """Failures that the upgrade has had no turn to see."""


@dataclass(frozen=True)
class Install:
    upgrade: Upgrade
    version: str
    forward: bool
    before: str


class Referee:
    def __init__(self, world):
        self.world, self.upgrades, self.starts = world, {}, 0
        self.unproven, self.refused_pods, self.foreign_cordons, self.overruled = set(), set(), set(), set()
        self.installs, self.of_claim, self.labels = {}, {}, {}
        self.seen = Counter()
        """How often each situation arose, which shows that the sequences reach it."""

    # What people do.

    def started(self, spec):
        earlier = self.upgrades.get(spec.name)
        same = earlier and earlier.spec.goal == spec.goal and spec.action == "upgrade"
        self.starts += 1
        first = (
            earlier.first_order if same and self.world.ledger.upgrades[spec.name].first_start else self.starts
        )
        self.upgrades[spec.name] = Upgrade(spec, self.starts, earlier.canaries if same else {}, first)
        self.upgrades[spec.name].due_at = max(self.world.now, spec.start_at or self.world.now)

    def accepted(self, name, order):
        upgrade = self.upgrades[name]
        self.seen[order] += 1
        if order == "release" and upgrade.spec.action == "drain":
            order = "rollback"
        if order == "approve":
            upgrade.approved = set(self.world.machines)
        if order == "retry" and upgrade.spec.action == "drain":
            upgrade.rolling_back = self.world.ledger.upgrades[name].rolling_back
        if order in ("resume", "retry", "rollback"):
            upgrade.failed, upgrade.failing, upgrade.paused_at = set(), set(), None
        if order in ("abort", "retry", "rollback"):
            upgrade.aborted = order == "abort"
        if order == "pause":
            upgrade.paused_at = upgrade.paused_at or self.world.now
        upgrade.promoted |= order == "promote"
        upgrade.rolling_back |= order == "rollback"

    def cordoned_by_a_person(self, node):
        # A cordon that is lifted and put back before the engine has looked cannot be told from its own.
        if keys.CORDONED not in node.annotations:
            self.foreign_cordons.add(node.uid)

    def uncordoned_by_a_person(self, node):
        self.foreign_cordons.discard(node.uid)
        if node.token:
            self.overruled.add(node.token)
        else:
            self.unproven.discard(node.uid)

    # What the engine does.

    def writing(self, name):
        require(self.world.policy.mode == "enforce", "promise 9", f"{name} was written in observe mode")

    def granted(self, before, granted):
        world, budget = self.world, self.world.policy.budget
        nodes = world.snapshot.nodes
        fleet = {name for name, node in nodes.items() if node.has_labels(world.policy.scope.node_selector)}
        down = {name for name in fleet if nodes[name].unschedulable or not nodes[name].ready} | {
            *before.claims
        }
        taken, out = granted.keys() - down, down | granted.keys()

        def within(limit, members, promise, what):
            if taken & members:
                allowed = share(limit, len(members))
                require(len(out & members) <= allowed, promise, f"{what} allows {allowed}: {sorted(out)}")

        require(not world.ledger.stop, "promise 1", "a claim was granted while the engine was stopped")
        require(len(world.ledger.claims) <= budget.max_parallel, "promise 1", "more claims than maxParallel")
        within(budget.max_unavailable, fleet, "promise 1", "the budget")
        for pool in budget.pools:
            # A node that lost its label under our cordon is still of its pool.
            ours = {name for name in fleet if nodes[name].state and nodes[name].unschedulable}
            members = {name for name in fleet if nodes[name].has_labels(pool.node_selector)}
            members |= {name for name in ours if self.labels[name].items() >= pool.node_selector.items()}
            within(pool.max_unavailable, members, "promise 12", "the pool's budget")
        for level in budget.levels:
            for rack in {nodes[name].labels[RACK] for name in taken}:
                members = {name for name in fleet if nodes[name].labels[RACK] == rack}
                within(level.max_unavailable, members, "promise 12", f"the budget of rack {rack}")
        if upgrade := self.upgrades.get(next(iter(granted.values())).upgrade):
            self.of_claim |= {claim.token: upgrade for claim in granted.values()}
            upgrade.claimed |= {claim.uid for claim in granted.values()}
            self._check_start(upgrade, before, granted)

    def _check_start(self, upgrade, before, granted):
        world, spec = self.world, upgrade.spec
        if any(claim.version == "release" for claim in granted.values()):
            held = (world.node(name).hold for name in granted)
            require(
                all(spec.name in hold for hold in held), "promise 6", f"{spec.name} releases another's node"
            )
            return
        if not upgrade.rolling_back:
            require(
                not spec.approval or granted.keys() <= upgrade.approved, "approval", f"{spec.name} has none"
            )
            early = spec.action != "drain" and world.now < upgrade.due_at
            require(not early, "startAt", f"{spec.name} began before its time")
        require(not (upgrade.aborted or upgrade.paused_at), "promise 11", f"{spec.name} is to start nothing")
        allowed = share(world.policy.upgrade.max_failures, len(world.machines))
        require(len(upgrade.failed) <= allowed, "promise 11", f"{spec.name} is beyond its failure budget")
        under_way = [claim for claim in before.claims.values() if claim.upgrade == spec.name]
        if isinstance(spec.max_unavailable, int) and any(not world.node(n).unschedulable for n in granted):
            held = sum(
                claim.uid == getattr(world.node(n), "uid", None)
                for n, claim in before.claims.items()
                if claim in under_way
            )
            fresh = sum(not world.node(name).unschedulable for name in granted)
            require(held + fresh <= spec.max_unavailable, "promise 1", f"beyond the budget of {spec.name}")
        if not spec.canary or upgrade.promoted or upgrade.rolling_back:
            return
        times = sorted(upgrade.canaries.values())
        if len(times) >= spec.canary.nodes and times[spec.canary.nodes - 1] + spec.canary.soak <= world.now:
            self.seen["passed canary"] += 1
            return
        require(not upgrade.failed, "promise 11", f"{spec.name} went on after its canary had failed")
        soaking = [
            name
            for name, machine in world.machines.items()
            if machine.uid in upgrade.canaries
            and has_goal(machine, spec)
            and not (name in before.claims or world.node(name).changed)
        ]
        # A gang is taken whole where nothing smaller is to be had.
        starts = len({claim.group or claim.token for claim in granted.values()})
        over = len(soaking) + len(under_way) + starts > spec.canary.nodes
        require(not over, "promise 11", f"{spec.name} took {sorted(granted)} before its canaries had passed")

    def patched(self, before, after):
        if after.state and not (before.state and before.unschedulable):
            self.labels[after.name] = before.labels
        if before.unschedulable and not after.unschedulable:
            require(after.uid not in self.foreign_cordons, "promise 6", f"{after.name}'s cordon was not ours")
        if after.state == "kept" and before.state != "kept":
            self.seen["kept"] += 1
            require(after.uid not in self.unproven, "promise 5", f"{after.name} is kept, and not validated")
        if before.token and not after.token:
            returned = not after.unschedulable
            require(
                not (returned and after.uid in self.unproven), "promise 5", f"{after.name} is not validated"
            )
        if after.history and after.history[-1:] != before.history[-1:]:
            self._concluded(after, after.history[-1])

    def _concluded(self, node, entry):
        self.seen[str(entry.outcome)] += 1
        if not (upgrade := self.upgrades.get(entry.upgrade)):
            return
        forward = entry.target == upgrade.spec.goal
        if entry.outcome in (Outcome.UPGRADED, Outcome.REBOOTED) and forward:
            upgrade.canaries[node.uid] = self.world.now
        if entry.outcome.failed and forward != upgrade.rolling_back and self.of_claim[entry.token] is upgrade:
            upgrade.failing.add(node.uid)

    def eviction_refused(self, pod):
        self.refused_pods.add(pod.uid)

    def removing(self, name, claim, pod, *, evicted):
        world, drain = self.world, self.world.policy.drain
        self.seen["evicted" if evicted else "forced"] += 1
        self._check_wanted(name, claim, touched=world.node(name).changed)
        if not evicted:
            forcible = drain.force_after_timeout and pod.uid in self.refused_pods
            require(forcible, "promise 7", f"{pod.name} was deleted, though no PDB had refused its eviction")
        until = pod.annotations.get(keys.DO_NOT_DISRUPT_UNTIL)
        require(
            not until or datetime.fromisoformat(until) <= world.now, "promise 12", f"{pod.name} is protected"
        )
        for kind, rule in (("ownerless", drain.ownerless_pods), ("scratch", drain.empty_dir_pods)):
            require(pod.labels["kind"] != kind or rule == "evict", "promise 12", f"{pod.name} is {kind}")
        if claim.evict_after and not pod.deleted_at:
            require(claim.evict_after <= world.now, "promise 12", f"{pod.name} had its notice cut short")
        if job := controllers.job_of(world, pod):
            require(job.failed < job.backoff_limit, "promise 13", f"{job.name} fails with {pod.name}")

    def suspending(self, name, claim, job):
        self.seen["suspended"] += 1
        self._check_wanted(name, claim, touched=self.world.node(name).changed)
        early = claim.evict_after and claim.evict_after > self.world.now
        require(not early, "promise 12", f"{job.name} had its notice cut short")

    def at_rest(self):
        snapshot = self.world.snapshot
        left = [job.name for job in snapshot.all(Job).values() if job.suspended]
        left += [each.name for each in snapshot.all(Deployment).values() if each.replicas != 1]
        require(not left, "promise 13", f"{left} were not put back")

    def installing(self, name, claim, version, *, touched):
        machine, upgrade = self.world.machines[name], self.of_claim[claim.token]
        self._disrupting(name)
        self._check_wanted(name, claim, touched=touched)
        history = self.installs.setdefault(machine.uid, [])
        if version != claim.goal.driver:
            # The node's own way back, after a failure.
            history.pop()
            return
        forward, last = version == upgrade.spec.version, history[-1] if history else None
        now = self.upgrades[claim.upgrade]
        if last and last.forward and last.upgrade.spec.name != claim.upgrade and last.version != version:
            later = last.upgrade.order > now.order and not last.upgrade.rolling_back
            undoes = later or not (forward or last.version == upgrade.spec.version)
            require(not undoes, "order", f"{claim.upgrade} undid {last.upgrade.spec.name} on {name}")
        history.append(Install(upgrade, version, forward, machine.loaded))

    def applying(self, name, claim, *, touched):
        self._disrupting(name)
        self._check_wanted(name, claim, touched=touched)

    def rebooting(self, name):
        self._disrupting(name)

    def validated(self, name):
        self.unproven.discard(self.world.machines[name].uid)

    def _disrupting(self, name):
        node = self.world.node(name)
        self.unproven.add(node.uid)
        require(not self.world.snapshot.pods_on(name), "promise 2", f"{name} still has work")
        require(node.unschedulable, "promise 6", f"{name} is not cordoned")
        require(not self.world.ledger.stop, "promise 1", f"{name} was changed while the engine was stopped")

    def _check_wanted(self, name, claim, *, touched):
        upgrade = self.upgrades.get(claim.upgrade)
        if touched or not upgrade:
            return
        what = f"{claim.owner} disrupted an untouched node"
        require(not upgrade.aborted, "promise 11", f"{what} after abort")
        forward = claim.version == upgrade.spec.goal
        require(not (forward and upgrade.rolling_back), "promise 11", f"{what} after rollback")
        allowed = self.world.policy.driver.allowed_versions
        struck = forward and allowed is not None and claim.goal.driver not in (None, *allowed)
        require(not struck, "policy", f"{what} for a version that the policy forbids")
        early = claim.evict_after and upgrade.paused_at and upgrade.paused_at < claim.evict_after
        require(not early, "promise 11", f"{what} that was only cordoned early when it was paused")

    # What the engine says.

    def assessed(self, rollout):
        upgrade = self.upgrades[rollout.record.spec.name]
        upgrade.failed |= upgrade.failing & {machine.uid for machine in self.world.machines.values()}
        upgrade.failing = set()
        self.seen[rollout.phase] += 1
        for kind in ("active", "waiting", "blocked", "skipped"):
            for name, reason in rollout.nodes[kind].items():
                require(reason, "promise 14", f"{name} is {kind} without a cause")
        idle = not (rollout.nodes["active"] or rollout.start or rollout.record.result)
        require(rollout.reason or not idle, "promise 14", f"{upgrade.spec.name} waits without a cause")

    def waiting(self, name):
        world = self.world
        status = overview(world.snapshot, world.policy, world.ledger, None)
        shown = [each for each in status.out_of_service if each.node == name and each.reason and each.since]
        require(shown, "promise 14", f"the claim on {name} waits in silence")

    def finished(self, result):
        upgrade, world = self.upgrades[result.name], self.world
        if upgrade.spec.action == "drain":
            self._check_all_or_none(upgrade.spec, result)
        if result.phase != "rolled-back" or not upgrade.spec.version:
            return
        skipped = {each.node for each in result.skipped}
        for name, machine in world.machines.items():
            last = (self.installs.get(machine.uid) or [None])[-1]
            changed = last and last.forward and last.before != last.version
            ours = changed and last.upgrade.first_order == upgrade.first_order
            if ours and name not in skipped and name not in result.reason:
                left = machine.loaded == upgrade.spec.version and machine.installed == machine.loaded
                require(not left, "rollback", f"{result.name} is rolled back, but {name} has its driver")

    def _check_all_or_none(self, spec, result):
        nodes = self.world.snapshot.nodes
        ours = (node for node in nodes.values() if f"release {spec.name}`" in (node.hold or ""))
        held = [node.name for node in ours if node.unschedulable]
        if result.phase != "completed":
            # An abort of the release itself, and a node that fails it, leave nodes held and say so.
            said = "still held" in result.reason or self.upgrades[spec.name].aborted
            require(said or not held, "drain", f"{spec.name} is {result.phase}, and holds {held}")
            return
        scope = self.world.policy.scope.node_selector
        for name, node in nodes.items():
            lifted = node.uid in self.upgrades[spec.name].claimed
            if node.has_labels(spec.node_selector | scope) and not lifted:
                empty = node.unschedulable and not self.world.snapshot.pods_on(name)
                require(empty, "drain", f"{spec.name} is completed without {name}")
