"""Which benchmarks run under a claim, and with which other nodes."""

from collections.abc import Collection
from datetime import timedelta

from models import keys
from models.cluster.node import Node
from models.goal import TEST
from models.ledger import Claim, Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.steps import Limits
from models.upgrade import UpgradeRecord, UpgradeSpec
from scheduler.benchmarks.pairing import teams
from scheduler.fleet.node_state import is_quarantined
from scheduler.fleet.topology import places


def measures_every_node(policy: Policy, spec: UpgradeSpec) -> bool:
    return not spec.canary or policy.upgrade.benchmark_nodes == "all"


def measures_changes(policy: Policy, record: UpgradeRecord) -> bool:
    """Whether the nodes that an upgrade takes now are measured before and after."""
    spec = record.spec
    wanted = record.in_canary or measures_every_node(policy, spec)
    return bool(spec.benchmarks) and spec.action == "upgrade" and wanted and not record.rolling_back


def team_size(policy: Policy, names: Collection[str]) -> int:
    """How many nodes must be out together for these benchmarks."""
    return max((policy.benchmarks[name].nodes for name in names if name in policy.benchmarks), default=1)


def benchmarks_for(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, node: Node, claim: Claim
) -> dict[str, list[str]]:
    record = ledger.upgrades.get(claim.upgrade or "") if claim.attempt else None
    if record is None:
        return {name: [] for name in _gate(policy, node, claim) if policy.benchmarks[name].suits(node.labels)}
    if claim.goal != TEST and not (measures_changes(policy, record) and claim.goal == record.spec.goal):
        return {}
    together = [name for name, each in ledger.claims.items() if claim.group and each.group == claim.group]
    group = places(snapshot, policy, [snapshot.nodes[name] for name in together if name in snapshot.nodes])
    tried = {each.benchmark for each in node.measurements if each.attempt == claim.attempt and each.finished}
    is_pair = claim.goal == TEST and len(group) > 1 and team_size(policy, record.spec.benchmarks) > 1
    found: dict[str, list[str]] = {}
    for name in record.spec.benchmarks:
        if (size := team_size(policy, [name])) == 1:
            if not (is_pair and name in tried):
                found[name] = []
        elif team := next((each for each in teams(group, size)[0] if node.name in each), None):
            found[name] = list(team)
        elif record.in_canary and len(group) < size:
            # It will be inconclusive. A canary must not pass for want of a partner.
            found[name] = [node.name]
    return found


def time_to_measure(policy: Policy, names: Collection[str], limits: Limits) -> timedelta | None:
    """A team waits for its slowest node, which may have its whole change still to make."""
    known = [policy.benchmarks[name] for name in names if name in policy.benchmarks]
    steps = sum((step.timeout + limits.reboot for step in policy.steps.values()), limits.install * 2)
    others = limits.drain + steps + limits.reboot + limits.validation + (limits.test or timedelta())
    return sum((each.timeout * each.max_runs for each in known), others) if names else None


def _gate(policy: Policy, node: Node, claim: Claim) -> list[str]:
    if claim.purpose == "maintenance" and node.hold == keys.NEW_NODE_HOLD:
        return policy.testing.new_nodes
    mended = claim.purpose == "repair" or (claim.purpose == "maintenance" and is_quarantined(node))
    return policy.testing.repaired_nodes if mended else []
