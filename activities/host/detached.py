"""Follows a command that runs under the host's systemd, through as many pods as it takes."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count

from activities.base import now
from activities.claimed import ClaimedNode, Waiting
from activities.errors import Failed
from activities.host.task import HostTask, Interrupted, NotStarted, report_delay, script
from kube import paths
from kube.api import KubeError
from models.cluster.node import Node
from scheduler.common.text import digest

_LONGEST_PAUSE = 30


def detached(
    claimed: ClaimedNode,
    task: str,
    node: Node,
    command: Sequence[str],
    version: str,
    env: Mapping[str, str] | None = None,
) -> HostTask:
    """The command gets the version as its last argument, and `env`, which also tells its runs apart."""
    identity = (claimed.claim.token, version, *sorted(env.items() if env else ()))
    setting = ["env", *(f"{name}={value}" for name, value in env.items())] if env else []
    line = [*script("detach"), task, f"{task}-{digest(*identity)}", *setting, *command]
    return HostTask(claimed, task, node.boot_id, line, identity, args=[version], env=env or {})


async def run_to_its_end(task: HostTask, deadline: datetime) -> str:
    """The task's command starts with `detach.sh`, so a new pod finds the run of the pod before it."""
    claimed, began = task.claimed, False
    for attempt in count():
        try:
            return await task.run(deadline, last_try=False)
        except Interrupted as error:
            began, trouble = True, error.message
        except NotStarted as error:
            if not began:
                raise
            trouble = error.message
        except Failed as error:
            trouble = error.message
            break
        pause = timedelta(seconds=min(2**attempt, _LONGEST_PAUSE))
        if now() + pause >= deadline:
            break
        await report_delay(claimed, f"{trouble}; a new pod will follow the {task.task} on the host")
        await asyncio.sleep(pause.total_seconds())
        if (await claimed.current()).boot_id != task.boot_id:
            trouble = f"the node rebooted during the {task.task}"
            break
        await _remove_pod(task, deadline)
    await task.keep_output()
    raise Failed(trouble)


async def _remove_pod(task: HostTask, deadline: datetime) -> None:
    if old := task.pod:
        # A conflict means that another attempt of this step has replaced the pod already.
        with suppress(KubeError):
            options = {"preconditions": {"uid": old.uid}}
            await task.claimed.cluster.api.delete(paths.pod(old.namespace, old.name), options)
        waiting = Waiting(f"the {task.task} pod {old.name} has not gone")
        await task.claimed.wait(
            deadline, lambda _: waiting if task.pod and task.pod.uid == old.uid else None, aloud=False
        )
