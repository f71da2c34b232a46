"""Starts, commands and inspects workflows, for the command line and for other programs.

It talks only to Temporal. The workflows check every request against the policy and the cluster.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel
from temporalio.client import Client as Temporal
from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from cli.failure import AlreadyRunning, Failure, NotRunning
from models import keys
from models.document import InputError
from models.pod_init import PodInitStatus
from models.repair import RemediationSpec
from models.signature import Signature
from models.steps import MaintenanceSpec, NodeStatus, NodeUpgradeSpec
from models.upgrade import Command, UpgradeSpec, UpgradeStatus
from worker.temporal import connect_temporal
from workflows.calling import HEARTBEAT_TIMEOUT

Status = TypeVar("Status", bound=BaseModel)

# A worker answers each query, so without one the caller would wait for long.
_QUERY_PATIENCE = timedelta(seconds=20)


class Handle(Generic[Status]):
    """The latest run of one workflow ID. Making a handle sends nothing."""

    def __init__(
        self, temporal: Temporal, workflow_id: str, status: type[Status], signature: Signature | None = None
    ) -> None:
        self.workflow: WorkflowHandle[Any, Status] = temporal.get_workflow_handle(
            workflow_id, result_type=status
        )
        """Temporal's own handle, for whatever this one lacks."""
        self._status, self._signature = status, signature

    @property
    def id(self) -> str:
        return self.workflow.id

    async def status(self) -> Status | None:
        """None until the workflow has had its first look at the cluster."""
        with _must_exist(self.id):
            answer = await self.workflow.query("status", rpc_timeout=_QUERY_PATIENCE)
        return None if answer is None else self._status.model_validate(answer)

    async def result(self) -> Status:
        """Waits for the end. Raises InputError if the request was refused, and Failure if the work failed."""
        with _must_exist(self.id):
            return await result_of(self.workflow)

    async def cancel(self) -> None:
        """Asks the workflow to tidy up and end. `result` waits for that."""
        with _must_exist(self.id):
            await self.workflow.cancel()

    async def _signal(self, name: str) -> None:
        with _must_exist(self.id):
            await self.workflow.signal(name, args=[self._signature] if self._signature else [])


class UpgradeHandle(Handle[UpgradeStatus]):
    async def command(self, command: Command) -> None:
        """For a running upgrade. Returns once Temporal has the command, which a worker then obeys."""
        await self._signal(command)


class RepairHandle(Handle[NodeStatus]):
    async def approve(self) -> None:
        """Lets a repair go on that is `awaiting-approval` or `awaiting-work`."""
        await self._signal("approve")


class Client:
    """A `start_` method returns once Temporal has the request, or raises AlreadyRunning."""

    def __init__(self, temporal: Temporal, signature: Signature | None = None) -> None:
        """Uses a connection of your own, with its codec and its interceptors.

        `signature` is recorded with each start and command.
        """
        self._signature = signature
        config = temporal.config()
        converter = replace(config["data_converter"], payload_converter_class=PydanticPayloadConverter)
        config["data_converter"] = converter
        self._temporal = Temporal(**config)

    @classmethod
    async def connect(cls, signature: Signature | None = None) -> Self:
        """As the command line does: by `TEMPORAL_ADDRESS` and the SDK's other variables and files."""
        return cls(await connect_temporal(), signature)

    def upgrade(self, name: str) -> UpgradeHandle:
        return UpgradeHandle(self._temporal, keys.upgrade_id(name), UpgradeStatus, self._signature)

    def node_upgrade(self, upgrade: str, node: str) -> Handle[NodeStatus]:
        return Handle(self._temporal, keys.node_upgrade_id(upgrade, node), NodeStatus)

    def maintenance(self, node: str) -> Handle[NodeStatus]:
        return Handle(self._temporal, keys.maintenance_id(node), NodeStatus)

    def repair(self, node: str) -> RepairHandle:
        return RepairHandle(self._temporal, keys.remediation_id(node), NodeStatus, self._signature)

    def pod_timeout(self, namespace: str, workload_uid: str) -> Handle[PodInitStatus]:
        return Handle(self._temporal, keys.pod_init_id(namespace, workload_uid), PodInitStatus)

    async def start_upgrade(self, spec: UpgradeSpec) -> UpgradeHandle:
        return await self._open_upgrade(spec, None)

    async def retry_upgrade(self, spec: UpgradeSpec) -> UpgradeHandle:
        """Takes the failed nodes again. An upgrade that has ended needs a new run, and so its spec."""
        return await self._open_upgrade(spec, "retry")

    async def roll_back_upgrade(self, spec: UpgradeSpec) -> UpgradeHandle:
        """Takes the changed nodes back to the versions they had, whether or not the upgrade has ended."""
        return await self._open_upgrade(spec, "rollback")

    async def release_drain(self, spec: UpgradeSpec) -> UpgradeHandle:
        """Validates and returns the nodes of an `action: drain`, whether or not it holds them all yet."""
        return await self._open_upgrade(spec, "release")

    async def start_node_upgrade(self, spec: NodeUpgradeSpec) -> Handle[NodeStatus]:
        handle = self.node_upgrade(spec.name or "one", spec.node)
        await self._start("NodeUpgrade", handle, spec, f"{spec.node} to {spec.goal.words}")
        return handle

    async def start_maintenance(self, spec: MaintenanceSpec) -> Handle[NodeStatus]:
        handle = self.maintenance(spec.node)
        await self._start("NodeMaintenance", handle, spec, f"{spec.action} {spec.node}")
        return handle

    async def start_repair(self, spec: RemediationSpec) -> RepairHandle:
        handle = self.repair(spec.node)
        await self._start("NodeRemediation", handle, spec, f"repair {spec.node}")
        return handle

    async def _open_upgrade(self, spec: UpgradeSpec, command: Command | None) -> UpgradeHandle:
        handle = self.upgrade(spec.name)
        await self._start("DriverUpgrade", handle, spec, f"To {spec.goal.words}", command)
        return handle

    async def _start(
        self, kind: str, handle: Handle[Any], spec: BaseModel, summary: str, signal: str | None = None
    ) -> None:
        try:
            # So that its result is that of this run, even if another follows at once.
            handle.workflow = await start_workflow(
                self._temporal, kind, handle.id, spec, summary, signal, self._signature
            )
        except WorkflowAlreadyStartedError:
            raise AlreadyRunning(f"{handle.id} is already running") from None


async def start_workflow(
    temporal: Temporal,
    kind: str,
    workflow_id: str,
    spec: BaseModel,
    summary: str,
    signal: str | None = None,
    signature: Signature | None = None,
) -> WorkflowHandle[Any, Any]:
    """With a signal, a workflow that is already running only gets that."""
    return await temporal.start_workflow(
        kind,
        spec,
        id=workflow_id,
        task_queue=keys.TASK_QUEUE,
        task_timeout=HEARTBEAT_TIMEOUT,
        result_type=UpgradeStatus if isinstance(spec, UpgradeSpec) else NodeStatus,
        static_summary=summary,
        start_signal=signal,
        start_signal_args=[signature] if signal and signature else [],
        memo={keys.SIGNATURE: signature} if signature else None,
    )


async def result_of(handle: WorkflowHandle[Any, Status]) -> Status:
    try:
        return await handle.result()
    except WorkflowFailureError as error:
        cause = error.cause
        if isinstance(cause, ApplicationError):
            raise (InputError if cause.type == "Refused" else Failure)(cause.message) from None
        raise Failure(f"{handle.id} did not finish: {cause}") from None


@contextmanager
def _must_exist(workflow_id: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND or error.message.lower().startswith("namespace"):
            raise
        raise NotRunning(f"{workflow_id} is not running") from None
