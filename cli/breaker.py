"""`gpurefit breaker`."""

import typer

app = typer.Typer(
    help="The breaker, which stops automatic work when too much fails at once.", no_args_is_help=True
)


@app.command()
def reset() -> None:
    """Close the breaker. Only faults that are still present count; none is replayed."""
    from cli.run import switches

    switches.reset_breaker()
