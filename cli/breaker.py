"""`gpurefit breaker`."""

import typer

app = typer.Typer(
    help="The breaker, which stops automatic work when too much fails at once.", no_args_is_help=True
)
