"""Every name that gpurefit writes into a cluster or into Temporal."""

from datetime import timedelta

NAMESPACE = "gpurefit"
TASK_QUEUE = "gpurefit"
WAIT_QUEUE = "gpurefit-waits"
# The memo that says who started a workflow, and why.
SIGNATURE = "signature"
# The longest that a dead worker goes unnoticed. Whoever starts a workflow makes it the task timeout too.
HEARTBEAT_TIMEOUT = timedelta(seconds=8)

FIELD_MANAGER = "gpurefit"
"""The API server takes it from our User-Agent."""
POLICY_CONFIGMAP = "gpurefit-policy"
POLICY_KEY = "policy.yaml"
LEDGER_CONFIGMAP = "gpurefit-ledger"
UNMATCHED_CONFIGMAP = "gpurefit-unmatched-alerts"
INCIDENTS_CONFIGMAP = "gpurefit-incidents"
# The part of the policy that tenants may read.
LIMITS_CONFIGMAP = "gpurefit-pod-limits"
LEDGER_KEY = "ledger.json"
# The records whose specs release 0.1.0 cannot read. It leaves a key that it does not know alone.
ROLLOUTS_KEY = "rollouts.json"
SCHEDULED = "scheduled-"
# A key of its own, so that kubectl can stop the engine without editing JSON.
STOP_KEY = "stop"
# Followed by a command to the whole engine: the annotations that say who last gave it.
LAST_COMMAND = "gpurefit/last-"

# The chart's headless Service, through which the pods of one benchmark find each other.
BENCHMARK_SERVICE = "gpurefit-benchmarks"

# Node label.
STATE = "gpurefit/state"

# Node annotations.
# The version of the others' format, written with any of them.
FORMAT = "gpurefit/format"
FORMAT_VERSION = "1"
TOKEN = "gpurefit/token"
OWNER = "gpurefit/owner"
REASON = "gpurefit/reason"
SINCE = "gpurefit/since"
CORDONED = "gpurefit/cordoned"
CHANGED = "gpurefit/changed"
CLAIM = "gpurefit/claim"
STEP = "gpurefit/step"
BASELINE = "gpurefit/baseline"
HOLD = "gpurefit/hold"
# "<boot ID> <reason>": pods cannot start on the node. It is a fault for as long as that boot lasts.
SUSPECT = "gpurefit/suspect"
HISTORY = "gpurefit/history"
# The operation under way, and those that have yet to be stored as NodeOperations.
JOURNAL = "gpurefit/journal"
INCIDENT = "gpurefit/incident"
ALERTS = "gpurefit/alerts"
# Which parts its GPUs were at the latest probe.
GPUS = "gpurefit/gpus"
# The age, the cause and the ticket of a quarantine, which outlast a claim that fails to end it.
QUARANTINE = "gpurefit/quarantine"
# What the other controllers' opt-outs were before we set them.
OPT_OUTS = "gpurefit/opt-outs"
# "<token> <command>": what is about to be sent to the node's BMC, and must never be sent again.
POWER = "gpurefit/power"
MEASUREMENTS = "gpurefit/measurements"
# A test has confirmed that the node is slow, and this is the evidence. A reboot does not end it.
SLOW = "gpurefit/slow"
READINGS = "gpurefit/readings"
# The rollouts for which a node stays empty after its last claim.
KEPT_FOR = "gpurefit/kept-for"
# Set by a person: how many GPUs the node should offer.
EXPECTED_GPUS = "gpurefit/expected-gpus"

# Node taints.
DRIVER_CHANGE_TAINT = "gpurefit/driver-change"
OUTDATED_TAINT = "gpurefit/outdated"

# Labels of our own pods and Jobs, beside TOKEN.
TASK = "gpurefit/task"
NODE_UID = "gpurefit/node-uid"
MANAGED_BY = "app.kubernetes.io/managed-by"
# On a Job that outlives its claim if it fails.
KEEP_FAILED = "gpurefit/keep-failed"
# On a ConfigMap that holds evidence.
EVIDENCE = "gpurefit/evidence"

# On a ConfigMap that says why a rollout left nodes out.
LEFT_OUT = "gpurefit/left-out"

# Labels of a NodeOperation.
OPERATION_NODE = "gpurefit/node"
OPERATION_ROLLOUT = "gpurefit/rollout"
OPERATION_CAUSE = "gpurefit/cause"
# The day in UTC, as 20270116, which a selector can compare. An unfinished one lacks it.
OPERATION_FINISHED = "gpurefit/finished"

# On a NodeRollout.
APPROVE = "gpurefit/approve"
FINALIZER = "gpurefit.dev/abort"

# Label and annotation of the Events that tell a workload's owner.
NOTICE = "gpurefit/notice"

# Annotation of a test pod, which it reads as a file.
TEST_CONFIG = "gpurefit/test-config"

# Annotations of users' pods and workloads.
INIT_TIMEOUT = "gpurefit/init-timeout"
INIT_ATTEMPTS = "gpurefit/init-attempts"
INIT_LIMITS = "gpurefit/init-limits"
LAST_RETRY = "gpurefit/init-last-retry"
# It was switched off only to be switched on again. Set and removed in the same patches as the switch.
REQUEUING = "gpurefit/init-requeuing"
# It has run, so the deadline does not apply to later pods.
INITIALIZED = "gpurefit/initialized"
DO_NOT_DISRUPT_UNTIL = "gpurefit/do-not-disrupt-until"
SAFE_TO_EVICT = "gpurefit/safe-to-evict"
SURGE = "gpurefit/surge"
# What a drain has changed and must put back. Each is set and removed in the same patch as the change.
SUSPENDED = "gpurefit/suspended"
SURGED = "gpurefit/surged"
CHECKPOINT_NOTICE = "gpurefit/checkpoint-notice"
CHECKPOINT_REQUESTED = "gpurefit/checkpoint-requested"
CHECKPOINT_DONE = "gpurefit/checkpoint-done"


# The value of HOLD on a node that has just joined.
NEW_NODE_HOLD = "it is new, and has yet to pass its benchmarks"


def upgrade_id(upgrade: str) -> str:
    return f"upgrade/{upgrade}"


def node_upgrade_id(upgrade: str, node: str) -> str:
    return f"upgrade/{upgrade}/{node}"


def maintenance_id(node: str) -> str:
    return f"maintenance/{node}"


def remediation_id(node: str) -> str:
    return f"remediation/{node}"


def notification_id(topic: str, occasion: str) -> str:
    return f"notice/{topic}/{occasion}"


def evidence_name(incident: str) -> str:
    return f"gpurefit-evidence-{incident}"


def output_name(token: str) -> str:
    return f"gpurefit-output-{token}"


def pod_init_id(namespace: str, workload_uid: str) -> str:
    return f"pod-init/{namespace}/{workload_uid}"


def drain_hold(rollout: str) -> str:
    """The value of `HOLD` by which a drain knows its nodes."""
    return f"drained until `gpurefit rollout release {rollout}`"
