"""`gpurefit node history`."""

from cli.options import Format
from cli.run.command import command, open_cluster
from cli.views.gpus import incidents_table
from cli.views.text import print_json, print_table, say
from models import keys
from models.stored import our_configmap
from scheduler.claims.admission import gpu_node
from scheduler.reports.gpus import incidents_about


@command
async def history(name: str, output: Format) -> None:
    async with open_cluster("node history") as cluster:
        incidents = incidents_about(cluster.snapshot, cluster.policy, name)
        deleted = bool(incidents) and name not in cluster.snapshot.nodes
        entries = () if deleted else gpu_node(cluster.snapshot, cluster.policy, name).history
        kept = [each.evidence for each in entries if our_configmap(cluster.snapshot, each.evidence or "")]
        printed = {
            each.token: dict(sorted(stored.data.items()))
            for each in entries
            if (stored := our_configmap(cluster.snapshot, keys.output_name(each.token)))
        }
    if output == Format.JSON:
        print_json({"node": name, "history": entries, "output": printed, "incidents": incidents})
        return
    rows = [[f"{each.at:%Y-%m-%d %H:%M:%S} UTC", each.owner, each.outcome, each.reason] for each in entries]
    empty = (
        f"{name} has been deleted, and its claims with it."
        if deleted
        else f"gpurefit has never taken {name}."
    )
    print_table(["ENDED", "OWNER", "OUTCOME", "REASON"], rows, empty=empty)
    incidents_table(incidents).print()
    if kept:
        say(f"Latest evidence: kubectl -n {keys.NAMESPACE} describe configmap {kept[-1]}")
    for entry in [each for each in entries if each.token in printed][-1:]:
        for step, text in printed[entry.token].items():
            say(f"\nOutput of the failed {step.partition('-')[2]} task, under {entry.owner}:")
            for line in text.splitlines():
                say(f"  {line}")
