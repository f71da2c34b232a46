"""The coscheduling plugin of scheduler-plugins: a PodGroup with a minimum."""

from collections.abc import Sequence

from models.cluster.groups import CoschedulingPodGroup
from models.cluster.pod import Pod
from models.snapshot import Snapshot
from scheduler.gangs.quorum import Quorum, Reader, Shape

_GROUP = "scheduling.x-k8s.io/pod-group"


def _shape(snapshot: Snapshot, key: str, members: Sequence[Pod]) -> Shape:
    group = snapshot.get(CoschedulingPodGroup, key)
    return Shape(Quorum(members, group.min_member if group else None))


READER = Reader("coscheduling", (_GROUP,), lambda pod: pod.labels.get(_GROUP), _shape)
