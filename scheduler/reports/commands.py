"""What people have lately told the rollouts, and the engine as a whole."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from pydantic import ValidationError

from models import keys
from models.ledger import Ledger
from models.operation import Operation
from models.signature import SignedCommand
from models.snapshot import Snapshot
from models.stored import our_configmap

_KEEPERS = (keys.LEDGER_CONFIGMAP, keys.POLICY_CONFIGMAP)


def node_commands(operations: Iterable[Operation], since: datetime) -> list[SignedCommand]:
    """Those of a rollout are in the operations of all its nodes, and are left out here."""
    return [
        each.model_copy(update={"command": f"node {each.command} {operation.node}"})
        for operation in operations
        for each in operation.commands[bool(operation.rollout) :]
        if each.at >= since
        and not (operation.rollout and each.command == "release" and operation.cause == "drain")
    ]


def commands_since(snapshot: Snapshot, ledger: Ledger, since: datetime) -> list[SignedCommand]:
    given = [
        each.model_copy(update={"command": f"rollout {each.command} {name}"})
        for name, record in ledger.upgrades.items()
        for each in record.commands or ()
    ]
    for stored in filter(None, (our_configmap(snapshot, name) for name in _KEEPERS)):
        for key, text in stored.annotations.items():
            with suppress(ValidationError):
                given += (
                    [SignedCommand.model_validate_json(text)] if key.startswith(keys.LAST_COMMAND) else []
                )
    recent = [each for each in given if each.at >= since or (each.command == "stop" and ledger.stop)]
    return sorted(recent, key=lambda each: each.at, reverse=True)
