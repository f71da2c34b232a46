"""A person's part in repairs: asking for one, approving one, and resetting the breaker."""

from datetime import UTC, datetime

from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from cli.run.command import Failure, command, open_cluster
from cli.run.maintenance import follow_node
from cli.run.workflows import open_temporal, until_taken_up
from cli.views.text import note, say
from kube.cluster import Cluster
from models import keys
from models.document import validate
from models.history import State
from models.ledger import Ledger
from models.policy.remediation import ONLY_OBSERVING
from models.repair import RemediationSpec
from models.steps import NodeStatus
from scheduler.admission import gpu_node, repair_obstacle
from scheduler.gpus import fleet
from scheduler.health import due_faults, repairs_enforced
from scheduler.triage import awaits_repair, breaker_limit, reason_to_leave
from scheduler.wording import counted, some


@command
async def remediate(name: str, action: str | None, reason: str, wait: bool) -> None:
    spec = validate(RemediationSpec, {"node": name, "action": action, "reason": reason})
    workflow_id = keys.remediation_id(name)
    async with open_cluster("node remediate") as cluster:
        gpu_node(cluster.snapshot, cluster.policy, name)
        async with open_temporal(cluster) as temporal:
            if not repairs_enforced(cluster.policy):
                raise Failure(ONLY_OBSERVING)
            try:
                handle = await temporal.start_workflow(
                    "NodeRemediation",
                    spec,
                    id=workflow_id,
                    task_queue=keys.TASK_QUEUE,
                    result_type=NodeStatus,
                    static_summary=f"repair {name}",
                )
                say(f"Started {workflow_id}.")
            except WorkflowAlreadyStartedError:
                if action:
                    raise Failure(f"{workflow_id} is already running, so --action cannot apply") from None
                handle = temporal.get_workflow_handle(workflow_id, result_type=NodeStatus)
                say(f"{workflow_id} is already running.")
            if wait:
                await follow_node(cluster, handle, name)
                return

            def underway() -> bool:
                node = cluster.snapshot.nodes.get(name)
                return node is None or bool(node.token or awaits_repair(node) or _obstacle(cluster, name))

            await until_taken_up(cluster, handle, underway, wait=False)
            if obstacle := _obstacle(cluster, name):
                say(f"{name}: waiting: {obstacle}")


def _obstacle(cluster: Cluster, name: str) -> str | None:
    node, ledger = cluster.snapshot.nodes.get(name), cluster.ledger.cached
    if node is None or (name in ledger.claims and ledger.claims[name].purpose == "repair"):
        return None
    return repair_obstacle(cluster.snapshot, cluster.policy, ledger, node, by_person=True)


@command
async def approve(name: str, wait: bool) -> None:
    async with open_cluster("node approve") as cluster:
        node = gpu_node(cluster.snapshot, cluster.policy, name)
        if not awaits_repair(node) or node.state == State.FAULTY:
            raise Failure(f"{name} is {node.state or 'in service'}, and waits for no approval")
        async with open_temporal(cluster) as temporal:
            handle = temporal.get_workflow_handle(keys.remediation_id(name), result_type=NodeStatus)
            try:
                await handle.signal("approve")
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                raise Failure(f"{handle.id} is not running; is a worker?") from None

            def moved_on() -> bool:
                latest = cluster.snapshot.nodes.get(name)
                return latest is None or latest.state != node.state

            await until_taken_up(cluster, handle, moved_on, wait=wait)
            say(f"Approved; the repair of {name} goes on.")
            if wait:
                await follow_node(cluster, handle, name)


@command
async def reset_breaker() -> None:
    """It needs no Temporal. Nothing is queued behind the breaker: the watcher looks at the nodes afresh."""
    async with open_cluster("breaker reset") as cluster:
        if cluster.ledger.cached.breaker is None:
            say("The breaker is closed.")
            return
        snapshot, policy, now = cluster.snapshot, cluster.policy, datetime.now(UTC)
        nodes = fleet(snapshot, policy)
        faulty = [
            name
            for name, node in nodes.items()
            if (faults := due_faults(snapshot, policy, node, now))
            and not reason_to_leave(cluster.ledger.cached, node, faults)
        ]

        def close(ledger: Ledger) -> Ledger:
            return ledger.model_copy(update={"breaker": None, "breaker_reset_at": now})

        await cluster.ledger.change(close)
    say("The breaker is reset.")
    if faulty:
        say(f"Still in service with a fault: {counted(len(faulty), 'node')} ({some(faulty)}).")
    if len(faulty) > (limit := breaker_limit(policy, len(nodes))) and repairs_enforced(policy):
        note(
            f"That is more than its limit of {limit}, so it will open again. Mend the detector, "
            "switch its rule off, or raise remediation.breaker.maxFaulty."
        )
