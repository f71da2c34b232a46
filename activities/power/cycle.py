"""Off, then on, through Redfish. Each command is recorded on the node first, and only `On` is repeated."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Literal

from activities.base import now
from activities.claimed import ClaimedNode
from activities.errors import Abandoned, Failed
from activities.node.change import begin_change
from activities.power.redfish import Bmc, BmcBusy, BmcDenial, BmcRefusal, BmcSilence
from kube.api import KubeError
from kube.removals import remove
from kube.secrets import read_secret
from models import keys
from models.cluster.node import Node
from models.history import State
from models.node_change import NodeChange
from models.policy.remediation import Redfish
from models.steps import BootStep, Step
from scheduler.drain.removal import after_power_off

_POLL_SECONDS = 1
_LONGEST_PAUSE = 60
# A BMC that has accepted `On` may show `Off` for some time yet.
_REPEAT_ACCEPTED = timedelta(seconds=30)
Command = Literal["ForceOff", "On"]


class RedfishPower:
    async def cycle(self, claimed: ClaimedNode, step: BootStep) -> None:
        settings = claimed.cluster.policy.remediation.power_cycle.redfish
        if not (settings and (url := settings.url_of(claimed.name))):
            raise Failed("the policy has no BMC for the node")
        await cycle_power(claimed, step, settings, url)


async def cycle_power(claimed: ClaimedNode, step: Step, settings: Redfish, url: str) -> None:
    """Raises Failed if the machine was left as it was, and Abandoned if nobody can tell."""
    node = await claimed.fetch()
    sent = _recorded(claimed, node)
    if node.boot_id != step.boot_id and sent != "ForceOff":
        return
    try:
        secret = await read_secret(claimed.cluster.api, settings.secret)
        async with Bmc(url, secret, settings.fingerprints.get(claimed.name)) as bmc:
            if sent is None:
                state = await _await_state(bmc.power_state, ("On", "Off"), settings.timeout, may_be_off=False)
                message = "switching the machine off and on"
                await begin_change(claimed, State.POWER_CYCLING, message, kubelet_may_be_dead=True)
                if await _record(claimed, None, "ForceOff") and state == "On":
                    # Without an answer, the power state will tell whether it arrived.
                    with suppress(BmcSilence):
                        await bmc.send("ForceOff")
                sent = "ForceOff"
            if sent == "ForceOff":
                await _await_state(bmc.power_state, ("Off",), settings.timeout)
                await _remove_dead_pods(claimed)
                await _record(claimed, "ForceOff", "On")
            await switch_on(bmc, settings.timeout)
    except (BmcRefusal, BmcSilence) as error:
        if sent is None:
            raise Failed(str(error)) from None
        raise Abandoned(
            f"the outcome of the power cycle is unknown, and the machine may be off: {error}"
        ) from None


def _recorded(claimed: ClaimedNode, node: Node) -> str | None:
    token, _, command = node.annotations.get(keys.POWER, "").partition(" ")
    return command if token == claimed.claim.token else None


async def _record(claimed: ClaimedNode, after: Command | None, command: Command) -> bool:
    """Returns whether this attempt made the record, and so may send the command."""
    first = False

    def decide(node: Node) -> NodeChange | None:
        nonlocal first
        first = _recorded(claimed, node) == after
        return NodeChange(annotations={keys.POWER: f"{claimed.claim.token} {command}"}) if first else None

    await claimed.change(decide)
    return first


async def switch_on(bmc: Bmc, patience: timedelta) -> None:
    """BMCs refuse a command that closely follows another. Unlike `ForceOff`, this one is safe to repeat."""
    send_at = now()

    async def ask() -> str:
        nonlocal send_at
        if (state := await bmc.power_state()) == "Off" and now() >= send_at:
            await bmc.send("On")
            send_at = now() + _REPEAT_ACCEPTED
        return state

    await _await_state(ask, ("On",), patience)


async def _await_state(
    look: Callable[[], Awaitable[str]],
    wanted: tuple[str, ...],
    patience: timedelta,
    *,
    may_be_off: bool = True,
) -> str:
    """Once the machine may be off, a login that is denied is tried again, but slowly: BMCs lock accounts."""
    give_up, denials = now() + patience, 0
    while True:
        pause: float = _POLL_SECONDS
        try:
            if (state := await look()) in wanted:
                return state
            problem: Exception = BmcSilence(f"the BMC does not show the machine {' or '.join(wanted)}")
        except (BmcBusy, BmcSilence) as error:
            problem = error
        except BmcDenial as error:
            if not may_be_off:
                raise
            problem, pause, denials = error, min(2**denials, _LONGEST_PAUSE), denials + 1
        if now() >= give_up:
            raise problem
        await asyncio.sleep(min(pause, (give_up - now()).total_seconds()))


async def _remove_dead_pods(claimed: ClaimedNode) -> None:
    for removal in after_power_off(await claimed.cluster.nodes.fetch_pods(claimed.name)):
        # The kubelet removes them when it returns; nothing here is worth leaving the machine off for.
        with suppress(KubeError):
            await remove(claimed.cluster.api, removal)
