"""A repair before and between its claims: waiting for its turn, or for a person."""

import asyncio
from datetime import timedelta

from temporalio import activity

from activities.base import Activities, calling_workflow, now
from activities.errors import Refused
from activities.node.claim import node_to_work_on, ticket_for
from activities.node.waiting_note import WaitingNote
from kube.cluster import Cluster
from kube.events import leave_event
from kube.lookups import kured_is_acting
from models import keys
from models.cluster.node import Node
from models.history import HistoryEntry, Outcome, State, append_history
from models.incident import Incident
from models.ledger import Claim, Ledger
from models.node_change import NodeChange
from models.policy.remediation import ONLY_OBSERVING
from models.repair import Approval, RepairRequest
from models.steps import Ticket
from scheduler.claims.admission import repair_refusal
from scheduler.claims.marks import describe
from scheduler.fleet.gates import may_write, repairs_enforced
from scheduler.fleet.node_state import awaits_repair
from scheduler.fleet.other_controllers import other_actor
from scheduler.remediation.health import due_faults, overwritten_faults
from scheduler.remediation.ladder import needs_approval

# No watch of ours shows kured's lock.
_ASK_KURED_AGAIN = timedelta(seconds=10)


class IncidentActivities(Activities):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        # Otherwise every waiting repair counts the whole fleet for the one place that has come free.
        self._judging = asyncio.Lock()

    @activity.defn
    async def await_turn(self, request: RepairRequest) -> Ticket | None:
        """Returns a claim, or None if the node no longer waits for a repair."""
        cluster, name = self.cluster, request.spec.node
        by_person, note = request.spec.incident is None, WaitingNote(cluster, name, "remediate")
        await cluster.nodes.fetch(name)
        await cluster.ledger.fetch()
        # A node that is cordoned already needs no room in the budget, so other nodes do not matter.
        with cluster.cache.subscribe(None if by_person else name) as changes:
            while True:
                node = cluster.snapshot.nodes.get(name)
                if by_person:
                    node = node_to_work_on(cluster, name)
                    if not repairs_enforced(cluster.policy):
                        raise Refused(ONLY_OBSERVING)
                elif node is None or not (node.token or awaits_repair(node)):
                    node = await cluster.nodes.fetch(name)
                    if node is None or not (node.token or awaits_repair(node)):
                        return None
                if claim := await self._claim_of_ours(request, node):
                    return self._ticket(request, node, claim)

                ask_again = None
                async with self._judging:
                    if not (refusal := self._refusal(request, node, cluster.ledger.cached)):
                        kured_acting = await kured_is_acting(cluster.api, node)
                        if not (refusal := other_actor(node, kured_acting=kured_acting)):
                            await cluster.ledger.change(lambda ledger: self._grant(request, ledger))
                            continue
                        ask_again = now() + _ASK_KURED_AGAIN
                await self._show_waiting(node, refusal)
                # A node that is in service has no incident to show the wait on.
                await changes.wait(ask_again, await note.show(refusal) if by_person else None)

    @activity.defn
    async def approve_repair(self, name: str | Approval) -> None:
        name, command = (name, None) if isinstance(name, str) else (name.node, name.command)

        def decide(node: Node) -> NodeChange | None:
            if not (node.incident and awaits_repair(node)) or node.state == State.FAULTY:
                return None
            work_done = node.incident.work_done or node.state == State.AWAITING_WORK
            incident = node.incident.model_copy(update={"approved": True, "work_done": work_done})
            marks = {keys.INCIDENT: incident.model_dump_json(exclude_defaults=True)}
            marks[keys.REASON] = describe(incident)
            return NodeChange({keys.STATE: State.FAULTY}, marks, command=command)

        if may_write(self.cluster.policy):
            await self.cluster.nodes.change(await self.cluster.nodes.fetch(name), decide)

    @activity.defn
    async def call_off_repair(self, request: RepairRequest) -> None:
        """The node is still faulty. Left waiting, it would only be given another workflow."""
        reason = f"{calling_workflow()} was cancelled"

        def decide(node: Node) -> NodeChange | None:
            if not (node.incident and awaits_repair(node)):
                return None
            entry = HistoryEntry(
                token=request.token,
                owner=calling_workflow(),
                purpose="repair",
                outcome=Outcome.QUARANTINED,
                reason=f"{node.incident.summary}: {reason}",
                since=node.incident.since,
                at=now(),
                faults=node.incident.names,
            )
            marks = {
                keys.REASON: entry.reason,
                keys.HISTORY: append_history(node.annotations.get(keys.HISTORY), entry),
            }
            return NodeChange({keys.STATE: State.QUARANTINED}, marks | {keys.CHANGED: "true"})

        if may_write(self.cluster.policy):
            await self.cluster.nodes.change(await self.cluster.nodes.fetch(request.spec.node), decide)

    async def _claim_of_ours(self, request: RepairRequest, node: Node) -> Claim | None:
        """One that was granted to this run, or handed over by the node's last owner."""
        claim = self.cluster.ledger.cached.claims.get(node.name)
        if claim is None or claim.owner != calling_workflow():
            return None
        if claim.uid != node.uid or any(entry.token == claim.token for entry in node.history):
            # An earlier run's, which the sweeper cannot tell from ours while we run.
            if may_write(self.cluster.policy):
                await self.cluster.ledger.change(lambda ledger: ledger.without_claim(node.name, claim.token))
            return None
        if node.token == claim.token != request.token:
            raise Refused(f"node: an earlier repair of {node.name} has yet to be cleaned up; try again soon")
        return None if node.token not in (None, claim.token) else claim

    def _refusal(self, request: RepairRequest, node: Node, ledger: Ledger) -> str | None:
        cluster, by_person = self.cluster, request.spec.incident is None
        if not cluster.cache.fresh:
            return "the view of the cluster is stale"
        if node.token or not (by_person or awaits_repair(node)):
            return "the node has another owner"
        if not by_person and (node.state == State.AWAITING_WORK or self._needs_approval(node)):
            return f"`gpurefit node approve {node.name}` lets the repair go on"
        return repair_refusal(cluster.snapshot, cluster.policy, ledger, node, by_person=by_person)

    def _needs_approval(self, node: Node) -> bool:
        """A fault that has gone needs none: the node is only validated."""
        seen = self.cluster.snapshot, self.cluster.policy, node, now()
        present = due_faults(*seen) + overwritten_faults(*seen)
        return bool(present and node.incident and needs_approval(self.cluster.policy, node.incident, present))

    def _grant(self, request: RepairRequest, ledger: Ledger) -> Ledger:
        node = self.cluster.snapshot.nodes.get(request.spec.node)
        if node is None or self._refusal(request, node, ledger):
            return ledger
        claim = Claim(
            uid=node.uid,
            token=request.token,
            owner=calling_workflow(),
            purpose="repair",
            since=now(),
            by_person=request.spec.incident is None or None,
        )
        return ledger.with_claims({node.name: claim})

    def _ticket(self, request: RepairRequest, node: Node, claim: Claim) -> Ticket:
        spec, ticket = request.spec, ticket_for(self.cluster, node.name, claim)
        fresh = Incident(id=claim.token, boot_id=node.boot_id, since=claim.since)
        ticket.incident = node.incident if node.incident and awaits_repair(node) else fresh
        if spec.incident is None:
            asked = {"request": spec.reason or "repair requested by a person", "start_at": spec.action}
            ticket.incident = ticket.incident.model_copy(update=asked)
        return ticket

    async def _show_waiting(self, node: Node, refusal: str) -> None:
        def decide(node: Node) -> NodeChange | None:
            if not (node.incident and awaits_repair(node)) or node.state == State.AWAITING_WORK:
                return None
            state = State.AWAITING_APPROVAL if self._needs_approval(node) else State.FAULTY
            reason = f"{describe(node.incident)[:350]}; waiting: {refusal}"[:700]
            return NodeChange({keys.STATE: state}, {keys.REASON: reason})

        if repairs_enforced(self.cluster.policy) and self.cluster.cache.fresh:
            shown = await self.cluster.nodes.change(node, decide)
            if shown and shown.incident and node.state != shown.state == State.AWAITING_APPROVAL:
                await leave_event(
                    self.cluster.api,
                    shown,
                    "ApprovalNeeded",
                    shown.reason,
                    occasion=shown.incident.id,
                    warning=True,
                )
