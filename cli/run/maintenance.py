"""A person's work on one node."""

import asyncio
from contextlib import suppress
from typing import Any

import typer
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from cli.options import Format
from cli.run.command import Failure, command, open_cluster
from cli.run.workflows import open_temporal, result_of, until_taken_up
from cli.views.text import note, print_json, print_table, say
from kube.cluster import Cluster
from models import keys
from models.cluster.node import Node
from models.document import validate
from models.steps import MaintenanceSpec, NodeStatus
from models.stored import our_configmap
from scheduler.admission import claim_obstacle, gpu_node, repair_obstacle
from scheduler.triage import awaits_repair


@command
async def maintain(name: str, action: str, reason: str, wait: bool) -> None:
    spec = validate(MaintenanceSpec, {"node": name, "action": action, "reason": reason})
    workflow_id = keys.maintenance_id(name)
    async with open_cluster(f"node {action}") as cluster:
        node = gpu_node(cluster.snapshot, cluster.policy, name)
        async with open_temporal(cluster) as temporal:
            if action == "release":
                await _call_off(temporal, workflow_id, node)
            try:
                handle = await temporal.start_workflow(
                    "NodeMaintenance",
                    spec,
                    id=workflow_id,
                    task_queue=keys.TASK_QUEUE,
                    result_type=NodeStatus,
                    static_summary=f"{action} {name}",
                )
            except WorkflowAlreadyStartedError:
                raise Failure(
                    f"{workflow_id} is still running; `gpurefit node release {name}` ends it"
                ) from None
            say(f"Started {workflow_id}: {action}.")
            if wait:
                await follow_node(cluster, handle, name)
                return

            def underway() -> bool:
                node = cluster.snapshot.nodes.get(name)
                if node is None or (node.token and node.annotations.get(keys.OWNER) == workflow_id):
                    return action != "hold"
                return _obstacle(cluster, node, workflow_id) is not None and (
                    action != "hold" or bool(node.hold)
                )

            await until_taken_up(cluster, handle, underway, wait=False)
            if obstacle := _obstacle(cluster, cluster.snapshot.nodes.get(name, node), workflow_id):
                say(f"{name}: {obstacle}")


async def follow_node(cluster: Cluster, handle: WorkflowHandle[Any, NodeStatus], name: str) -> None:
    """Prints each step of a node's workflow, and then its outcome."""

    async def narrate() -> None:
        said = None
        with cluster.cache.subscribe(name) as changes:
            while node := cluster.snapshot.nodes.get(name):
                ours = node.token and node.annotations.get(keys.OWNER) == handle.id
                step = ": ".join(filter(None, [node.state, node.reason]))
                waits_for_it = awaits_repair(node) and handle.id == keys.remediation_id(name)
                line = step if ours or waits_for_it else _obstacle(cluster, node, handle.id)
                if line and line != said:
                    say(f"{name}: {line}")
                said = line or said
                await changes.wait()

    narrator = asyncio.create_task(narrate())
    try:
        result = await result_of(handle)
    except asyncio.CancelledError:
        note(f"Detached; {handle.id} goes on. `gpurefit status` shows it.")
        raise typer.Exit from None
    finally:
        narrator.cancel()
    say(f"{name} {result.outcome}: {result.reason}")


def _obstacle(cluster: Cluster, node: Node, workflow_id: str) -> str | None:
    claim = cluster.ledger.cached.claims.get(node.name)
    if claim and claim.owner == workflow_id:
        return None
    snapshot, policy, ledger = cluster.snapshot, cluster.policy, cluster.ledger.cached
    if workflow_id == keys.remediation_id(node.name):
        obstacle = repair_obstacle(snapshot, policy, ledger, node, by_person=True)
    else:
        obstacle = claim_obstacle(snapshot, policy, ledger, node.name, "maintenance")
    return obstacle and f"waiting: {obstacle}"


async def _call_off(temporal: Client, workflow_id: str, node: Node) -> None:
    """Ends a drain or a hold that is still under way. A machine in mid-reboot is left to finish."""
    if node.token and (node.changed or node.annotations.get(keys.OWNER) == keys.remediation_id(node.name)):
        raise Failure(
            f"{node.name} is {node.state} under {node.annotations.get(keys.OWNER)}; let that finish"
        )
    handle = temporal.get_workflow_handle(workflow_id)
    try:
        await handle.cancel()
        with suppress(WorkflowFailureError):
            await asyncio.wait_for(handle.result(), 60)
    except TimeoutError:
        raise Failure(f"{workflow_id} was cancelled but has not ended; is a worker running?") from None
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


@command
async def history(name: str, output: Format) -> None:
    async with open_cluster("node history") as cluster:
        visits = gpu_node(cluster.snapshot, cluster.policy, name).history
        kept = [each.evidence for each in visits if our_configmap(cluster.snapshot, each.evidence or "")]
    if output == Format.JSON:
        print_json({"node": name, "history": visits})
        return
    rows = [[f"{each.at:%Y-%m-%d %H:%M:%S} UTC", each.owner, each.outcome, each.reason] for each in visits]
    print_table(["ENDED", "OWNER", "OUTCOME", "REASON"], rows, empty=f"gpurefit has never taken {name}.")
    if kept:
        say(f"Latest evidence: kubectl -n {keys.NAMESPACE} describe configmap {kept[-1]}")
