"""Checks of the policy, the engine's own state, and the nodes."""

from collections import Counter

from cli.doctor.finding import Finding, obstacle
from kube.cluster import Cluster
from models import keys
from models.stored import LedgerDamaged, our_configmap, read_ledger
from scheduler.claims.budget import Budget
from scheduler.common.text import counted, some
from scheduler.drain.pdb import pdb_blocker, pdbs_guarding
from scheduler.drain.roles import Role, role_of
from scheduler.fleet.gates import in_scope, may_write
from scheduler.fleet.gpus import fleet, vendor_of
from scheduler.fleet.inventory import inventory_problems
from scheduler.operators import backend_of
from scheduler.operators.preflight import objections
from scheduler.reports.versions import drift, drift_in_words

_POD_SECURITY = "pod-security.kubernetes.io/enforce"


def describe_cluster(cluster: Cluster, server: str) -> Finding:
    nodes = len(fleet(cluster.snapshot, cluster.policy))
    message = f"{server}: {counted(nodes, 'GPU node')} in scope, of {len(cluster.snapshot.nodes)}"
    if not nodes:
        return Finding("warn", message, "check the policy's scope.nodeSelector and scheduling.gpuResources")
    return Finding("ok", message)


async def check_policy(cluster: Cluster) -> Finding:
    if error := cluster.policy_error:
        return Finding("fail", error, "correct it; until then, running workers keep their last good policy")
    if our_configmap(cluster.snapshot, keys.POLICY_CONFIGMAP) is None:
        message = f"there is no ConfigMap {keys.POLICY_CONFIGMAP}, so the engine only observes"
        return Finding("warn", message, "install the chart, or run `gpurefit policy apply -f FILE`")
    policy = cluster.policy
    modes = f"mode {policy.mode}"
    if may_write(policy):
        modes += f" (remediation: {policy.remediation.mode}, podInit: {policy.pod_init.mode})"
    return Finding("ok", f"{modes}, at most {policy.budget.max_unavailable} unavailable")


async def check_engine(cluster: Cluster) -> Finding:
    try:
        ledger = read_ledger(our_configmap(cluster.snapshot, keys.LEDGER_CONFIGMAP))
    except LedgerDamaged as damage:
        remedy = "an enforcing worker rebuilds it from the nodes and stops; then run `gpurefit go`"
        return Finding("fail", str(damage), remedy)
    if ledger.stop:
        return Finding("warn", f"stopped: {ledger.stop}", "run `gpurefit go`")
    if ledger.breaker:
        message = f"the breaker is open: {ledger.breaker.reason}"
        return Finding("warn", message, "find the common cause, then run `gpurefit breaker reset`")
    budget = Budget(cluster.snapshot, cluster.policy, ledger)
    if budget.fleet_size and (full := budget.after_returning(ledger.claims).exhausted("upgrade")):
        return Finding("warn", full, "return those nodes to service, or raise budget.maxUnavailable")
    return Finding("ok", f"not stopped; {len(budget.unavailable)} of {budget.limit} unavailable")


async def check_pod_security(cluster: Cluster) -> Finding:
    namespace = await cluster.api.get(f"/api/v1/namespaces/{keys.NAMESPACE}")
    if namespace is None:
        return Finding("fail", f"there is no namespace {keys.NAMESPACE}", "install the chart")
    level = namespace["metadata"].get("labels", {}).get(_POD_SECURITY)
    if level in (None, "privileged"):
        return Finding(
            "ok",
            f"namespace {keys.NAMESPACE} has " + (f"the level {level}" if level else "no level of its own"),
        )
    return obstacle(
        cluster.policy,
        f"namespace {keys.NAMESPACE} has the level {level}, which refuses the pods that install and reboot",
        f"kubectl label namespace {keys.NAMESPACE} {_POD_SECURITY}=privileged --overwrite",
    )


async def check_driver(cluster: Cluster) -> Finding:
    """Whether a driver back end fits each node."""
    snapshot, nodes = cluster.snapshot, fleet(cluster.snapshot, cluster.policy)
    if found := objections(snapshot, cluster.policy, nodes, None):
        problems, remedies = zip(*found, strict=True)
        return obstacle(cluster.policy, "; ".join(problems), " ; ".join(remedies))
    backends = {name: backend_of(snapshot, cluster.policy, node).name for name, node in nodes.items()}
    vendors = {name: vendor_of(snapshot, nodes[name]) for name in nodes if backends[name] == "host"}
    if unknown := [name for name, vendor in vendors.items() if vendor is None]:
        message = f"neither resources nor labels tell the GPU vendor of {some(unknown)}"
        remedy = "run the vendor's device plugin on those nodes, or leave them out with scope.nodeSelector"
        return obstacle(cluster.policy, message, remedy)
    counts = Counter(backends.values()).most_common()
    uses = [f"the {backend} back end, for {counted(count, 'node')}" for backend, count in counts]
    return Finding("ok", "; ".join(uses) or "there is no node to need a back end")


async def check_drift(cluster: Cluster) -> Finding:
    if found := drift(cluster.snapshot, cluster.policy, cluster.ledger.cached):
        remedy = (
            "start an upgrade to that version, or set the object back; a node that reboots gets it unchecked"
        )
        return Finding("warn", "; ".join(map(drift_in_words, found)), remedy)
    return Finding("ok", "no node is known to lack the driver that an operator's object names")


async def check_inventory(cluster: Cluster) -> Finding:
    snapshot, policy = cluster.snapshot, cluster.policy
    # A node whose only GPU resource is unknown is not in the fleet.
    names = {name for name, node in snapshot.nodes.items() if in_scope(policy, node)}
    if problems := inventory_problems(snapshot, policy, names):
        return Finding("warn", some(problems), "`gpurefit node explain NODE` shows what is counted there")
    return Finding("ok", "every GPU resource is known, and no node has fewer GPUs than its like")


async def check_disruption_budgets(cluster: Cluster) -> Finding:
    snapshot, policy = cluster.snapshot, cluster.policy
    reasons: dict[str, str] = {}
    nodes = set()
    for node in fleet(snapshot, policy):
        for pod in snapshot.pods_on(node):
            pdbs = pdbs_guarding(snapshot, pod)
            blocker = pdb_blocker(snapshot, policy, pod, pdbs)
            if blocker and blocker.lasting and role_of(snapshot, policy, pod) is Role.WORKLOAD:
                nodes.add(node)
                reasons |= dict.fromkeys((pdb.key for pdb in pdbs), blocker.reason)
    if not nodes:
        return Finding("ok", "no PodDisruptionBudget blocks a GPU node for ever")
    others = f" (in all: {some(reasons)})" if len(reasons) > 1 else ""
    return obstacle(
        policy,
        f"{some(nodes)} cannot be drained: {reasons[min(reasons)]}{others}",
        "have each pod under one budget that allows an eviction, or keep such pods off the GPU nodes",
    )
