"""Driver back ends: the ways to change a node's driver."""

from activities.drivers.amd import AmdDriver
from activities.drivers.base import Driver
from activities.drivers.host import HostDriver
from activities.drivers.nvidia import NvidiaOperatorDriver
from kube.cluster import Cluster
from models.cluster.node import Node
from models.policy.host import BackendName
from scheduler.operators import backend_of

_DRIVERS: dict[BackendName, Driver] = {
    "host": HostDriver(),
    "nvidia": NvidiaOperatorDriver(),
    "amd": AmdDriver(),
}


def driver_for(cluster: Cluster, node: Node) -> Driver:
    return _DRIVERS[backend_of(cluster.snapshot, cluster.policy, node).name]
