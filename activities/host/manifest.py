"""The privileged pod that carries a host task."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from activities.base import now
from kube.api import Json
from kube.cluster import Cluster
from models.cluster.node import Node
from scheduler.claims.task_pods import footprint


def pod_spec(
    cluster: Cluster,
    node: Node,
    command: Sequence[str],
    args: Sequence[str],
    env: Mapping[str, str],
    deadline: datetime,
) -> Json:
    host = cluster.policy.host
    priority_class, requests = footprint(cluster.snapshot, host, node)
    container = {
        "name": "task",
        "image": host.image,
        "command": [literal(part) for part in command],
        "args": [literal(part) for part in args],
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "resources": {"requests": requests, "limits": host.resources.limits},
        "securityContext": {"privileged": True},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {
        "nodeName": node.name,
        "hostPID": True,
        "hostNetwork": True,
        "priorityClassName": priority_class,
        "restartPolicy": "Never",
        "activeDeadlineSeconds": max(int((deadline - now()).total_seconds()), 0) + 5,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": name} for name in host.image_pull_secrets],
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
    }


def literal(text: str) -> str:
    """The kubelet expands $(NAME) in commands, and turns $$ into $."""
    return text.replace("$", "$$")
