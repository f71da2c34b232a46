"""The worker: each upgrade's turns, the requests for one node, the watchers and the sweeper."""

from models import keys
from models.cluster.node import Taint
from models.cluster.owners import Deployment, Job
from models.history import Outcome
from models.incident import Incident
from models.ledger import Claim, WaitingRequest
from models.node_change import NodeChange
from scheduler.claims import admission, marks, stalls, validation
from scheduler.drain import putting_back
from scheduler.fleet import gates, node_state
from scheduler.remediation import health, triage
from scheduler.rollout import admission as rollout_admission
from scheduler.rollout import advance, assessment, commands, retention, sharing, taints
from tests.model.node_workflows import NodeWorkflow, stall, write
from tests.model.world import WriteRefused


class Engine:
    def __init__(self, world, referee):
        self.world, self.referee = world, referee
        self.workflows = {}
        """The generators of those that run, by workflow ID."""

    def step(self, workflow_id):
        try:
            next(self.workflows[workflow_id])
        except StopIteration:
            del self.workflows[workflow_id]

    def start(self, spec, *orders):
        world = self.world
        if keys.upgrade_id(spec.name) in self.workflows:
            return
        if rollout_admission.begin_refusal(world.snapshot, world.policy, world.ledger, spec, orders):
            return
        reopening = rollout_admission.is_reopening(world.ledger, spec, orders)
        world.ledger = commands.begin(world.ledger, spec, world.now, reopening=reopening)
        self.workflows[keys.upgrade_id(spec.name)] = self._roll_out(spec)
        if not reopening:
            world.say(f"start {spec.model_dump(exclude_defaults=True)}")
            self.referee.started(spec)
        self._apply(spec.name, orders)

    def command(self, name, order):
        world = self.world
        record = world.ledger.upgrades[name]
        if keys.upgrade_id(name) not in self.workflows:
            if order in rollout_admission.REOPENING:
                self.start(record.spec, order)
        elif gates.may_write(world.policy):
            self._apply(name, [order])

    def forget(self, name):
        if not retention.forget_refusal(self.world.ledger, name):
            self.world.say(f"forget {name}")
            self.world.ledger = self.world.ledger.without_upgrade(name)

    def request(self, name, action):
        owner = keys.remediation_id(name) if action == "repair" else keys.maintenance_id(name)
        if owner not in self.workflows:
            self.workflows[owner] = self._request(owner, name, action)

    def watch_faults(self):
        world = self.world
        snapshot, policy = world.snapshot, world.policy
        for name, node in list(snapshot.nodes.items()):
            if node_state.awaits_repair(node) and gates.in_scope(policy, node):
                self.request(name, "repair")
            elif not gates.repairs_halted(policy, world.ledger) and gates.in_scope(policy, node):
                faults = health.due_faults(snapshot, policy, node, world.now)
                if faults and not triage.incident_refusal(world.ledger, node, faults):
                    incident = Incident(
                        id=world.token(), boot_id=node.boot_id, since=world.now, faults=faults
                    )
                    baseline = validation.baseline_of(snapshot, policy, node, None)
                    self._write(name, marks.fault_cordon(node, incident, baseline))

    def restore(self):
        world = self.world
        owners = (*world.snapshot.all(Job).values(), *world.snapshot.all(Deployment).values())
        for item in owners if gates.may_write(world.policy) else ():
            due = putting_back.put_back(world.snapshot, world.ledger, item)
            if due and due.at and due.at <= world.now:
                spec = {"replicas": 1} if due.key == keys.SURGED else {"suspend": False}
                world.say(f"{item.name} is put back")
                world.patch(item, {"metadata": {"annotations": {due.key: None}}, "spec": spec})

    def sweep(self):
        world = self.world
        if not gates.may_write(world.policy):
            return
        for name, claim in world.ledger.claims.items():
            if claim.owner not in self.workflows:
                began = (node := world.node(name)) and node.token == claim.token
                outcome = Outcome.GIVEN_BACK if began else Outcome.SKIPPED
                NodeWorkflow(world, self.referee, name, claim).release(outcome, "its workflow has ended")
        for name, record in world.ledger.upgrades.items():
            if keys.upgrade_id(name) not in self.workflows:
                world.ledger = advance.terminated(
                    world.snapshot, world.policy, world.ledger, record, world.now
                )
        over = stalls.moot_stalls(world.snapshot, world.policy, world.ledger, world.now)
        for name, each in world.ledger.stalls.items():
            if name not in over and not each.token and not world.machines[name].guarded:
                over.add(name)
        closed = world.ledger.requests.keys() - self.workflows.keys()
        world.ledger = world.ledger.without_stalls(over).without_requests(closed)
        running = {name for name, record in world.ledger.upgrades.items() if not record.result}
        for name in list(world.machines):
            if taints.tainted_by(world.node(name)) not in {None, *running}:
                self._write(name, NodeChange(taints={keys.OUTDATED_TAINT: None}))
            self._write(name, marks.tidy(world.node(name)))
            self._write(name, sharing.kept_in_vain(world.ledger, world.node(name), world.now))

    def _apply(self, name, orders):
        world = self.world
        world.ledger = commands.apply_commands(
            world.snapshot, world.policy, world.ledger, name, orders, world.now
        )
        for order in orders:
            world.say(f"{order} {name}")
            self.referee.accepted(name, order)

    def _write(self, name, change):
        try:
            write(self.world, self.referee, name, change)
        except WriteRefused:
            stall(self.world, name)

    def _roll_out(self, spec):
        world = self.world
        while True:
            yield
            if not gates.may_write(world.policy):
                continue
            rollout, stalled = self._assess(spec), world.ledger.stalls
            self._steer(rollout)
            if world.ledger.stalls != stalled:
                rollout = self._assess(spec)
            self.referee.assessed(rollout)
            self._store(advance.advanced(world.snapshot, world.ledger, rollout, world.now, world.token))
            for name, claim in world.ledger.claims.items():
                unstarted = (node := world.node(name)) and node.token != claim.token
                if claim.upgrade == spec.name and unstarted and claim.owner not in self.workflows:
                    child = NodeWorkflow(world, self.referee, name, claim)
                    self.workflows[claim.owner] = child.holding(child.upgrade())
            for name in rollout.declined:
                self._write(name, sharing.declined(world.node(name), spec.name))
            for name in rollout.unread:
                self._write(name, world.read_boot(name))
            if result := rollout.record.result:
                world.say(f"{spec.name} is {result.phase}: {result.reason}")
                self.referee.finished(result)
                return

    def _assess(self, spec):
        world = self.world
        record = world.ledger.upgrades[spec.name]
        return assessment.assess(world.snapshot, world.policy, world.ledger, record, world.now)

    def _steer(self, rollout):
        closures = taints.closure_changes(self.world.snapshot, self.world.policy, rollout)
        changes = taints.taint_changes(self.world.snapshot, self.world.policy, rollout)
        for names, effect in zip(closures, ("NoSchedule", "PreferNoSchedule"), strict=True):
            name, at = rollout.record.spec.name, self.world.now.isoformat()
            taint = Taint(key=keys.OUTDATED_TAINT, value=name, effect=effect, time_added=at)
            for name in sorted(names - self.world.ledger.stalls.keys()):
                self._write(name, NodeChange(taints={keys.OUTDATED_TAINT: taint}))
        for names, effect in zip(changes, ("NoSchedule", "PreferNoSchedule", None), strict=True):
            taint = effect and Taint(key=keys.OUTDATED_TAINT, value=rollout.record.spec.name, effect=effect)
            for name in sorted(names - self.world.ledger.stalls.keys()):
                self._write(name, NodeChange(taints={keys.OUTDATED_TAINT: taint}))

    def _store(self, ledger):
        before, self.world.ledger = self.world.ledger, ledger
        if granted := {name: claim for name, claim in ledger.claims.items() if name not in before.claims}:
            self.world.say(f"claimed: {', '.join(claim.owner for claim in granted.values())}")
            self.referee.granted(before, granted)

    def _request(self, owner, name, action):
        world, since = self.world, self.world.now
        while not ((claim := world.ledger.claims.get(name)) and claim.owner == owner):
            node = world.node(name)
            if not (node and gates.may_write(world.policy) and gates.in_scope(world.policy, node)):
                return
            if action == "repair":
                if not node_state.awaits_repair(node):
                    return
                cause = admission.repair_refusal(
                    world.snapshot, world.policy, world.ledger, node, by_person=False
                )
            else:
                cause = admission.claim_refusal(
                    world.snapshot, world.policy, world.ledger, name, "maintenance"
                )
            if cause:
                world.ledger = world.ledger.with_request(
                    owner, WaitingRequest(node=name, cause=cause, since=since)
                )
                yield
            else:
                purpose = "repair" if action == "repair" else "maintenance"
                claim = Claim(
                    uid=node.uid, token=world.token(), owner=owner, purpose=purpose, since=world.now
                )
                self._store(world.ledger.with_claims({name: claim}).without_requests([owner]))
        if (node := world.node(name)) and node.token == claim.token:
            # A terminated workflow has left this claim, and the sweeper ends it.
            return
        workflow = NodeWorkflow(world, self.referee, name, claim)
        yield from workflow.holding(workflow.maintain(action))
