"""What a test can do with its lab, beyond what any `Lab` offers."""

import itertools
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import pytest
import yaml
from temporalio.client import Client

from lab import cluster, names
from lab.api import ENGINE_CONFIG_MAPS, NODES, PODS, Api, Object, collection_of, path_of, pod_path
from lab.directory import log_tail, read_json_lines
from lab.instance import Lab
from lab.objects import is_finished, is_ready, is_terminating, operand
from lab.processes import python_module
from lab.referee.timeline import ledger_content
from lab.referee.verdict import Violation, judge
from tests.harness import admission, workloads
from tests.harness.forks import fork_gpurefit
from tests.harness.reset import NAMESPACE

T = TypeVar("T")
Completed = subprocess.CompletedProcess[str]


class LabFixture(Lab):
    namespace = NAMESPACE

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.backend = "host"
        self.expected_violations: set[int] = set()
        self._background: list[subprocess.Popen[str]] = []

    @property
    def old(self) -> str:
        return names.INITIAL_AMD_DRIVER if self.backend == "amd" else names.INITIAL_DRIVER

    @property
    def new(self) -> str:
        return "30.20.1" if self.backend == "amd" else "580.65.06"

    @property
    def gpu_resource(self) -> str:
        return names.RESOURCES.get(self.backend, names.GPU)

    # Commands

    def gpurefit(self, *arguments: object, check: bool = True, **options) -> Completed:
        """Options: `input`, `env` (added to the lab's), `timeout`, `cwd`."""
        return self._run(python_module("cli", *map(str, arguments)), check, **options)

    def gpurefit_in_background(self, *arguments: object) -> subprocess.Popen[str]:
        """Its output and errors share one pipe. It is killed when the test ends."""
        command = python_module("cli", *map(str, arguments))
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._background.append(subprocess.Popen(command, env=self.environment(), text=True, **pipes))
        return self._background[-1]

    def kubectl(self, *arguments: object, check: bool = True, **options) -> Completed:
        return self._run([str(self.directory.bin / "kubectl"), *map(str, arguments)], check, **options)

    def helm(self, *arguments: object, check: bool = True, **options) -> Completed:
        return self._run([str(self.directory.bin / "helm"), *map(str, arguments)], check, **options)

    def temporal(self, *arguments: object, check: bool = True, **options) -> Completed:
        return self._run([str(self.directory.bin / "temporal"), *map(str, arguments)], check, **options)

    async def temporal_client(self) -> Client:
        return await Client.connect(self.temporal_address, namespace=self.temporal_namespace)

    def api_as_engine(self, command: str = "worker") -> Api:
        """An administrator whose requests the referee takes for the engine's."""
        return Api(self.directory, self.description.admin_token, f"gpurefit/0.0.0 ({command})")

    # Reading

    def node(self, name: str) -> Object:
        return self.api.get(f"{NODES}/{name}")

    def nodes(self) -> list[Object]:
        return self.api.items(NODES)

    def pods(self, namespace: str | None = NAMESPACE, *, node: str = "", selector: str = "") -> list[Object]:
        """`namespace=None` means all."""
        path = f"/api/v1/namespaces/{namespace}/pods" if namespace else PODS
        return self.api.items(path, labelSelector=selector, fieldSelector=node and f"spec.nodeName={node}")

    def events(self, node: str) -> list[Object]:
        """The node's Events, oldest first."""
        found = self.api.items("/api/v1/events", fieldSelector=f"involvedObject.name={node}")
        return sorted(found, key=lambda event: int(event["metadata"]["resourceVersion"]))

    def ledger(self) -> Object:
        """The ledger, with `stop` added; empty of claims and upgrades if there is no ledger yet."""
        data = (self.api.find(f"{ENGINE_CONFIG_MAPS}/{names.LEDGER}") or {}).get("data", {})
        ledger = ledger_content(data)
        return {"claims": {}, "upgrades": {}, **ledger, "stop": data.get("stop", "")}

    def journal_events(self, node: str) -> list[str]:
        return [entry["event"] for entry in self.journal(node)]

    def benchmark_runs(self, node: str) -> int:
        return self.journal_events(node).count("benchmark")

    def states(self, node: str) -> list[str | None]:
        """Each value that the node's `gpurefit/state` has had, in order, beginning with None."""
        self.simulator.catch_up()
        changes = [each["facts"] for each in read_json_lines(self.directory.record) if each["kind"] == "node"]
        return [state for state, _ in itertools.groupby(c["state"] for c in changes if c["name"] == node)]

    def engine_requests(self) -> list[Object]:
        """The engine's entries in the audit log."""
        entries = read_json_lines(self.directory.audit_log)
        return [entry for entry in entries if entry.get("userAgent", "").startswith("gpurefit/")]

    def worker_log(self, name: str = "worker") -> str:
        return self.directory.log(name).read_text()

    # Changing

    def create(self, manifest: Object) -> Object:
        return self.api.create(collection_of(manifest), manifest)

    def create_namespace(self, name: str) -> None:
        """Namespaces outlive a test, emptied, so this accepts one that exists."""
        cluster.create_namespace(self.api, name)

    def set_policy(self, **overrides: object) -> None:
        """The lab's policy with `overrides` merged in, at any depth. None removes a key."""
        cluster.write_policy(
            self.api, yaml.safe_dump(_merged(yaml.safe_load(cluster.lab_policy(self.backend)), overrides))
        )
        self.simulator.catch_up()

    def add_node(self, name: str | None = None, **options) -> Object:
        """Options: `labels`, `driver`, `backend`, `gpus`. Returns once it is Ready and its operands run."""
        options.setdefault("backend", self.backend)
        taken = {node["metadata"]["name"] for node in self.nodes()}
        index = next(n for n in itertools.count() if f"gpu-{n:04d}" not in taken)
        name = self.create(cluster.node_manifest(index, name=name, **options))["metadata"]["name"]
        self.wait_for(lambda: is_ready(self.node(name)), f"{name} to be Ready")
        if options.get("gpus") != 0:
            wanted = {"host": 2, "nvidia": 4, "amd": 5}[options["backend"]]
            operands = lambda: filter(operand, self.pods(None, node=name))  # noqa: E731
            self.wait_for(lambda: sum(map(is_ready, operands())) >= wanted, f"the operands of {name}")
        return self.node(name)

    def delete_node(self, name: str) -> None:
        """With its pods, which the pod garbage collector would remove only after a minute."""
        self.api.delete(f"{NODES}/{name}")
        for pod in self.pods(None, node=name):
            self.api.delete(pod_path(pod), gracePeriodSeconds="0")

    def annotate(self, node: str, annotations: dict[str, str | None]) -> None:
        self.api.patch(f"{NODES}/{node}", {"metadata": {"annotations": annotations}})
        self.simulator.catch_up()

    def cordon(self, node: str, cordoned: bool = True) -> None:
        """As a person would."""
        self.api.patch(f"{NODES}/{node}", {"spec": {"unschedulable": cordoned}})

    def refuse(self, resource: str, *operations: str, when: str = "true") -> Callable[[], None]:
        """Has admission refuse the worker's requests for which the CEL expression `when` is true.

        Returns once that is in force, with a function that lifts it again.
        """
        by_worker = f"request.userInfo.username == 'system:serviceaccount:{names.ENGINE_NAMESPACE}:gpurefit'"
        name = f"rule-{uuid4().hex[:6]}"
        manifests = admission.policy(name, [resource], operations, f"{by_worker} && ({when})")
        paths = [path_of(self.create(manifest)) for manifest in manifests]
        admission.catch_up(self.api)

        def lift() -> None:
            for path in paths:
                self.api.delete(path)
            admission.catch_up(self.api)

        return lift

    def quota(self, hard: dict[str, str], namespace: str = names.ENGINE_NAMESPACE) -> None:
        """Returns once it is in force."""
        quotas = f"/api/v1/namespaces/{namespace}/resourcequotas"
        self.api.create(quotas, {"metadata": {"name": "quota"}, "spec": {"hard": hard}})
        self.wait_for(
            lambda: self.api.get(f"{quotas}/quota")["status"].get("used"), "the quota to be counted"
        )

    def label_namespace(self, namespace: str, labels: dict[str, str | None]) -> None:
        self.api.patch(f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": labels}})

    # Workloads: each returns once its pods have started, unless `wait=False`. See `workloads` for options.

    def pod(self, name: str, *, wait: bool = True, **options) -> Object:
        return self._start(workloads.pod(name, **options), 1 if wait else 0)

    def deployment(self, name: str, replicas: int = 1, *, wait: bool = True, **options) -> Object:
        return self._start(workloads.deployment(name, replicas, **options), replicas if wait else 0)

    def job(self, name: str, parallelism: int = 1, *, wait: bool = True, **options) -> Object:
        return self._start(workloads.job(name, parallelism, **options), parallelism if wait else 0)

    def pdb(self, name: str, **options) -> Object:
        """Returns once its controller has counted its pods."""
        path = path_of(self.create(workloads.pdb(name, **options)))
        self.wait_for(lambda: self.api.get(path)["status"].get("observedGeneration"), f"PDB {name}")
        return self.api.get(path)

    # Waiting and judging

    def wait_for(self, predicate: Callable[[], T], what: str, timeout: float = 60) -> T:
        """Returns the predicate's first true value."""
        __tracebackhide__ = True
        started = time.monotonic()
        while not (value := predicate()):
            waited = time.monotonic() - started
            if waited > timeout:
                pytest.fail(f"waited {timeout:g}s in vain for {what}{self._log_tails()}")
            time.sleep(min(0.02 + waited / 20, 0.25))
        return value

    def violations(self, **options) -> list[Violation]:
        return judge(self, **options).violations

    def expect_violation(self, *promises: int) -> None:
        """Keeps the referee from failing this test over these promises."""
        self.expected_violations.update(promises)

    def finish(self) -> None:
        while self._background:
            with self._background.pop() as process:
                process.kill()
        if not self.processes.pid("kube-apiserver"):
            self.start_api_server()
        if not self.processes.pid("temporal"):
            self.start_temporal()
        if found := [v for v in self.violations() if v.promise not in self.expected_violations]:
            listed = "\n".join(f"  {violation}" for violation in found)
            pytest.fail(f"the referee objects:\n{listed}{self._log_tails()}", pytrace=False)

    def _launch_worker(self, name: str, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        # A fork has today's code, whatever its PYTHONPATH says.
        if environment.get("PYTHONPATH") != self.environment().get("PYTHONPATH"):
            super()._launch_worker(name, arguments, environment)
        else:
            assert not self.processes.pid(name), f"{name} is already running"
            self.directory.log(name).touch()
            self.processes.adopt(name, fork_gpurefit(arguments, environment, self.directory.log(name)))

    def _start(self, manifest: Object, pods: int) -> Object:
        for container in manifest["spec"].get("template", manifest)["spec"]["containers"]:
            if names.GPU in (limits := container.get("resources", {}).get("limits", {})):
                limits[self.gpu_resource] = limits.pop(names.GPU)
        path = path_of(self.create(manifest))
        name, namespace = manifest["metadata"]["name"], manifest["metadata"]["namespace"]
        app = manifest["spec"].get("template", manifest)["metadata"]["labels"]["app"]

        def started() -> bool:
            found = [pod for pod in self.pods(namespace, selector=f"app={app}") if not is_terminating(pod)]
            mine = [pod for pod in found if pod["metadata"]["name"].startswith(name)]
            return sum(is_ready(pod) or is_finished(pod) for pod in mine) >= pods

        self.wait_for(started, f"the pods of {name} to start")
        return self.api.get(path)

    def _run(self, command: list[str], check: bool, env=None, timeout: float = 150, **options) -> Completed:
        __tracebackhide__ = True
        options.setdefault("input", "")
        environment = self.environment() | (env or {})
        try:
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=timeout, **options
            )
        except subprocess.TimeoutExpired as error:
            pytest.fail(f"{error}\n{(error.stdout or b'').decode()}{self._log_tails()}")
        if check and done.returncode:
            pytest.fail(f"{command} exited {done.returncode}\n{done.stdout}{done.stderr}{self._log_tails()}")
        return done

    def _log_tails(self) -> str:
        logs = [*sorted(self.directory.logs.glob("worker*.log")), self.directory.log("simulator")]
        return "".join(f"\n--- {log}\n{tail}" for log in logs if (tail := log_tail(log, 40)))


def _merged(base: Object, overrides: Object) -> Object:
    merged = dict(base)
    for key, value in overrides.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merged(base[key], value)
        else:
            merged[key] = value
    return merged
