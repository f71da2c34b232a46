"""Driver back ends: the ways to change a node's driver."""

from activities.drivers.base import Driver
from activities.drivers.host import HostDriver
from kube.cluster import Cluster
from models.cluster.node import Node


def driver_for(cluster: Cluster, node: Node) -> Driver:
    return HostDriver()
