"""A person's work on one node."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from cli.client import Client, Handle
from cli.failure import AlreadyRunning
from cli.run.command import Failure, command, open_cluster
from cli.run.node_workflow import follow_node, until_underway, waiting_for
from cli.run.signing import sign
from cli.run.workflows import open_temporal
from cli.views.text import note, say
from models import keys
from models.cluster.node import Node
from models.document import InputError, validate
from models.steps import MaintenanceSpec, NodeStatus
from scheduler.claims.admission import gpu_node
from scheduler.claims.release import release_warning
from scheduler.fleet.windows import window_refusal


@command
async def maintain(name: str, action: str, reason: str, wait: bool) -> None:
    spec = validate(MaintenanceSpec, {"node": name, "action": action, "reason": reason})
    workflow_id = keys.maintenance_id(name)
    async with open_cluster(f"node {action}") as cluster:
        node = gpu_node(cluster.snapshot, cluster.policy, name)
        if action in ("drain", "reboot") and (closed := window_refusal(cluster.policy, datetime.now(UTC))):
            note(f"warning: {closed[0]}; a person's `node {action}` goes ahead all the same")
        if action == "release" and (
            drain := next(
                (name for name in cluster.ledger.cached.upgrades if node.hold == keys.drain_hold(name)), None
            )
        ):
            note(f"warning: drain {drain} holds {node.name}, and someone may be at work on its machines")
        if action == "release" and (
            warning := release_warning(cluster.snapshot, cluster.policy, node, datetime.now(UTC))
        ):
            note(f"warning: {warning}")
        async with open_temporal(cluster) as temporal:
            client = Client(temporal, await sign(cluster.api, reason))
            if action == "release":
                await _call_off(client.maintenance(name), node)
            try:
                handle = (await client.start_maintenance(spec)).workflow
            except AlreadyRunning:
                raise Failure(
                    f"{workflow_id} is still running; `gpurefit node release {name}` ends it"
                ) from None
            say(f"Started {workflow_id}: {action}.")

            def underway(node: Node) -> bool:
                if node.token and node.annotations.get(keys.OWNER) == workflow_id:
                    return action != "hold"
                return bool(waiting_for(cluster, node, workflow_id) and (action != "hold" or node.hold))

            if wait:
                await follow_node(cluster, handle, name, releasing=action == "release")
            else:
                await until_underway(cluster, handle, name, underway)


async def _call_off(handle: Handle[NodeStatus], node: Node) -> None:
    """Ends a drain or a hold that is still under way. A machine in mid-reboot is left to finish."""
    if node.token and (node.changed or node.annotations.get(keys.OWNER) == keys.remediation_id(node.name)):
        raise Failure(
            f"{node.name} is {node.state} under {node.annotations.get(keys.OWNER)}; let that finish"
        )
    try:
        # It may never have run, and may end in any way.
        with suppress(Failure, InputError):
            await handle.cancel()
            await asyncio.wait_for(handle.result(), 60)
    except TimeoutError:
        raise Failure(f"{handle.id} was cancelled but has not ended; is a worker running?") from None
