"""The CustomResourceDefinitions of NodeRollout and NodeOperation."""

import yaml

from models.cluster.node_rollout import GROUP, VERSION, NodeRolloutStatus
from models.upgrade import UpgradeSpec
from tools.schemas import Schema, schema_of

# The worker checks the rest, and its status explains a mistake better than a pattern does.
_KEPT = ("type", "description", "enum", "required", "minimum")
Columns = tuple[tuple[str, str, str, int], ...]
_OPERATION_COLUMNS = (
    ("Node", "string", ".spec.node", 0),
    ("Cause", "string", ".spec.cause", 0),
    ("Outcome", "string", ".spec.outcome", 0),
    ("By", "string", ".spec.commands[0].by", 0),
    ("Started", "date", ".spec.startedAt", 0),
    ("Finished", "date", ".spec.finishedAt", 0),
    ("Rollout", "string", ".spec.rollout", 1),
    ("Reason", "string", ".spec.commands[0].reason", 1),
    ("Message", "string", ".spec.message", 1),
)
_COLUMNS = (
    ("Goal", "string", ".status.goal", 0),
    ("Phase", "string", ".status.phase", 0),
    ("Done", "string", ".status.progress", 0),
    ("Complete", "string", '.status.conditions[?(@.type=="Complete")].status', 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
    ("Message", "string", '.status.conditions[?(@.type=="Complete")].message', 1),
)


def definitions() -> str:
    text = yaml.safe_dump_all([_node_rollout(), _node_operation()], sort_keys=False, width=120)
    # `helm upgrade --reuse-values` from release 0.1.0 brings no `crds`.
    wanted = "{{- if or (not .Values.crds) .Values.crds.install }}"
    return "\n".join(["{{- /* Written by `make generate`. */}}", wanted, text + "{{- end }}\n"])


def _node_rollout() -> Schema:
    spec, status = (
        _structural(schema, schema["$defs"])
        for schema in (schema_of(UpgradeSpec), schema_of(NodeRolloutStatus))
    )
    del spec["required"]
    spec["properties"]["name"]["description"] = "Leave it out: the object's name is the rollout's."
    for each in spec["properties"].values():
        # Otherwise the API server would drop `nodeSelector:` with its lines commented out, and select all.
        each["nullable"] = True
    spec["properties"]["paused"] = {
        "type": "boolean",
        "description": "Start no more nodes while this is set.",
    }
    spec["properties"]["strict"] = {
        "type": "boolean",
        "description": "It is not Complete if it skipped a node.",
    }
    # Flux takes an object without a status for healthy.
    status["default"] = {"observedGeneration": -1}
    schema = {
        "description": "Upgrades, reboots or drains a set of GPU nodes, once.",
        "properties": {"spec": spec, "status": status},
    }
    return _definition("NodeRollout", schema, _COLUMNS, subresources={"status": {}})


def _node_operation() -> Schema:
    # Without a schema a newer worker loses no field, and as one atom the spec adds no managed fields.
    spec = {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "x-kubernetes-map-type": "atomic"}
    schema = {"description": "One time that a GPU node was out of service.", "properties": {"spec": spec}}
    return _definition("NodeOperation", schema, _OPERATION_COLUMNS)


def _definition(kind: str, schema: Schema, columns: Columns, **more: Schema) -> Schema:
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        **more,
        "additionalPrinterColumns": [
            {"name": name, "type": form, "jsonPath": path, "priority": priority}
            for name, form, path, priority in columns
        ],
        "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], **schema}},
    }
    singular = kind.lower()
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{singular}s.{GROUP}",
            "annotations": {
                "helm.sh/resource-policy": "keep",
                "argocd.argoproj.io/sync-options": "Delete=false,Prune=false",
            },
        },
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {
                "kind": kind,
                "plural": f"{singular}s",
                "singular": singular,
                "categories": ["gpurefit"],
            },
            "versions": [version],
        },
    }


def _structural(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """Kubernetes takes no reference and no choice between types."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | {
            k: v for k, v in schema.items() if k != "$ref"
        }
    if "anyOf" in schema:
        (given,) = (each for each in schema["anyOf"] if each.get("type") != "null")
        return _structural(given | {k: v for k, v in schema.items() if k != "anyOf"}, definitions)
    result = {key: schema[key] for key in _KEPT if key in schema}
    if isinstance(result["type"], list):
        result = {"x-kubernetes-int-or-string": True, "description": result["description"]}
    if "properties" in schema:
        result["properties"] = {
            key: _structural(each, definitions) for key, each in schema["properties"].items()
        }
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            result[key] = _structural(schema[key], definitions)
    return result
