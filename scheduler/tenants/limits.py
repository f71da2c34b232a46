"""The part of the policy that says how long pods may take to start, which tenants may read."""

from models.policy import Policy

_PUBLIC: dict[str, bool | set[str]] = {
    "mode": True,
    "pod_init": {
        *("mode", "namespaces", "deadline", "namespace_deadlines", "queue_deadlines"),
        *("limits", "retries", "delete_bare_pods", "defer_to_kueue"),
    },
    "scheduling": {"gpu_resources", "gpu_device_drivers", "gpu_runtime_classes"},
}


def public_limits(policy: Policy) -> str:
    """As a policy document of its own."""
    return policy.model_dump_json(include=_PUBLIC, exclude_defaults=True)


DEFAULT_LIMITS = public_limits(Policy(mode="enforce"))
"""These need no publishing."""
