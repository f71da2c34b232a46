"""The way into every step that changes a machine."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from activities.base import now
from activities.claimed import ClaimedNode
from activities.errors import Withdrawn
from activities.host.task import NotStarted
from activities.node.drain import Drain
from models import keys
from models.cluster.node import Node
from models.history import State
from models.node_change import NodeChange


async def prove_empty(claimed: ClaimedNode, *, kubelet_may_be_dead: bool = False) -> Node:
    deadline = now() + claimed.ticket.limits.drain
    return await Drain(claimed, deadline, stop_operands=True, kubelet_may_be_dead=kubelet_may_be_dead).run()


async def begin_change(
    claimed: ClaimedNode,
    state: State,
    message: str,
    *,
    kubelet_may_be_dead: bool = False,
    refusal: Callable[[Node], str | None] = lambda _: None,
    of: str = "",
) -> Node:
    """Proves the node empty, and marks it as changed, so that it cannot return without a validation."""
    node = await prove_empty(claimed, kubelet_may_be_dead=kubelet_may_be_dead)
    if reason := refusal(node):
        raise Withdrawn(reason)
    return await claimed.enter(state, message, NodeChange(annotations={keys.CHANGED: "true"}, step_of=of))


@asynccontextmanager
async def unchanged_if_nothing_runs(claimed: ClaimedNode, before: Node) -> AsyncIterator[None]:
    """Takes back the mark of `begin_change` if the task's pod never ran. `before` is the node until then.

    A mark from an earlier step, or from an earlier attempt of this one, stays: something may have run then.
    """
    try:
        yield
    except NotStarted:
        node = await claimed.fetch()
        if not before.changed and node.ready and node.boot_id == before.boot_id:
            await claimed.change(lambda _: NodeChange(annotations={keys.CHANGED: None}))
        raise
