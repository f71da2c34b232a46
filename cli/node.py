"""`gpurefit node`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cli.options import Format, NodeArgument, Now, Output, PolicyFile, Reason, SnapshotFile, Wait

app = typer.Typer(help="List the nodes, look at one, or take it out of service.", no_args_is_help=True)

ShownReason = Annotated[str, typer.Option(help="Shown on the node and kept in its history.")]


@app.command("list")
def list_nodes(
    selector: Annotated[
        str, typer.Option("--selector", "-l", help="Labels, as for kubectl: a=b,c!=d,e in (f,g),h,!i.")
    ] = "",
    state: Annotated[
        list[str] | None,
        typer.Option(help="Such as in-service or quarantined; `out` is any but in-service. Repeatable."),
    ] = None,
    snapshot: SnapshotFile = None,
    policy: PolicyFile = None,
    now: Now = None,
    output: Output = Format.TEXT,
) -> None:
    """List the GPU nodes with their state, health, driver, GPUs and holder. It writes nothing."""
    from cli.run import node_list

    node_list.node_list(selector, state or [], snapshot, policy, now, output)


@app.command()
def explain(
    node: NodeArgument,
    snapshot: SnapshotFile = None,
    policy: PolicyFile = None,
    now: Now = None,
    output: Output = Format.TEXT,
) -> None:
    """Show who holds a node's GPUs, what blocks its drain, and its faults. It writes nothing."""
    from cli.run import explain

    explain.explain(node, snapshot, policy, now, output)


def _maintenance(action: Literal["drain", "reboot", "hold", "release"], help: str) -> None:
    @app.command(action, help=help)
    def maintain(
        node: NodeArgument,
        reason: ShownReason = "",
        wait: Wait = False,
    ) -> None:
        from cli.run import maintenance

        maintenance.maintain(node, action, reason, wait)


_maintenance("drain", "Cordon and drain a node, and hold it until it is released.")
_maintenance("reboot", "Drain, sync, reboot and validate a node.")
_maintenance("hold", "Keep a node cordoned, with its pods, until it is released.")
_maintenance("release", "Validate a held or quarantined node, and return it to service.")


@app.command()
def remediate(
    node: NodeArgument,
    action: Annotated[
        str | None, typer.Option(help="The remedy to start with: reset, reboot, power-cycle or replace.")
    ] = None,
    reason: ShownReason = "",
    wait: Wait = False,
) -> None:
    """Repair a node with ever stronger remedies, whether or not a detector has found a fault."""
    from cli.run import remediation

    remediation.remediate(node, action, reason, wait)


@app.command()
def approve(node: NodeArgument, wait: Wait = False, reason: Reason = "") -> None:
    """Let a repair start, or go on after physical work."""
    from cli.run import remediation

    remediation.approve(node, wait, reason)


@app.command()
def ack(
    node: NodeArgument,
    ticket: Annotated[str, typer.Option(help="Where the work on it is tracked, such as RMA-4411.")] = "",
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Remove its ticket.")] = False,
    reason: Reason = "",
) -> None:
    """Acknowledge a quarantined node with a ticket, which silences its alert and its notifications."""
    from cli.run import acknowledge

    acknowledge.acknowledge(node, ticket, withdraw, reason)


@app.command()
def evidence(
    node: NodeArgument,
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", help="A new file; - for standard output. By default NODE-TIME.tar.gz."),
    ] = None,
) -> None:
    """Write one archive for the vendor: identities, versions, timeline, kernel log and collector's output."""
    from cli.run import evidence

    evidence.evidence(node, file)


@app.command()
def history(node: NodeArgument, output: Output = Format.TEXT) -> None:
    """Show a node's last times out of service, and the incidents of its GPUs."""
    from cli.run import history

    history.history(node, output)
