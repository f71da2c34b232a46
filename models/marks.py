"""What a drain writes on a user's object, so that any worker can put the object back."""

from models.cluster.base import KubeObject
from models.lenient import if_readable
from models.times import Time
from models.values import Record


class DrainMark(Record):
    uid: str
    """The object's own, since a copy of its manifest carries the annotation too."""
    node: str
    token: str
    """That of the node's claim."""
    at: Time
    pod: str | None = None
    """For a surge, the name of the pod that is being moved."""


def read_mark(item: KubeObject, key: str) -> DrainMark | None:
    mark = if_readable(DrainMark.model_validate_json, item.annotations.get(key))
    return mark if mark and mark.uid == item.uid else None
