"""Changes a node's driver."""

import re
from functools import partial

from temporalio import activity

from activities.base import Activities
from activities.claimed import ClaimedNode
from activities.drivers import driver_for
from activities.drivers.probe import loaded_module
from activities.errors import Abandoned, Failed
from activities.host.task import NotStarted
from activities.node.change import begin_change, unchanged_if_nothing_runs
from models.goal import DRIVER
from models.history import State
from models.steps import InstallStep, Step, Validated
from models.values import VERSION_PATTERN
from scheduler.claims.holding import install_refusal
from scheduler.operators.preflight import node_refusal
from scheduler.rollout.progress import found_superseded


class InstallActivities(Activities):
    @activity.defn
    async def inspect_driver(self, step: Step) -> Validated:
        """Asks a node that is still in service which driver it has loaded."""
        claimed = ClaimedNode(self.cluster, step.ticket, cordoned=False)
        node = await claimed.current()
        claimed.check_may_disrupt(node)
        try:
            versions = await driver_for(self.cluster, node).loaded_versions(claimed, node, step.deadline)
        except NotStarted:
            raise
        except Failed:
            # A node with no working driver needs the upgrade all the more, and may still need a way back.
            module = await loaded_module(claimed, node)
            versions = [module] if module and module != step.version else []
        version = step.version if step.version in versions else next(reversed(versions), None)
        policy, ledger, upgrade = self.cluster.policy, self.cluster.ledger.cached, claimed.claim.upgrade
        other = {DRIVER: version} if version and version != step.version else {}
        if other and (reason := found_superseded(policy, ledger, upgrade, node, other)):
            # The node does not show this version, so a skipped one would be taken again and again.
            raise Abandoned(reason)
        return Validated(boot_id=node.boot_id, version=version)

    @activity.defn
    async def install(self, step: InstallStep) -> str:
        """Returns the ID of the boot during which the driver was installed."""
        claimed, version = ClaimedNode(self.cluster, step.ticket), step.version
        node = await claimed.current()
        ledger = self.cluster.ledger.cached
        if refusal := install_refusal(self.cluster.policy, ledger, claimed.claim, node, version):
            claimed.check_may_disrupt(node)
            raise Abandoned(refusal)
        if not re.fullmatch(VERSION_PATTERN, version):
            raise Abandoned(f"{version[:70]!r} is not a driver version")
        if not node.ready:
            raise Abandoned("the node is not Ready")
        refusal_here = partial(node_refusal, self.cluster.snapshot, self.cluster.policy, version=version)
        try:
            async with unchanged_if_nothing_runs(claimed, node):
                message = f"installing driver {version}"
                node = await begin_change(
                    claimed, State.INSTALLING, message, refusal=refusal_here, of=f"driver {version}"
                )
                await driver_for(self.cluster, node).install(claimed, node, version, step.deadline)
        except NotStarted as error:
            # There is nothing to roll back, and a rollback's pod would fare no better.
            raise Abandoned(error.message) from None
        return node.boot_id
