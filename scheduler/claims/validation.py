"""Whether a node has come back whole."""

from models.cluster.node import Node
from models.cluster.operators import DaemonSet
from models.cluster.pod import Pod
from models.history import Baseline
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.claims.budget_labels import budget_labels
from scheduler.common.text import some
from scheduler.drain.operand_health import unready_reason
from scheduler.drain.step import operands_on
from scheduler.fleet.gpus import gpu_count
from scheduler.fleet.inventory import declared_gpus
from scheduler.fleet.layout import being_divided, layout_of, missing_profiles, relabelled
from scheduler.fleet.taints import foreign_taints, spelt


def baseline_of(snapshot: Snapshot, policy: Policy, node: Node, version: str | None) -> Baseline:
    operands = [pod for pod in operands_on(snapshot, policy, node.name) if not pod.deleted_at]
    # On a node that is down every pod shows as unready, so there only the kubelet's last word counts.
    unready = [pod for pod in operands if unready_reason(pod) or (node.ready and not pod.has("Ready"))]
    excused = {_daemon_set_key(pod) for pod in unready}
    return Baseline(
        gpus=gpu_count(snapshot, policy, node),
        version=version,
        operands=sorted({pod.daemon_set or "" for pod in operands if _daemon_set_key(pod) not in excused}),
        excused=sorted(excused),
        labels=budget_labels(snapshot, policy, node),
        layout=layout_of(policy, node),
    )


def validation_refusal(snapshot: Snapshot, policy: Policy, node: Node, baseline: Baseline) -> str | None:
    """What the node still lacks of its baseline, causes before their effects."""
    if not node.ready:
        return "the node is not Ready"
    for pod in operands_on(snapshot, policy, node.name):
        if not (pod.deleted_at or pod.has("Ready") or _daemon_set_key(pod) in baseline.excused):
            trouble = unready_reason(pod)
            return f"operand {pod.key} is not ready" + (f" ({trouble})" if trouble else "")
    present = {pod.daemon_set for pod in snapshot.pods_on(node.name) if not (pod.deleted_at or pod.finished)}
    for name in sorted(set(baseline.operands) - present):
        if _still_exists(snapshot, name):
            taints = some([spelt(taint) for taint in foreign_taints(node)])
            return f"operand {name} has no pod on the node" + (
                f", which is tainted {taints}" if taints else ""
            )
    if being_divided(node):
        return "NVIDIA's MIG manager has yet to divide the GPUs"
    layout, expected = layout_of(policy, node), declared_gpus(node)
    if missing := missing_profiles(baseline.layout, layout):
        return f"the node does not offer {some(missing)}"
    if expected is None:
        # A person may change the layout while the node is out, and then the old count says little.
        changed = baseline.layout and relabelled(baseline.layout, layout)
        expected = min(baseline.gpus, 1) if changed else baseline.gpus
    if (gpus := gpu_count(snapshot, policy, node)) < expected:
        return f"the node offers {gpus} of {expected} GPUs"
    return None


def _daemon_set_key(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.daemon_set}"


def _still_exists(snapshot: Snapshot, name: str) -> bool:
    """A snapshot without any DaemonSet was taken without them, and proves nothing."""
    daemon_sets = snapshot.all(DaemonSet).values()
    return not daemon_sets or any(each.name == name and not each.deleted_at for each in daemon_sets)
