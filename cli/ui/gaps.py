"""What the page cannot show, and why."""

from collections.abc import Iterator

from cli.ui.pulse import Pulse
from kube import paths
from kube.cluster import Cluster
from models import keys
from models.stored import our_configmap

# The first has a notice of its own, and the page shows nothing of the others.
_UNLISTED = {paths.OUR_CONFIGMAPS, paths.DEFINITIONS, paths.OUR_JOBS}


def sees_policy(cluster: Cluster) -> bool:
    return our_configmap(cluster.snapshot, keys.POLICY_CONFIGMAP) is not None


def gaps(cluster: Cluster, pulse: Pulse) -> Iterator[str]:
    forbidden = cluster.cache.forbidden
    if paths.OUR_CONFIGMAPS in forbidden:
        yield (
            f"You may not list configmaps in namespace {keys.NAMESPACE}, so the rollouts, the stop switch "
            "and the breaker are missing, and the default policy stands in for the cluster's."
        )
    elif not sees_policy(cluster):
        absent = f"{keys.NAMESPACE}/{keys.POLICY_CONFIGMAP}"
        yield f"There is no ConfigMap {absent}, so the default policy stands in for it."
    if hidden := {path.rpartition("/")[2] for path in forbidden - _UNLISTED if pulse.may_serve(path)}:
        yield (
            f"You may not list {', '.join(sorted(hidden))}. Without them, the reasons why nodes wait, "
            "the time left and the count of GPUs may be wrong."
        )
