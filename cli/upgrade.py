"""`gpurefit rollout`, which is also `gpurefit upgrade`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cli.options import File, Format, Now, Output, PolicyFile, Reason, SnapshotFile, UpgradeArgument, Wait

app = typer.Typer(
    help="Plan, start and control upgrades, reboots, drains and tests of many nodes.", no_args_is_help=True
)

Html = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write one self-contained page, with a rack map.")
]
Strict = Annotated[bool, typer.Option("--strict", help="When following it, also fail if it skipped a node.")]


@app.command()
def plan(
    file: File,
    snapshot: SnapshotFile = None,
    policy: PolicyFile = None,
    now: Now = None,
    output: Output = Format.TEXT,
    html: Html = None,
) -> None:
    """Show a rollout's waves, the jobs it would hit and what would block it. It writes nothing."""
    from cli.run import plan

    plan.plan(file, snapshot, policy, now, output, html)


@app.command()
def start(
    file: File, wait: Wait = False, output: Output = Format.TEXT, strict: Strict = False, reason: Reason = ""
) -> None:
    """Start the rollout that a spec describes."""
    from cli.run import upgrade

    upgrade.start(file, wait, output, strict, reason)


@app.command()
def edit(file: File, reason: Reason = "") -> None:
    """Give a running rollout the deadline, maxUnavailable and startAt of its changed spec."""
    from cli.run import upgrade

    upgrade.edit(file, reason)


@app.command()
def approve(
    name: UpgradeArgument = None,
    plan: Annotated[
        str | None, typer.Option(metavar="ID", help="Refuse if its nodes are no longer those of this plan.")
    ] = None,
    wait: Wait = False,
    strict: Strict = False,
    reason: Reason = "",
) -> None:
    """Let a rollout that waits for approval take the nodes that it selects now."""
    from cli.run import upgrade_commands

    upgrade_commands.give_command(name, "approve", wait, strict, plan, reason)


@app.command("list")
def list_upgrades(output: Output = Format.TEXT) -> None:
    """List the running rollouts and the last finished ones."""
    from cli.run import upgrade_status

    upgrade_status.list_all(output)


@app.command()
def status(
    name: UpgradeArgument = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Follow it to its end.")] = False,
    output: Output = Format.TEXT,
    strict: Strict = False,
) -> None:
    """Show how far a rollout has come, and what each waiting node waits for."""
    from cli.run import upgrade_status

    upgrade_status.status(name, watch, output, strict)


@app.command()
def report(
    name: Annotated[str | None, typer.Argument(help="The rollout's name. By default, the latest.")] = None,
    snapshot: SnapshotFile = None,
    policy: PolicyFile = None,
    now: Now = None,
    output: Output = Format.TEXT,
    html: Html = None,
) -> None:
    """Show what a running or finished rollout did to each node. It writes nothing."""
    from cli.run import report

    report.report(name, snapshot, policy, now, output, html)


@app.command()
def forget(name: Annotated[str, typer.Argument(help="The rollout's name.")], reason: Reason = "") -> None:
    """Drop a finished rollout's record, and with it its report and its rollback, to use its name again."""
    from cli.run import upgrade_commands

    upgrade_commands.forget(name, reason)


def _command(
    command: Literal["pause", "resume", "promote", "abort", "retry", "rollback", "release"], help: str
) -> None:
    @app.command(command, help=help)
    def give(
        name: UpgradeArgument = None, wait: Wait = False, strict: Strict = False, reason: Reason = ""
    ) -> None:
        from cli.run import upgrade_commands

        upgrade_commands.give_command(name, command, wait, strict, reason=reason)


_command("pause", "Start no more nodes. Those in progress finish, and those that were cordoned early return.")
_command("resume", "Go on after a pause, accepting the failures so far.")
_command("promote", "End the canary and its soak now.")
_command("abort", "Stop for good. Untouched nodes return; half-changed ones are quarantined.")
_command("retry", "Take the failed and quarantined nodes again, even after the end.")
_command("rollback", "Take every changed node back to the versions it had, even after the end.")
_command("release", "Validate and return the nodes of a drain. It also calls off one that is under way.")
