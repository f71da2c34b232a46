"""`gpurefit status`."""

from datetime import UTC, datetime

from cli.options import Format
from cli.run.command import command, open_cluster
from cli.run.record import read_record
from cli.views.status import StatusView
from cli.views.text import print_json
from models import keys
from models.operation import Operation
from scheduler.record.objects import day
from scheduler.reports.commands import node_commands
from scheduler.reports.handover import RECENT, handover


@command
async def status(output: Format, whole: bool = False) -> None:
    async with open_cluster("status") as cluster:
        now = datetime.now(UTC)
        fleet = handover(cluster.snapshot, cluster.policy, cluster.ledger.cached, cluster.policy_error, now)
        selector = f"{keys.OPERATION_FINISHED}>{day(now - RECENT) - 1},!{keys.OPERATION_ROLLOUT}"
        out = [node for node in cluster.snapshot.nodes.values() if keys.JOURNAL in node.annotations]
        operations, _ = await read_record(cluster, Operation, selector, out)
    given = fleet.commands + node_commands(operations, now - RECENT)
    fleet.commands = sorted(given, key=lambda each: each.at, reverse=True)
    if output == Format.JSON:
        print_json(fleet)
    else:
        StatusView(fleet, now, whole).print()
