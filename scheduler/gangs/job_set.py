"""JobSet, and TrainJob through it: one failed Job fails or restarts the whole set."""

from scheduler.gangs.quorum import Quorum, Reader, Shape

READER = Reader(
    "JobSet",
    lambda pod: pod.labels.get("jobset.sigs.k8s.io/jobset-name"),
    lambda _snapshot, _key, members: Shape(Quorum(members)),
)
