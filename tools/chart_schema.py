"""The chart's values.schema.json: the shape of values.yaml, with the policy's own schema set in."""

import yaml

from tools.schemas import Schema

_TEXTS: Schema = {"type": "object", "additionalProperties": {"type": "string"}}
_NAMES: Schema = {"type": "array", "items": {"type": "string", "minLength": 1}}
_PORT: Schema = {"type": "integer", "minimum": 1024, "maximum": 65535}
_KUBERNETES_OBJECT: Schema = {"type": "object"}
_RULES: Schema = {"type": "array", "items": {"type": "object", "required": ["verbs"]}}
_NOT_EMPTY: Schema = {"type": "string", "minLength": 1}

# What a default value does not tell.
_EXCEPTIONS: dict[str, Schema] = {
    "image.repository": _NOT_EMPTY,
    "image.digest": {"type": "string", "pattern": "^(sha256:[0-9a-f]{64})?$"},
    "image.pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    "image.pullSecrets": _NAMES,
    "temporal.address": {"type": "string", "pattern": r"^([^/\s]+:[0-9]+)?$"},
    "temporal.namespace": _NOT_EMPTY,
    "serviceAccount.name": _NOT_EMPTY,
    "rbac.tenantGroups": {"type": "array", "items": _NOT_EMPTY},
    "rbac.extraClusterRules": _RULES,
    "rbac.extraNamespaceRules": _RULES,
    "worker.resources": _KUBERNETES_OBJECT,
    "worker.affinity": _KUBERNETES_OBJECT,
    "worker.podSecurityContext": _KUBERNETES_OBJECT,
    "worker.securityContext": _KUBERNETES_OBJECT,
    "worker.listenHost": _NOT_EMPTY,
    "worker.port": _PORT,
    "worker.env": {"type": "array", "items": {"type": "object", "required": ["name"]}},
    "worker.secretMounts": {
        "type": "array",
        "items": {
            "type": "object",
            "properties": {"secretName": _NOT_EMPTY, "mountPath": {"type": "string", "pattern": "^/"}},
            "required": ["secretName", "mountPath"],
            "additionalProperties": False,
        },
    },
    "alertReceiver.port": _PORT,
    "telemetry.logs.level": {"enum": ["debug", "info", "warning", "error"]},
    "telemetry.logs.format": {"enum": ["json", "text"]},
    "telemetry.traces.endpoint": {"type": "string", "pattern": "^(https?://.+)?$"},
    "telemetry.alerts.disabled": _NAMES,
}


def values_schema(values_yaml: str, policy: Schema) -> Schema:
    schema = _shape(yaml.safe_load(values_yaml), "")
    schema["properties"]["policy"] = {key: value for key, value in policy.items() if not key.startswith("$")}
    # Helm adds this to the values of a subchart.
    schema["properties"]["global"] = {"type": "object"}
    # The newest draft that every Helm 3 reads.
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema, "$defs": policy["$defs"]}


def _shape(value: object, path: str) -> Schema:
    if path in _EXCEPTIONS:
        return _EXCEPTIONS[path]
    match value:
        case dict() if not value or path.endswith(".labels"):
            return _TEXTS
        case dict():
            properties = {key: _shape(each, f"{path}.{key}".lstrip(".")) for key, each in value.items()}
            # Helm lets `null` remove a key. Only an object that is handed on to Kubernetes can be spared.
            required = [key for key, each in properties.items() if each not in (_TEXTS, _KUBERNETES_OBJECT)]
            return {
                "type": "object",
                "properties": properties,
                "required": required,
                "additionalProperties": False,
            }
        case list():
            return {"type": "array", "items": _KUBERNETES_OBJECT}
        case bool():
            return {"type": "boolean"}
        case int():
            return {"type": "integer", "minimum": 0}
    return {"type": "string"}
