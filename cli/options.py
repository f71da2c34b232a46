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
Reason = Annotated[str, typer.Option(help="Why. It is recorded with your name.")]
NodeArgument = Annotated[str, typer.Argument(help="The node's name.")]
UpgradeArgument = Annotated[
    str | None, typer.Argument(help="The rollout's name. It can be left out when only one can be meant.")
]
SnapshotFile = Annotated[
    Path | None,
    typer.Option(
        "--snapshot", help="What `kubectl get ... -A -o json` or `-o yaml` wrote, in place of a cluster."
    ),
]
PolicyFile = Annotated[
    Path | None, typer.Option("--policy", help="A policy file, in place of the cluster's.")
]
Now = Annotated[str | None, typer.Option("--now", help="The time to reckon with, in RFC 3339.")]


class Global:
    """Options that may stand anywhere on the command line."""

    context: str | None = None
