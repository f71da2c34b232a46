"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]
File = Annotated[Path, typer.Option("--file", "-f", help="A YAML or JSON file; - for standard input.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow it to its end. Ctrl-C only detaches.")]
NodeArgument = Annotated[str, typer.Argument(help="The node's name.")]
UpgradeArgument = Annotated[
    str | None, typer.Argument(help="The upgrade's name. It can be left out when only one can be meant.")
]


class Global:
    """Options that may stand anywhere on the command line."""

    context: str | None = None
