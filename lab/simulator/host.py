"""A machine's hardware and operating system: its disk, driver, GPUs, faults and journal."""

import asyncio
import json
import math
import random
import time
import uuid
from pathlib import Path
from typing import Any

from lab import names
from lab.api import Object
from lab.directory import Timings
from lab.faults import Fault, faults_on
from lab.objects import annotations, labels
from lab.simulator.parts import Part, fitted_parts, identity_lines
from lab.simulator.site import Site
from lab.simulator.steps import Steps


def annotated_number(item: Object, key: str, default: float) -> float:
    """A mistyped annotation counts as absent: it must not stop the whole fleet."""
    try:
        number = float(annotations(item)[key])
    except (KeyError, ValueError):
        return default
    return number if math.isfinite(number) and number >= 0 else default


class Host:
    def __init__(self, node: Object, journal: Path, timings: Timings, site: Site) -> None:
        self.site = site
        self.node = node
        self.name: str = node["metadata"]["name"]
        self.uid: str = node["metadata"]["uid"]
        self.operator = labels(node).get(names.OPERATOR)
        self.vendor = "amd" if self.operator == "amd" else "nvidia"
        self.synced_at = 0.0
        self.boot_id = str(uuid.uuid4())
        self.booted_at = time.time()
        self.down_since: float | None = None
        self.fitted_gpus = int(annotated_number(node, names.GPU_COUNT, names.GPUS_PER_NODE))
        self.visible_gpus = self.fitted_gpus
        self._parts = fitted_parts(node, self.fitted_gpus)
        self.exporter_crashes = False
        self.gpu_fell_off = False
        self._on_disk = annotations(node).get(names.LOADED_VERSION) or names.INITIAL_DRIVER
        self.loaded: str | None = self._on_disk
        # Faults that a reboot has cleared, but whose annotations are still on the node.
        self.cleared: set[Fault] = set()
        # What `node evidence` has gathered and not yet fetched, by the name of the collection.
        self.parcels: dict[str, bytes] = {}
        self.downloaded: set[str] = set()
        # The installers that systemd has run in this boot, by the names of their runs.
        self.services: dict[str, asyncio.Task[Any]] = {}
        # An installer was killed, and no module is on the disk until another succeeds.
        self.half_installed = False
        self.shutting_down = False
        self._unsynced: str | None = None
        self._had_effect: set[Fault] = set()
        self.first_driver = self._sound_driver = self._on_disk
        # It is seeded, so that a test which fails on a benchmark's noise fails again.
        self.chance = random.Random(self.name)
        self.steps = Steps(node)
        self.first_boot = True
        self._journal = journal
        self._timings = timings

    def seconds(self, timing: str) -> float:
        key = f"lab/{timing.replace('_', '-')}-seconds"
        return annotated_number(self.node, key, getattr(self._timings, timing))

    def note(self, event: str, **details: object) -> None:
        entry = {
            "at": time.time(),
            "event": event,
            "node": self.name,
            "uid": self.uid,
            "bootId": self.boot_id,
        }
        with self._journal.open("a") as journal:
            journal.write(json.dumps(entry | details) + "\n")

    def has(self, fault: Fault) -> bool:
        return fault in faults_on(self.node) and fault not in self.cleared

    def suffers(self, fault: Fault) -> bool:
        """Whether the fault strikes now. One that has struck is cleared by the next boot."""
        if self.has(fault):
            self._had_effect.add(fault)
        return self.has(fault)

    def write_driver(self, version: str) -> bool:
        """Returns whether the installer succeeded."""
        # Unless the fault is persistent, only a new version fails: the old one can be put back.
        affected = version != self.loaded or faults_on(self.node).get(Fault.FAILED_INSTALL)
        if affected and self.suffers(Fault.FAILED_INSTALL):
            return False
        self._unsynced = names.STRAY_VERSION if self.suffers(Fault.WRONG_VERSION) else version
        self.half_installed = False
        return True

    def sync(self) -> None:
        self._on_disk, self._unsynced = self._unsynced or self._on_disk, None
        self.steps.sync()
        self.synced_at = time.time()
        self.note("sync")

    def go_down(self) -> None:
        if self._unsynced:
            self.note("lost-write", version=self._unsynced)
        self._unsynced = None
        self.down_since, self.shutting_down = time.time(), False

    def stop_services(self) -> None:
        while self.services:
            self.services.popitem()[1].cancel()

    @property
    def visible_parts(self) -> list[Part]:
        """The GPU that a machine loses is its first."""
        return self._parts[self.fitted_gpus - self.visible_gpus :]

    @property
    def identities(self) -> str:
        return identity_lines(self.node, self.vendor, self.visible_parts)

    @property
    def installing(self) -> bool:
        return not all(service.done() for service in self.services.values())

    def clear_spent_faults(self) -> None:
        injected = faults_on(self.node)
        self.cleared |= {fault for fault in self._had_effect if injected.get(fault) is False}
        self._had_effect.clear()

    def boot(self) -> None:
        self.clear_spent_faults()
        self.steps.boot()
        self.gpu_fell_off = self.first_boot = False
        self._parts = fitted_parts(self.node, self.fitted_gpus)
        self.boot_id, self.booted_at, self.down_since = str(uuid.uuid4()), time.time(), None
        if self.operator:
            self.unload_driver()
        else:
            self.load_driver(self._on_disk)
        self.note("boot", version=self.loaded, gpus=self.visible_gpus)

    def load_driver(self, version: str, stray: str | None = None) -> None:
        """The first load of a boot. `stray` is what an operator's load gives under `wrong-version`."""
        self._on_disk = stray if stray and self.suffers(Fault.WRONG_VERSION) else version
        self.loaded = None if self.suffers(Fault.NO_DRIVER) or self.half_installed else self._on_disk
        if not self.has(Fault.MISSING_GPU_WITH_NEW_DRIVER):
            self._sound_driver = self._on_disk
        bad_driver = self._on_disk != self._sound_driver and self.suffers(Fault.MISSING_GPU_WITH_NEW_DRIVER)
        missing = self.suffers(Fault.MISSING_GPU) or bad_driver
        self.visible_gpus = max(0, self.fitted_gpus - missing) if self.loaded else 0
        self.exporter_crashes = self.suffers(Fault.OPERAND_CRASH)

    def unload_driver(self) -> None:
        self.loaded, self.visible_gpus = None, 0

    def swap_driver(self, version: str) -> None:
        """As an operator does, without a reboot."""
        self.loaded, self.visible_gpus = version, self.fitted_gpus

    @property
    def reported_version(self) -> str:
        """What the module says of itself. amdgpu names its release only from 31.40 on."""
        release = (self.loaded or "").split(".")
        if self.vendor != "amd" or not all(part.isdecimal() for part in release):
            return self.loaded or ""
        code = "".join(part.zfill(2) for part in release).ljust(8, "0")
        return f"6.19.14.{code}" if len(code) == 8 and code >= "3140" else "6.16.6"
