"""Who gave which command, and why."""

from collections.abc import Sequence

from cli.views.tables import Table, clock
from models.signature import SignedCommand


def commands_table(commands: Sequence[SignedCommand]) -> Table:
    rows = [
        [clock(each.at, seconds=True), each.command, each.by or "unsigned", each.reason] for each in commands
    ]
    return Table("Commands", ["When (UTC)", "Command", "By", "Reason"], rows)
