"""`gpurefit rollout status` and `gpurefit rollout list`."""

from cli.options import Format
from cli.run.command import command, open_cluster
from cli.run.following import attach, check_strict, exit_unless_well, view_of
from cli.views.text import print_json, print_table
from scheduler.reports.rollout import upgrade_to_report


@command
async def status(name: str | None, watch: bool, output: Format, strict: bool = False) -> None:
    check_strict(strict, watch, "--watch")
    async with open_cluster("upgrade status") as cluster:
        record = upgrade_to_report(cluster.ledger.cached, name)
        if watch:
            exit_unless_well(await attach(cluster, record.spec.name, output), strict)
        elif output == Format.JSON:
            print_json(view_of(cluster, record).answer())
        else:
            view_of(cluster, record).print()


@command
async def list_all(output: Format) -> None:
    async with open_cluster("upgrade list") as cluster:
        records = sorted(cluster.ledger.cached.upgrades.values(), key=lambda record: record.began_at)
        statuses = [view_of(cluster, record).status for record in records]
    if output == Format.JSON:
        print_json({"upgrades": statuses})
        return
    rows = [
        [
            each.name,
            each.version,
            each.phase,
            f"{each.counts['done']}/{sum(each.counts.values())}",
            f"{each.started_at:%Y-%m-%d %H:%M} UTC",
            each.reason,
        ]
        for each in statuses
    ]
    print_table(["NAME", "VERSION", "PHASE", "DONE", "STARTED", "REASON"], rows, empty="No rollouts yet.")
