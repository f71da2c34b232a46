"""Turns Alertmanager's messages into a node's set of firing alerts."""

from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Literal

from models import keys
from models.cluster.node import Node
from models.history import Outcome
from models.incident import Alert, read_alerts
from models.policy.remediation import AlertPolicy, RemediationPolicy
from models.times import Time
from models.values import Record, plain_line
from scheduler.common.parsing import whole_number
from scheduler.remediation.fault_table import default_rule
from scheduler.remediation.gpu_names import gpus_labelled
from scheduler.remediation.xids import xid_named, xids_in

_MOST_PER_NODE = 16


class Report(Record):
    """One alert of a webhook's message."""

    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    annotations: dict[str, str] | None = None
    starts_at: Time | None = None

    @property
    def key(self) -> str:
        return sha256(repr(sorted(self.labels.items())).encode()).hexdigest()[:12]


class Message(Record):
    alerts: list[Report]


def alert_of(settings: AlertPolicy, report: Report, node: Node, now: datetime) -> Alert:
    codes = (whole_number(report.labels.get(label), 99999) for label in settings.xid_labels)
    xid = next((code for code in codes if code is not None), None)
    if xid is None:
        xid = _xid_in_words(report)
    return Alert(
        name=plain_line(report.labels.get("alertname", "unnamed")[:80]),
        xid=xid or None,
        summary=plain_line(" ".join((report.annotations or {}).get("summary", "")[:400].split())[:160]),
        started=report.starts_at or now,
        expires=now + settings.expire_after,
        boot_id=node.boot_id,
        gpus=gpus_labelled(report.labels),
    )


def _xid_in_words(report: Report) -> int | None:
    """Only where the text names one XID: a rule's text may list all those on which it fires."""
    notes = report.annotations or {}
    text = " ".join(notes.get(key, "")[:1000] for key in ("summary", "description", "message"))
    named = xid_named(name := report.labels.get("alertname", ""))
    # Another alert's text may only warn of an XID.
    names = [named] if named else xids_in(text) if "xid" in name.lower() else []
    if len(names) != 1:
        return None
    # Its words can make an alert repairable, but they cannot make it harmless.
    rule = default_rule(names[0])
    return int(names[0].lstrip("SXid")) if named or (rule and rule.action != "none") else None


def with_reports(
    settings: RemediationPolicy, node: Node, reports: Sequence[Report], now: datetime
) -> dict[str, Alert]:
    """A repeat changes nothing, until it is needed to keep the alert from expiring."""
    alerts = {
        key: each
        for key, each in read_alerts(node.annotations.get(keys.ALERTS)).items()
        if now < each.expires
    }
    for report in reports:
        known, alert = alerts.get(report.key), alert_of(settings.alerts, report, node, now)
        if known and report.starts_at and report.starts_at < known.started:
            continue
        if report.status == "resolved":
            alerts.pop(report.key, None)
            continue
        repeat = known is not None and report.starts_at in (None, known.started)
        if known and repeat:
            alert.started = known.started
            if known.boot_id == node.boot_id:
                if known.expires - now < settings.alerts.expire_after / 2:
                    alerts[report.key] = alert
                continue
        if not _is_an_echo(settings, node, alert, now, repeat=repeat) and (
            known or len(alerts) < _MOST_PER_NODE
        ):
            alerts[report.key] = alert
    return alerts


def _is_an_echo(
    settings: RemediationPolicy, node: Node, alert: Alert, now: datetime, *, repeat: bool
) -> bool:
    """An alert outlasts its cause for a while. One that still fires after that is a fault of this boot."""
    if repeat and node.token:
        return True
    incident = node.incident
    if node.token and incident and incident.boot_id != node.boot_id and alert.started < incident.since:
        return True
    mended = (Outcome.REPAIRED, Outcome.REBOOTED, Outcome.RELEASED)
    return any(
        entry.outcome in mended and alert.started < entry.at and now - entry.at < settings.boot_grace
        for entry in node.history
    )
