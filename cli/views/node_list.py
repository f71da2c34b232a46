"""The GPU nodes, one to a line."""

from collections.abc import Sequence
from datetime import datetime

from cli.views.tables import age, clipped, number
from cli.views.text import print_table
from models.fleet import NodeRow
from scheduler.common.text import some

_HEADER = "NODE POOL RACK STATE HEALTH DRIVER GPUS USED NEXT OWNER FOR REASON"


def print_nodes(nodes: Sequence[NodeRow], now: datetime, empty: str) -> None:
    print_table(_HEADER.split(), [_cells(row, now) for row in nodes], empty=empty)


def _cells(row: NodeRow, now: datetime) -> list[str]:
    """Only the last has spaces, so that awk can read the others."""
    words = [
        *(row.node, row.pool, row.rack, row.state, row.health, row.driver, str(row.gpus)),
        *(number(row.gpus_in_use), row.rollout, row.owner, age(row.since, now)),
    ]
    reason = row.reason or ("it takes no new work" if row.closed else "")
    return [*((each or "-").replace(" ", "-") for each in words), why_out(reason, row.faults, row.ticket)]


def why_out(reason: str, faults: Sequence[str], ticket: str | None) -> str:
    """The faults come first, since a step's own reason says only what that step waits for."""
    unsaid = some([name for name in faults if name not in reason], 5)
    return clipped("; ".join(filter(None, [ticket and f"ticket {ticket}", unsaid, reason])))
