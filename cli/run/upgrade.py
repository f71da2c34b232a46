"""Starts upgrades, gives them commands and shows them."""

from datetime import UTC, datetime
from pathlib import Path

from cli.client import Client
from cli.failure import AlreadyRunning
from cli.options import Format
from cli.run.command import command, open_cluster, read_file
from cli.run.following import attach, exit_unless_well, view_of
from cli.run.signing import as_last, sign
from cli.run.workflows import open_temporal, until_taken_up
from cli.views.text import note, print_json, print_table, say
from kube.cluster import Cluster
from kube.configmaps import set_keys
from models import keys
from models.document import InputError
from models.ledger import Ledger
from models.upgrade import Command, UpgradeRecord, UpgradeSpec
from scheduler.claims.membership import members
from scheduler.common.text import counted, some
from scheduler.reports.rollout import upgrade_to_report
from scheduler.rollout.admission import (
    REOPENING,
    as_reopened,
    command_refusal,
    edit_refusal,
    reopening_refusal,
    start_refusal,
)
from scheduler.rollout.node_rollouts import PAUSED
from scheduler.rollout.progress import superseded
from scheduler.rollout.retention import forget_refusal
from scheduler.rollout.schedule import plan_id, unapproved


@command
async def start(file: Path, wait: bool, output: Format, strict: bool = False, reason: str = "") -> None:
    spec = read_file(UpgradeSpec, file)
    _check_strict(strict, wait, "--wait")
    async with open_cluster("upgrade start") as cluster:
        await launch(cluster, spec, wait=wait, quiet=output == Format.JSON, reason=reason)
        if wait:
            exit_unless_well(await attach(cluster, spec.name, output), strict)
        elif output == Format.JSON:
            print_json({"name": spec.name, "workflowId": keys.upgrade_id(spec.name)})
        else:
            say(f"Follow it with: gpurefit rollout status {spec.name} --watch")


async def launch(
    cluster: Cluster, spec: UpgradeSpec, *, wait: bool, quiet: bool = False, reason: str = ""
) -> None:
    snapshot, policy, ledger = cluster.snapshot, cluster.policy, cluster.ledger.cached
    if refusal := start_refusal(snapshot, policy, ledger, spec, datetime.now(UTC)):
        # One a line, since each ends in a command to copy.
        *others, last = refusal.split("\n")
        for line in others:
            note(f"error: {line}")
        raise InputError(last)
    earlier, tell = ledger.upgrades.get(spec.name), note if quiet else say
    async with open_temporal(cluster) as temporal:
        client = Client(temporal, await sign(cluster.api, reason))
        try:
            await client.start_upgrade(spec)
            started = f"Started {spec.goal.heading(spec.name)}."
            if earlier and earlier.result and spec.action == "upgrade":
                started += f" It goes on from its last run, which ended {earlier.result.phase}."
        except AlreadyRunning:
            if earlier and earlier.spec != spec:
                hint = "" if edit_refusal(earlier, spec) else "; `gpurefit rollout edit -f FILE` changes it"
                raise InputError(
                    f"name: {earlier.spec.title} is already running, with another spec{hint}"
                ) from None
            started, earlier = f"{spec.title.capitalize()} is already running.", None

        def entered() -> bool:
            record = cluster.ledger.cached.upgrades.get(spec.name)
            return record is not None and (earlier is None or record.attempt != earlier.attempt)

        await until_taken_up(cluster, client.upgrade(spec.name).workflow, entered, wait=wait)
        tell(started)


@command
async def edit(file: Path, reason: str = "") -> None:
    spec = read_file(UpgradeSpec, file)

    def decide(ledger: Ledger) -> Ledger:
        record = upgrade_to_report(ledger, spec.name)
        if record.result:
            raise InputError(f"{record.spec.title} has ended ({record.result.phase})")
        if record.source:
            raise InputError(f"{record.spec.title} follows the NodeRollout of that name; edit that instead")
        if refusal := edit_refusal(record, spec):
            raise InputError(refusal)
        return ledger.with_upgrade(record.model_copy(update={"spec": spec}).with_command(signed))

    async with open_cluster("upgrade edit") as cluster:
        signed = (await sign(cluster.api, reason)).on("edit", datetime.now(UTC))
        await cluster.ledger.change(decide)
    say(f"{spec.title.capitalize()} goes on under the new limits.")


@command
async def give_command(
    name: str | None,
    order: Command,
    wait: bool,
    strict: bool = False,
    plan: str | None = None,
    reason: str = "",
) -> None:
    _check_strict(strict, wait, "--wait")
    hint = f"To {order} without letting any node go on, run `gpurefit stop` first, and `gpurefit go` after."
    async with (
        open_cluster(f"upgrade {order}") as cluster,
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
            await client.upgrade(name).command(order)

        def obeyed() -> bool:
            record = cluster.ledger.cached.upgrades.get(name, before)
            return record.steered_at != before.steered_at

        await until_taken_up(cluster, client.upgrade(name).workflow, obeyed, wait=wait)
        say(f"Sent {order} to {before.spec.title}.")
        if wait:
            ending = await attach(cluster, name, Format.TEXT, until_idle=order == "pause")
            if order not in ("pause", "abort"):
                exit_unless_well(ending, strict, releasing=order in REOPENING)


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


def _check_strict(strict: bool, following: bool, flag: str) -> None:
    if strict and not following:
        raise InputError(f"--strict: needs {flag}")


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


@command
async def status(name: str | None, watch: bool, output: Format, strict: bool = False) -> None:
    _check_strict(strict, watch, "--watch")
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


def find_upgrade(cluster: Cluster, name: str | None) -> UpgradeRecord:
    """A command changes things, so unlike a report it does not take the latest of several that have ended."""
    ledger = cluster.ledger.cached
    record = upgrade_to_report(ledger, name)
    if name is None and record.result and len(ledger.upgrades) > 1:
        raise InputError(f"name: say which upgrade; there are: {some(ledger.upgrades, 25)}")
    return record
