"""Starts and follows the workflow of one node, for maintenance and for repairs."""

import asyncio
from collections.abc import Callable
from typing import Any

import typer
from temporalio.client import WorkflowHandle

from cli.client import result_of
from cli.run.workflows import until_taken_up
from cli.views.text import note, say
from kube.cluster import Cluster
from models import keys
from models.cluster.node import Node
from models.history import State
from models.steps import NodeStatus
from scheduler.claims.admission import claim_refusal, repair_refusal
from scheduler.fleet.node_state import awaits_repair

NodeHandle = WorkflowHandle[Any, NodeStatus]


async def until_underway(
    cluster: Cluster, handle: NodeHandle, name: str, underway: Callable[[Node], bool]
) -> None:
    """Returns once the node shows the request or is gone, and says what it waits for, if anything."""

    def shows() -> bool:
        node = cluster.snapshot.nodes.get(name)
        return node is None or underway(node)

    await until_taken_up(cluster, handle, shows, wait=False)
    if (node := cluster.snapshot.nodes.get(name)) and (line := waiting_for(cluster, node, handle.id)):
        say(f"{name}: {line}")


async def follow_node(cluster: Cluster, handle: NodeHandle, name: str, *, releasing: bool = False) -> None:
    """Prints each step of a node's workflow, and then its outcome."""

    async def narrate() -> None:
        said, first = None, cluster.snapshot.nodes.get(name)
        was_out = releasing or bool(first and awaits_repair(first))
        with cluster.cache.subscribe(name) as changes:
            while node := cluster.snapshot.nodes.get(name):
                ours = node.token and node.annotations.get(keys.OWNER) == handle.id
                # A release or a repair finds its node cordoned, so that is no news.
                state = None if was_out and node.state == State.CORDONED else node.state
                step = ": ".join(filter(None, [state, node.reason]))
                waits_for_it = awaits_repair(node) and handle.id == keys.remediation_id(name)
                line = step if ours or waits_for_it else waiting_for(cluster, node, handle.id)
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


def waiting_for(cluster: Cluster, node: Node, workflow_id: str) -> str | None:
    claim = cluster.ledger.cached.claims.get(node.name)
    if claim and claim.owner == workflow_id:
        return None
    snapshot, policy, ledger = cluster.snapshot, cluster.policy, cluster.ledger.cached
    if workflow_id == keys.remediation_id(node.name):
        refusal = repair_refusal(snapshot, policy, ledger, node, by_person=True)
    else:
        refusal = claim_refusal(snapshot, policy, ledger, node.name, "maintenance")
    return refusal and f"waiting: {refusal}"
