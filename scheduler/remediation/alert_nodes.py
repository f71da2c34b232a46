"""Which node an alert is about, and the record of the alerts that are about none."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from pydantic import ValidationError

from models import keys
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.incident import UnmatchedAlert
from models.policy.remediation import AlertPolicy
from models.snapshot import Index, Snapshot
from models.stored import our_configmap
from models.values import plain_line
from scheduler.fleet.topology import HOSTNAME
from scheduler.remediation.alerts import Report

_MOST_UNMATCHED = 20
_POD_LABELS = ("pod", "kubernetes_pod_name")


def _host(name: str) -> str:
    return name.partition(":")[0].lower().rstrip(".")


def _short(name: str) -> str:
    return _host(name).partition(".")[0]


def _hostname(node: Node) -> str:
    return node.labels.get(HOSTNAME) or node.name


_BY_SHORT_NAME: tuple[Index[Node, str], ...] = (
    Index(Node, lambda node: _short(node.name), lambda node: node.name),
    Index(Node, lambda node: _short(_hostname(node)), lambda node: _host(_hostname(node))),
)
# Only a DaemonSet's pod speaks for its node. Any other may have moved, or report on the whole cluster.
_DAEMON_PODS: Index[Pod, str] = Index(
    Pod, lambda pod: pod.name if pod.daemon_set and pod.node_name else None, lambda pod: pod.node_name
)


def nodes_named(snapshot: Snapshot, settings: AlertPolicy, report: Report) -> list[str]:
    """The nodes that its labels name, the surest first. A name that fits several nodes names none."""
    named = list(filter(None, map(report.labels.get, settings.node_labels)))
    exact = [name for name in named if name in snapshot.nodes]
    # DCGM's exporter gives its own pod's name as `Hostname`, unless it is told the node's.
    guesses = [
        *(nodes for name in named for nodes in _like(snapshot, name)),
        *(set(snapshot.find(_DAEMON_PODS, name).values()) for name in named),
    ]
    if not named:
        # Where a node is named, the pod may be an exporter that reports on other machines.
        guesses += [
            set(snapshot.find(_DAEMON_PODS, report.labels.get(key, "")).values()) for key in _POD_LABELS
        ]
    return exact or [min(nodes) for nodes in guesses if len(nodes) == 1]


def node_called(snapshot: Snapshot, name: str) -> str | None:
    """The one node that a metric's label names, by the same rules."""
    if name in snapshot.nodes:
        return name
    guesses = [*_like(snapshot, name), set(snapshot.find(_DAEMON_PODS, name).values())] if name else []
    return next((min(nodes) for nodes in guesses if len(nodes) == 1), None)


def _like(snapshot: Snapshot, name: str) -> Iterator[set[str]]:
    """One of the two may lack its domain, but two domains must agree."""
    host, short = _host(name), _short(name)
    for index in _BY_SHORT_NAME:
        known = snapshot.find(index, short).items()
        yield {node for node, its in known if its == host} or {
            node for node, its in known if short in (host, its)
        }


def unmatched_alerts(snapshot: Snapshot, now: datetime) -> dict[str, UnmatchedAlert]:
    stored, alerts = our_configmap(snapshot, keys.UNMATCHED_CONFIGMAP), {}
    for key, text in stored.data.items() if stored else ():
        with suppress(ValidationError):
            alerts[key] = UnmatchedAlert.model_validate_json(text)
    return {key: alert for key, alert in alerts.items() if now < alert.expires}


def unmatched_alert(settings: AlertPolicy, report: Report, now: datetime) -> UnmatchedAlert:
    wanted = [*settings.node_labels, *_POD_LABELS]
    return UnmatchedAlert(
        name=plain_line(report.labels.get("alertname", "unnamed")[:80]),
        labels={key: plain_line(report.labels[key][:100]) for key in wanted if key in report.labels},
        expires=now + settings.expire_after,
    )


def unmatched_changes(
    snapshot: Snapshot, settings: AlertPolicy, reports: Sequence[tuple[Report, bool]], now: datetime
) -> dict[str, str | None]:
    """The keys of the ConfigMap to set and to remove, given each report and whether it matched a node."""
    stored, known = our_configmap(snapshot, keys.UNMATCHED_CONFIGMAP), unmatched_alerts(snapshot, now)
    changes: dict[str, str | None] = dict.fromkeys(stored.data.keys() - known.keys() if stored else ())
    for report, matched in reports:
        earlier = known.get(report.key)
        if matched or report.status == "resolved":
            if known.pop(report.key, None):
                changes[report.key] = None
        elif earlier.expires - now < settings.expire_after / 2 if earlier else len(known) < _MOST_UNMATCHED:
            known[report.key] = unmatched_alert(settings, report, now)
            changes[report.key] = known[report.key].model_dump_json()
    return changes
