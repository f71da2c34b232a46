"""The `nvidia` back end: a ClusterPolicy or NVIDIADriver names the version, and a driver pod loads it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from models.cluster.node import Node
from models.cluster.operators import ClusterPolicy, ControllerRevision, NvidiaDriver
from models.cluster.pod import Pod
from models.snapshot import Index, Snapshot
from scheduler.operators import nvidia_pods as pods
from scheduler.operators.backend import (
    DRIVER_CHANGE,
    Backend,
    Barrier,
    Objection,
    kubectl_append,
    kubectl_set,
    one_version,
    unseen,
)
from scheduler.operators.nvidia_owners import (
    Owner,
    cluster_policy_of,
    conflicts,
    is_being_changed,
    owner_of,
    pending_moves,
)

SLOT = "gpurefit/driver-slot"
"""Two NVIDIADrivers whose selectors differ only in this label's value are a pair."""
# Not NVIDIA's own value, which driver-manager would turn back to `true` between the install and the reboot.
PAUSED = "paused-by-gpurefit"

_UPGRADES_ON = "nvidia.com/gpu-driver-upgrade-enabled"
_IN_SLOT: Index[Node, dict[str, str]] = Index(
    Node, lambda node: node.labels.get(SLOT), lambda node: node.labels
)


def manages(snapshot: Snapshot, node: Node) -> bool:
    return owner_of(snapshot, node) is not None or bool(pods.driver_pods(snapshot, node))


@dataclass
class NvidiaBackend(Backend):
    name = "nvidia"

    @cached_property
    def owner(self) -> Owner | None:
        return owner_of(self.snapshot, self.node)

    @cached_property
    def partner(self) -> NvidiaDriver | None:
        owner = self.owner
        if not isinstance(owner, NvidiaDriver) or SLOT not in owner.node_selector:
            return None
        for _, other in sorted(self.snapshot.all(NvidiaDriver).items()):
            differences = owner.node_selector.items() ^ other.node_selector.items()
            if [key for key, _ in differences] == [SLOT, SLOT] and not other.deleted_at:
                return other
        return None

    @property
    def pod(self) -> Pod | None:
        return next((pod for pod in pods.driver_pods(self.snapshot, self.node) if not pod.deleted_at), None)

    @property
    def desired(self) -> ControllerRevision | None:
        return pods.desired_revision(self.snapshot, self.owner, self.node) if self.owner else None

    @property
    def outdated_pods(self) -> list[Pod]:
        """In the order to delete them: one that waits behind an orphan would start in its place."""
        desired, snapshot = self.desired, self.snapshot
        found = [*pods.waiting_driver_pods(snapshot, self.node), *pods.driver_pods(snapshot, self.node)]
        return [
            pod
            for pod in found
            if desired and not (pod.deleted_at or pods.is_current(snapshot, pod, desired))
        ]

    @property
    def rolls_back_one_node(self) -> bool:
        return self.partner is not None

    @property
    def reboots(self) -> bool:
        return self.policy.driver.nvidia_reboot

    @property
    def named_by(self) -> Owner | None:
        owner = self.owner
        return owner if owner and not owner.precompiled and "sha256:" not in owner.version else None

    def driver_object(self, version: str) -> Owner | None:
        if self.owner is None or self.owner.version == version:
            return self.owner
        return self.partner or self.owner

    def objections(self, version: str | None) -> Iterator[Objection]:
        owner = self.owner
        if owner is None:
            yield self._stranded or unseen("ClusterPolicy or NVIDIADriver")
            return
        upgrading = False
        for each in filter(None, (owner, self.partner)):
            if objection := self._auto_upgrade(each):
                upgrading = True
                yield objection
            yield from _manager_objections(each)
            if each.precompiled or not each.version or "sha256:" in each.version:
                yield Objection(
                    f"{each.title} names a precompiled branch, a digest or no version at all",
                    "reboots and repairs work, but an upgrade needs an exact version "
                    f"in {each.version_path}, with `repository` and `image` beside it",
                )
        if self._operator_upgrades and not upgrading:
            yield Objection(
                f"the annotation {_UPGRADES_ON} says that NVIDIA's upgrade controller is on",
                "the operator removes it once autoUpgrade is false; check that it is running",
            )
        if self.pod_lifts_cordons:
            yield Objection(
                "the running driver pod still has driver-manager settings that lift a cordon",
                "deleting it would reload the driver under running work, so once the template is mended run "
                "`gpurefit node reboot NODE` for each, which drains the node and replaces the pod",
            )
        if isinstance(owner, NvidiaDriver):
            yield from conflicts(self.snapshot)
        yield from self._ownership_objections(owner)
        driver_object = self.driver_object(version) if version else None
        if (
            driver_object
            and driver_object is self.partner
            and driver_object.version != version
            and self._partner_has_nodes
        ):
            yield Objection(
                f"{' and '.join(sorted([owner.title, driver_object.title]))} both have nodes, "
                f"and neither names {version}",
                "first upgrade all their nodes to the version of one, which frees the other",
            )

    def reboot_objections(self) -> Iterator[Objection]:
        # While NVIDIA's controller is on, driver-manager leaves cordons to it.
        if self.owner and not self._operator_upgrades and (self.pod is None or self.pod_lifts_cordons):
            yield from _manager_objections(self.owner)
        if self.owner:
            yield from self._ownership_objections(self.owner)
        elif self._stranded and self.pod_lifts_cordons:
            yield self._stranded

    def limits(self, version: str) -> Iterator[str]:
        owner = self.owner
        if owner and not self.partner:
            yield one_version(owner)
            yield (
                f"once {owner.title} names {version}, a node that joins or loses its driver pod gets it, "
                "canary or not; a pair of NVIDIADrivers avoids that"
            )
        if owner and owner.version == version and self.pod_is_misconfigured:
            yield (
                f"some nodes have {version} with older driver settings than {owner.title}; "
                "an upgrade leaves them alone, and `gpurefit node reboot` applies the new ones"
            )

    @property
    def pod_lifts_cordons(self) -> bool:
        if (pod := self.pod) is None:
            return False
        template = pods.template_of(self.snapshot, pod)
        # A DaemonSet's revision may only be late. An orphan's is lost, and then the defaults are presumed.
        return bool((template or pods.is_orphan(pod)) and pods.switched_on(pods.manager_settings(template)))

    @property
    def pod_is_misconfigured(self) -> bool:
        """Whether the pod has the right version, but would install it otherwise than a new one."""
        pod, desired = self.pod, self.desired
        template = pods.template_of(self.snapshot, pod) if pod else None
        if not (self.owner and pod and desired and template) or pods.is_current(self.snapshot, pod, desired):
            return False
        if self.owner.version:
            return pods.installs(template, self.owner.version)
        return pods.driver_image(template) == pods.driver_image(desired.template)

    @property
    def pod_must_go_before_a_reboot(self) -> bool:
        """A pod outlives a reboot, and runs its old driver-manager again."""
        if self.owner is None or self._operator_upgrades or any(_manager_objections(self.owner)):
            return False
        return self.pod_is_misconfigured or self.pod_lifts_cordons

    def keeps_away(self, operand: Pod) -> bool:
        return pods.deploy_label(operand) is not None or super().keeps_away(operand)

    def barrier(self, operands: list[Pod], *, dra_driver: bool) -> Barrier:
        """A taint would keep a new driver pod away too, so it is only for operands that are not NVIDIA's."""
        due = [key for key in pods.OPERANDS if dra_driver or key != pods.DRA_DRIVER]
        foreign = any(pods.deploy_label(pod) is None for pod in operands)
        return Barrier(
            {DRIVER_CHANGE.key: DRIVER_CHANGE} if foreign else {},
            {key: PAUSED for key in due if self.node.labels.get(key) == "true"},
        )

    def validation_refusal(self) -> str | None:
        driver = self.pod
        if driver is None or not driver.has("Ready"):
            return "the driver pod is not ready"
        validators = [
            pod
            for pod in self.snapshot.pods_on(self.node.name)
            if pods.deploy_label(pod) in pods.VALIDATORS and not pod.deleted_at
        ]
        # It checks only as it starts, so the readiness of an older one says nothing of this driver.
        for pod in validators:
            if pod.created_at and driver.created_at and pod.created_at < driver.created_at:
                return f"validator {pod.key} is older than the driver pod"
        if not validators and self.node.labels.get(pods.VALIDATORS[0]) == "true":
            return "NVIDIA's validator has no pod on the node"
        return None

    @property
    def _stranded(self) -> Objection | None:
        if self.owner or not (self.pod and pods.is_orphan(self.pod)):
            return None
        return Objection(
            "the driver pod is an orphan, and no NVIDIADriver selects the node to replace it",
            f"give the node the labels that one selects, such as {SLOT} with the slot that is in use",
        )

    @property
    def _operator_upgrades(self) -> bool:
        return self.node.annotations.get(_UPGRADES_ON) == "true"

    @property
    def _partner_has_nodes(self) -> bool:
        assert self.partner
        selector = self.partner.node_selector
        in_slot = self.snapshot.find(_IN_SLOT, selector[SLOT]).values()
        return any(selector.items() <= labels.items() for labels in in_slot)

    def _ownership_objections(self, owner: Owner) -> Iterator[Objection]:
        moves = list(pending_moves(self.snapshot)) if isinstance(owner, NvidiaDriver) else []
        yield from moves
        maker = pods.maker_of(self.snapshot, self.pod) if self.pod else None
        if maker and maker.uid != owner.uid and not (moves or is_being_changed(self.node)):
            yield Objection(
                f"the driver pod belongs to {maker.kind} {maker.name}, though {owner.title} selects the node",
                "check that the operator is running, and wait until it has handed the node over",
            )

    def _auto_upgrade(self, owner: Owner) -> Objection | None:
        # Before v26.7 an NVIDIADriver has no switch of its own, and the ClusterPolicy's governs.
        governing = owner if isinstance(owner, ClusterPolicy) or owner.is_default is not None else None
        governing = governing or cluster_policy_of(self.snapshot) or owner
        if not governing.auto_upgrade or (isinstance(governing, ClusterPolicy) and governing.sandboxed):
            return None
        omitted = " (omitted means on)" if isinstance(governing, NvidiaDriver) else ""
        return Objection(
            f"{governing.title} has autoUpgrade on{omitted}, so NVIDIA's controller would roll the nodes too",
            kubectl_set(governing, _beside_version(governing, "upgradePolicy.autoUpgrade"), False),
        )


def _manager_objections(owner: Owner) -> Iterator[Objection]:
    # The operator's own manifest turns one of the two off.
    if on := pods.switched_on({"ENABLE_AUTO_DRAIN": "false"} | pods.settings(owner.manager_env)):
        added = [{"name": name, "value": "false"} for name in on]
        yield Objection(
            f"under {owner.title}, driver-manager has {' and '.join(on)} on, and so lifts any cordon",
            kubectl_append(
                owner, _beside_version(owner, "manager.env"), added, exists=bool(owner.manager_env)
            ),
        )


def _beside_version(owner: Owner, path: str) -> str:
    return owner.version_path.removesuffix("version") + path
