"""Shows and switches the engine, and sets its policy."""

from datetime import UTC, datetime
from pathlib import Path

from cli.options import Format, Global
from cli.run.command import command, open_cluster, parse_file, read_bytes, read_file
from cli.views.text import note, print_json, print_table, say
from kube import paths
from kube.api import Api
from kube.configmaps import set_key
from kube.credentials import Credentials
from models import keys
from models.document import MAX_BYTES, decode
from models.policy import Policy
from models.values import roughly
from scheduler.overview import overview


@command
async def status(output: Format) -> None:
    async with open_cluster("status") as cluster:
        fleet = overview(cluster.snapshot, cluster.policy, cluster.ledger.cached, cluster.policy_error)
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
    say("")
    rows = [
        [
            each.node,
            each.state,
            each.owner or "-",
            roughly(now - each.since) if each.since else "-",
            each.reason,
        ]
        for each in fleet.out_of_service
    ]
    print_table(["NODE", "STATE", "OWNER", "FOR", "REASON"], rows, empty="Every node is in service.")


@command
async def switch(stop: str) -> None:
    """One write, and no listing of the cluster: it must work when little else does."""
    async with Api(Credentials(Global.context), "stop" if stop else "go") as api:
        await set_key(api, keys.LEDGER_CONFIGMAP, keys.STOP_KEY, stop[:300])
    if stop:
        say("Stopped. Installs and reboots already on a machine run on; the rest waits for `gpurefit go`.")
    else:
        say("The engine may act again.")


@command
async def check_policy(file: Path, output: Format) -> None:
    policy = read_file(Policy, file)
    if output == Format.JSON:
        print_json(policy)
    else:
        say(f"{file} is a valid policy: {_gist(policy)}.")


@command
async def apply_policy(file: Path) -> None:
    content = read_bytes(file, MAX_BYTES + 1)
    policy = parse_file(Policy, file, content)
    async with Api(Credentials(Global.context), "policy apply") as api:
        stored = await api.get(f"{paths.OUR_CONFIGMAPS}/{keys.POLICY_CONFIGMAP}")
        await set_key(api, keys.POLICY_CONFIGMAP, keys.POLICY_KEY, decode(content).replace("\r\n", "\n"))
    say(f"Applied the policy: {_gist(policy)}.")
    if stored and stored["metadata"].get("labels", {}).get(keys.MANAGED_BY) == "Helm":
        note(
            "warning: Helm also writes this policy, and its next upgrade will undo this or refuse to. "
            "Put the change into the release's values too: they also decide the worker's rights."
        )


def _gist(policy: Policy) -> str:
    return f"mode {policy.mode}, at most {policy.budget.max_unavailable} unavailable"
