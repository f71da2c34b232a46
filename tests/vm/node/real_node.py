"""What a test can do with the real node."""

import contextlib
import itertools
from collections.abc import Iterator

from lab import names
from lab.api import Object
from lab.directory import read_json_lines
from lab.errors import LabError
from lab.objects import condition, is_ready, is_terminating
from tests.harness.fixture import LabFixture
from tests.harness.sre import Sre
from tests.vm.node.machine import Machine
from tests.vm.node.mirror import Mirror
from tests.vm.node.repositories import GATE

NAME = "real-0"
MODULES = {"nvidia": "nvidia", "amd": "amdgpu"}
# Emulation makes everything about twenty times slower than the lab's timers expect.
POLICY = {
    "budget": {"maxUnavailable": 1},
    "host": {"image": "lab.invalid/busybox:1", "startTimeout": "6m"},
    "drain": {"timeout": "6m"},
    "driver": {"installTimeout": "15m"},
    "reboot": {"timeout": "8m"},
    "validation": {"timeout": "6m"},
    "remediation": {"mode": "observe", "resetTimeout": "4m", "evidenceTimeout": "3m"},
    "podInit": {"mode": "observe"},
}


class RealNode:
    name = NAME

    def __init__(self, lab: LabFixture, machine: Machine, mirror: Mirror, vendor: str) -> None:
        self.lab, self.machine, self.mirror, self.vendor = lab, machine, mirror, vendor
        self.sre = Sre(lab)
        self.sh = machine.sh
        self._numbers = itertools.count(1)
        self._journal_start = 0

    def begin_test(self) -> None:
        self.set_policy()
        self.until_in_service()
        self._journal_start = len(self.lab.journal(NAME))

    def end_test(self) -> None:
        self.mirror.is_down = False
        for name, upgrade in self.lab.ledger()["upgrades"].items():
            if not upgrade.get("result"):
                self.sre("upgrade", "abort", name)
                self.sre.result(name)
        self.lab.finish()

    def is_sound(self) -> bool:
        """Whether the last test has left it fit for another."""
        taken = self.lab.ledger()["claims"] or self.sre.cordoned()
        as_started = self.machine.is_on and self.lab.workers() == ["worker"] and not taken
        # The referee judges the lab's whole past, so it would blame the next test too.
        return as_started and not self.lab.violations()

    def set_policy(self, **sections: Object) -> None:
        self.lab.set_policy(**{key: POLICY.get(key, {}) | sections.get(key, {}) for key in POLICY | sections})

    def save_logs(self) -> None:
        with contextlib.suppress(LabError):
            self.lab.directory.log("guest").write_text(self.sh("journalctl -o short-iso", timeout=20))
        self.lab.directory.log("events").write_text(self.lab.kubectl("events", "-A", "-o", "yaml").stdout)

    # Reading

    def get(self) -> Object:
        return self.lab.node(NAME)

    def is_in_service(self) -> bool:
        node = self.get()
        offered = node["status"].get("allocatable", {}).get(self.lab.gpu_resource)
        barred = any(taint["effect"] != "PreferNoSchedule" for taint in node["spec"].get("taints", []))
        return is_ready(node) and offered == "8" and not barred

    def has(self, kind: str) -> bool:
        return condition(self.get(), kind).get("status") == "True"

    def loaded(self) -> str:
        return self.sh(f"cat /sys/module/{MODULES[self.vendor]}/version")

    def packages(self) -> dict[str, str]:
        """The version of each of the vendor's packages. Each must be whole, and held."""
        pattern = "'amdgpu*'" if self.vendor == "amd" else "'nvidia*' 'libnv*'"
        listed = self.sh(f"dpkg-query -W -f '${{Package}} ${{db:Status-Abbrev}} ${{Version}}\\n' {pattern}")
        rows = [line.split() for line in listed.splitlines()]
        present = [row for row in rows if row[1][1] not in "nc"]
        assert {state for _, state, _ in present} == {"hi"}, listed
        return {name: version for name, _, version in present}

    def bare_versions(self) -> dict[str, str]:
        return {name: version.partition("-")[0] for name, version in self.packages().items()}

    def fabric_services(self) -> list[str]:
        return self.sh("systemctl is-active nvidia-fabricmanager nvidia-imex || true").split()

    def cordons(self) -> int:
        self.lab.simulator.catch_up()
        record = read_json_lines(self.lab.directory.record)
        seen = (each["facts"]["cordoned"] for each in record if each["kind"] == "node")
        return sum(cordoned for cordoned, _ in itertools.groupby(seen))

    def events(self, *kinds: str) -> list[str]:
        """What the guest has done since the test began."""
        return [event for event in self.lab.journal_events(NAME)[self._journal_start :] if event in kinds]

    def task_pods(self, task: str) -> list[Object]:
        return self.lab.pods(names.ENGINE_NAMESPACE, selector=f"{names.TASK}={task}")

    def visits(self) -> list[Object]:
        return self.sre.json("node", "history", NAME)["history"]

    # Waiting

    def wait_for(self, predicate, what: str, timeout: float = 420):
        __tracebackhide__ = True
        return self.lab.wait_for(predicate, what, timeout)

    def until_in_service(self) -> None:
        self.wait_for(self.is_in_service, "the node to offer its GPUs")

    def until_warned(self, text: str) -> None:
        def warnings() -> list[str]:
            return [event["message"] for event in self.lab.events(NAME) if event["reason"] == "TaskDelayed"]

        self.wait_for(lambda: any(text in message for message in warnings()), f"a warning of {text!r}")

    def running_task(self, task: str, other_than: Object | None = None) -> Object:
        def running() -> list[Object]:
            known = other_than and other_than["metadata"]["uid"]
            return [pod for pod in self.task_pods(task) if is_ready(pod) and pod["metadata"]["uid"] != known]

        return self.wait_for(running, f"a pod to run the {task}")[0]

    @contextlib.contextmanager
    def visit(self, timeout: float = 1500) -> Iterator[Object]:
        """Waits, on leaving, for the next entry of the node's history, and fills the yielded one with it."""
        earlier, entry = self.sre.note(NAME, "history"), {}
        yield entry
        self.wait_for(
            lambda: self.sre.note(NAME, "history") != earlier, "the node's history to grow", timeout
        )
        self.sre.until_unclaimed()
        entry.update(self.visits()[-1])

    # Changing

    def start_workload(self) -> str:
        """Has a Deployment hold GPUs, unless one does already, and returns its pod's UID."""
        if not self.lab.pods(selector="app=train"):
            self.lab.deployment("train", gpus=2, wait=False)
        return self.running_pod()

    def running_pod(self, app: str = "train") -> str:
        def running() -> list[Object]:
            pods = self.lab.pods(selector=f"app={app}")
            return [pod for pod in pods if is_ready(pod) and not is_terminating(pod)]

        return self.wait_for(running, f"a pod of {app} to run")[0]["metadata"]["uid"]

    def refresh_initramfs(self, enabled: bool) -> None:
        """Only GRUB loads one, and making it takes long, so most tests go without."""
        setting = f"update_initramfs={'yes' if enabled else 'no'}"
        self.sh(f"echo {setting} >/etc/initramfs-tools/update-initramfs.conf")

    def start_upgrade(self, version: str) -> str:
        name = f"q{next(self._numbers)}"
        self.sre.start_on(NAME, name=name, version=version)
        return name

    def upgrade(self, version: str) -> Object:
        with self.visit() as visit:
            self.start_upgrade(version)
        return visit

    def power_on(self) -> None:
        """Returns once the kubelet has reported the new boot."""
        boot_id = lambda: self.get()["status"]["nodeInfo"]["bootID"]  # noqa: E731
        earlier = boot_id()
        self.machine.cut_power()
        self.machine.power_on()
        self.wait_for(lambda: boot_id() != earlier and is_ready(self.get()), "the node to come back")

    def close_gate(self) -> None:
        self.sh(f"mkfifo {GATE}")

    def until_at_gate(self) -> None:
        self.sh(f"until [ -e {GATE}.reached ]; do sleep 2; done", timeout=900)

    def open_gate(self) -> None:
        """Fails unless the same postinst still waits there."""
        self.sh(f"mv {GATE} {GATE}.open && timeout 5 sh -c 'echo >{GATE}.open'")

    @contextlib.contextmanager
    def filled(self, folder: str, leave_bytes: int) -> Iterator[None]:
        free = f"$(df -B1 --output=avail {folder} | tail -n 1)"
        self.sh(f"fallocate -l $(({free} - {leave_bytes})) {folder}/filler")
        try:
            yield
        finally:
            self.sh(f"rm {folder}/filler")

    @contextlib.contextmanager
    def disk_pressure(self) -> Iterator[None]:
        """Leaves 8% of the disk free. The kubelet evicts pods below 10%."""
        with self.filled("/", 1_000_000_000):
            self.wait_for(lambda: self.has("DiskPressure"), "the kubelet to notice the full disk")
            yield
