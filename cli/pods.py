"""`gpurefit pods`."""

import typer

from cli.options import Format, Now, Output, PolicyFile, SnapshotFile

app = typer.Typer(help="Pods that have not finished starting.", no_args_is_help=True)


@app.command()
def explain(
    snapshot: SnapshotFile = None, policy: PolicyFile = None, now: Now = None, output: Output = Format.TEXT
) -> None:
    """Show what each starting GPU pod waits for, how long it has left, and its verdict. It writes nothing."""
    from cli.run import pods

    pods.explain(snapshot, policy, now, output)
