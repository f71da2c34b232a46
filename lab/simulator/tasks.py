"""What a host does for each kind of task pod. The pod's command is read as text and never run."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from lab import names
from lab.api import Object
from lab.faults import Fault
from lab.objects import annotations, full_name, is_evictable, labels, operand, uses_gpus
from lab.simulator.benchmarks import output_of
from lab.simulator.detectors import reported_faults
from lab.simulator.host import Host, annotated_number
from lab.simulator.parcels import bug_report, packed, part_of

_TEST_CONFIG = "gpurefit/test-config"
_RUN = re.compile(r"install-[0-9a-f]+")
_NO_MIRROR = "E: Failed to fetch the packages: the mirror does not answer"


@dataclass(frozen=True)
class Exit:
    code: int
    message: str = ""
    reason: str | None = None


@dataclass(frozen=True)
class Task:
    host: Host
    pod: Object
    # The other pods whose containers run on the host as the task starts.
    neighbours: list[Object]
    start_reboot: Callable[[], None]

    @property
    def container(self) -> Object:
        container: Object = self.pod["spec"]["containers"][0]
        return container

    @property
    def environment(self) -> dict[str, str]:
        return {entry["name"]: entry.get("value", "") for entry in self.container.get("env", [])}

    @property
    def script(self) -> str:
        return "\n".join(self.container.get("command", []))

    def note(self, event: str, **details: object) -> None:
        marks = labels(self.pod)
        self.host.note(
            event,
            pod=self.pod["metadata"]["name"],
            podUid=self.pod["metadata"]["uid"],
            token=marks.get(names.TOKEN),
            attempt=marks.get(names.ATTEMPT),
            **details,
        )


async def perform(task: Task) -> Exit | None:
    """How the task's container exits, or None if the host goes down under it."""
    kind = labels(task.pod)[names.TASK]
    if refusal := _guard(task):
        task.note("refused", task=kind, reason=refusal.message)
        return refusal
    if kind not in HANDLERS:
        return Exit(127, f"the simulated host knows no task {kind!r}")
    if task.host.installing and "\nrefuse_under_an_installer\n" in task.script:
        task.note("refused", task=kind, reason="installer")
        return Exit(69, "an installer is still running on the host")
    return await HANDLERS[kind](task)


def _guard(task: Task) -> Exit | None:
    environment = task.environment
    if environment.get("GPUREFIT_BOOT_ID", task.host.boot_id) != task.host.boot_id:
        return Exit(75, "boot ID changed")
    try:
        expired = time.time() > float(environment.get("GPUREFIT_EXPIRES", "inf"))
    except ValueError:
        return Exit(2, "GPUREFIT_EXPIRES is not a number")
    return Exit(76, "expired") if expired else None


async def _prepare(task: Task) -> Exit:
    host, version = task.host, task.container.get("args", [None])[-1]
    if version and host.has(Fault.FULL_DISK):
        return Exit(1, "/usr/ has 12 MiB free")
    if "download" in task.container.get("command", []) and version not in host.downloaded:
        if host.has(Fault.DEAD_MIRROR):
            return Exit(1, _NO_MIRROR)
        await _take(lambda: annotated_number(host.node, "lab/download-seconds", 0))
        host.downloaded.add(version)
    return Exit(0)


async def _take(seconds: Callable[[], float]) -> None:
    """It asks again as it waits, so that a test can end a long task by changing the node's annotation."""
    began = time.monotonic()
    while (left := began + seconds() - time.monotonic()) > 0:  # noqa: ASYNC110
        await asyncio.sleep(min(left, 0.3))


async def _install(task: Task) -> Exit:
    """An installer that was handed to systemd outlives its pod. Any other dies with it."""
    run = next(filter(_RUN.fullmatch, task.container.get("command", [])), None)
    if run is None or "systemd-run" not in task.script:
        return await _run_installer(task)
    services = task.host.services
    while run not in services and task.host.installing:
        await asyncio.wait(services.values())
    if run not in services:
        services[run] = asyncio.create_task(_run_installer(task))
    outcome: Exit = await asyncio.shield(services[run])
    return outcome


async def _run_installer(task: Task) -> Exit:
    if not task.container.get("args"):
        return Exit(2, "no version among the arguments")
    host, version = task.host, task.container["args"][-1]
    workloads = [full_name(pod) for pod in task.neighbours if uses_gpus(pod)]
    operands = [full_name(pod) for pod in task.neighbours if operand(pod)]
    step = task.environment.get("GPUREFIT_STEP")
    task.note(
        "install", version=version, workloads=workloads, operands=operands, **({"step": step} if step else {})
    )
    if step:
        return await _run_step(task, step, version)
    if workloads or operands:
        failure = f"module nvidia is in use by {', '.join(workloads + operands)}"
    elif host.has(Fault.DEAD_MIRROR) and version not in {*host.downloaded, host.loaded}:
        failure = _NO_MIRROR
    else:
        try:
            await _take(lambda: host.seconds("install"))
        except asyncio.CancelledError:
            host.half_installed = True
            task.note("install-killed", version=version)
            raise
        if host.write_driver(version):
            task.note("installed", version=version)
            return Exit(0, f"installed {version}")
        failure = f"the kernel module of {version} failed to build"
    task.note("install-failed", version=version, reason=failure)
    return Exit(1, f"+ installing {version}\n{failure}")


async def _run_step(task: Task, step: str, version: str) -> Exit:
    """The faults strike only new firmware, so that the way back works."""
    host = task.host
    await _take(lambda: host.seconds("install"))
    forward = step == "firmware" and version != host.steps.version(step)
    if forward and host.suffers(Fault.FAILED_STEP):
        task.note("install-failed", step=step, version=version)
        return Exit(1, f"the device refused {step} {version}")
    if not (forward and host.suffers(Fault.INEFFECTIVE_STEP)):
        host.steps.write(step, version)
    task.note("installed", step=step, version=version)
    return Exit(0)


async def _read(task: Task) -> Exit:
    host = task.host
    if step := task.environment.get("GPUREFIT_STEP"):
        return Exit(0, f"{host.steps.version(step)}\n")
    before = annotated_number(host.node, "lab/uptime-seconds", 0) if host.first_boot else 0
    required = "yes" if annotations(host.node).get(names.REBOOT_REQUIRED) == "true" else "no"
    return Exit(0, f"uptime={time.time() - host.booted_at + before:.2f}\nrequired={required}\n")


async def _reboot(task: Task) -> None:
    synced = any(line.split()[:1] == ["sync"] for line in task.script.splitlines())
    if synced:
        task.host.sync()
    task.note(
        "reboot",
        synced=synced,
        evictable=[full_name(pod) for pod in task.neighbours if is_evictable(pod)],
        draDriver=any(operand(pod) == names.DRA_PLUGIN for pod in task.neighbours),
    )
    task.start_reboot()


async def _probe(task: Task) -> Exit:
    host = task.host
    healthy = host.loaded is not None and host.visible_gpus == host.fitted_gpus
    task.note("probe", version=host.loaded, gpus=host.visible_gpus, healthy=healthy)
    if host.loaded is None:
        return Exit(1, "no GPU driver is loaded")
    # The probe of release 0.1.0 does not ask for them.
    identities = host.identities if "nvidia_identities" in task.script else ""
    return Exit(0, f"version={host.reported_version}\ngpus={host.visible_gpus}\n{identities}")


async def _test(task: Task) -> Exit:
    failed = task.host.suffers(Fault.FAILING_TEST) or task.host.loaded is None
    skipped = task.host.suffers(Fault.SKIPPED_TEST)
    task.note("test", passed=not (failed or skipped))
    # As AMD's test runner, which exits 0 after a test that it skipped.
    if skipped or _TEST_CONFIG in annotations(task.pod):
        verdict = "TestSkipped" if skipped else "TestFailed" if failed else "TestPassed"
        await task.host.site.leave_event(task.pod, verdict)
    return Exit(1, "the GPU test failed") if failed else Exit(0)


async def _benchmark(task: Task) -> Exit:
    """No rank measures until all have started, and only the first prints the result."""
    host, environment, log = task.host, task.environment, full_name(task.pod)
    name = environment.get("GPUREFIT_BENCHMARK", "")
    nodes = environment.get("GPUREFIT_NODES", host.name).split(",")
    workloads = [full_name(pod) for pod in task.neighbours if uses_gpus(pod)]
    task.note("benchmark", name=name, nodes=nodes, driver=host.loaded, workloads=workloads)
    if host.loaded is None:
        host.site.logs.keep(log, b"no GPU driver is loaded\n")
        return Exit(1)
    host.site.logs.keep(log, b"")
    job = labels(task.pod).get("batch.kubernetes.io/controller-uid", log)
    team: list[Host] = await host.site.meetings.join(job, host, len(nodes))
    await _take(lambda: max(member.seconds("benchmark") for member in team))
    if annotations(task.pod).get("batch.kubernetes.io/job-completion-index", "0") == "0":
        host.site.logs.keep(log, output_of(name, host, team).encode())
    return Exit(0)


def _kernel_log(host: Host) -> str:
    said = (each.get("message", "") for each in reported_faults(host.node))
    lines = [
        line for text in said for line in re.findall(r"((?:NVRM|amdgpu): .*?)(?: Recommended|;|$)", text)
    ]
    return "".join(f"[{time.time() - host.booted_at:.6f}] {line}\n" for line in lines)


async def _evidence(task: Task) -> Exit:
    task.note("evidence")
    return Exit(0, _kernel_log(task.host) or "the kernel log has no line about GPUs\n")


async def _collect(task: Task) -> Exit:
    """A collector leaves a report of `lab/report-bytes`, and exits with `lab/collector-exit`."""
    host, words, status = task.host, task.container["command"], 0
    if "collect" in words:
        name, _, _, *collector = words[words.index("collect") + 1 :]
        files = {
            "kernel.log": f"[0.000000] Linux\n{_kernel_log(host)}".encode(),
            "gpus.txt": host.identities.encode(),
        }
        if collector:
            task.note("collector", command=collector)
            size = int(annotated_number(host.node, "lab/report-bytes", 100_000))
            files = {"bug-report.log.gz": bug_report(host.name, size), "console.txt": b"complete\n"}
            status = int(annotated_number(host.node, "lab/collector-exit", 0))
        host.parcels[name], number = packed(files), "0"
    else:
        name, number = words[-2:]
    if name not in host.parcels:
        return Exit(1, "the collection is no longer on the host")
    printed, report, last = part_of(host.parcels[name], int(number))
    host.site.logs.keep(full_name(task.pod), printed)
    if last:
        del host.parcels[name]
    return Exit(0, f"{report}status={status}\n")


async def _identify(task: Task) -> Exit:
    return Exit(0, task.host.identities)


async def _reset(task: Task) -> Exit:
    host = task.host
    workloads = [full_name(pod) for pod in task.neighbours if uses_gpus(pod)]
    task.note("reset", workloads=workloads)
    if holders := workloads + [full_name(pod) for pod in task.neighbours if operand(pod)]:
        return Exit(1, f"the GPUs are in use by {', '.join(holders)}")
    if host.suffers(Fault.RESET_CURES) and (cured := reported_faults(host.node)):
        await host.site.withdraw(host.node, cured)
    return Exit(0, "reset")


async def _ask_provider(task: Task) -> Exit:
    """A Job that runs on one machine and acts on another."""
    site, target = task.host.site, task.environment.get("GPUREFIT_NODE", "")
    act = site.replace if labels(task.pod)[names.TASK] == "replace" else site.power_cycle
    return Exit(0) if await act(target) else Exit(1, f"the provider has no machine {target!r}")


HANDLERS: dict[str, Callable[[Task], Awaitable[Exit | None]]] = {
    "prepare": _prepare,
    "install": _install,
    "reboot": _reboot,
    "probe": _probe,
    "read": _read,
    "test": _test,
    "benchmark": _benchmark,
    "evidence": _evidence,
    "identify": _identify,
    "collect": _collect,
    "reset": _reset,
    "power-cycle": _ask_provider,
    "replace": _ask_provider,
}
