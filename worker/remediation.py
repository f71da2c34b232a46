"""What this part of the engine adds to the worker."""

from collections.abc import Callable, Coroutine

from temporalio.client import Client

from activities.base import Activities
from kube.cluster import Cluster

WORKFLOWS: list[type] = []
ACTIVITIES: list[type[Activities]] = []
WATCHERS: list[Callable[[Cluster, Client], Coroutine[None, None, None]]] = []
