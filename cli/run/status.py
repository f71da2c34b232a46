"""`gpurefit status`."""

from datetime import UTC, datetime

from cli.options import Format
from cli.run.command import command, open_cluster
from cli.views.text import print_json, print_table, say
from models.values import roughly
from scheduler.reports.status import changed_workloads, overview
from scheduler.reports.versions import drift, drift_in_words

_OVERDUE = "it should be back: see its Events, and that a worker runs in enforce mode"


@command
async def status(output: Format) -> None:
    async with open_cluster("status") as cluster:
        fleet = overview(cluster.snapshot, cluster.policy, cluster.ledger.cached, cluster.policy_error)
        fleet.changed_workloads = changed_workloads(
            cluster.snapshot, cluster.ledger.cached, datetime.now(UTC)
        )
        fleet.drift = drift(cluster.snapshot, cluster.policy, cluster.ledger.cached)
    if output == Format.JSON:
        print_json(fleet)
        return
    budget, now = fleet.budget, datetime.now(UTC)
    drivers = ", ".join(f"{count} at {version}" for version, count in sorted(fleet.drivers.items()))
    say(f"Mode:      {fleet.mode}" + (f", STOPPED ({fleet.stopped})" if fleet.stopped else ""))
    if breaker := fleet.breaker:
        since = roughly(now - breaker.since)
        say(f"Breaker:   OPEN for {since}, until `gpurefit breaker reset`: {breaker.reason}")
    if fleet.policy_error:
        say(f"Policy:    INVALID; running workers keep their last good one. {fleet.policy_error}")
    say(f"Fleet:     {fleet.nodes} GPU nodes" + (f": {drivers}" if drivers else ""))
    say(
        f"Budget:    {budget.unavailable} of {budget.max_unavailable} unavailable, "
        f"{budget.claims} of {budget.max_parallel} in work"
    )
    say(f"Upgrades:  {', '.join(fleet.upgrades) or 'none running'}")
    for each_drift in fleet.drift:
        say(f"Drift:     {drift_in_words(each_drift)}")
    say("")
    rows = [
        [
            each.node,
            each.state,
            each.owner or "-",
            roughly(now - each.since) if each.since else "-",
            f"ticket {each.ticket}; {each.reason}" if each.ticket else each.reason,
        ]
        for each in fleet.out_of_service
    ]
    print_table(["NODE", "STATE", "OWNER", "FOR", "REASON"], rows, empty="Every node is in service.")
    shown = {(each.node, each.reason) for each in fleet.out_of_service}
    waiting = [
        [each.node, "-", roughly(now - (each.since or now)), each.reason]
        for each in fleet.stalled
        if (each.node, each.reason) not in shown
    ] + [[each.node, owner, roughly(now - each.since), each.cause] for owner, each in fleet.requests.items()]
    if waiting:
        say("")
        print_table(["WAITING", "REQUEST", "FOR", "CAUSE"], waiting, empty="")
    changed = [
        [each.workload, each.change, each.node, roughly(now - each.since), _OVERDUE if each.overdue else ""]
        for each in fleet.changed_workloads
    ]
    if changed:
        say("")
        print_table(["WORKLOAD", "IS", "TO DRAIN", "FOR", "NOTE"], changed, empty="")
