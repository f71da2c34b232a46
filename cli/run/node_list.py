"""`gpurefit node list`."""

from pathlib import Path

from cli.options import Format
from cli.run.command import command
from cli.run.situation import look
from cli.views.node_list import print_nodes
from models.document import InputError
from models.fleet import IN_SERVICE
from models.history import State
from models.selector import read_selector
from scheduler.common.text import quoted
from scheduler.reports.node_list import list_nodes

_STATES = ("in-service", "out", "claimed", "NotReady", *State)


@command
async def node_list(
    selector: str,
    states: list[str],
    snapshot: Path | None,
    policy: Path | None,
    now: str | None,
    output: Format,
) -> None:
    try:
        terms = read_selector(selector)
    except InputError as error:
        raise InputError(f"--selector: {error}") from None
    wanted = {_state_named(name) for each in states for name in each.split(",")}
    seen = await look("node list", snapshot, policy, now, needs_nodes=True)
    rows = [
        row
        for row in list_nodes(seen.snapshot, seen.policy, seen.ledger, seen.now)
        if all(term.matches(seen.snapshot.nodes[row.node].labels) for term in terms)
        and (not wanted or row.state in wanted or ("out" in wanted and row.state != IN_SERVICE))
    ]
    empty = "No GPU node matches." if terms or wanted else "There is no GPU node in the policy's scope."
    seen.show({"nodes": rows}, output, lambda _: print_nodes(rows, seen.now, empty))


def _state_named(name: str) -> str:
    for state in _STATES:
        if state.lower() == name.strip().lower().replace(" ", "-"):
            return IN_SERVICE if state == "in-service" else state
    raise InputError(f"--state: {quoted(name)} is none of {', '.join(_STATES)}")
