"""One machine under AMD's operator: KMM's unloading and loading, and the operands' image pulls."""

import time

from lab.api import Object, path_of
from lab.objects import is_ready, is_terminating, labels, operand
from lab.operators import amd
from lab.operators.agent import Admission, Agent, Surroundings
from lab.operators.manifests import NODE_MODULES, manifest, owned_by
from lab.simulator.host import annotated_number

_WORKER = "kmm.node.kubernetes.io/worker-action"
_OF_A_NODE_THAT_IS_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class AmdAgent(Agent):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self._adopted = self._has_settled = False
        # What the NodeModulesConfig says, which a reboot does not change: version and boot ID.
        self._status: tuple[str, str] | None = None
        self._shown: object = None
        self._changes = 0
        self._changing = False
        self._boot_id = self.host.boot_id
        self._unloaded_in_boot: str | None = None
        self._unpacked_at: dict[str, float] = {}
        self._pulling: dict[str, str] = {}
        self._truncated: set[str] = set()

    async def step(self) -> None:
        self._notice_reboot()
        present = labels(self.host.node)
        modules = self.around.objects["Module"].values()
        module = next((each for each in modules if each["spec"]["selector"].items() <= present.items()), None)
        if module is None:
            return
        version, label = module["spec"]["moduleLoader"]["container"]["version"], amd.version_label(module)
        if label not in present:
            if self.has_real_operator:
                return
            await self.set_labels({label: version})
        if not self._adopted:
            self.adopt(version)
            self._adopted, self._status = True, (version, self.host.boot_id)
        wanted = labels(self.host.node)[label] if self._tolerates(module) else None
        failing = None
        if self._status and self._status[0] != wanted and not self._unload(wanted):
            failing = "Unload"
        elif wanted == version and self._status != (version, self.host.boot_id) and not self._load(version):
            failing = "Load"
        await self._report(module, failing)

    def admit(self, pod: Object) -> Admission:
        if _WORKER in labels(pod):
            return Admission("crash", 6)
        if not operand(pod):
            return Admission()
        uid, image = pod["metadata"]["uid"], pod["spec"]["containers"][0]["image"]
        if image in self._truncated:
            return Admission("crash", 3, "exec format error")
        if image not in self._unpacked_at:
            self._pulling[uid] = image
            if not self.has_taken(uid, annotated_number(self.host.node, "lab/pull-seconds", 0)):
                return Admission("wait")
            # The images that a machine starts with are long on its disk.
            self._unpacked_at[image] = time.time() if self.is_settled() else 0
        self._pulling.pop(uid, None)
        return Admission("start" if self.host.loaded else "wait")

    def publishes_devices(self) -> bool:
        """Before v1.0.1, which here includes `latest`, it cannot publish a module version of four parts."""
        images = [pod["spec"]["containers"][0]["image"] for pod in self.around.running()]
        old = any(image.endswith(("dra-driver:v1.0.0", "dra-driver:latest")) for image in images)
        return not (old and self.host.reported_version.count(".") == 3)

    def is_settled(self) -> bool:
        ready = {operand(pod) for pod in self.around.pods.values() if is_ready(pod)}
        self._has_settled |= len(ready - {None}) >= 5
        return self._has_settled

    def _notice_reboot(self) -> None:
        """An image that was being unpacked, or not yet synced, is left with truncated files, and reused."""
        pods = self.around.pods
        if self._boot_id != self.host.boot_id:
            self._boot_id = self.host.boot_id
            self._truncated |= {image for image, at in self._unpacked_at.items() if at > self.host.synced_at}
            self._truncated |= set(self._pulling.values())
        self._pulling = {
            uid: image
            for uid, image in self._pulling.items()
            if uid in pods and not is_terminating(pods[uid])
        }

    def _tolerates(self, module: Object) -> bool:
        tolerated = {*_OF_A_NODE_THAT_IS_DOWN, *(each.get("key") for each in module["spec"]["tolerations"])}
        taints = self.host.node["spec"].get("taints") or []
        return all(taint["key"] in tolerated for taint in taints if taint["effect"] != "PreferNoSchedule")

    def _unload(self, wanted: str | None) -> bool:
        if not self._changing:
            self._changing, self._changes = True, self._changes + 1
            self.note_change(wanted)
        if self.host.loaded:
            if self.driver_is_held():
                return False
            self._unloaded_in_boot = self.host.boot_id
        self.host.unload_driver()
        self._status, self._changing = None, False
        return True

    def _load(self, version: str) -> bool:
        """Returns whether all is well so far."""
        host = self.host
        after_boot = self._unloaded_in_boot != host.boot_id
        if not self.has_loaded((self._changes, host.boot_id), after_boot=after_boot):
            return True
        if after_boot:
            host.load_driver(version, stray="in-tree")
        elif self.builds(version):
            host.swap_driver(version)
            host.note("installed", version=version)
        if host.loaded:
            self._status = version, host.boot_id
        return host.loaded is not None

    async def _report(self, module: Object, failing: str | None) -> None:
        if self._shown == (self._status, failing):
            return
        api, identity = self.around.api, {key: module["metadata"][key] for key in ("name", "namespace")}
        record = manifest(NODE_MODULES, self.host.name, {})
        entries = []
        if self._status:
            version, boot_id = self._status
            config = {
                "containerImage": f"lab.invalid/amdgpu:ubuntu-24.04-{amd.KERNEL}-{version}",
                "kernelVersion": amd.KERNEL,
                "insecurePull": False,
                "modprobe": amd.MODPROBE,
            }
            entries = [identity | {"serviceAccountName": "default", "bootId": boot_id, "config": config}]
        if self._shown is None:
            await api.apply(record)
        stored = await api.merge(f"{path_of(record)}/status", {"status": {"modules": entries}})
        await self.set_labels({amd.ready_label(module): "" if self._status else None})
        await self._show_worker(stored, identity, failing)
        self._shown = self._status, failing

    async def _show_worker(self, record: Object, module: Object, failing: str | None) -> None:
        """Only a worker that fails lasts long enough to be worth a pod."""
        metadata = {"name": f"kmm-worker-{self.host.name}-{module['name']}", "namespace": module["namespace"]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
        if not failing:
            if any(_WORKER in labels(each) for each in self.around.pods.values()):
                await self.around.api.delete(path_of(pod), {"gracePeriodSeconds": 0})
            return
        spec = {
            "nodeName": self.host.name,
            "restartPolicy": "OnFailure",
            "automountServiceAccountToken": False,
            "volumes": [{"name": "tmp", "emptyDir": {}}],
            "containers": [{"name": "worker", "image": "lab.invalid/kmm-worker"}],
        }
        marks = {"labels": {_WORKER: failing}, "ownerReferences": owned_by(record)}
        await self.around.api.apply(pod | {"metadata": metadata | marks, "spec": spec})
