"""Paths in the Kubernetes API."""

from urllib.parse import quote

from models.cluster.node_rollout import GROUP, PLURAL, VERSION
from models.keys import NAMESPACE

OUR_CONFIGMAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
OUR_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
OUR_JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
NODE_ROLLOUTS = f"/apis/{GROUP}/{VERSION}/{PLURAL}"
NODE_OPERATIONS = f"/apis/{GROUP}/{VERSION}/nodeoperations"
ALL_PODS = "/api/v1/pods"


def collection(group: str, version: str, plural: str, namespace: str = "") -> str:
    root = f"/apis/{group}/{version}" if group else f"/api/{version}"
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"


def within(everywhere: str, namespace: str, name: str = "") -> str:
    """Narrows a collection to one namespace, or to one object in it."""
    root, _, plural = everywhere.rpartition("/")
    return f"{root}/namespaces/{namespace}/{plural}/{quote(name, safe='')}".removesuffix("/")


def selecting(path: str, field_selector: str) -> str:
    return f"{path}?fieldSelector={quote(field_selector, safe='')}" if field_selector else path


def node(name: str) -> str:
    return f"/api/v1/nodes/{quote(name, safe='')}"


def pod(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}"
