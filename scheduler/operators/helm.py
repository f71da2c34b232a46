"""What to tell the Helm release that owns a driver object, whose next upgrade would undo the change."""

import json
import shlex

from models.cluster.operators import ClusterPolicy, DriverObject, NvidiaDriver


def helm_advice(target: DriverObject, path: str, value: object, *, appended: bool = False) -> str | None:
    """None if Helm does not own the object. With `appended`, `value` is a list of further items."""
    name = target.annotations.get("meta.helm.sh/release-name")
    if not name:
        return None
    release = f"Helm release {target.annotations.get('meta.helm.sh/release-namespace', 'default')}/{name}"
    key, text = _value_name(target, path), json.dumps(value, separators=(",", ":"))
    if key is None:
        return f"{release} would undo the change, so change {path} of {target.title} there too"
    if appended:
        return f"{release} would undo the change, so add {text} to its value {key} too"
    return f"{release} would undo the change, so give it --set-json {shlex.quote(f'{key}={text}')} too"


def _value_name(target: DriverObject, path: str) -> str | None:
    """The vendors' charts make the ClusterPolicy and the objects named `default`, and no others."""
    if isinstance(target, ClusterPolicy):
        return path.removeprefix("spec.")
    if target.name != "default":
        return None
    if isinstance(target, NvidiaDriver):
        return f"driver.{path.removeprefix('spec.')}"
    return f"deviceConfig.{path}"
