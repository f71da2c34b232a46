"""Volcano: a PodGroup with a minimum, and perhaps one for each task."""

from collections.abc import Sequence

from models.cluster.groups import VolcanoPodGroup
from models.cluster.pod import Pod
from models.snapshot import Snapshot
from scheduler.gangs.quorum import Quorum, Reader, Shape

_TASK = "volcano.sh/task-spec"
_GROUP = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")


def _group_of(pod: Pod) -> str | None:
    return pod.annotations.get(_GROUP[0]) or pod.annotations.get(_GROUP[1])


def _shape(snapshot: Snapshot, key: str, members: Sequence[Pod]) -> Shape:
    group = snapshot.get(VolcanoPodGroup, key)
    if group is None:
        return Shape(Quorum(members))
    tasks = [
        Quorum(
            [pod for pod in members if task in (pod.annotations.get(_TASK), pod.labels.get(_TASK))], minimum
        )
        for task, minimum in group.min_task_member.items()
    ]
    return Shape(Quorum(members, group.min_member, tasks))


READER = Reader("Volcano", _GROUP, _group_of, _shape)
