"""What all activities share."""

from datetime import UTC, datetime

from temporalio import activity

from kube.cluster import Cluster


class Activities:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster


def now() -> datetime:
    return datetime.now(UTC)


def calling_workflow() -> str:
    return activity.info().workflow_id or ""
