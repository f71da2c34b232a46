"""What is known of a node's driver back end without touching anything. As it stands, it is `host`."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from models import keys
from models.cluster.node import Node, Taint
from models.cluster.operators import DriverObject
from models.cluster.pod import Pod
from models.policy import Policy
from models.policy.host import BackendName
from models.snapshot import Snapshot
from scheduler.operators.helm import helm_advice

DRIVER_CHANGE = Taint(key=keys.DRIVER_CHANGE_TAINT, effect="NoSchedule")

_WITHOUT_APT_OR_DNF = re.compile(
    r"(?i)talos|bottlerocket|container-optimized|flatcar|coreos|suse|nixos|alpine|ubuntu core|windows"
    r"|azure linux|mariner|photon|amazon linux 2$|(?:centos linux|red hat enterprise linux server) 7"
)


class Objection(NamedTuple):
    """It names no node, so that a fleet's are few."""

    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}"


@dataclass(frozen=True)
class Barrier:
    """What keeps a node's operands away: their DaemonSets tolerate a cordon. None removes a taint."""

    taints: Mapping[str, Taint | None] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Backend:
    name: ClassVar[BackendName] = "host"
    taint: ClassVar[Taint] = DRIVER_CHANGE
    """It keeps DaemonSets' pods off the node, which a cordon does not."""
    snapshot: Snapshot
    policy: Policy
    node: Node

    @property
    def rolls_back_one_node(self) -> bool:
        return True

    @property
    def reboots(self) -> bool:
        return True

    @property
    def named_by(self) -> DriverObject | None:
        """The object whose exact version the node should have now."""
        return None

    def driver_object(self, version: str) -> DriverObject | None:
        """The object that must name `version` before the node can get it."""
        return None

    def objections(self, version: str | None) -> Iterator[Objection]:
        """Why the driver must not be changed: to `version`, or with None to any."""
        return self.reboot_objections()

    def reboot_objections(self) -> Iterator[Objection]:
        """Why the node would not come through a reboot under our cordon."""
        return self.cordon_objections()

    @property
    def bears_closing(self) -> bool:
        """Whether the driver stays loaded under our NoSchedule taint."""
        return True

    def cordon_objections(self) -> Iterator[Objection]:
        """Why the cordon alone would do harm."""
        return iter(())

    def awaited_build(self, version: str) -> str | None:
        """Why the node must wait for the operator, though its driver object names the version."""
        return None

    def unfit_host(self) -> str | None:
        """Why this node cannot be given a driver, though the others may. An operator brings its own."""
        if self.name == "host" and _WITHOUT_APT_OR_DNF.search(self.node.os_image):
            return (
                f"it runs {self.node.os_image[:80]}, where the host back end cannot install a driver with "
                "apt or dnf; change the node's image, or let a GPU operator manage its driver"
            )
        return None

    def limits(self, version: str) -> Iterator[str]:
        """What a person should know before the upgrade, though it may go ahead."""
        return iter(())

    def reported_version(self) -> str | None:
        """The loaded version, where the operator reports it and no node label does."""
        return None

    def keeps_away(self, operand: Pod) -> bool:
        return not operand.tolerates(self.taint)

    def barrier(self, operands: list[Pod], *, dra_driver: bool) -> Barrier:
        """What keeps these operands away once they are stopped. The DRA driver's turn comes last."""
        return Barrier({self.taint.key: self.taint})

    def validation_refusal(self) -> str | None:
        """What the operator has yet to bring back, beyond the operands and GPUs that the node had."""
        return None


def nested(path: str, value: object) -> dict[str, Any]:
    """The merge patch that sets a dotted path."""
    first, _, rest = path.partition(".")
    return {first: nested(rest, value) if rest else value}


def kubectl_patch(target: DriverObject, patch: dict[str, Any] | list[dict[str, Any]]) -> str:
    """A list is a JSON patch, which can add to a list without repeating what is in it."""
    place = f" -n {target.namespace}" if target.namespace else ""
    text = shlex.quote(json.dumps(patch, separators=(",", ":")))
    form = "json" if isinstance(patch, list) else "merge"
    return f"kubectl patch {target.kind.lower()} {target.name}{place} --type {form} -p {text}"


def kubectl_append(target: DriverObject, path: str, items: list[dict[str, str]], *, exists: bool) -> str:
    if not exists:
        return kubectl_set(target, path, items)
    end = f"/{path.replace('.', '/')}/-"
    command = kubectl_patch(target, [{"op": "add", "path": end, "value": item} for item in items])
    return "; ".join(filter(None, [helm_advice(target, path, items, appended=True), command]))


def kubectl_set(target: DriverObject, path: str, value: object) -> str:
    """The command, after what the object's Helm release needs."""
    command = kubectl_patch(target, nested(path, value))
    return "; ".join(filter(None, [helm_advice(target, path, value), command]))


def unseen(kinds: str) -> Objection:
    return Objection(
        f"a GPU operator is to manage the driver, but no {kinds} in sight selects the node",
        "check the chart's rbac.operators, the policy's driver.backend, and that a snapshot includes them",
    )


def one_version(target: DriverObject) -> str:
    return (
        f"{target.title} has one version for all its nodes: no per-node rollback, so a node that fails is "
        "quarantined, and `upgrade rollback` takes back all"
    )
