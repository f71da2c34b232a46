"""A small cluster in memory: its objects, its machines and its clock. It decides nothing for the engine."""

import itertools
from dataclasses import dataclass
from datetime import datetime, timedelta

from models import keys
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.ledger import Ledger
from models.node_change import NodeChange
from models.policy import Policy
from models.readings import Reading, write_readings
from models.snapshot import Snapshot
from tests import builders
from tests.builders import NOW, parse, rfc3339

FIRST_DRIVER, FIRST_KERNEL = "570.1", "6.1"
DRIVER, PRODUCT = "nvidia.com/cuda.driver-version.full", "nvidia.com/gpu.product"
POOL, RACK, SCOPE = "pool", "rack", "managed"
FAULT = "KernelDeadlock"


class WriteRefused(Exception):
    pass


@dataclass
class Machine:
    """What is true of a node, whatever its object says."""

    uid: str
    product: str
    loaded: str = FIRST_DRIVER
    installed: str = FIRST_DRIVER
    kernel: str = FIRST_KERNEL
    next_kernel: str = FIRST_KERNEL
    booted_at: datetime = NOW - timedelta(days=1)
    works: bool = True
    boots: int = 0
    guarded: bool = False
    """An admission policy refuses the engine's writes to it."""


class World:
    def __init__(self, random, rules, bad_drivers):
        self.random, self.now, self.bad_drivers = random, NOW, bad_drivers
        self.snapshot, self.ledger = Snapshot(), Ledger()
        self.machines, self.log, self.templates = {}, [], {}
        self._raw, self._numbers = {}, itertools.count()
        self.rules = {}
        self.set_policy(rules)

    def say(self, text):
        self.log.append(f"{self.now:%d %H:%M:%S} {text}")

    def token(self):
        return f"t{next(self._numbers)}"

    def pass_time(self, seconds):
        self.now += timedelta(seconds=seconds)

    def set_policy(self, changes):
        self.rules = merged(self.rules, changes)
        self.policy = Policy.model_validate(self.rules)

    def node(self, name):
        return self.snapshot.nodes.get(name)

    def add_node(self, name, product, labels, driver=FIRST_DRIVER):
        raw = builders.node(name, labels=labels | {SCOPE: "yes"})
        raw["metadata"] |= {"uid": self.token(), "creationTimestamp": rfc3339(self.now)}
        self.machines[name] = Machine(raw["metadata"]["uid"], product, driver, driver)
        self._raw[Node, name] = raw
        self.report(name)

    def delete_node(self, name):
        for pod in list(self.snapshot.pods_on(name)):
            self.delete_pod(pod)
        del self.machines[name], self._raw[Node, name]
        self.snapshot.remove(Node, name)

    def patch_node(self, name, patch):
        raw = self._raw[Node, name] = merged(self._raw[Node, name], patch)
        self.snapshot.put(Node.model_validate(raw))

    def report(self, name, *, ready=True, faulty=None, discovering=True):
        """As the kubelet and feature discovery do. Discovery's labels go with its pod or the driver."""
        machine, node = self.machines[name], self.node(name)
        seen, since = discovering and machine.works, rfc3339(self.now - timedelta(hours=1))
        faulty = bool(node and node.has(FAULT)) if faulty is None else faulty
        conditions = [
            {"type": kind, "status": str(status), "lastTransitionTime": since}
            for kind, status in (("Ready", ready), (FAULT, faulty))
        ]
        labels = {DRIVER: machine.loaded if seen else None, PRODUCT: machine.product if seen else None}
        status = {
            "conditions": conditions,
            "allocatable": {"nvidia.com/gpu": "8" if machine.works else "0"},
            "nodeInfo": {"bootID": f"{machine.uid}-{machine.boots}", "kernelVersion": machine.kernel},
        }
        self.patch_node(name, {"metadata": {"labels": labels}, "status": status})

    def boot(self, name):
        machine = self.machines[name]
        machine.loaded, machine.boots = machine.installed, machine.boots + 1
        machine.kernel, machine.booted_at = machine.next_kernel, self.now
        machine.works = (
            not {(name, machine.loaded), ("*", machine.loaded), (name, machine.kernel)} & self.bad_drivers
        )
        self.report(name, faulty=self.node(name).has(FAULT) and self.random.random() < 0.3)

    def read_boot(self, name):
        """The change that notes the host's answer about its boot."""
        boot = Reading(at=self.now, boot_id=self.node(name).boot_id, booted_at=self.machines[name].booted_at)
        return NodeChange(annotations={keys.READINGS: write_readings({"reboot": boot})})

    def create(self, raw):
        item = parse(raw)
        self._raw[type(item), item.key] = raw
        self.snapshot.put(item)

    def schedulable(self):
        return [
            name
            for name, node in self.snapshot.nodes.items()
            if node.ready and not node.unschedulable and all(t.effect != "NoSchedule" for t in node.taints)
        ]

    def patch(self, item, patch):
        self.create(merged(self._raw[type(item), item.key], patch))

    def delete_pod(self, pod):
        del self._raw[Pod, pod.key]
        self.snapshot.remove(Pod, pod.key)

    def pdb_refuses(self, pod):
        """The pods' labels name their PodDisruptionBudget, and its name says what it allows."""
        return pod.labels.get("pdb") == "never"


def merged(target, patch):
    """A JSON merge patch."""
    result = dict(target)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key, {}), value) if isinstance(value, dict) else value
    return result
