"""Why a rollout that has ended left nodes out. The ledger has room for the first few only."""

import json
from typing import Any, Literal

from pydantic import TypeAdapter

from models import keys
from models.cluster.base import ConfigMap
from models.ledger import Ledger
from models.lenient import if_readable
from models.snapshot import Snapshot
from models.stored import our_configmap
from models.upgrade import UpgradeRecord
from scheduler.common.text import digest
from scheduler.rollout.state import Rollout

Why = tuple[Literal["blocked", "skipped"], str]
_REASONS = TypeAdapter(dict[str, Why])
_KEY, _MOST_BYTES = "nodes.json", 900_000


def left_out_manifest(rollout: Rollout) -> dict[str, Any] | None:
    record, nodes = rollout.record, rollout.nodes
    whys = {name: ("blocked", why) for name, why in nodes["blocked"].items()}
    whys |= {name: ("skipped", why) for name, why in nodes["skipped"].items()}
    if not record.result or len(whys) <= len(record.result.blocked) + len(record.result.skipped):
        return None
    room = max((_MOST_BYTES - sum(len(name) + 20 for name in whys)) // len(whys), 0)
    clipped = {
        name: (kind, why.encode()[:room].decode(errors="ignore")) for name, (kind, why) in whys.items()
    }
    text = json.dumps(clipped, separators=(",", ":"), ensure_ascii=False)
    return {"metadata": {"name": _name(record), "labels": {keys.LEFT_OUT: "true"}}, "data": {_KEY: text}}


def left_out(snapshot: Snapshot, record: UpgradeRecord) -> dict[str, Why]:
    stored = our_configmap(snapshot, _name(record))
    return if_readable(_REASONS.validate_json, stored.data.get(_KEY) if stored else None) or {}


def outlived(snapshot: Snapshot, ledger: Ledger) -> list[str]:
    """The names of those ConfigMaps whose rollout has been forgotten, or has gone on."""
    wanted = set(map(_name, ledger.upgrades.values()))
    stored = snapshot.all(ConfigMap).values()
    return [each.name for each in stored if keys.LEFT_OUT in each.labels and each.name not in wanted]


def _name(record: UpgradeRecord) -> str:
    return f"gpurefit-left-out-{digest(record.spec.name, record.attempt)}"
