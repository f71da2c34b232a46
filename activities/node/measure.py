"""Runs a claim's benchmarks, and keeps each result on the node, so that a repeated step goes on from there.

The first node of a team starts the Jobs once the others have said that they are ready. They copy its runs.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

from temporalio import activity

from activities.base import Activities, now
from activities.claimed import ClaimedNode, Waiting
from activities.errors import Failed, Withdrawn
from activities.host.benchmark_job import TASK, BenchmarkJob
from models import keys
from models.cluster.node import Node
from models.history import State
from models.measurement import Measurement, Run
from models.node_change import NodeChange
from models.policy.benchmarks import Benchmark
from models.steps import MeasureStep
from scheduler.benchmarks.stages import judged, objection, usual_among_its_like, with_run, without_result
from scheduler.benchmarks.stored import definition_of, recording
from scheduler.claims.holding import claim_withdrawn
from scheduler.fleet.gates import claim_halted
from scheduler.placement.giving_way import wanted_by_work

# No watch of this node tells of its team, or of a job that waits.
_LOOK_EVERY = timedelta(milliseconds=250)
_QUIET = timedelta(seconds=5)


class MeasureActivities(Activities):
    @activity.defn
    async def measure(self, step: MeasureStep) -> None:
        claimed = ClaimedNode(self.cluster, step.ticket)
        await claimed.enter(State.MEASURING, f"running {', '.join(step.ticket.benchmarks)} ({step.stage})")
        # All run before any is judged: a team must not be left waiting.
        results = [await _Stage(claimed, step, name).run() for name in step.ticket.benchmarks]

        def gone(node: Node) -> Waiting | None:
            pods = self.cluster.snapshot.pods_on(node.name)
            left = any(pod.labels.get(keys.TASK) == TASK and not pod.finished for pod in pods)
            return Waiting("a benchmark's pod has not stopped") if left else None

        if step.stage == "before":
            await claimed.wait(now() + step.ticket.limits.drain, gone)
        if step.stage == "before" and step.ticket.changed:
            return
        if objections := [found for each in results if (found := objection(each, step.stage))]:
            raise Failed("; ".join(objections))


class _NoResult(Exception):
    """The stage cannot go on, and is inconclusive."""


class _Stage:
    """One benchmark, before a change, after it, or in a test."""

    def __init__(self, claimed: ClaimedNode, step: MeasureStep, name: str) -> None:
        self._claimed, self._cluster, self._step, self._name = claimed, claimed.cluster, step, name
        self._team = step.ticket.benchmarks[name]
        # Each rung of a repair is measured anew.
        self._token = "/".join([claimed.claim.token, *step.ticket.tried])
        self._is_gate = step.stage == "test" and not claimed.claim.upgrade

    async def run(self) -> Measurement:
        stage, node = self._step.stage, await self._claimed.fetch()
        measurement = self._own(node)
        if measurement.finished == stage:
            return measurement
        try:
            if stage == "before" and self._step.ticket.changed:
                measurement = self._from_before_its_quarantine(node, measurement)
            elif self._team[:1] in ([], [node.name]):
                measurement = await self._lead(measurement)
            else:
                measurement = await self._follow(measurement)
        except _NoResult as cause:
            if self._step.ticket.gives_way and self._gone():
                raise Withdrawn(str(cause)) from None
            measurement = without_result(self._own(await self._claimed.current()), stage, str(cause))
        await self._record(measurement)
        if self._is_gate and (found := measurement.comparison) and found.verdict == "passed" and found.reason:
            await self._claimed.event(
                node, "NotCompared", f"{self._name} ran, but {found.reason}", warning=True
            )
        return measurement

    @property
    def _benchmark(self) -> Benchmark:
        if self._name not in self._cluster.policy.benchmarks:
            raise _NoResult("the policy no longer defines it")
        return self._cluster.policy.benchmarks[self._name]

    async def _lead(self, measurement: Measurement) -> Measurement:
        stage, node = self._step.stage, await self._claimed.current()
        if len(self._team or [node]) != self._benchmark.nodes:
            raise _NoResult(f"it needs {self._benchmark.nodes} nodes, and no partner was taken with this one")
        waits = f"{self._name} waits for {', '.join(self._team[1:])} to get ready"
        if not await self._until(self._team_is_ready, self._step.deadline, lambda: waits):
            raise _NoResult("its partners did not get ready in time")
        snapshot = self._cluster.snapshot
        usual = usual_among_its_like(snapshot, self._name, self._benchmark, node) if self._is_gate else None
        measurement = judged(self._benchmark, measurement, stage, usual)
        while measurement.finished != stage:
            number = len(measurement.before if stage == "before" else measurement.runs) + 1
            job = BenchmarkJob(self._claimed, self._name, self._benchmark, f"{stage}/{number}")
            try:
                run = await self._run_once(job, node)
            except _NoResult:
                await job.remove()
                raise
            measurement = judged(self._benchmark, with_run(measurement, stage, run), stage, usual)
            # In this order, a repeat finds either the Job or its result.
            await self._record(measurement)
            await job.remove()
        return measurement

    async def _run_once(self, job: BenchmarkJob, node: Node) -> Run:
        deadline = ((job.seen and job.seen.created_at) or now()) + self._benchmark.timeout
        team = self._team or [node.name]
        if refused := await job.start(node, team):
            return refused
        await self._until(lambda: job.ended, deadline, lambda: job.delay(team))
        return await job.result()

    async def _follow(self, measurement: Measurement) -> Measurement:
        stage, leader = self._step.stage, self._team[0]

        def finished() -> bool:
            theirs = self._partners_own(leader)
            return theirs is not None and theirs.finished in (stage, "after")

        await self._record(measurement.model_copy(update={"ready_for": stage}))
        if not await self._until(finished, self._step.deadline, lambda: f"{leader} leads its {self._name}"):
            raise _NoResult(f"its partner {leader} did not finish in time")
        theirs = self._partners_own(leader)
        assert theirs
        return theirs.model_copy(update={"token": self._token, "finished": stage})

    def _team_is_ready(self) -> bool:
        theirs = map(self._partners_own, self._team[1:])
        return all(each and each.ready_for == self._step.stage for each in theirs)

    async def _until(self, done: Callable[[], bool], deadline: datetime, cause: Callable[[], str]) -> bool:
        """False at the deadline. It raises as soon as the result is no longer wanted, or cannot be had."""
        claimed, cluster = self._claimed, self._cluster
        shown, quiet_until = "", now() + _QUIET
        with cluster.cache.subscribe(claimed.name) as changes:
            while True:
                self._check_still_wanted(await claimed.current())
                ended = done()
                if (text := "" if ended or now() < quiet_until else cause()) != shown:
                    await claimed.mention(shown := text)
                if ended:
                    return True
                if gone := self._gone():
                    # The ledger's watch may be ahead of the nodes', and ours behind another worker's claim.
                    await cluster.ledger.fetch()
                    await cluster.nodes.fetch(gone)
                    if not done() and self._gone():
                        raise _NoResult(f"its partner {gone} has left")
                elif now() >= deadline:
                    return False
                await changes.wait(now() + _LOOK_EVERY)

    def _check_still_wanted(self, node: Node) -> None:
        claimed, cluster, ticket = self._claimed, self._cluster, self._step.ticket
        if ticket.gives_way and (work := wanted_by_work(cluster.snapshot, cluster.policy, node.name)):
            raise Withdrawn(f"the test gave way: {work}")
        if ticket.gives_way and (
            halted := claim_halted(cluster.policy, cluster.ledger.cached, claimed.claim)
        ):
            # While it waited for `go`, it could not give way.
            raise Withdrawn(halted)
        if self._step.stage == "before" or (self._step.stage == "test" and not self._is_gate):
            claimed.check_may_disrupt(node)
            return
        claimed.check_no_other_fault(node)
        # A node that is validated may return, though its rollout is over.
        if over := claim_withdrawn(cluster.policy, cluster.ledger.cached, claimed.claim, node):
            raise _NoResult(over)

    def _gone(self) -> str | None:
        claims, group = self._cluster.ledger.cached.claims, self._claimed.claim.group
        return next((name for name in self._team if name not in claims or claims[name].group != group), None)

    def _own(self, node: Node) -> Measurement:
        claim, benchmark = self._claimed.claim, self._cluster.policy.benchmarks.get(self._name)
        found = (
            each for each in node.measurements if (each.benchmark, each.token) == (self._name, self._token)
        )
        return next(found, None) or Measurement(
            benchmark=self._name,
            definition=definition_of(benchmark) if benchmark else "",
            token=self._token,
            upgrade=claim.upgrade,
            attempt=claim.attempt,
            at=claim.since,
            team=self._team,
        )

    def _partners_own(self, name: str) -> Measurement | None:
        node, shared = self._cluster.snapshot.nodes.get(name), (self._name, self._claimed.claim.since)
        return (
            next((each for each in node.measurements if (each.benchmark, each.at) == shared), None)
            if node
            else None
        )

    def _from_before_its_quarantine(self, node: Node, measurement: Measurement) -> Measurement:
        """A node that is half changed cannot show what it did before."""
        same = measurement.benchmark, measurement.definition, measurement.upgrade
        earlier = [
            each for each in node.measurements if (each.benchmark, each.definition, each.upgrade) == same
        ]
        before = next((each.before for each in reversed(earlier) if each.before), [])
        return measurement.model_copy(update={"before": before, "finished": "before"})

    async def _record(self, measurement: Measurement) -> None:
        comparison = measurement.comparison
        slow = self._is_gate and comparison and comparison.verdict == "regressed"
        fault = {keys.SLOW: f"{self._name}: {comparison.reason}"} if slow and comparison else {}

        def decide(node: Node) -> NodeChange:
            change = recording(node, measurement)
            return replace(change, annotations={**change.annotations, **fault})

        await self._claimed.change(decide)
