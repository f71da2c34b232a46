"""JobSet, and TrainJob through it: one failed Job fails or restarts the whole set."""

from scheduler.gangs.quorum import Quorum, Reader, Shape

_NAME = "jobset.sigs.k8s.io/jobset-name"

READER = Reader(
    "JobSet",
    (_NAME,),
    lambda pod: pod.labels.get(_NAME),
    lambda _snapshot, _key, members: Shape(Quorum(members)),
)
