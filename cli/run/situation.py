"""What the commands that only look decide on: a cluster or a snapshot, a policy, and a time."""

import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cli.options import Format, Global
from cli.run.command import Failure, read_file
from cli.run.snapshot_file import read_snapshot
from cli.views.text import note, print_json
from kube import paths
from models import keys
from models.cluster.kinds import KINDS, unreadable_warning
from models.cluster.pod import Pod
from models.document import InputError
from models.ledger import Ledger
from models.listing import at_most_a_few
from models.policy import Policy
from models.snapshot import Snapshot
from models.stored import LedgerDamaged, our_configmap, read_ledger, read_policy

if TYPE_CHECKING:
    from kube.cluster import Cluster

Result = TypeVar("Result")

_GET_FLEET = "kubectl get nodes,pods,poddisruptionbudgets -A -o json"
_GET_CONFIGMAPS = f"kubectl get configmaps -n {keys.NAMESPACE} -o json"


@dataclass(frozen=True)
class Situation:
    snapshot: Snapshot
    policy: Policy
    ledger: Ledger
    now: datetime
    warnings: list[str]
    """What could not be seen."""
    cluster: "Cluster | None" = None
    """Its connection is closed, unless `look` was given a stack to keep it in."""

    def show(self, result: Result, output: Format, print_text: Callable[[Result], None]) -> None:
        """The warnings wait until now, so that a command that refuses its input prints only that."""
        for warning in self.warnings:
            note(f"warning: {warning}")
        if output == Format.JSON:
            print_json(result)
        else:
            print_text(result)


async def look(
    command: str,
    snapshot_file: Path | None,
    policy_file: Path | None,
    now: str | None,
    *,
    needs_nodes: bool = False,
    needs_ledger: bool = False,
    keep_open: AsyncExitStack | None = None,
) -> Situation:
    """It needs no Temporal, and writes nothing. What is missing but not needed draws a warning."""
    moment = parse_time(now) if now is not None else None
    policy = read_file(Policy, policy_file) if policy_file else None
    cluster = None
    if snapshot_file:
        snapshot, warnings = await _read_snapshot(snapshot_file, needs_nodes, needs_ledger)
    else:
        from kube.cluster import connect

        async with AsyncExitStack() as briefly:
            cluster = await (keep_open or briefly).enter_async_context(connect(command, Global.context))
        snapshot, warnings = cluster.snapshot, _unseen(cluster, needs_ledger)
    try:
        ledger = read_ledger(our_configmap(snapshot, keys.LEDGER_CONFIGMAP))
    except LedgerDamaged as damage:
        if needs_ledger:
            raise Failure(str(damage)) from None
        ledger = Ledger()
        warnings.append(f"{damage}; reckoning without claims")
    stored_policy = our_configmap(snapshot, keys.POLICY_CONFIGMAP)
    if not (policy or stored_policy):
        absent = f"found no ConfigMap {keys.NAMESPACE}/{keys.POLICY_CONFIGMAP}"
        warnings.append(f"{absent}; using the default policy (--policy FILE names another)")
    policy = policy or read_policy(stored_policy)
    return Situation(snapshot, policy, ledger, moment or datetime.now(UTC), warnings, cluster)


async def _read_snapshot(file: Path, needs_nodes: bool, needs_ledger: bool) -> tuple[Snapshot, list[str]]:
    snapshot, warnings = await read_snapshot(file)
    if sum(word.partition("=")[0] == "--snapshot" for word in sys.argv) > 1:
        warnings.append(f"only the last --snapshot, {file}, is read; append the outputs to one file")
    if not snapshot.nodes:
        lack = f"{file} holds no nodes; write it with `{_GET_FLEET}`"
        if needs_nodes:
            raise InputError(lack)
        warnings.append(lack)
    if not snapshot.all(Pod):
        warnings.append(f"{file} holds no pods, so every node looks idle; write it with `{_GET_FLEET}`")
    if needs_ledger and not our_configmap(snapshot, keys.LEDGER_CONFIGMAP):
        raise InputError(f"{file} holds no ledger; append the output of `{_GET_CONFIGMAPS}`")
    return snapshot, warnings


def _unseen(cluster: "Cluster", needs_ledger: bool) -> list[str]:
    forbidden = cluster.cache.forbidden
    if needs_ledger and paths.OUR_CONFIGMAPS in forbidden:
        raise Failure(f"not allowed to list configmaps in namespace {keys.NAMESPACE}, where the ledger is")
    # These two serve only a cache that goes on watching.
    hidden = sorted({path.rpartition("/")[2] for path in forbidden - {paths.DEFINITIONS, paths.OUR_JOBS}})
    warnings = [f"not allowed to list {', '.join(hidden)}; reckoning without them"] if hidden else []
    objects = (item for kind in KINDS for item in cluster.snapshot.all(kind.model).values())
    return warnings + at_most_a_few([unreadable_warning(item) for item in objects if item.unreadable])


def parse_time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None or not 1970 <= moment.year < 9000:
        raise InputError(f"--now: {text!r} is not an RFC 3339 time such as 2026-03-01T09:00:00Z")
    return moment.astimezone(UTC)
