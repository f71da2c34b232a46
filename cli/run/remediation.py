"""A person's part in repairs: asking for one, and approving one."""

from cli.client import Client
from cli.failure import AlreadyRunning, NotRunning
from cli.run.command import Failure, command, open_cluster
from cli.run.node_workflow import follow_node, until_underway, waiting_for
from cli.run.signing import sign
from cli.run.workflows import open_temporal, until_taken_up
from cli.views.text import say
from models import keys
from models.cluster.node import Node
from models.document import validate
from models.history import State
from models.policy.remediation import ONLY_OBSERVING
from models.repair import RemediationSpec
from scheduler.claims.admission import gpu_node
from scheduler.fleet.gates import repairs_enforced
from scheduler.fleet.node_state import awaits_repair


@command
async def remediate(name: str, action: str | None, reason: str, wait: bool) -> None:
    spec = validate(RemediationSpec, {"node": name, "action": action, "reason": reason})
    workflow_id = keys.remediation_id(name)
    async with open_cluster("node remediate") as cluster:
        gpu_node(cluster.snapshot, cluster.policy, name)
        async with open_temporal(cluster) as temporal:
            if not repairs_enforced(cluster.policy):
                raise Failure(ONLY_OBSERVING)
            client = Client(temporal, await sign(cluster.api, reason))
            try:
                handle = (await client.start_repair(spec)).workflow
                say(f"Started {workflow_id}.")
            except AlreadyRunning:
                if action:
                    raise Failure(f"{workflow_id} is already running, so --action cannot apply") from None
                handle = client.repair(name).workflow
                say(f"{workflow_id} is already running.")

            def underway(node: Node) -> bool:
                return bool(node.token or awaits_repair(node) or waiting_for(cluster, node, workflow_id))

            if wait:
                await follow_node(cluster, handle, name)
            else:
                await until_underway(cluster, handle, name, underway)


@command
async def approve(name: str, wait: bool, reason: str = "") -> None:
    async with open_cluster("node approve") as cluster:
        node = gpu_node(cluster.snapshot, cluster.policy, name)
        if not awaits_repair(node) or node.state == State.FAULTY:
            raise Failure(f"{name} is {node.state or 'in service'}, and waits for no approval")
        async with open_temporal(cluster) as temporal:
            repair = Client(temporal, await sign(cluster.api, reason)).repair(name)
            try:
                await repair.approve()
            except NotRunning:
                raise Failure(f"{repair.id} is not running; is a worker?") from None

            def moved_on() -> bool:
                latest = cluster.snapshot.nodes.get(name)
                return latest is None or latest.state != node.state

            await until_taken_up(cluster, repair.workflow, moved_on, wait=wait)
            when = f" after `gpurefit node release {name}`" if node.hold else ""
            say(f"Approved; the repair of {name} goes on{when}.")
            if wait:
                await follow_node(cluster, repair.workflow, name)
