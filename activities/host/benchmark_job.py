"""One run of a benchmark: an Indexed Job with a pod on each node of the team."""

from collections.abc import Sequence
from copy import deepcopy

from activities.claimed import ClaimedNode
from activities.host.job import NodeJob, job_manifest, on_nodes
from activities.host.output import keep_output
from activities.host.task import refuses_the_object, task_labels
from kube import paths
from kube.api import Json, KubeError
from models import keys
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.measurement import Run
from models.policy.benchmarks import Benchmark
from models.values import plain_line, roughly
from scheduler.benchmarks.readers import read_run
from scheduler.claims.task_pods import cause_of_failure, start_delay
from scheduler.fleet.topology import HOSTNAME

TASK = "benchmark"
MOST_BYTES = 2**20
_INDEX = "batch.kubernetes.io/job-completion-index"


class BenchmarkJob(NodeJob):
    def __init__(self, claimed: ClaimedNode, name: str, benchmark: Benchmark, run: str) -> None:
        super().__init__(claimed, TASK, f"{name}/{run}")
        self._name, self._benchmark = name, benchmark

    async def start(self, node: Node, team: Sequence[str]) -> Run | None:
        """Returns the run's result if the API server refuses the Job."""
        labels = task_labels(self._claimed, TASK)
        manifest = benchmark_manifest(self.name, labels, node, team, self._name, self._benchmark)
        self._claimed.check_may_write()
        try:
            await self._claimed.cluster.api.ensure(paths.OUR_JOBS, manifest)
        except KubeError as error:
            if not refuses_the_object(error):
                raise
            return _no_result(f"the API server refused its Job: {error}")
        return None

    @property
    def ended(self) -> bool:
        return bool(self.seen and (self.seen.has("Complete") or self.seen.has("Failed")))

    def delay(self, team: Sequence[str]) -> str:
        """Why a pod of it has not started, if one has not."""
        pods = (pod for name in ("", *team) for pod in self._claimed.cluster.snapshot.pods_on(name))
        causes = (_why_not_started(pod) for pod in pods if pod.labels.get("job-name") == self.name)
        return next((f"{self._name} has not started: {cause}" for cause in causes if cause), "")

    async def result(self) -> Run:
        """Of a Job that has ended, or whose time is up."""
        api, failed = self._claimed.cluster.api, bool(self.seen and self.seen.has("Failed"))
        listed = await api.get(paths.OUR_PODS, labelSelector=f"job-name={self.name}") or {}
        pods = [Pod.read(each) for each in listed.get("items") or ()]
        if not self.ended:
            cause = next(filter(None, map(_why_not_started, pods)), "" if pods else "its Job has no pod")
            late = f"it timed out after {roughly(self._benchmark.timeout)}"
            return _no_result(": ".join(filter(None, [late, cause])))
        broken = next((pod for pod in pods if pod.phase == "Failed"), None)
        first = next((pod for pod in pods if pod.annotations.get(_INDEX) == "0" and pod.finished), None)
        run = await self._read(first) if first else _no_result("its first pod is gone")
        # A diagnostic that finds a fault exits with an error, and its output says which.
        if failed and not run.failure:
            cause = cause_of_failure(broken) if broken else "a pod was deleted"
            run = _no_result("; ".join(filter(None, [f"its Job failed: {cause[:150]}", run.problem])))
        if run.figures is None and (telling := broken or first):
            await keep_output(self._claimed, TASK, telling)
        return run

    async def _read(self, pod: Pod) -> Run:
        path, container = f"{paths.pod(pod.namespace, pod.name)}/log", pod.containers[0].name
        try:
            printed = await self._claimed.cluster.api.text(
                path, container=container, limitBytes=str(MOST_BYTES)
            )
        except KubeError as error:
            return _no_result(f"its log could not be read: {error}")
        if len(printed.encode()) >= MOST_BYTES:
            return _no_result("it printed more than the 1 MiB that is read")
        return read_run(self._benchmark, printed)


def benchmark_manifest(
    job: str, labels: dict[str, str], node: Node, team: Sequence[str], name: str, benchmark: Benchmark
) -> Json:
    spec: Json = deepcopy(benchmark.job) | {
        "completionMode": "Indexed",
        "completions": len(team),
        "parallelism": len(team),
        "backoffLimit": 0,
        # The step keeps the time. This frees the GPUs if no worker is left to.
        "activeDeadlineSeconds": int(benchmark.timeout.total_seconds()) + 60,
    }
    apart = {"labelSelector": {"matchLabels": {"job-name": job}}, "topologyKey": HOSTNAME}
    pod = spec["template"]["spec"]
    pod |= {
        "affinity": on_nodes(team)
        | {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "Never",
        "subdomain": keys.BENCHMARK_SERVICE,
    }
    # A job that the test gives way to waits for these GPUs.
    pod.setdefault("terminationGracePeriodSeconds", 2)
    pod["containers"][0].setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    env = {
        "GPUREFIT_BENCHMARK": name,
        "GPUREFIT_NODES": ",".join(team),
        "GPUREFIT_NODE_COUNT": str(len(team)),
        "GPUREFIT_LEADER": f"{job}-0.{keys.BENCHMARK_SERVICE}",
    }
    return job_manifest(job, labels, node, spec, env)


def _why_not_started(pod: Pod) -> str | None:
    unplaced = None if pod.node_name else pod.condition("PodScheduled")
    return f"its pod has no node: {unplaced.message}" if unplaced else start_delay(pod)


def _no_result(reason: str) -> Run:
    return Run(problem=plain_line(reason)[:300])
