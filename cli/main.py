"""The `gpurefit` command. Exit codes: 0 done, 1 failed, 2 bad input."""

import sys
from enum import StrEnum
from importlib import import_module
from typing import Annotated

import typer

from cli import breaker, engine, fleet, lab, node, pods, upgrade
from cli.options import Global

app = typer.Typer(
    help="Upgrades, repairs and reboots the GPU nodes of a Kubernetes cluster, within one budget.",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.add_typer(upgrade.app, name="rollout")
app.add_typer(upgrade.app, name="upgrade", help="The same as `rollout`.")
app.add_typer(node.app, name="node")
app.add_typer(fleet.app, name="fleet")
app.add_typer(pods.app, name="pods")
app.add_typer(breaker.app, name="breaker")
app.add_typer(engine.app)
app.add_typer(engine.policy, name="policy")
app.add_typer(lab.app, name="lab")


@app.callback(invoke_without_command=True)
def root(
    invocation: typer.Context,
    context: Annotated[str | None, typer.Option(help="The kubeconfig context to use.")] = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    Global.context = context
    if version:
        from importlib import metadata

        typer.echo(f"gpurefit {metadata.version('gpurefit')}")
        raise typer.Exit
    if invocation.invoked_subcommand is None:
        typer.echo(invocation.get_help())


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 takes any free one.")] = 8470,
) -> None:
    """Serve a live page of the fleet on this machine. It needs no Temporal, and writes nothing."""
    from cli.run.ui import serve

    serve(port)


class Scenario(StrEnum):
    UPGRADE = "upgrade"
    REPAIR = "repair"
    STUCK_PODS = "stuck-pods"
    MAINTENANCE = "maintenance"
    SLOW_DRIVER = "slow-driver"


@app.command()
def demo(
    nodes: Annotated[int, typer.Option(min=4, max=500, help="How many GPU nodes to simulate.")] = 24,
    scenario: Annotated[Scenario, typer.Option(help="What to show.")] = Scenario.UPGRADE,
    stay: Annotated[bool, typer.Option("--stay", help="Keep the lab and its page up until Ctrl-C.")] = False,
) -> None:
    """Run the engine against a busy simulated fleet on a real control plane, on this machine."""
    with lab.lab_errors():
        import_module(f"cli.run.demo_{scenario.name.lower()}").run_demo(nodes, stay)


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"
    POWERSHELL = "powershell"


@app.command()
def completion(shell: Shell) -> None:
    """Print a shell's completion script: source <(gpurefit completion bash)."""
    from typer._completion_shared import get_completion_script

    typer.echo(get_completion_script(prog_name="gpurefit", complete_var="_GPUREFIT_COMPLETE", shell=shell))


def main() -> None:
    try:
        sys.exit(app(_context_first(sys.argv[1:]), prog_name="gpurefit", standalone_mode=False))
    except typer.TyperException as error:
        message = error.format_message()
        # A group called without a command answers with its help.
        typer.echo(message if "\n\n" in message else f"error: {' '.join(message.split())}", err=True)
        sys.exit(error.exit_code)


def _context_first(arguments: list[str]) -> list[str]:
    """People write --context last, as they do with kubectl."""
    for index, argument in enumerate(arguments):
        if argument == "--context" or argument.startswith("--context="):
            end = index + (1 if "=" in argument else 2)
            if end <= len(arguments):
                return arguments[index:end] + arguments[:index] + arguments[end:]
    return arguments
