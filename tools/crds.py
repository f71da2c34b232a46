"""The CustomResourceDefinition of NodeRollout, from the models of its spec and its status."""

import yaml

from models.cluster.node_rollout import GROUP, PLURAL, VERSION, NodeRolloutStatus
from models.upgrade import UpgradeSpec
from tools.schemas import Schema, schema_of

# The worker checks the rest, and its status explains a mistake better than a pattern does.
_KEPT = ("type", "description", "enum", "required", "minimum")
_COLUMNS = (
    ("Goal", "string", ".status.goal", 0),
    ("Phase", "string", ".status.phase", 0),
    ("Done", "string", ".status.progress", 0),
    ("Complete", "string", '.status.conditions[?(@.type=="Complete")].status', 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
    ("Message", "string", '.status.conditions[?(@.type=="Complete")].message', 1),
)


def node_rollout_definition() -> str:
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
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": name, "type": kind, "jsonPath": path, "priority": priority}
            for name, kind, path, priority in _COLUMNS
        ],
        "schema": {
            "openAPIV3Schema": {
                "description": "Upgrades, reboots or drains a set of GPU nodes, once.",
                "type": "object",
                "required": ["spec"],
                "properties": {"spec": spec, "status": status},
            }
        },
    }
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{PLURAL}.{GROUP}",
            "annotations": {
                "helm.sh/resource-policy": "keep",
                "argocd.argoproj.io/sync-options": "Delete=false,Prune=false",
            },
        },
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {
                "kind": "NodeRollout",
                "plural": PLURAL,
                "singular": "noderollout",
                "categories": ["gpurefit"],
            },
            "versions": [version],
        },
    }
    text = yaml.safe_dump(definition, sort_keys=False, width=120)
    # `helm upgrade --reuse-values` from release 0.1.0 brings no `crds`.
    wanted = "{{- if or (not .Values.crds) .Values.crds.install }}"
    return "\n".join(["{{- /* Written by `make generate`. */}}", wanted, text + "{{- end }}\n"])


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
