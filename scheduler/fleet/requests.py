"""What a pod asks of a node."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from models.cluster.node import Node
from models.cluster.pod import Container, NodeTerm, Pod
from models.cluster.quantity import quantity
from scheduler.common.parsing import whole_number
from scheduler.common.text import quoted

# More than any node has, unless its GPUs are shared.
MOST_DEVICES = 4096
_MOST_MEBIBYTES = 16 * 1024 * 1024


class Fraction(NamedTuple):
    """KAI's share of each of some devices: a part of the whole, or an amount of memory."""

    devices: int
    part: float = 0
    mebibytes: int = 0

    def part_on(self, node_labels: Mapping[str, str]) -> float:
        """Above 1 where the node's devices are too small."""
        if self.part:
            return self.part
        memory = whole_number(node_labels.get("nvidia.com/gpu.memory"), _MOST_MEBIBYTES) or 0
        return -(-100 * self.mebibytes // max(memory - memory % 100, 100)) / 100


def requests_of(pod: Pod, problems: list[str]) -> Mapping[str, float]:
    """Adds requests up as Kubernetes does: sidecars run beside what follows, other init containers alone."""
    alone = len(pod.containers) == 1 and not (pod.init_containers or pod.overhead)
    if alone and (amounts := pod.containers[0].amounts) is not None:
        return amounts
    running: dict[str, float] = {}
    peak: dict[str, float] = {}
    for container in pod.init_containers:
        if container.restart_policy == "Always":
            _add(running, _asked(container), problems)
        else:
            during = _add(dict(running), _asked(container), problems)
            peak |= {name: amount for name, amount in during.items() if amount >= peak.get(name, 0)}
    for container in pod.containers:
        _add(running, _asked(container), problems)
    for name, amount in peak.items():
        running[name] = max(amount, running.get(name, 0))
    return _add(running, pod.overhead, problems) if pod.overhead else running


def _asked(container: Container) -> Mapping[str, str]:
    return container.limits | container.requests if container.limits else container.requests


def _add(total: dict[str, float], amounts: Mapping[str, str], problems: list[str]) -> dict[str, float]:
    for name, text in amounts.items():
        amount = quantity(text)
        if amount is None:
            problems.append(f"{name}: {quoted(text)} is not an amount; counted as 1")
            amount = 1
        total[name] = total.get(name, 0) + amount
    return total


def fraction_of(pod: Pod, problems: list[str]) -> Fraction | None:
    """A value that KAI would refuse counts as one whole device: the pod may well be using it."""
    part_text, memory_text = pod.annotations.get("gpu-fraction"), pod.annotations.get("gpu-memory")
    if part_text is None and memory_text is None:
        return None
    devices_text = pod.annotations.get("gpu-fraction-num-devices", "1")
    devices = whole_number(devices_text, MOST_DEVICES)
    if not devices:
        problems.append(f"gpu-fraction-num-devices: {quoted(devices_text)} is not a count; counted as 1")
        devices = 1
    if part_text is not None:
        part = quantity(part_text)
        if part and part < 1:
            return Fraction(devices, part=part)
        problems.append(f"gpu-fraction: {quoted(part_text)} is not between 0 and 1; counted as a whole GPU")
    elif mebibytes := whole_number(memory_text, _MOST_MEBIBYTES):
        return Fraction(devices, mebibytes=mebibytes)
    else:
        problems.append(f"gpu-memory: {quoted(memory_text or '')} is not in MiB; counted as a whole GPU")
    return Fraction(devices, part=1)


def shared_devices(pod: Pod) -> list[str]:
    """The IDs that tie KAI's fractional pods to their devices' reservation pods."""
    return [value for key, value in pod.labels.items() if key.partition("/")[0] == "runai-gpu-group"]


def may_run_on(node: Node, selector: Mapping[str, str] | None, terms: Sequence[NodeTerm]) -> bool:
    """By a pod's nodeSelector and its required node affinity."""
    return node.has_labels(selector or {}) and (not terms or any(term.matches(node) for term in terms))
