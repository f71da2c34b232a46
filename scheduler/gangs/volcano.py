"""Volcano: a PodGroup with a minimum, and perhaps one for each task or a number of whole subgroups."""

from collections.abc import Sequence

from models.cluster.groups import SubGroupPolicy, VolcanoPodGroup
from models.cluster.pod import Pod
from models.snapshot import Snapshot
from scheduler.gangs.quorum import Quorum, Reader, Shape

_TASK = "volcano.sh/task-spec"
_GROUP = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
# Each is tried on every pod.
_MOST_POLICIES = 100


def _group_of(pod: Pod) -> str | None:
    return pod.annotations.get(_GROUP[0]) or pod.annotations.get(_GROUP[1])


def _shape(snapshot: Snapshot, key: str, members: Sequence[Pod]) -> Shape:
    group = snapshot.get(VolcanoPodGroup, key)
    if group is None:
        return Shape(Quorum(members))
    if len(group.sub_group_policies) > _MOST_POLICIES:
        problem = f"has more than {_MOST_POLICIES} subgroup policies; every pod is taken to be needed"
        return Shape(Quorum(members), problems=[problem])
    tasks = [
        Quorum(
            [pod for pod in members if task in (pod.annotations.get(_TASK), pod.labels.get(_TASK))], minimum
        )
        for task, minimum in group.min_task_member.items()
    ]
    return Shape(Quorum(members, group.min_member, [*tasks, *_subgroups(group.sub_group_policies, members)]))


def _subgroups(policies: Sequence[SubGroupPolicy], members: Sequence[Pod]) -> list[Quorum]:
    """One for each policy. A pod belongs to the first that selects it and whose label keys it all has."""
    found: list[dict[tuple[str, ...], list[Pod]]] = [{} for _ in policies]
    for pod in members:
        for policy, subgroups in zip(policies, found, strict=True):
            values = tuple(pod.labels.get(key, "") for key in policy.match_label_keys)
            if (
                values
                and all(values)
                and (not policy.label_selector or policy.label_selector.matches(pod.labels))
            ):
                subgroups.setdefault(values, []).append(pod)
                break
    return [
        Quorum(
            parts=[Quorum(pods, policy.sub_group_size) for pods in subgroups.values()],
            parts_needed=policy.min_sub_groups,
        )
        for policy, subgroups in zip(policies, found, strict=True)
    ]


READER = Reader("Volcano", _GROUP, _group_of, _shape)
