"""Follows a rollout to its end, and turns that into an exit code."""

import asyncio
from datetime import UTC, datetime

import typer

from cli.options import Format
from cli.run.command import Failure
from cli.views.text import note
from cli.views.upgrade import UpgradeView, progress_display
from kube.cluster import Cluster
from models.document import InputError
from models.goal import Goal
from models.upgrade import UpgradeRecord, UpgradeStatus
from scheduler.common.text import counted
from scheduler.fleet.gates import as_workers_have_it
from scheduler.reports.benchmarks import benchmark_results
from scheduler.reports.standing import status_now
from scheduler.rollout.assessment import assess

_FRAME_SECONDS = 0.25


async def follow(cluster: Cluster, name: str, output: Format, *, until_idle: bool = False) -> UpgradeStatus:
    """Shows the upgrade until it ends, or until it has paused itself and needs a person."""
    with progress_display(output) as show:
        while True:
            if record := cluster.ledger.cached.upgrades.get(name):
                view = view_of(cluster, record)
                needs_person = record.paused and (record.paused_itself or until_idle)
                at_work = view.rollout.nodes["active"].keys() - cluster.ledger.cached.stalls.keys()
                if record.result or (needs_person and not at_work):
                    show(view, True)
                    return view.status
                show(view, False)
            await asyncio.sleep(_FRAME_SECONDS + len(cluster.snapshot.nodes) / 2500)


async def attach(cluster: Cluster, name: str, output: Format, *, until_idle: bool = False) -> UpgradeStatus:
    try:
        return await follow(cluster, name, output, until_idle=until_idle)
    except asyncio.CancelledError:
        record = cluster.ledger.cached.upgrades.get(name)
        action = record.spec.action if record else "rollout"
        note(f"Detached; the {action} goes on. To follow it again: gpurefit rollout status {name} --watch")
        raise typer.Exit from None


def view_of(cluster: Cluster, record: UpgradeRecord) -> UpgradeView:
    now = datetime.now(UTC)
    snapshot, ledger = cluster.snapshot, cluster.ledger.cached
    policy = as_workers_have_it(cluster.policy, cluster.policy_error)
    rollout = assess(snapshot, policy, ledger, record, now)
    status = status_now(snapshot, policy, ledger, record, rollout, now)
    status.benchmarks = benchmark_results(snapshot, policy, ledger, record)
    return UpgradeView(status, rollout, snapshot, policy, now, ledger)


def exit_unless_well(ending: UpgradeStatus, strict: bool, *, releasing: bool = False) -> None:
    """Whoever waits for a drain must not take its release for success."""
    title = f"{'upgrade' if Goal(ending.version).versions else ending.version} {ending.name}"
    if ending.phase not in ("completed", "rolled-back", "released" if releasing else None):
        raise Failure(f"{title} is {ending.phase}: {ending.reason}")
    if strict and ending.skipped:
        example = f"{ending.skipped[0].node}: {ending.skipped[0].reason}"
        raise Failure(f"{title} skipped {counted(ending.counts['skipped'], 'node')} ({example})")


def check_strict(strict: bool, following: bool, flag: str) -> None:
    if strict and not following:
        raise InputError(f"--strict: needs {flag}")
