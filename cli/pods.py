"""`gpurefit pods`."""

from typing import Annotated

import typer

from cli.options import Format, Now, Output, PolicyFile, SnapshotFile

app = typer.Typer(help="Pods that have not finished starting.", no_args_is_help=True)


@app.command()
def explain(
    snapshot: SnapshotFile = None,
    policy: PolicyFile = None,
    now: Now = None,
    output: Output = Format.TEXT,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            help="Only this one, with the maintenance ahead. It needs no rights elsewhere.",
        ),
    ] = None,
    job: Annotated[
        str | None, typer.Argument(help="With -n, only this workload or pod, as NAME or KIND/NAME.")
    ] = None,
) -> None:
    """Show what each starting GPU pod waits for, how long it has left, and its verdict. It writes nothing."""
    from cli.run import pods

    pods.explain(snapshot, policy, now, output, namespace, job)
