"""`gpurefit node ack`. It needs no Temporal."""

from dataclasses import replace
from datetime import UTC, datetime

from cli.run.command import Failure, command, open_cluster
from cli.run.signing import sign
from cli.views.text import say
from models.cluster.node import Node
from models.document import InputError, validate
from models.node_change import NodeChange
from models.policy import OBSERVING
from models.quarantine import Acknowledgement
from models.values import plain_line
from scheduler.claims.admission import gpu_node
from scheduler.fleet.gates import may_write
from scheduler.fleet.node_state import is_quarantined
from scheduler.fleet.quarantine import acknowledged


@command
async def acknowledge(name: str, ticket: str, withdraw: bool, reason: str = "") -> None:
    asked = validate(Acknowledgement, {"node": name, "ticket": ticket.strip()})
    if asked.ticket == "TICKET":
        raise InputError("--ticket: put the name of your ticket in place of TICKET")
    if bool(asked.ticket) == withdraw:
        raise InputError("give either --ticket, such as --ticket RMA-4411, or --withdraw")
    async with open_cluster("node ack") as cluster:
        found = gpu_node(cluster.snapshot, cluster.policy, name)
        if not may_write(cluster.policy):
            raise Failure(OBSERVING)
        signature = await sign(cluster.api, reason)
        signed = signature.on("ack --withdraw" if withdraw else "ack", datetime.now(UTC))
        signed.reason = ": ".join(filter(None, [plain_line(asked.ticket), signed.reason]))

        def decide(node: Node) -> NodeChange | None:
            change = acknowledged(node, asked.ticket)
            return change and replace(change, command=signed)

        node = await cluster.nodes.change(found, decide)
    if node is None or not is_quarantined(node):
        state = (
            "gone" if node is None else (node.unschedulable and (node.state or "cordoned")) or "in service"
        )
        raise Failure(f"{name} is {state}; only a quarantined node can be acknowledged")
    if withdraw:
        say(f"{name} has no ticket now, and counts towards the alert again.")
    else:
        say(f"{name} is acknowledged with {asked.ticket}. It stays cordoned until it is released.")
