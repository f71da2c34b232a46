"""Where each public name of release 0.1.0 is now. Our own code uses only the new names."""

from collections.abc import Mapping
from typing import NamedTuple


class Moved(NamedTuple):
    modules: tuple[str, ...]
    """The modules that have its names now. The first that has a name supplies it."""
    names: Mapping[str, str] = {}
    """The new name of each that was renamed."""
    members: Mapping[str, Mapping[str, str]] = {}
    """By the old name of a class or function, the new name of each parameter, attribute or method."""


def _to(*modules: str, members: Mapping[str, Mapping[str, str]] | None = None, **names: str) -> Moved:
    return Moved(modules, names, members or {})


_CANDIDATE = {"unit": "candidate", "units": "candidates"}
_QUEUE = {"lineup": "queue"}
_NO_SCHEDULE = {"fence": "no_schedule"}
_GATES, _NODE_STATE = "scheduler.fleet.gates", "scheduler.fleet.node_state"

OLD_MODULES: dict[str, Moved] = {
    "activities.claim": _to("activities.node.claim"),
    "activities.cordon": _to("activities.node.cordon"),
    "activities.drain": _to("activities.node.drain"),
    "activities.evidence": _to("activities.remediation.evidence"),
    "activities.hold": _to("activities.node.hold"),
    "activities.incident": _to("activities.remediation.incident"),
    "activities.install": _to("activities.rollout.install"),
    "activities.jobs": _to("activities.host.job"),
    "activities.looks": _to("activities.rollout.throttle", Looks="Throttle"),
    "activities.marks": _to("scheduler.claims.marks"),
    "activities.node_test": _to("activities.node.gpu_tests"),
    "activities.reboot": _to("activities.node.reboot"),
    "activities.release": _to("activities.node.release"),
    "activities.remedies": _to("activities.remediation.remedies"),
    "activities.repair_test": _to("activities.remediation.rule_tests"),
    "activities.rollout": _to("activities.rollout.turns"),
    "activities.settle": _to("scheduler.claims.release", "activities.node.release", settle="release_change"),
    "activities.steer": _to(
        "activities.rollout.taints", steer_new_work="update_taints", set_steering="set_outdated_taint"
    ),
    "activities.validate": _to("activities.node.validate"),
    "cli.run.node_workflow": _to("cli.run.node_workflow", "cli.client", start_on_node="start_workflow"),
    "cli.run.upgrade": _to(
        "cli.run.upgrade",
        "cli.run.upgrade_commands",
        "cli.run.upgrade_status",
        "cli.run.following",
        steer="give_command",
    ),
    "kube.events": _to("kube.events", "scheduler.common.text"),
    "models.history": _to("models.history", Visit="HistoryEntry"),
    "models.keys": _to("models.keys", notice_id="notification_id"),
    "models.repair": _to("models.repair", Notice="NotificationSpec"),
    "models.steps": _to("models.steps", Steering="Commands"),
    "scheduler.admission": _to(
        "scheduler.claims.admission", _GATES, claim_obstacle="claim_refusal", repair_obstacle="repair_refusal"
    ),
    "scheduler.alerts": _to("scheduler.remediation.alerts"),
    "scheduler.blocker": _to("scheduler.drain.blocker"),
    "scheduler.budget": _to("scheduler.claims.budget", members={"Budget": {"room": "slots"}}),
    "scheduler.checkpoint": _to("scheduler.drain.checkpoint"),
    "scheduler.demand": _to("scheduler.fleet.requests"),
    "scheduler.detectors": _to("scheduler.remediation.detectors"),
    "scheduler.disruption_budgets": _to(
        "scheduler.drain.pdb",
        budgets_of="pdbs_of",
        budgets_guarding="pdbs_guarding",
        budget_blocker="pdb_blocker",
        members={"budget_blocker": {"budgets": "pdbs"}},
    ),
    "scheduler.drain": _to("scheduler.drain.step"),
    "scheduler.explain": _to("scheduler.reports.node"),
    "scheduler.fault_table": _to("scheduler.remediation.fault_table"),
    "scheduler.faults": _to("scheduler.reports.faults"),
    "scheduler.fence": _to(_NODE_STATE, is_fenced="has_no_schedule_taint"),
    "scheduler.gpus": _to("scheduler.fleet.gpus", "scheduler.fleet.holders"),
    "scheduler.health": _to(
        "scheduler.remediation.health", "scheduler.remediation.gpu_counts", "scheduler.fleet.layout", _GATES
    ),
    "scheduler.impact": _to("scheduler.reports.impact", members={"jobs_hit": _CANDIDATE}),
    "scheduler.intake": _to(
        "scheduler.rollout.batch", Intake="Batch", members={"Intake": _CANDIDATE | _QUEUE}
    ),
    "scheduler.ladder": _to("scheduler.remediation.ladder"),
    "scheduler.lineup": _to(
        "scheduler.rollout.queue",
        Lineup="CandidateQueue",
        members={
            "Lineup": _CANDIDATE
            | {"held": "delayed", "fenced": "closed"}
            | {"needs_room": "needs_capacity", "shortage": "capacity_refusal"}
        },
    ),
    "scheduler.memo": _to("scheduler.common.memo"),
    "scheduler.neighbours": _to("scheduler.fleet.other_controllers"),
    "scheduler.notices": _to(
        "scheduler.reports.notifications", members={"Occasion": {"notice": "notification"}}
    ),
    "scheduler.operators.aim": _to(
        "scheduler.rollout.driver_objects",
        Aim="VersionChanges",
        take_aim="version_changes",
        members={"Aim": {"trouble": "refusal"}},
    ),
    "scheduler.operators.backend": _to(
        "scheduler.operators.backend",
        members={"Backend": {"home": "driver_object", "shortfall": "validation_refusal"}},
    ),
    "scheduler.operators.operands": _to("scheduler.drain.operands"),
    "scheduler.operators.preflight": _to(
        "scheduler.operators.preflight",
        Outlook="BackendFindings",
        outlook="backend_findings",
        homes="driver_objects",
        keeper="gitops_owner",
        node_obstacle="node_refusal",
        members={"Outlook": {"home": "driver_object"}},
    ),
    "scheduler.order": _to("scheduler.rollout.order", members={"Choice": _NO_SCHEDULE}),
    "scheduler.outdated": _to(
        "scheduler.rollout.taints", steered_by="tainted_by", members={"TaintChanges": _NO_SCHEDULE}
    ),
    "scheduler.overview": _to("scheduler.reports.status"),
    "scheduler.pace": _to("scheduler.rollout.rate_limit", hold_back="limit_start_rate"),
    "scheduler.plan": _to("scheduler.reports.plan"),
    "scheduler.pod_init.scope": _to("scheduler.pod_init.scope", _GATES, held="pod_init_halted"),
    "scheduler.pod_init.workload": _to("scheduler.workloads.lineage"),
    "scheduler.protection": _to("scheduler.drain.protection"),
    "scheduler.reading": _to("scheduler.common.parsing"),
    "scheduler.recovery": _to("scheduler.claims.recovery"),
    "scheduler.report": _to("scheduler.reports.rollout"),
    "scheduler.roles": _to("scheduler.drain.roles"),
    "scheduler.rollout": _to(
        "scheduler.rollout.assessment", "scheduler.rollout.state", members={"Rollout": _NO_SCHEDULE}
    ),
    "scheduler.room": _to("scheduler.placement.capacity", Room="NodeCapacity", room_on="capacity_of"),
    "scheduler.standing": _to(
        "scheduler.rollout.progress",
        "scheduler.rollout.targets",
        "scheduler.claims.membership",
        _NODE_STATE,
        Standing="NodeProgress",
        standings="node_progress",
        visits_for="entries_for",
        reason_to_skip="automation_refusal",
    ),
    "scheduler.steering": _to(
        "scheduler.rollout.commands",
        "scheduler.rollout.admission",
        "scheduler.rollout.retention",
        _GATES,
        steer="apply_commands",
    ),
    "scheduler.topology": _to("scheduler.fleet.topology"),
    "scheduler.triage": _to(
        "scheduler.remediation.triage", _GATES, _NODE_STATE, reason_to_leave="incident_refusal"
    ),
    "scheduler.units": _to(
        "scheduler.placement.candidates", Unit="Candidate", unit_of="candidate_of", units_of="candidates_of"
    ),
    "scheduler.validation": _to("scheduler.claims.validation", shortfall="validation_refusal"),
    "scheduler.waves": _to(
        "scheduler.rollout.forecast", members={"PlannedWave": _CANDIDATE, "forecast": _QUEUE}
    ),
    "scheduler.what_if": _to("scheduler.placement.what_if", members={"WhatIf": {"shortage": "refusal"}}),
    "scheduler.windows": _to("scheduler.fleet.windows"),
    "scheduler.wording": _to("scheduler.common.text"),
    "scheduler.work": _to("scheduler.drain.victims"),
    "worker.interceptors": _to("worker.interceptors", Conduct="Guards"),
}
