"""Gives a command to a rollout that has been started."""

from contextlib import nullcontext

from cli.client import Client
from cli.options import Format
from cli.run.command import command, open_cluster
from cli.run.following import attach, check_strict, exit_unless_well
from cli.run.signing import as_last, sign
from cli.run.workflows import open_temporal, until_taken_up
from cli.views.text import note, say
from kube.cluster import Cluster
from kube.configmaps import set_keys
from models import keys
from models.document import InputError
from models.ledger import Ledger
from models.upgrade import Command, UpgradeRecord
from scheduler.claims.membership import members
from scheduler.common.text import counted, some
from scheduler.fleet.gates import rollouts_halted
from scheduler.reports.rollout import upgrade_to_report
from scheduler.rollout.admission import (
    REOPENING,
    as_reopened,
    command_refusal,
    reopening_refusal,
)
from scheduler.rollout.node_rollouts import PAUSED
from scheduler.rollout.progress import superseded
from scheduler.rollout.retention import forget_refusal
from scheduler.rollout.schedule import plan_id, unapproved


@command
async def give_command(
    name: str | None,
    order: Command,
    wait: bool,
    strict: bool = False,
    plan: str | None = None,
    reason: str = "",
) -> None:
    check_strict(strict, wait, "--wait")
    hint = f"To {order} without letting any node go on, run `gpurefit stop` first, and `gpurefit go` after."
    # A large fleet takes long to list, and an abort must not wait for that.
    judges_nodes = order in (*REOPENING, "approve")
    async with (
        open_cluster(f"upgrade {order}", fleet=judges_nodes) as cluster,
        open_temporal(cluster, hint if order in ("pause", "abort") else "") as temporal,
    ):
        before = find_upgrade(cluster, name)
        name, client = before.spec.name, Client(temporal, await sign(cluster.api, reason))
        if refusal := command_refusal(cluster.policy, before.spec, order):
            raise InputError(refusal)
        if order in ("resume", "retry", "rollback") and (before.paused or "").startswith(PAUSED):
            note(f"warning: it stays paused until `paused` is removed from NodeRollout {name}")
        if order in REOPENING:
            _check_reopening(cluster, before, rollback=order != "retry")
            ways = {"retry": client.retry_upgrade, "rollback": client.roll_back_upgrade}
            await ways.get(order, client.release_drain)(before.spec)
        elif before.result:
            back = "release" if before.spec.action == "drain" else "rollback"
            ended = f"{before.spec.title} has ended ({before.result.phase})"
            raise InputError(f"{ended}; only retry and {back} apply")
        else:
            if order == "approve":
                _check_approval(cluster, name, plan)
            if caveat := _caveat(cluster, before, order):
                note(f"warning: {caveat}")
            await client.upgrade(name).command(order)

        def obeyed() -> bool:
            record = cluster.ledger.cached.upgrades.get(name, before)
            return record.steered_at != before.steered_at

        await until_taken_up(cluster, client.upgrade(name).workflow, obeyed, wait=wait)
        say(f"Sent {order} to {before.spec.title}.")
        if wait:
            async with nullcontext(cluster) if judges_nodes else open_cluster(f"upgrade {order}") as whole:
                ending = await attach(whole, name, Format.TEXT, until_idle=order == "pause")
            if order not in ("pause", "abort"):
                exit_unless_well(ending, strict, releasing=order in REOPENING)


def _caveat(cluster: Cluster, record: UpgradeRecord, order: Command) -> str | None:
    if order == "resume" and (halt := rollouts_halted(cluster.policy, cluster.ledger.cached)):
        return f"no node starts yet: {halt}"
    if order == "promote" and record.in_canary:
        return "its nodes will wait for no canary and no soak, even if none has run yet"
    return None


def _check_approval(cluster: Cluster, name: str, plan: str | None) -> None:
    record = cluster.ledger.cached.upgrades[name]
    nodes = members(cluster.snapshot, cluster.policy, cluster.ledger.cached, record)
    if not unapproved(cluster.policy, record, nodes):
        raise InputError(f"{record.spec.title} does not wait for approval")
    if plan not in (None, plan_id(record, nodes)):
        raise InputError(
            f"--plan: its nodes are not those of plan {plan}; read `gpurefit rollout plan` again"
        )
    say(f"Approving {counted(len(nodes), 'node')}: {some(nodes)}.")


def _check_reopening(cluster: Cluster, record: UpgradeRecord, *, rollback: bool) -> None:
    snapshot, policy, ledger = cluster.snapshot, cluster.policy, cluster.ledger.cached
    if refusal := reopening_refusal(snapshot, policy, ledger, record, rollback=rollback):
        raise InputError(refusal)
    if later := superseded(snapshot, policy, ledger, as_reopened(record, rollback=rollback)):
        first = min(later)
        note(f"warning: it leaves {some(later)} alone, for having a later version ({first}: {later[first]})")


@command
async def forget(name: str, reason: str = "") -> None:
    async with open_cluster("upgrade forget") as cluster:
        title = find_upgrade(cluster, name).spec.title

        def decide(ledger: Ledger) -> Ledger:
            if refusal := forget_refusal(ledger, name):
                raise InputError(refusal)
            return ledger.without_upgrade(name)

        signature = await sign(cluster.api, reason)
        await cluster.ledger.change(decide)
        about = signature.model_copy(update={"reason": f"{name}: {signature.reason}".removesuffix(": ")})
        await set_keys(cluster.api, keys.LEDGER_CONFIGMAP, {}, as_last("rollout forget", about))
    say(f"Forgot {title}. The nodes keep their history.")


def find_upgrade(cluster: Cluster, name: str | None) -> UpgradeRecord:
    """A command changes things, so unlike a report it does not take the latest of several that have ended."""
    ledger = cluster.ledger.cached
    record = upgrade_to_report(ledger, name)
    if name is None and record.result and len(ledger.upgrades) > 1:
        raise InputError(f"name: say which upgrade; there are: {some(ledger.upgrades, 25)}")
    return record
