"""Whether an upgrade may start, or be taken up again by `retry` or `rollback`."""

from collections.abc import Collection, Set
from datetime import datetime

from pydantic.alias_generators import to_camel

from models.ledger import Ledger
from models.policy import OBSERVING, Policy
from models.snapshot import Snapshot
from models.spec import EDITABLE
from models.upgrade import Command, UpgradeRecord, UpgradeSpec
from scheduler.claims.benchmarking import team_size
from scheduler.claims.budget import Budget
from scheduler.claims.membership import Selection, members, selected
from scheduler.common.text import some, stamp
from scheduler.fleet.gates import benchmark_refusal, is_urgent, may_write, version_refusal
from scheduler.fleet.gpus import fleet
from scheduler.operators.preflight import driver_objects, goal_objections
from scheduler.rollout.all_or_none import held_by
from scheduler.rollout.commands import goes_back, irreversible_steps
from scheduler.rollout.precedence import contend, is_later
from scheduler.rollout.progress import changeable, superseded
from scheduler.rollout.retention import size_refusal
from scheduler.rollout.targets import target_version

REOPENING: tuple[Command, ...] = ("retry", "rollback", "release")
"""The commands that also apply after the end."""


def begin_refusal(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    spec: UpgradeSpec,
    commands: Collection[Command] = (),
    now: datetime | None = None,
) -> str | None:
    """Why a run of the upgrade's workflow, begun with these commands, must not be entered in the ledger."""
    if not may_write(policy):
        return OBSERVING
    if "release" in commands and (refusal := command_refusal(policy, spec, "release")):
        return refusal
    if is_reopening(ledger, spec, commands):
        back = bool({"rollback", "release"} & {*commands})
        return reopening_refusal(snapshot, policy, ledger, ledger.upgrades[spec.name], rollback=back)
    if order := next((each for each in commands if each in REOPENING), None):
        # As a new start, it would be the latest upgrade, and could undo all the others.
        if spec.name in ledger.upgrades:
            return f"{spec.title} was started with another spec; `gpurefit rollout {order}` knows it"
        return f"name: there is no {spec.title} to {order}; it never ran, or has been forgotten"
    return start_refusal(snapshot, policy, ledger, spec, now)


def is_reopening(ledger: Ledger, spec: UpgradeSpec, commands: Collection[Command]) -> bool:
    earlier = ledger.upgrades.get(spec.name)
    return bool(earlier and earlier.spec == spec and {*REOPENING} & {*commands})


def command_refusal(policy: Policy, spec: UpgradeSpec, command: Command) -> str | None:
    if command == "release" and spec.action != "drain":
        return f"{spec.name} is no drain, so it holds no node; `gpurefit node release` returns one"
    if command != "rollback" or spec.action == "drain":
        return None
    if spec.action == "test":
        return "a test changes nothing, so it has nothing to undo; `abort` ends it"
    fixed = irreversible_steps(policy, spec) or [spec.action]
    return None if spec.goal.versions.keys() - fixed else f"{some(fixed)} cannot be undone; `abort` ends it"


def start_refusal(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, spec: UpgradeSpec, now: datetime | None = None
) -> str | None:
    return (
        name_refusal(ledger, spec)
        or spec_refusal(snapshot, policy, spec)
        or (now and late_refusal(spec, now))
        or rival_refusal(snapshot, policy, ledger, spec)
        or size_refusal(ledger, spec)
        or room_refusal(snapshot, policy, spec)
        or backend_refusal(snapshot, policy, spec)
    )


def reopening_refusal(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord, *, rollback: bool
) -> str | None:
    """A rollback is not held to `allowedVersions`: each node returns to a version that it had."""
    spec, reopened = record.spec, as_reopened(record, rollback=rollback)
    if rollback and (refusal := command_refusal(policy, spec, "rollback")):
        return refusal
    if not reopened.rolling_back and (refusal := version_refusal(policy, spec.goal)):
        return refusal
    if reopened.rolling_back and spec.action == "drain":
        return None
    nodes = changeable(snapshot, policy, ledger, reopened)
    if refusal := _rival_among(snapshot, policy, ledger, spec, nodes.keys()) or size_refusal(ledger, spec):
        return refusal
    remedy = "roll the later upgrade back first, or start a new one to the version that you want"
    for name, other in ledger.upgrades.items():
        shared = other.targets.keys() & record.targets.keys()
        changed = [title for title in shared if other.targets[title].reached not in (None, spec.version)]
        if changed and is_later(other, record) and not other.rolling_back:
            return f"upgrade {name} has since set {min(changed)} to {other.spec.version}; {remedy}"
    later = superseded(snapshot, policy, ledger, reopened)
    if reopened.rolling_back and later and not any(target_version(each, reopened) for each in nodes.values()):
        return (
            f"nothing is left to roll back: upgrade {spec.name} leaves {some(later)} alone "
            f"({min(later)}: {later[min(later)]}); {remedy}"
        )
    return None


def as_reopened(record: UpgradeRecord, *, rollback: bool) -> UpgradeRecord:
    """The record as `retry` or `rollback` would leave it, as far as that decides which nodes they take."""
    rolling_back = goes_back(record, "rollback" if rollback else "retry")
    return record.model_copy(update={"rolling_back": rolling_back, "take_quarantined": True, "result": None})


def other_goal(earlier: UpgradeSpec, spec: UpgradeSpec) -> str | None:
    """What the earlier spec has, where the two differ in more than their limits."""
    if earlier.goal != spec.goal:
        return f"version {earlier.version}" if earlier.goal == earlier.version else f"the goal {earlier.goal}"
    if earlier.only_if != spec.only_if:
        return "another onlyIf"
    return "another nodeSelector" if Selection.of(earlier) != Selection.of(spec) else None


def name_refusal(ledger: Ledger, spec: UpgradeSpec) -> str | None:
    """The same goal on the same nodes is the same upgrade, and may be started again with other limits."""
    earlier = ledger.upgrades.get(spec.name)
    if not earlier or not (differs := other_goal(earlier.spec, spec)):
        return None
    if earlier.result and earlier.spec.action == spec.action == "test":
        # It has no rollback to lose.
        return None
    if not earlier.result:
        return f"name: {earlier.spec.title} is already running, with another spec"
    article = "an" if earlier.spec.action == "upgrade" else "a"
    return (
        f"name: there has been {article} {earlier.spec.title}, with {differs} ({earlier.result.phase}); "
        "choose another name, or give up its report and its rollback with "
        f"`gpurefit upgrade forget {spec.name}`"
    )


def edit_refusal(record: UpgradeRecord, spec: UpgradeSpec) -> str | None:
    if differs := other_goal(record.spec, spec):
        return f"{spec.name} was started with {differs}, which cannot change; start another, under a new name"
    fixed = (name for name in UpgradeSpec.model_fields if name not in EDITABLE)
    if changed := next((name for name in fixed if getattr(record.spec, name) != getattr(spec, name)), None):
        editable = ", ".join(sorted(map(to_camel, EDITABLE)))
        return f"{to_camel(changed)}: cannot change while it runs; only {editable} can"
    return None


def spec_refusal(snapshot: Snapshot, policy: Policy, spec: UpgradeSpec) -> str | None:
    """What is wrong with a spec for this cluster, naming the field."""
    if refusal := version_refusal(policy, spec.goal) or benchmark_refusal(policy, spec):
        return refusal
    if spec.urgent and not is_urgent(policy, spec):
        return "urgent: the policy does not set upgrade.allowUrgent"
    nodes = selected(snapshot, policy, spec)
    if strangers := [name for name in spec.nodes or () if name not in nodes]:
        known = strangers[0] in fleet(snapshot, policy)
        problem = "does not match the spec's selectors" if known else "is no GPU node in the policy's scope"
        return f"nodes: {strangers[0]} {problem}"
    if not nodes:
        terms = [f"{key}={value}" for key, value in spec.node_selector.items()]
        terms += [" ".join([each.key, each.operator, *each.values]) for each in spec.match_expressions]
        selector, total = ",".join(terms) or "{}", len(fleet(snapshot, policy))
        return f"nodeSelector: {selector} matches none of the {total} GPU nodes in the policy's scope"
    if strangers := [name for name in spec.first if name not in nodes]:
        return f"first: {strangers[0]} is not one of the selected nodes"
    return None


def late_refusal(spec: UpgradeSpec, now: datetime) -> str | None:
    """A mistyped year would otherwise evict everything at once."""
    if isinstance(spec.deadline, datetime) and spec.deadline <= now:
        return f"deadline: {stamp(spec.deadline)} has passed; leave it out to evict without waiting"
    return None


def room_refusal(snapshot: Snapshot, policy: Policy, spec: UpgradeSpec) -> str | None:
    """Why a drain, or a benchmark's team, would not fit the budget even with all other nodes in service."""
    size = team_size(policy, spec.benchmarks)
    if spec.action != "drain" and size == 1:
        return None
    nodes, budget = selected(snapshot, policy, spec), Budget(snapshot, policy, Ledger(), spec)
    if size > 1:
        slots = budget.after_returning(budget.unavailable).slots("upgrade")
        limit = f"the spec selects {len(nodes)}" if len(nodes) < size else f"the budget allows {slots}"
        return (
            f"benchmarks: one run takes {size} nodes at once, and {limit}"
            if min(len(nodes), slots) < size
            else None
        )
    refusal = budget.after_returning(budget.unavailable - nodes.keys()).refusal(nodes, "upgrade")
    return refusal and f"the budget can never fit this drain, which takes all its nodes or none: {refusal}"


def backend_refusal(snapshot: Snapshot, policy: Policy, spec: UpgradeSpec) -> str | None:
    """What must be mended in a GPU operator's settings first, and how."""
    found = goal_objections(snapshot, policy, selected(snapshot, policy, spec), spec.goal)
    return "\n".join(map(str, found)) or None


def rival_refusal(snapshot: Snapshot, policy: Policy, ledger: Ledger, spec: UpgradeSpec) -> str | None:
    """Two upgrades that want different versions on one node or driver object would undo each other."""
    refusal = _rival_among(snapshot, policy, ledger, spec, selected(snapshot, policy, spec).keys())
    return refusal and f"nodeSelector: {refusal}"


def _rival_among(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, spec: UpgradeSpec, nodes: Set[str]
) -> str | None:
    for name, other in ledger.upgrades.items():
        if (
            name == spec.name
            or not contend(spec.goal, other.spec.goal)
            or (other.result and not other.holds_nodes)
        ):
            continue
        theirs = members(snapshot, policy, ledger, other).keys()
        shared: Set[str] = nodes & (held_by(snapshot, other) if other.result else theirs)
        if not shared and spec.version and other.spec.version:
            their_objects = driver_objects(snapshot, policy, theirs, other.spec.version).keys()
            shared = their_objects & driver_objects(snapshot, policy, nodes, spec.version).keys()
        if shared and other.result:
            return f"{min(shared)} is held by drain {name}; release that first"
        if shared:
            return f"{min(shared)} belongs to {other.spec.title}, which has not finished; wait, or abort that"
    return None
