"""What Temporal's histories say of an upgrade: their size, who did the work, and how a kill was overcome."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client


@dataclass
class Histories:
    most_events: int = 0
    largest_event: int = 0
    """In bytes, its payloads included."""
    steps_by_process: Counter[int] = field(default_factory=Counter)
    resumed_at: list[float] = field(default_factory=list)
    """When each activity or workflow task that had timed out was started again."""


async def read_histories(address: str) -> Histories:
    client, found = await Client.connect(address), Histories()
    async for run in client.list_workflows():
        events = (await client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()).events
        found.most_events = max(found.most_events, len(events))
        found.largest_event = max(found.largest_event, *(event.ByteSize() for event in events))
        for event in events:
            if (started := event.activity_task_started_event_attributes).identity:
                found.steps_by_process[int(started.identity.partition("@")[0])] += 1
                if started.last_failure.HasField("timeout_failure_info"):
                    found.resumed_at.append(_time(event))
        tasks = [each for each in events if _is_task_start_or_timeout(each)]
        for earlier, later in pairwise(tasks):
            # One that was never started only waited for the worker that had its workflow cached.
            if earlier.workflow_task_timed_out_event_attributes.started_event_id:
                found.resumed_at.append(_time(later))
    return found


def _is_task_start_or_timeout(event: HistoryEvent) -> bool:
    kinds = ("workflow_task_started_event_attributes", "workflow_task_timed_out_event_attributes")
    return event.WhichOneof("attributes") in kinds


def _time(event: HistoryEvent) -> float:
    return event.event_time.ToNanoseconds() / 1e9
