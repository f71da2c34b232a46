"""`gpurefit breaker`."""

import typer

from cli.options import Reason

app = typer.Typer(
    help="The breaker, which stops automatic work when too much fails at once.", no_args_is_help=True
)


@app.command()
def reset(reason: Reason = "") -> None:
    """Close the breaker. Only faults that are still present count; none is replayed."""
    from cli.run import switches

    switches.reset_breaker(reason)
