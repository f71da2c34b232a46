"""What happens around the engine, at random: the first fleet, people's commands, new work and mishaps."""

from datetime import timedelta

from models import keys
from models.cluster.pod import Pod
from models.upgrade import UpgradeSpec
from tests import builders
from tests.builders import rfc3339
from tests.model import controllers
from tests.model.world import DRIVER, FIRST_DRIVER, POOL, PRODUCT, RACK, SCOPE, World

VERSIONS, KERNELS = ["580.1", "590.1"], ["6.2", "6.3"]
_WORK = ["plain"] * 6 + [
    "guarded",
    "protected",
    "ownerless",
    "scratch",
    "saving",
    "gang",
    "job",
    "job",
    "service",
]


def new_world(random):
    names = "abcde"[: random.randint(2, 5)]
    bad = {(name, version) for name in names for version in VERSIONS + KERNELS if random.random() < 0.12}
    bad |= {("*", version) for version in VERSIONS if random.random() < 0.15}
    pool = {"name": "big", "nodeSelector": {PRODUCT: "big"}, "maxUnavailable": 1}
    rules = {
        "mode": "enforce",
        "scope": {"nodeSelector": {SCOPE: "yes"}},
        "budget": {
            "maxUnavailable": random.choice([1, 2, "50%", "100%", "100%"]),
            "maxParallel": random.choice([2, 3, 50]),
            "maxEarlyCordons": random.choice([0, 1]),
            "pools": [pool] * (random.random() < 0.3),
            "levels": [{"level": RACK, "maxUnavailable": 1}] * (random.random() < 0.2),
        },
        "drain": {
            "timeout": "3m",
            "forceAfterTimeout": random.random() < 0.5,
            "maxCheckpointNotice": "2m",
            "surge": random.random() < 0.5,
        },
        "upgrade": {
            "maxFailures": random.randint(0, 1),
            "onFailure": random.choice(["rollback", "quarantine"]),
            "waitForSkipped": "2m",
            "waitForBlocked": "4m",
            "nodeDuration": "3m",
            "closeAhead": "8m",
        },
        "scheduling": {"notice": random.choice(["0s", "0s", "5m"]), "splitGangs": random.random() < 0.3},
        "steps": {"kernel": {}},
        "remediation": {"mode": random.choice(["enforce", "observe"])},
    }
    world = World(random, rules, bad)
    world.say(f"policy {rules}; bad drivers {sorted(bad)}")
    world.create(
        builders.disruption_budget("allows", {"pdb": "allows"}, allowed=9, pods=20, maxUnavailable=9)
    )
    world.create(builders.disruption_budget("never", {"pdb": "never"}, allowed=0, maxUnavailable=0))
    for name in names:
        _join(world, name)
    for _ in range(random.randint(0, len(names))):
        _land(world, random.choice(names))
    return world


def _join(world, name, driver=FIRST_DRIVER):
    choice = world.random.choice
    world.add_node(name, choice(["big", "big", "small"]), {POOL: choice("xxy"), RACK: choice("12")}, driver)


def _land(world, name):
    random, job = world.random, f"job-{world.token()}"
    schedulable = world.schedulable()
    if name not in schedulable:
        return None
    kind = random.choice(_WORK)
    labels = {"kind": kind, "pdb": "never" if kind == "guarded" else random.choice(["allows", "none"])}
    if kind in ("job", "service"):
        if kind == "job":
            controllers.add_job(world, job, random.randint(1, 3), random.choice([0, 1, 6]), labels)
        else:
            controllers.add_service(world, job, labels)
        world.say(f"{job} is created: {labels}")
        return controllers.reconcile(world)
    until = rfc3339(world.now + timedelta(minutes=random.choice([2, 30])))
    options = {
        "protected": {"annotations": {keys.DO_NOT_DISRUPT_UNTIL: until}},
        "saving": {"annotations": {keys.CHECKPOINT_NOTICE: "2m"}},
        "ownerless": {"owner": None},
        "scratch": {"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}},
    }.get(kind, {})
    hosts = [name]
    if kind == "gang":
        hosts = sorted({name, random.choice(schedulable)})
        labels["scheduling.x-k8s.io/pod-group"] = job
    for host in hosts:
        world.create(builders.pod(f"{job}-{host}", host, gpus=1, labels=labels, started=world.now, **options))
    world.say(f"{job} lands on {hosts}: {labels}")
    return None


class Events:
    def __init__(self, world, engine, referee):
        self.world, self.engine, self.referee, self.random = world, engine, referee, world.random
        self._only_drivers = self.random.random() < 0.5
        weights = {
            self.start: 4,
            self.command: 9,
            self.edit_policy: 2,
            self.switch: 1,
            self.terminate: 0.7,
            self.work: 4,
            self.relabel: 2,
            self.request: 2,
            self.cordon: 1.5,
            self.fault: 1.5,
            self.guard: 1.5,
            self.replace_node: 1,
        }
        self._events, self._weights = list(weights), list(weights.values())

    def happen(self):
        self.random.choices(self._events, self._weights)[0]()

    def start(self):
        choice = self.random.choice
        spec = {
            "name": choice(["q1", "q2", "q3"]),
            "version": choice(VERSIONS),
            "nodeSelector": choice(
                [{}, {}, {POOL: "x"}, {POOL: "y"}, {PRODUCT: "big"}, {DRIVER: FIRST_DRIVER}]
            ),
            "canary": choice([None, None, {"nodes": choice([1, 1, 2]), "soak": choice(["0s", "4m"])}]),
            "maxUnavailable": choice([None, None, 1, 2]),
            "deadline": choice([None, None, None, "40m"]),
        }
        if not self._only_drivers:
            steps = {"steps": [{"name": "kernel", "version": choice(KERNELS)}]}
            drain = {"action": "drain", "version": None, "canary": None, "deadline": None}
            spec |= choice(
                [{}, steps, steps | {"version": None}, {"action": "reboot", "version": None}, drain]
            )
            spec["startAt"] = choice([None, None, None, self.world.now + timedelta(minutes=10)])
            spec["approval"] = self.random.random() < 0.15
        earlier = self.world.ledger.upgrades.get(spec["name"])
        if earlier and self.random.random() < 0.3:
            self.engine.forget(spec["name"])
        self.engine.start(
            earlier.spec if earlier and choice([True, False]) else UpgradeSpec.model_validate(spec)
        )

    def command(self):
        if names := list(self.world.ledger.upgrades):
            orders = ["pause", "resume", "resume", "promote", "abort", "retry", "retry", "rollback"]
            orders += [] if self._only_drivers else ["approve", "release"]
            self.engine.command(self.random.choice(names), self.random.choice(orders))

    def edit_policy(self):
        choice = self.random.choice
        edits = [
            {"budget": {"maxUnavailable": choice([1, 2, "100%"])}},
            {"driver": {"allowedVersions": choice([None, VERSIONS[:1], VERSIONS[1:]])}},
            {"drain": {choice(["forceAfterTimeout", "suspend", "surge"]): choice([True, False])}},
            {"drain": {choice(["ownerlessPods", "emptyDirPods"]): choice(["block", "evict"])}},
            {"mode": "enforce" if self.world.policy.mode == "observe" else choice(["observe", "enforce"])},
        ]
        self.world.say(f"policy {(edit := choice(edits))}")
        self.world.set_policy(edit)

    def switch(self):
        stop = "" if self.world.ledger.stop else self.random.choice(["a person stopped it", ""])
        self.world.say(f"stop switch: {stop!r}")
        self.world.ledger = self.world.ledger.model_copy(update={"stop": stop})

    def terminate(self):
        if running := list(self.engine.workflows):
            self.world.say(f"terminate {(chosen := self.random.choice(running))}")
            del self.engine.workflows[chosen]

    def work(self):
        pods = list(self.world.snapshot.all(Pod).values())
        if pods and self.random.random() < 0.3:
            self.world.delete_pod(self.random.choice(pods))
        else:
            _land(self.world, self._node().name)

    def relabel(self):
        node, choice = self._node(), self.random.choice
        labels = choice([{POOL: choice("xy")}] * 3 + [{SCOPE: None if SCOPE in node.labels else "yes"}])
        self.world.say(f"label {node.name} {labels}")
        self.world.patch_node(node.name, {"metadata": {"labels": labels}})

    def request(self):
        node = self._node()
        action = "release" if node.state and not node.token else self.random.choice(["drain", "reboot"])
        self.world.say(f"node {action} {node.name}")
        self.engine.request(node.name, action)

    def cordon(self):
        node = self._node()
        self.world.say(f"a person {'uncordons' if node.unschedulable else 'cordons'} {node.name}")
        (self.referee.uncordoned_by_a_person if node.unschedulable else self.referee.cordoned_by_a_person)(
            node
        )
        taints = [t.model_dump(exclude_none=True) for t in node.taints if "unschedulable" not in t.key]
        self.world.patch_node(
            node.name, {"spec": {"unschedulable": not node.unschedulable, "taints": taints}}
        )

    def fault(self):
        if (node := self._node()).ready:
            self.world.say(f"{node.name} has a fault")
            self.world.report(node.name, faulty=True, discovering=DRIVER in node.labels)

    def guard(self):
        machine = self.world.machines[name := self._node().name]
        machine.guarded = not machine.guarded
        self.world.say(f"writes to {name} are {'refused' if machine.guarded else 'accepted'}")

    def replace_node(self):
        name = self.random.choice("abcde")
        if name not in self.world.machines:
            self.world.say(f"{name} joins")
            _join(self.world, name, self.random.choice([FIRST_DRIVER, FIRST_DRIVER, *VERSIONS]))
        elif len(self.world.machines) > 1:
            self.world.say(f"{name} is deleted")
            self.world.delete_node(name)

    def _node(self):
        return self.world.node(self.random.choice(list(self.world.machines)))
