"""`gpurefit status`."""

from datetime import UTC, datetime

from cli.options import Format
from cli.run.command import command, open_cluster
from cli.views.status import StatusView
from cli.views.text import print_json
from scheduler.reports.handover import handover


@command
async def status(output: Format, whole: bool = False) -> None:
    async with open_cluster("status") as cluster:
        now = datetime.now(UTC)
        fleet = handover(cluster.snapshot, cluster.policy, cluster.ledger.cached, cluster.policy_error, now)
    if output == Format.JSON:
        print_json(fleet)
    else:
        StatusView(fleet, now, whole).print()
