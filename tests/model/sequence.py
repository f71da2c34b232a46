"""One seeded sequence: events and the engine's steps in any order, and then calm until everything has ended.

`python -m tests.model.sequence SEED` prints one.
"""

import sys
from random import Random

from models import keys
from models.cluster.pod import Pod
from scheduler.rollout.assessment import assess
from tests.model import controllers
from tests.model.engine import Engine
from tests.model.events import Events, new_world
from tests.model.referee import Broken, Referee, require

_STEPS, _CALM_ROUNDS = 100, 120


class Sequence:
    def __init__(self, seed):
        self.seed, self.random = seed, Random(seed)
        self.world = new_world(self.random)
        self.referee = Referee(self.world)
        self.engine = Engine(self.world, self.referee)
        self.events = Events(self.world, self.engine, self.referee)

    def run(self):
        try:
            self._storm()
            self._calm()
        except Exception as error:
            error.add_note("\n".join([f"seed {self.seed}:", *self.world.log]))
            raise
        return self.referee.seen

    def _storm(self):
        random, engine = self.random, self.engine
        eventful = random.choice([0.08, 0.15, 0.3])
        self.events.start()
        for _ in range(_STEPS):
            self.world.pass_time(random.choice([0.001, 1, 10, 60]))
            if random.random() < eventful or not engine.workflows:
                self.events.happen()
            elif random.random() < 0.15:
                random.choice(
                    [self._kubelets, self._kubelets, engine.watch_faults, engine.sweep, engine.restore]
                )()
            else:
                self._advance(random.choice(list(engine.workflows)), random.choice([1, 1, 2, 4]))

    def _calm(self):
        """Whatever is left must end by itself, or say that it needs a person. Some writes stay refused."""
        world, engine = self.world, self.engine
        world.say("calm")
        world.set_policy({"mode": "enforce"})
        world.ledger = world.ledger.model_copy(update={"stop": ""})
        for number in range(_CALM_ROUNDS):
            self._round()
            upgrades = [name for name, record in world.ledger.upgrades.items() if not record.result]
            for name in upgrades:
                if world.ledger.upgrades[name].asking:
                    engine.command(name, "approve")
                elif world.ledger.upgrades[name].paused:
                    engine.command(name, self.random.choice(["resume", "resume", "abort"]))
                elif number > 10 and self._names_a_stall(name):
                    engine.command(name, "abort")
            stuck = {
                claim.owner for name, claim in world.ledger.claims.items() if name in world.ledger.stalls
            }
            at_work = engine.workflows.keys() - world.ledger.requests.keys() - stuck
            if not (upgrades or at_work or world.ledger.claims.keys() - world.ledger.stalls.keys()):
                break
        else:
            raise Broken("ending", f"{[*engine.workflows]} still run; claims on {[*world.ledger.claims]}")

        world.say("every write is accepted")
        for machine in world.machines.values():
            machine.guarded = False
        for _ in range(_CALM_ROUNDS):
            self._round()
            if not world.ledger.claims:
                break
        engine.sweep()
        world.pass_time(60)
        engine.restore()
        self.referee.at_rest()
        require(not (world.ledger.claims or world.ledger.stalls), "ending", f"left: {world.ledger}")
        for node in world.snapshot.nodes.values():
            tainted = node.tainted(keys.OUTDATED_TAINT) or node.tainted(keys.DRIVER_CHANGE_TAINT)
            require(
                not (node.token or tainted or node.state == "kept"), "ending", f"{node.name} keeps our marks"
            )

    def _names_a_stall(self, upgrade):
        """A node cannot be let go, since writes to it are refused, and only a person can end the wait."""
        world, ledger = self.world, self.world.ledger
        if not ledger.stalls or ledger.stalls.keys() & ledger.claims.keys():
            return bool(ledger.stalls)
        rollout = assess(world.snapshot, world.policy, ledger, ledger.upgrades[upgrade], world.now)
        return "cannot return" in rollout.reason

    def _round(self):
        self.world.pass_time(150)
        self._kubelets()
        self.engine.watch_faults()
        for workflow_id in list(self.engine.workflows):
            self._advance(workflow_id, 4)
        self.engine.sweep()
        self.engine.restore()

    def _advance(self, workflow_id, steps):
        """An upgrade takes one turn, since a second in a row would see nothing new."""
        for _ in range(1 if workflow_id.removeprefix("upgrade/") in self.world.ledger.upgrades else steps):
            if workflow_id in self.engine.workflows:
                self.engine.step(workflow_id)

    def _kubelets(self):
        for pod in list(self.world.snapshot.all(Pod).values()):
            if pod.deleted_at:
                self.world.delete_pod(pod)
        controllers.reconcile(self.world)


if __name__ == "__main__":
    sequence = Sequence(int(sys.argv[1]))
    sequence.run()
    print("\n".join(sequence.world.log))
