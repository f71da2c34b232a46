"""Gets one node a claim, when a person or a lone workflow asks for it."""

from contextlib import suppress

from temporalio import activity

from activities.base import Activities, calling_workflow, now
from activities.claimed import ClaimedNode
from activities.errors import Abandoned, Refused
from activities.node.waiting_note import WaitingNote
from kube.cluster import Cluster
from models.cluster.node import Node
from models.document import InputError
from models.goal import TEST
from models.ledger import Claim, Ledger
from models.policy import OBSERVING
from models.steps import ClaimRequest, Limits, Ticket
from scheduler.claims.admission import claim_refusal, gpu_node, request_refusal
from scheduler.claims.benchmarking import benchmarks_for, time_to_measure
from scheduler.claims.holding import claim_withdrawn
from scheduler.drain.faulty import with_faulty_node_limits
from scheduler.fleet.gates import claim_halted, may_write
from scheduler.fleet.gpus import vendor_of
from scheduler.fleet.node_state import driver_version
from scheduler.fleet.windows import window_refusal
from scheduler.operators import backend_of


class ClaimActivities(Activities):
    @activity.defn
    async def claim(self, request: ClaimRequest) -> Ticket:
        cluster, note = self.cluster, WaitingNote(self.cluster, request.node, request.action)
        with cluster.cache.subscribe() as changes:
            while True:
                ledger = cluster.ledger.cached
                if not ledger.holds(request.node, request.token):
                    if cause := self._refusal(request, ledger):
                        window = window_refusal(cluster.policy, now())
                        await changes.wait(window and window[1], await note.show(cause))
                        continue
                    ledger = await cluster.ledger.change(lambda ledger: self._grant(request, ledger))
                if ledger.holds(request.node, request.token):
                    return ticket_for(cluster, request.node, ledger.claims[request.node])

    @activity.defn
    async def await_go(self, ticket: Ticket) -> None:
        """Returns when the engine may act again, or when the claim is no longer wanted."""
        cluster, claim = self.cluster, ticket.claim
        with cluster.cache.subscribe(ticket.node) as changes:
            while True:
                policy, ledger = cluster.policy, cluster.ledger.cached
                if cluster.cache.fresh and may_write(policy):
                    node, halted = (
                        cluster.snapshot.nodes.get(ticket.node),
                        claim_halted(policy, ledger, claim),
                    )
                    if not halted or (node and claim_withdrawn(policy, ledger, claim, node)):
                        return
                    with suppress(Abandoned):
                        await ClaimedNode(cluster, ticket).show(halted)
                await changes.wait()

    def _refusal(self, request: ClaimRequest, ledger: Ledger) -> str | None:
        """Why the request must wait. It raises where waiting cannot help."""
        snapshot, policy = self.cluster.snapshot, self.cluster.policy
        node = node_to_work_on(self.cluster, request.node)
        if refusal := request_refusal(policy, ledger, request, node):
            raise Refused(refusal)
        if not self.cluster.cache.fresh:
            return "the view of the cluster is stale"
        closed = window_refusal(policy, now()) if request.purpose == "upgrade" else None
        return claim_refusal(snapshot, policy, ledger, node.name, request.purpose) or (closed and closed[0])

    def _grant(self, request: ClaimRequest, ledger: Ledger) -> Ledger:
        if self._refusal(request, ledger):
            return ledger
        claim = Claim(
            uid=self.cluster.snapshot.nodes[request.node].uid,
            token=request.token,
            owner=calling_workflow(),
            purpose=request.purpose,
            since=now(),
            upgrade=request.upgrade,
            version=request.version,
        )
        return ledger.with_claims({request.node: claim})


def node_to_work_on(cluster: Cluster, name: str) -> Node:
    if not may_write(cluster.policy):
        raise Refused(OBSERVING)
    try:
        return gpu_node(cluster.snapshot, cluster.policy, name)
    except InputError as error:
        raise Refused(str(error)) from None


def ticket_for(cluster: Cluster, name: str, claim: Claim) -> Ticket:
    policy, node = cluster.policy, cluster.snapshot.nodes.get(name)
    backend = backend_of(cluster.snapshot, policy, node) if node else None
    limits = Limits.of(
        with_faulty_node_limits(policy) if claim.purpose == "repair" else policy,
        vendor_of(cluster.snapshot, node) if node else None,
    )
    ledger = cluster.ledger.cached
    benchmarks = benchmarks_for(cluster.snapshot, policy, ledger, node, claim) if node else {}
    limits.measure = time_to_measure(policy, benchmarks, limits)
    record = ledger.upgrades.get(claim.upgrade or "")
    return Ticket(
        node=name,
        claim=claim,
        limits=limits,
        benchmarks=benchmarks,
        gives_way=claim.goal == TEST and not (record and record.spec.take_busy),
        previous=driver_version(node, policy) if node else None,
        changed=bool(node and node.changed),
        roll_back=bool(backend and backend.rolls_back_one_node and policy.upgrade.on_failure == "rollback"),
        reboots=backend is None or backend.reboots,
    )
