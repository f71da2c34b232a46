"""Starts a rollout from its spec, and applies a changed spec to one that runs."""

from datetime import UTC, datetime
from pathlib import Path

from cli.client import Client
from cli.failure import AlreadyRunning
from cli.options import Format
from cli.run.command import command, open_cluster, read_file
from cli.run.following import attach, check_strict, exit_unless_well
from cli.run.signing import sign
from cli.run.workflows import open_temporal, until_taken_up
from cli.views.text import note, print_json, say
from kube.cluster import Cluster
from models import keys
from models.document import InputError
from models.ledger import Ledger
from models.upgrade import UpgradeSpec
from scheduler.reports.rollout import upgrade_to_report
from scheduler.rollout.admission import (
    edit_refusal,
    start_refusal,
)


@command
async def start(file: Path, wait: bool, output: Format, strict: bool = False, reason: str = "") -> None:
    spec = read_file(UpgradeSpec, file)
    check_strict(strict, wait, "--wait")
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
