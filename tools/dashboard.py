"""The Grafana dashboard. Each worker reports the whole fleet (`max`), and its own steps (`sum`)."""

from typing import Any, NamedTuple


class Panel(NamedTuple):
    title: str
    queries: dict[str, str]
    """By legend."""
    unit: str = "none"


def _quantile(share: float, histogram: str, *labels: str) -> str:
    by = ", ".join(["le", *labels])
    return f"histogram_quantile({share}, sum by ({by}) (rate(gpurefit_{histogram}_seconds_bucket[1h])))"


# Red from one upward.
_ALARMS = [
    Panel("Stopped", {"": "max(gpurefit_stopped)"}),
    Panel("Breaker open", {"": "max(gpurefit_breaker_open)"}),
    Panel("Policy invalid", {"": "max(gpurefit_policy_invalid)"}),
    Panel(
        "Quarantined nodes", {"": 'sum(max by (state) (gpurefit_nodes{state=~"quarantined|acknowledged"}))'}
    ),
    Panel("Workers with a stale cache", {"": "sum(gpurefit_cache_stale)"}),
    Panel("Workers without Temporal", {"": "sum(1 - gpurefit_temporal_up)"}),
]
_GRAPHS = [
    Panel("Nodes out of service", {"{{state}}": 'max by (state) (gpurefit_nodes{state!="in-service"})'}),
    Panel(
        "Budget",
        {
            "unavailable": "max(gpurefit_budget_unavailable)",
            "allowed": "max(gpurefit_budget_max_unavailable)",
            "in progress: {{purpose}}": "max by (purpose) (gpurefit_claims)",
        },
    ),
    Panel("Nodes by driver", {"{{version}}": "max by (version) (gpurefit_driver_nodes)"}),
    Panel("Upgrades", {"{{upgrade}}: {{standing}}": "max by (upgrade, standing) (gpurefit_upgrade_nodes)"}),
    Panel(
        "Time without progress",
        {
            "upgrade {{upgrade}}": "min by (upgrade) (gpurefit_upgrade_idle_seconds)",
            "longest drain": "max(gpurefit_longest_drain_seconds)",
            "longest refused write": "max(gpurefit_longest_stall_seconds)",
            "longest waiting request": "max(gpurefit_longest_request_wait_seconds)",
        },
        "s",
    ),
    Panel("Step time, 90th percentile over 1 h", {"{{step}}": _quantile(0.9, "step_duration", "step")}, "s"),
    Panel(
        "Operations ended in the last hour",
        {
            "{{workflow}}: {{outcome}}": (
                "sum by (workflow, outcome) (increase(gpurefit_operation_duration_seconds_count[1h]))"
            )
        },
    ),
    Panel("Faults", {"{{action}} ({{mode}})": "max by (action, mode) (gpurefit_faults)"}),
    Panel(
        "From fault to cordon, over 1 h",
        {"median": _quantile(0.5, "fault_to_cordon"), "99th percentile": _quantile(0.99, "fault_to_cordon")},
        "s",
    ),
    Panel("Enforcing", {"{{part}}": "max by (part) (gpurefit_enforcing)"}),
    Panel("Cache age", {"{{instance}}": "gpurefit_cache_age_seconds"}, "s"),
    Panel(
        "Worker memory",
        {"{{instance}}": "process_resident_memory_bytes and on (job, instance) gpurefit_info"},
        "bytes",
    ),
]
_SOURCE = {"type": "prometheus", "uid": "${datasource}"}


def dashboard() -> dict[str, Any]:
    steps = [{"color": "green", "value": None}, {"color": "red", "value": 1}]
    red = {"thresholds": {"mode": "absolute", "steps": steps}}
    panels = [
        _panel(panel, "stat", {"x": 4 * index, "y": 0, "w": 4, "h": 4}, red)
        for index, panel in enumerate(_ALARMS)
    ] + [
        _panel(panel, "timeseries", {"x": 8 * (index % 3), "y": 4 + 8 * (index // 3), "w": 8, "h": 8}, {})
        for index, panel in enumerate(_GRAPHS)
    ]
    return {
        "uid": "gpurefit",
        "title": "gpurefit",
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": [{"name": "datasource", "type": "datasource", "query": "prometheus"}]},
        "panels": [{"id": number, **panel} for number, panel in enumerate(panels, 1)],
    }


def _panel(panel: Panel, kind: str, place: dict[str, int], style: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": kind,
        "title": panel.title,
        "gridPos": place,
        "datasource": _SOURCE,
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0, **style}, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + index), "expr": query, "legendFormat": legend}
            for index, (legend, query) in enumerate(panel.queries.items())
        ],
    }
