"""The fence that keeps a split gang off its old nodes until they are upgraded."""

from models import keys
from models.cluster.node import Node


def is_fenced(node: Node | None) -> bool:
    for taint in node.taints if node else ():
        if taint.key == keys.OUTDATED_TAINT and taint.effect == "NoSchedule":
            return True
    return False
