"""The Python API of gpurefit. What is not exported here is internal, and may change in any release."""

from activities.drivers.base import Driver
from activities.power.base import PowerBackend
from cli.client import Client, Handle, RepairHandle, UpgradeHandle
from cli.failure import AlreadyRunning, Failure, NotRunning
from models.cluster.base import KubeObject
from models.cluster.node import Node
from models.cluster.pod import DisruptionBudget, Pod
from models.document import InputError, read_document
from models.history import HistoryEntry, Outcome, State
from models.ledger import Claim, Ledger
from models.listing import read_listing
from models.plan import JobHit, NodeExplanation, Plan, Wave
from models.pod_init import PodInitStatus
from models.policy import Policy
from models.repair import RemediationSpec
from models.signature import Signature
from models.snapshot import Snapshot
from models.spec import Expression, RebootCondition, StepSpec
from models.steps import MaintenanceSpec, NodeStatus, NodeUpgradeSpec
from models.upgrade import Canary, Command, NodeNote, Phase, UpgradeRecord, UpgradeSpec, UpgradeStatus
from scheduler.claims.budget import Budget
from scheduler.drain.blocker import Blocker
from scheduler.drain.removal import Removal, Way
from scheduler.drain.step import DrainStep, next_drain_step, operands_on
from scheduler.drain.verdict import DrainState, Verdict, judge_drain
from scheduler.fleet.gpus import fleet, gpu_count
from scheduler.fleet.holders import GpuUse, gpu_holders, gpu_use
from scheduler.fleet.windows import window_refusal
from scheduler.gangs import Gang, gang_of
from scheduler.gangs.quorum import Quorum, Reader, Shape
from scheduler.operators.backend import Backend
from scheduler.placement.what_if import WhatIf
from scheduler.reports.node import explain_node
from scheduler.reports.plan import plan_upgrade
from scheduler.rollout.order import Choice, Start, choose

__all__ = [
    "AlreadyRunning",
    "Backend",
    "Blocker",
    "Budget",
    "Canary",
    "Choice",
    "Claim",
    "Client",
    "Command",
    "DisruptionBudget",
    "DrainState",
    "DrainStep",
    "Driver",
    "Expression",
    "Failure",
    "Gang",
    "GpuUse",
    "Handle",
    "HistoryEntry",
    "InputError",
    "JobHit",
    "KubeObject",
    "Ledger",
    "MaintenanceSpec",
    "Node",
    "NodeExplanation",
    "NodeNote",
    "NodeStatus",
    "NodeUpgradeSpec",
    "NotRunning",
    "Outcome",
    "Phase",
    "Plan",
    "Pod",
    "PodInitStatus",
    "Policy",
    "PowerBackend",
    "Quorum",
    "Reader",
    "RebootCondition",
    "RemediationSpec",
    "Removal",
    "RepairHandle",
    "Shape",
    "Signature",
    "Snapshot",
    "Start",
    "State",
    "StepSpec",
    "UpgradeHandle",
    "UpgradeRecord",
    "UpgradeSpec",
    "UpgradeStatus",
    "Verdict",
    "Wave",
    "Way",
    "WhatIf",
    "choose",
    "explain_node",
    "fleet",
    "gang_of",
    "gpu_count",
    "gpu_holders",
    "gpu_use",
    "judge_drain",
    "next_drain_step",
    "operands_on",
    "plan_upgrade",
    "read_document",
    "read_listing",
    "window_refusal",
]
