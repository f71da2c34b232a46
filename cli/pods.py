"""`gpurefit pods`."""

import typer

app = typer.Typer(help="Pods that have not finished starting.", no_args_is_help=True)
