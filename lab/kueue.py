"""A stand-in for Kueue's admission of Jobs, pods and pod groups: first come, first served, by GPUs.

python -m lab.kueue LAB_DIR --gpus 8

It has no webhook, so a Job must be created suspended, and a pod with the admission gate.
"""

import argparse
import contextlib
import threading
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from lab import crds, names
from lab.api import PODS, Api, ApiError, Object, pod_path
from lab.errors import LabError
from lab.instance import Lab
from lab.objects import annotations, condition, is_finished, is_terminating, labels

QUEUE = "kueue.x-k8s.io/queue-name"
GATE = {"name": "kueue.x-k8s.io/admission"}
GROUP = "kueue.x-k8s.io/pod-group-name"
GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
JOB_UID = "kueue.x-k8s.io/job-uid"
_JOBS = "/apis/batch/v1/jobs"
_SECONDS_BETWEEN_ROUNDS = 0.25


class Kueue:
    """As a context manager, it installs the Workload kind and admits in a thread."""

    def __init__(self, api: Api, gpus: int, version: str = "v1beta2") -> None:
        self.quota: defaultdict[str, int] = defaultdict(lambda: gpus)
        """GPUs by queue name. It may be changed at any time."""
        self._api, self._version = api, version
        self._root = f"/apis/kueue.x-k8s.io/{version}"
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        crds.install(
            self._api, crds.KUEUE_WORKLOAD if self._version == "v1beta2" else crds.OLD_KUEUE_WORKLOAD
        )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._thread.join()

    def workloads(self) -> list[Object]:
        """In the order of the queue."""
        found = self._api.items(f"{self._root}/workloads")
        return sorted(
            found, key=lambda each: (each["metadata"]["creationTimestamp"], each["metadata"]["name"])
        )

    def _run(self) -> None:
        while not self._ending.wait(_SECONDS_BETWEEN_ROUNDS):
            # The next round sees whatever got in the way of this one.
            with contextlib.suppress(LabError):
                self._round()

    def _round(self) -> None:
        workloads = self.workloads()
        jobs = {job["metadata"]["uid"]: job for job in self._api.items(_JOBS, labelSelector=QUEUE)}
        pods = [pod for pod in self._api.items(PODS) if not is_finished(pod)]
        self._enqueue(workloads, list(jobs.values()), pods)
        used: Counter[str] = Counter()
        for workload in filter(_has_quota, workloads):
            used[workload["spec"]["queueName"]] += _gpus(workload)
        blocked: set[str] = set()
        for workload in workloads:
            owners = {owner["uid"] for owner in workload["metadata"].get("ownerReferences", [])}
            job = next((jobs[uid] for uid in owners & jobs.keys()), None)
            own = [pod for pod in pods if not owners.isdisjoint(_uids(pod))]
            queue, active = workload["spec"]["queueName"], workload["spec"].get("active", True)
            if _is_true(workload, "Finished"):
                continue
            if _has_ended(workload, job, own):
                self._set(workload, "Succeeded", Finished=True, QuotaReserved=False)
            elif _has_quota(workload) and (_is_true(workload, "Evicted") or not active):
                self._evict(workload, job, own)
            elif _has_quota(workload):
                self._start(job, own)
            elif active and queue not in blocked and used[queue] + _gpus(workload) <= self.quota[queue]:
                used[queue] += _gpus(workload)
                self._set(workload, "Admitted", QuotaReserved=True, Admitted=True, Evicted=False)
            elif active:
                blocked.add(queue)

    def _enqueue(self, workloads: list[Object], jobs: list[Object], pods: list[Object]) -> None:
        served = {owner["uid"] for each in workloads for owner in each["metadata"].get("ownerReferences", [])}
        for job in jobs:
            if job["metadata"]["uid"] not in served:
                self._create([job], "batch/v1", "Job", job["spec"]["template"], job["spec"]["parallelism"])
        groups: defaultdict[tuple[str, str], list[Object]] = defaultdict(list)
        for pod in pods:
            if GATE in pod["spec"].get("schedulingGates", []) and pod["metadata"]["uid"] not in served:
                groups[pod["metadata"]["namespace"], _group(pod) or pod["metadata"]["uid"]].append(pod)
        for members in groups.values():
            if QUEUE in labels(members[0]) and str(len(members)) == annotations(members[0]).get(
                GROUP_SIZE, "1"
            ):
                template = {"spec": {"containers": members[0]["spec"]["containers"]}}
                self._create(members, "v1", "Pod", template, len(members))

    def _create(
        self, owners: list[Object], api_version: str, kind: str, template: Object, count: int
    ) -> None:
        first, group = owners[0]["metadata"], _group(owners[0])
        references = [
            {"apiVersion": api_version, "kind": kind, "controller": not group}
            | {key: each["metadata"][key] for key in ("name", "uid")}
            for each in owners
        ]
        metadata = {
            "name": group or f"{kind.lower()}-{first['name']}-{first['uid'][:5]}",
            "labels": {} if group else {JOB_UID: first["uid"]},
            "ownerReferences": references,
        }
        pod_sets = [{"name": "main", "count": count, "template": template}]
        spec = {"active": True, "queueName": labels(owners[0])[QUEUE], "podSets": pod_sets}
        body = {"apiVersion": f"kueue.x-k8s.io/{self._version}", "kind": "Workload"}
        with contextlib.suppress(ApiError):
            path = f"{self._root}/namespaces/{first['namespace']}/workloads"
            self._api.create(path, body | {"metadata": metadata, "spec": spec})

    def _start(self, job: Object | None, pods: list[Object]) -> None:
        if job:
            self._suspend(job, False)
        for pod in pods:
            if GATE in (gates := pod["spec"].get("schedulingGates", [])):
                others = [gate for gate in gates if gate != GATE]
                self._api.patch(pod_path(pod), {"spec": {"schedulingGates": others}})

    def _evict(self, workload: Object, job: Object | None, pods: list[Object]) -> None:
        """The quota is freed only when the pods are gone. Gated ones are left in place."""
        started = [pod for pod in pods if GATE not in pod["spec"].get("schedulingGates", [])]
        if not _is_true(workload, "Evicted"):
            self._set(workload, "Deactivated", Evicted=True)
        elif job and not job["spec"].get("suspend"):
            self._suspend(job, True)
        elif not started:
            self._set(workload, "Pending", QuotaReserved=False, Admitted=False)
        elif not job:
            for pod in started:
                if not is_terminating(pod):
                    self._api.delete(pod_path(pod))

    def _suspend(self, job: Object, suspend: bool) -> None:
        if bool(job["spec"].get("suspend")) != suspend:
            path = f"/apis/batch/v1/namespaces/{job['metadata']['namespace']}/jobs/{job['metadata']['name']}"
            self._api.patch(path, {"spec": {"suspend": suspend}})

    def _set(self, workload: Object, reason: str, **holds: bool) -> None:
        common = {
            "reason": reason,
            "message": "",
            "lastTransitionTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        }
        kept = [
            each for each in workload.get("status", {}).get("conditions", []) if each["type"] not in holds
        ]
        conditions = kept + [{"type": kind, "status": str(value), **common} for kind, value in holds.items()]
        metadata = workload["metadata"]
        self._api.patch(
            f"{self._root}/namespaces/{metadata['namespace']}/workloads/{metadata['name']}/status",
            {
                "metadata": {"resourceVersion": metadata["resourceVersion"]},
                "status": {"conditions": conditions},
            },
        )


def _is_true(item: Object, kind: str) -> bool:
    return condition(item, kind).get("status") == "True"


def _has_quota(workload: Object) -> bool:
    return _is_true(workload, "QuotaReserved")


def _has_ended(workload: Object, job: Object | None, pods: list[Object]) -> bool:
    if job:
        return _is_true(job, "Complete") or _is_true(job, "Failed")
    return not pods and any(
        owner["kind"] == "Pod" for owner in workload["metadata"].get("ownerReferences", [])
    )


def _uids(pod: Object) -> list[str]:
    return [each["uid"] for each in (pod["metadata"], *pod["metadata"].get("ownerReferences", []))]


def _group(item: Object) -> str | None:
    return annotations(item).get(GROUP) or labels(item).get(GROUP)


def _gpus(workload: Object) -> int:
    return sum(
        int(pod_set["count"]) * int(container.get("resources", {}).get("limits", {}).get(names.GPU, 0))
        for pod_set in workload["spec"]["podSets"]
        for container in pod_set["template"]["spec"]["containers"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Admit a lab's Jobs and pods as Kueue would, until Ctrl-C.")
    parser.add_argument("dir", type=Path, help="the lab's folder")
    parser.add_argument("--gpus", type=int, default=8, help="the quota of each queue")
    options = parser.parse_args()
    try:
        with contextlib.suppress(KeyboardInterrupt), Kueue(Lab(options.dir).api, options.gpus):
            threading.Event().wait()
    except LabError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
