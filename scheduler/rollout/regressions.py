"""What an upgrade's benchmarks have shown that a person must see."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from models.measurement import Measurement
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from scheduler.benchmarks.concern import Concern
from scheduler.benchmarks.fleet_loss import fleet_loss
from scheduler.benchmarks.stored import definition_of, made_by
from scheduler.common.text import digest


def regressions(
    snapshot: Snapshot, policy: Policy, record: UpgradeRecord, nodes: Iterable[str]
) -> list[Concern]:
    """The gravest first: nodes that regressed, a loss across the nodes, and results that say nothing."""
    if record.rolling_back or not record.spec.benchmarks:
        return []
    regressed: list[Concern] = []
    unclear: list[Concern] = []
    passed: defaultdict[str, list[Measurement]] = defaultdict(list)
    for name in sorted(snapshot.nodes.keys() & nodes):
        for each in made_by(record, snapshot.nodes[name]):
            if not (comparison := each.comparison):
                continue
            if comparison.verdict == "passed":
                passed[each.benchmark].append(each)
                continue
            where = " and ".join(each.team or [name])
            found, words = (
                (regressed, "regressed")
                if comparison.verdict == "regressed"
                else (unclear, "is inconclusive")
            )
            reason = f"{each.benchmark} {words} on {where}: {comparison.reason}"
            found.append(Concern(digest(each.benchmark, each.at, where)[:8], reason))
    return list({each.key: each for each in [*regressed, *_losses(policy, passed), *unclear]}.values())


def _losses(policy: Policy, passed: dict[str, list[Measurement]]) -> Iterator[Concern]:
    for name, measurements in passed.items():
        if benchmark := policy.benchmarks.get(name):
            definition = definition_of(benchmark)
            if loss := fleet_loss(
                name, benchmark, [each for each in measurements if each.definition == definition]
            ):
                yield loss
