"""The checks, in the order of the report. Apart from them, so that `--help` imports none."""

from enum import StrEnum


class Check(StrEnum):
    CLUSTER = "cluster"
    PERMISSIONS = "permissions"
    POLICY = "policy"
    ENGINE = "engine"
    POD_SECURITY = "pod-security"
    HOST_TASKS = "host-tasks"
    DRIVER = "driver"
    DRIFT = "drift"
    RIVALS = "rivals"
    DISRUPTION_BUDGETS = "disruption-budgets"
    INVENTORY = "inventory"
    DETECTORS = "detectors"
    BMC = "bmc"
    SOAK = "soak"
    SCHEDULES = "schedules"
    RECORD = "record"
    TEMPORAL = "temporal"
    WORKER = "worker"
    TEMPORAL_AUTH = "temporal-auth"
