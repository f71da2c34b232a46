"""The commands that concern the engine as a whole."""

from typing import Annotated

import typer

from cli.doctor.names import Check
from cli.options import File, Format, Output, Reason

app = typer.Typer()
policy = typer.Typer(help="Check and apply the policy.", no_args_is_help=True)


@app.command()
def status(
    output: Output = Format.TEXT,
    whole: Annotated[bool, typer.Option("--all", help="Do not shorten long lists. JSON never does.")] = False,
) -> None:
    """Show what needs a person, the rollouts, what is queued, the nodes that are out, and recent failures."""
    from cli.run import status

    status.status(output, whole)


@app.command()
def doctor(
    skip: Annotated[
        list[Check] | None,
        typer.Option(metavar="NAME", help=f"A check to leave out; repeatable. One of: {', '.join(Check)}."),
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Check the installation, and say how to mend it. It writes nothing."""
    from cli.run.doctor import doctor

    doctor(skip or [], output)


@app.command()
def stop(reason: Annotated[str, typer.Option(help="Shown until `gpurefit go`.")] = "") -> None:
    """Start no further disruption, of any kind. It needs no Temporal."""
    from cli.run import switches

    switches.set_stop(reason.strip() or "by a person", reason)


@app.command()
def go(reason: Reason = "") -> None:
    """Undo `stop`."""
    from cli.run import switches

    switches.set_stop("", reason)


@app.command()
def worker() -> None:
    """Run the worker."""
    import uvloop

    from cli.options import Global
    from cli.run.command import command
    from worker.main import run_worker

    command(run_worker, uvloop.new_event_loop)(Global.context)


@policy.command()
def check(file: File, output: Output = Format.TEXT) -> None:
    """Check a policy file. As JSON, print it with every default filled in."""
    from cli.run import policy

    policy.check(file, output)


@policy.command()
def apply(file: File, reason: Reason = "") -> None:
    """Check a policy file and make it the cluster's policy."""
    from cli.run import policy

    policy.apply(file, reason)
