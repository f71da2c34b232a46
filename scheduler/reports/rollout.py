"""`upgrade report`: what an upgrade did to each node, from the ledger, the nodes and the record."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from models.document import InputError
from models.ledger import Ledger
from models.operation import Operation
from models.policy import Policy
from models.report import Report
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from scheduler.common.text import counted, quoted, some
from scheduler.fleet.topology import racks
from scheduler.placement.candidates import candidates_of
from scheduler.reports.benchmarks import benchmark_results
from scheduler.reports.impact import jobs_hit
from scheduler.reports.interruptions import jobs_interrupted
from scheduler.reports.rollout_nodes import end_of, node_reports


def upgrade_to_report(ledger: Ledger, name: str | None) -> UpgradeRecord:
    """The named upgrade. Without a name, it is the one that runs, or else the one that ended last."""
    upgrades = ledger.upgrades
    if name is not None:
        if name not in upgrades:
            known = some(upgrades, 25) or "none"
            raise InputError(f"name: there is no upgrade {quoted(name)}; there are: {known}")
        return upgrades[name]
    if not upgrades:
        raise InputError("name: there has been no upgrade yet")
    running = [each for each, record in upgrades.items() if not record.result]
    if len(running) > 1:
        raise InputError(f"name: say which upgrade; these are running: {some(running, 25)}")
    return upgrades[running[0]] if running else max(upgrades.values(), key=end_of)


def report_upgrade(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    record: UpgradeRecord,
    now: datetime,
    operations: Sequence[Operation] = (),
) -> Report:
    """`operations` add the jobs that were hit, and the nodes that have forgotten it or been deleted."""
    operations = [each for each in operations if _is_part_of(each, record, now)]
    results = benchmark_results(snapshot, policy, ledger, record)
    status, nodes = node_reports(snapshot, policy, ledger, record, now, operations, results)
    present = {each.node: node for each in nodes if (node := snapshot.nodes.get(each.node))}
    ahead = {each.node for each in nodes if each.outcome in ("active", "waiting", "blocked")} & present.keys()
    candidates = (
        [] if record.result or record.spec.gives_way else candidates_of(snapshot, policy, ahead, set())
    )
    jobs = jobs_interrupted(operations)
    gone = sum(status.counts.values()) - len(nodes)
    # `retry` and `rollback` after the end start the record's clock again.
    started_at = min([record.began_at, *(each.started_at for each in nodes if each.started_at)])
    return Report(
        name=record.spec.name,
        version=record.spec.goal,
        rolling_back=record.rolling_back,
        phase=status.phase,
        reason=status.reason,
        made_at=now,
        started_at=started_at,
        finished_at=status.finished_at,
        duration=max((status.finished_at or now) - started_at, timedelta()),
        deadline=record.deadline,
        counts=dict(Counter(str(each.outcome) for each in nodes).most_common()),
        nodes=nodes,
        jobs_ahead=jobs_hit(snapshot, policy, candidates, now),
        benchmarks=results,
        jobs_hit=jobs,
        # An operation without a command is one that only its node's history still tells of.
        jobs_recorded=bool(record.commands) and gone <= 0 and all(each.commands for each in operations),
        gpu_hours_lost=round(sum(job.gpu_hours for job in jobs), 2),
        planned=record.planned,
        cluster=policy.cluster_name,
        idle_gpu_hours=round(record.idle.gpu_hours_at(now), 4) if record.idle else 0,
        most_idle_gpus=record.idle.most if record.idle else 0,
        deadline_missed=record.missed_deadline(now),
        commands=record.commands or [],
        racks=racks(snapshot, policy, present.values()),
        warnings=[f"it had {counted(gone, 'more node')}, since deleted or relabelled"] if gone > 0 else [],
    )


def _is_part_of(operation: Operation, record: UpgradeRecord, now: datetime) -> bool:
    since = (record.first_start or record.started_at) if record.spec.action == "upgrade" else record.asked_at
    return operation.rollout == record.spec.name and (operation.concluded_at or now) >= since
