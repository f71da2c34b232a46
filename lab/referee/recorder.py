"""Writes down each change to a node, a pod, the ledger or the policy that bears on a promise."""

import json
import time
from pathlib import Path

from lab import names, objects
from lab.api import Object


def node_facts(node: Object) -> Object:
    labels = objects.labels(node)
    return {
        "name": node["metadata"]["name"],
        "gpu": "true" in map(labels.get, (names.GPU_PRESENT, names.AMD_PRESENT))
        or names.GPU in node["status"].get("capacity", {}),
        "cordoned": bool(node["spec"].get("unschedulable")),
        "ready": objects.is_ready(node),
        "state": labels.get(names.STATE),
        "token": objects.annotations(node).get(names.TOKEN),
    }


def pod_facts(pod: Object) -> Object:
    return {
        "name": objects.full_name(pod),
        "node": pod["spec"].get("nodeName"),
        "created": pod["metadata"]["creationTimestamp"],
        "initTimeout": objects.annotations(pod).get(names.INIT_TIMEOUT),
        "ready": objects.is_ready(pod),
        "finished": objects.is_finished(pod),
        "terminating": objects.is_terminating(pod),
        "claims": objects.holds_claims(pod),
        "daemon": objects.is_daemon(pod),
        "operand": objects.operand(pod),
        "engine": objects.is_engine_pod(pod),
        "task": objects.labels(pod).get(names.TASK),
        "token": objects.labels(pod).get(names.TOKEN),
    }


class Recorder:
    def __init__(self, path: Path) -> None:
        self._file = path.open("a", buffering=1)
        self._latest: dict[str, Object] = {}

    def on_node(self, node: Object, gone: bool) -> None:
        self._record("node", node, gone, node_facts(node))

    def on_pod(self, pod: Object, gone: bool) -> None:
        self._record("pod", pod, gone, pod_facts(pod))

    def on_config_map(self, config_map: Object, gone: bool) -> None:
        if kind := {names.LEDGER: "ledger", names.POLICY: "policy"}.get(config_map["metadata"]["name"]):
            self._record(kind, config_map, gone, config_map.get("data") or {})

    def restart(self) -> None:
        self._file.truncate(0)
        self._file.writelines(json.dumps(entry) + "\n" for entry in self._latest.values())

    def _record(self, kind: str, item: Object, gone: bool, facts: Object) -> None:
        uid = item["metadata"]["uid"]
        if not gone and uid in self._latest and self._latest[uid]["facts"] == facts:
            return
        entry = {"kind": kind, "uid": uid, "revision": objects.revision(item), "at": time.time()}
        self._latest[uid] = entry | {"gone": gone, "facts": facts}
        self._file.write(json.dumps(self._latest[uid]) + "\n")
        if gone:
            del self._latest[uid]
