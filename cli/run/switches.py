"""The stop switch and the breaker. Neither needs Temporal."""

from datetime import UTC, datetime

from cli.options import Global
from cli.run.command import command, open_cluster
from cli.run.signing import as_last, sign
from cli.views.text import note, say
from kube.api import Api
from kube.configmaps import set_keys
from kube.credentials import Credentials
from models import keys
from models.ledger import Ledger
from scheduler.common.text import counted, some
from scheduler.fleet.gates import repairs_enforced
from scheduler.fleet.gpus import fleet
from scheduler.remediation.health import due_faults
from scheduler.remediation.triage import incident_refusal, storm


@command
async def set_stop(stop: str, reason: str = "") -> None:
    """One write, and no listing of the cluster: it must work when little else does."""
    name = "stop" if stop else "go"
    async with Api(Credentials(Global.context), name) as api:
        signed = as_last(name, await sign(api, reason[:300]))
        await set_keys(api, keys.LEDGER_CONFIGMAP, {keys.STOP_KEY: stop[:300]}, signed)
    if stop:
        say("Stopped. Installs and reboots already on a machine run on; the rest waits for `gpurefit go`.")
    else:
        say("The engine may act again.")


@command
async def reset_breaker(reason: str = "") -> None:
    """Nothing is queued behind the breaker: the watcher looks at the nodes afresh."""
    async with open_cluster("breaker reset") as cluster:
        if cluster.ledger.cached.breaker is None:
            say("The breaker is closed.")
            return
        snapshot, policy, now = cluster.snapshot, cluster.policy, datetime.now(UTC)
        nodes = fleet(snapshot, policy)
        faulty = [
            name
            for name, node in nodes.items()
            if (faults := due_faults(snapshot, policy, node, now))
            and not incident_refusal(cluster.ledger.cached, node, faults)
        ]

        def close(ledger: Ledger) -> Ledger:
            return ledger.model_copy(update={"breaker": None, "breaker_reset_at": now})

        signed = as_last("breaker reset", await sign(cluster.api, reason))
        await cluster.ledger.change(close)
        await set_keys(cluster.api, keys.LEDGER_CONFIGMAP, {}, signed)
    say("The breaker is reset.")
    if faulty:
        say(f"Still in service with a fault: {counted(len(faulty), 'node')} ({some(faulty)}).")
    if repairs_enforced(policy) and storm(policy, nodes.values(), {name: nodes[name] for name in faulty}):
        note(
            "That is more than it allows, so it will open again. Mend the detector, "
            "switch its rule off, or raise the limits under remediation.breaker."
        )
