"""Plays a search for slow nodes on a fleet whose faults are known."""

import random
from collections import Counter

from models.measurement import Run
from scheduler.benchmarks.blame import Trial, diagnose
from scheduler.benchmarks.evidence import MOST_TRIALS
from scheduler.benchmarks.levels import shortfall, usual_figures
from tests.scheduler.benchmarks.measuring import benchmark


def racks(*sizes):
    """The nodes of rack `a` are `a0`, `a1` and so on."""
    return {
        f"{rack}{number}": (("rack", rack),)
        for rack, size in zip("abcdefghijklmnop", sizes, strict=False)
        for number in range(size)
    }


def flat(count):
    """A fleet with no topology labels."""
    return {f"a{number}": () for number in range(count)}


def any_fleet(chance: random.Random, least=1):
    """It has no levels, one or two, and now and then a node that lacks its labels."""
    depth, places = chance.randint(0, 2), {}
    while len(places) < least:
        for node, (rack,) in racks(*(chance.randint(1, 8) for _ in range(chance.randint(1, 5)))).items():
            place = (("block", str(ord(rack[1]) % 2)), rack)[2 - depth :]
            places[node] = () if chance.random() < 0.03 else place
    return places


class Search:
    """A trial with a `slow` node falls short, and one with a `mute` node has no result."""

    def __init__(self, places, slow=(), mute=(), size=2):
        self.places, self.slow, self.mute, self.size = dict(places), set(slow), set(mute), size
        self.busy: set[str] = set()
        self.running: list[tuple[str, ...]] = []
        self.trials: list[Trial] = []
        self.rounds = 0
        self.ever_blamed: set[str] = set()

    def result(self, nodes):
        if self.mute & {*nodes}:
            return Trial(nodes, problem="timed out")
        return Trial(nodes, "half" if self.slow & {*nodes} else None)

    def look(self):
        """Asks for the next trials, and checks what must hold of every answer."""
        running = {node for trial in self.running for node in trial}
        available = self.places.keys() - self.busy - running
        self.diagnosis = diagnose(self.places, self.trials, available, running, self.size)
        planned = [node for trial in self.diagnosis.next for node in trial]
        assert len(planned) == len({*planned}) == self.size * len(self.diagnosis.next)
        assert available >= {*planned}
        assert self.diagnosis.verdicts.keys() == self.places.keys()
        self.ever_blamed |= self.judged("slow")
        return self.diagnosis.next

    def finish(self, at_once=None):
        """In a round, up to `at_once` trials run to their end."""
        while planned := self.look():
            self.trials += map(self.result, planned[:at_once])
            self.rounds += 1
            assert max(Counter(node for each in self.trials for node in each.nodes).values()) <= MOST_TRIALS
        return self

    def stumble(self, chance: random.Random, steps, at_once):
        """Trials end in any order, while real jobs come and go."""
        for _ in range(steps):
            self.busy = {node for node in sorted(self.places) if chance.random() < 0.3}
            self.running += self.look()[: at_once - len(self.running)]
            if self.running:
                self.trials.append(self.result(self.running.pop(chance.randrange(len(self.running)))))
        self.trials += map(self.result, self.running)
        self.busy, self.running = set(), []
        return self

    def judged(self, kind):
        return {node for node, verdict in self.diagnosis.verdicts.items() if verdict.kind == kind}

    def reason(self, node):
        return self.diagnosis.verdicts[node].reason


class MeasuredSearch(Search):
    """As in a rollout, every trial is judged anew against the figures of all trials so far."""

    def look(self):
        policy = benchmark(nodes=self.size)
        runs = [Run(figures={"8G": 50 if self.slow & {*each.nodes} else 100}) for each in self.trials]
        usual = usual_figures(policy, runs)
        self.trials = [
            Trial(each.nodes, shortfall(policy, run, usual))
            for each, run in zip(self.trials, runs, strict=True)
        ]
        return super().look()
