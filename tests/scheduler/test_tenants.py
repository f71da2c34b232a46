"""Who is told of a drain, what they are told, and when that is written again."""

from datetime import timedelta
from itertools import pairwise

import pytest

from kube.notices import told_in
from models.cluster.event import WorkloadEvent
from models.cluster.pod import Pod
from models.document import InputError, read_document
from models.incident import Finding, Incident
from models.ledger import Ledger, WaitingRequest
from models.measurement import Comparison, Measurement, Run, write_measurements
from models.policy import Policy
from models.upgrade import UpgradeRecord
from scheduler.drain.blocker import Blocker, with_notices_merged
from scheduler.pod_init.held_nodes import holds
from scheduler.reports.node import explain_node
from scheduler.tenants.addressees import addressee_of
from scheduler.tenants.explain import explain_namespace
from scheduler.tenants.limits import public_limits
from scheduler.tenants.notices import letters
from scheduler.tenants.revisions import begun, closed, revised, stopped_again
from tests.builders import NOW, gang, kai_pod_group, node, owned, pod, resource, rfc3339, snapshot_of
from tests.harness.detector import JOB as JOB_SPEC
from tests.scheduler.scenes import HOUR, MINUTE, claims, nodes, planned, policy, spec

DAY = 24 * HOUR
JOB = resource("batch/v1", "Job", "train")
TRAIN = [JOB, pod("train-0", "a", gpus=8, owner="Job/train", labels={"owner": "ada"})]


def rollout(ledger=None, record=None, **fields):
    made = UpgradeRecord(spec=spec(**fields), started_at=NOW, attempt="1", **(record or {}))
    return (ledger or Ledger()).with_upgrade(made)


def sent(objects, ledger, rules=None):
    found = letters(snapshot_of(*objects), rules or policy(), ledger, NOW)
    return [each.notice for each in found if not each.tentative]


def chain(*items):
    """Each is owned by the one before."""
    return [items[0], *(owned(child, parent) for parent, child in pairwise(items))]


def bare_gang(**options):
    return gang("ring", "ab", owner=None, **options)


JOB_SET = resource("jobset.x-k8s.io/v1alpha2", "JobSet", "set")
LEADER = chain(
    resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm"),
    resource("apps/v1", "StatefulSet", "leaders"),
    pod("leader", "a"),
    resource("apps/v1", "StatefulSet", "workers"),
    pod("worker", "b"),
)
KAI = {"annotations": {"pod-group-name": "ring"}}


@pytest.mark.parametrize(
    ("objects", "workload", "annotate"),
    [
        (TRAIN, "Job team/train", "job/train"),
        ([pod("solo", "a", owner=None)], "Pod team/solo", "pod/solo"),
        (
            chain(
                resource("apps/v1", "Deployment", "web"),
                resource("apps/v1", "ReplicaSet", "web-1"),
                pod("w", "a"),
            ),
            "Deployment team/web",
            "deployment/web",
        ),
        (
            [
                *chain(JOB_SET, resource("batch/v1", "Job", "set-0"), pod("p", "a")),
                *chain(JOB_SET, resource("batch/v1", "Job", "set-1"), pod("q", "b"))[1:],
            ],
            "JobSet team/set",
            "jobset.jobset.x-k8s.io/set",
        ),
        (
            chain(
                resource("batch/v1", "CronJob", "nightly"),
                resource("batch/v1", "Job", "night-1"),
                pod("p", "a"),
            ),
            "Job team/night-1",
            "job/night-1",
        ),
        (LEADER, "LeaderWorkerSet team/llm", "leaderworkerset.leaderworkerset.x-k8s.io/llm"),
        (chain(pod("driver", "a", owner=None), pod("executor", "b")), "Pod team/driver", "pod/driver"),
        (bare_gang(), "Pod team/ring-0", "pod/ring-0"),
        ([kai_pod_group("ring", minMember=2), *bare_gang(**KAI)], "PodGroup team/ring", "pod/ring-0"),
        (
            chain(resource("argoproj.io/v1alpha1", "Workflow", "etl"), pod("p", "a"))[1:],
            "Workflow team/etl",
            "pod/p",
        ),
    ],
)
def test_all_the_pods_of_a_workload_have_one_addressee(objects, workload, annotate):
    snapshot = snapshot_of(nodes("ab"), objects)
    found = {addressee_of(snapshot, Policy(), each) for each in snapshot.all(Pod).values()}
    assert [(each.workload, each.annotate) for each in found] == [(workload, annotate)]


def test_a_workload_on_many_nodes_gets_one_notice_with_its_first_time():
    names = [f"n{number:02}" for number in range(30)]
    replicas = [pod(f"web-{name}", name, gpus=1, owner="StatefulSet/web") for name in names]
    daemons = [pod(f"proxy-{name}", name, owner="DaemonSet/proxy") for name in names]
    [notice] = sent([nodes(names), replicas, daemons], rollout(startAt=NOW + DAY), policy(1))
    assert (notice.at, notice.node_count, len(notice.nodes), notice.owner) == (NOW + DAY, 30, 20, "team")
    assert notice.message.startswith(
        "Its nodes n00, n01, n02 and 27 more are to be drained for upgrade q1 to driver 2."
    )


TEST = {"version": None, "action": "test", "benchmarks": ["gemm"]}
GEMM = {"gemm": {"job": JOB_SPEC}}


@pytest.mark.parametrize(
    ("ledger", "at", "words"),
    [
        (rollout(), NOW, "from now on"),
        (rollout(startAt=NOW + DAY), NOW + DAY, "the rollout starts at 2027-01-05T12:00:00Z"),
        (rollout(record={"paused": "team/secret is slow"}), None, "No time is set: the rollout is paused."),
        (rollout(claims("a", NOW + HOUR)), NOW + HOUR, "at about 2027-01-04T13:00:00Z"),
        (rollout(claims("a").model_copy(update={"stop": "x"})), None, "has stopped all maintenance"),
        (
            Ledger(
                requests={"maintenance/a": WaitingRequest(node="a", cause="x", since=NOW, action="reboot")}
            ),
            None,
            "for a reboot that an operator has asked for. No time is set: it is queued",
        ),
    ],
)
def test_a_notice_says_when_or_why_it_cannot(ledger, at, words):
    [notice] = sent([nodes("a"), TRAIN], ledger)
    assert (notice.at, notice.owner) == (at, "ada")
    assert words in notice.message and "annotate --overwrite job/train" in notice.message


@pytest.mark.parametrize(("limit", "told"), [(7200, False), (30 * 86400, True)])
def test_a_job_whose_limit_ends_it_first_is_neither_told_nor_planned_as_hit(limit, told):
    objects = [nodes("a"), pod("short", "a", gpus=8, spec={"activeDeadlineSeconds": limit})]
    plan = planned(snapshot_of(*objects), policy(), deadline="7d")
    assert len(sent(objects, rollout(deadline="7d"))) == len(plan.jobs) == len(plan.waves[0].jobs) == told


@pytest.mark.parametrize(("gpus", "told"), [(4, True), (5, False)])
def test_a_pod_that_a_closed_node_has_room_for_is_told_so(gpus, told):
    shut = node("a", taints=[{"key": "gpurefit/outdated", "value": "q1", "effect": "NoSchedule"}])
    refused = {"conditions": [{"type": "PodScheduled", "status": "False"}]}
    objects = [shut, pod("old", "a", gpus=4), pod("new", gpus=gpus, status=refused)]
    found = [each.message for each in sent(objects, rollout(deadline="7d")) if each.stage == "held"]
    words = "would run on a, which gpurefit has closed to new work: rollout q1 lets the work there run out"
    assert [words in each for each in found] == [True] * told


def test_a_deadline_and_a_drain_have_their_times():
    [notice] = sent([nodes("a"), TRAIN], rollout(deadline="7d"))
    assert NOW + 6 * DAY < notice.at < NOW + 7 * DAY
    [notice] = sent([nodes("a"), TRAIN], rollout(version=None, action="drain", startAt=NOW + DAY))
    assert NOW + 20 * HOUR < notice.at < NOW + DAY and "empty by 2027-01-05T12:00:00Z" in notice.message


@pytest.mark.parametrize(
    "ledger",
    [
        Ledger(),
        rollout(nodes=["b"]),
        rollout(approval=True),
        rollout(record={"aborted": True}),
        rollout(claims("a", NOW + HOUR), {"aborted": True}),
        Ledger(requests={"maintenance/a": WaitingRequest(node="a", cause="x", since=NOW, action="hold")}),
    ],
)
def test_nobody_is_told_of_what_will_stop_nothing(ledger):
    assert sent([nodes("ab"), TRAIN], ledger) == []


@pytest.mark.parametrize(("take_busy", "told"), [(False, []), (True, ["the test rollout q1"])])
def test_only_a_test_that_takes_busy_nodes_gives_notice(take_busy, told):
    found = sent([nodes("a"), TRAIN], rollout(**TEST, takeBusy=take_busy), policy(benchmarks=GEMM))
    assert [each.why for each in found] == told


def test_only_its_own_owner_learns_which_pod_blocks_a_node():
    notebook = pod("secret", "a", owner=None, namespace="other")
    by_name = {each.name: each for each in sent([nodes("a"), TRAIN, notebook], rollout())}
    assert "it blocks the drain, as other/secret has no controller" in by_name["secret"].message
    assert (
        "something blocks" in by_name["train"].message and "secret" not in by_name["train"].model_dump_json()
    )


def test_a_repair_that_ignores_postponements_says_so():
    incident = Incident(id="i", boot_id="b", since=NOW, faults=[Finding(name="Xid79")]).model_dump_json()
    faulty = node("a", labels={"gpurefit/state": "draining"}, annotations={"gpurefit/incident": incident})
    ledger = Ledger(
        claims={"a": claims("a").claims["a"].model_copy(update={"purpose": "repair", "upgrade": None})}
    )
    [notice] = sent(
        [faulty, TRAIN], ledger, policy(drain={"faultyNodes": {"evictAnyway": ["protectedPods"]}})
    )
    assert "a repair (Xid79)" in notice.message and notice.message.endswith("cannot be postponed.")


def held(name, state="held", hold="RMA-4411", **labels):
    notes = {"gpurefit/reason": "other/secret would not stop"} | ({"gpurefit/hold": hold} if hold else {})
    return node(name, cordoned=True, labels={"gpurefit/state": state} | labels, annotations=notes)


def pinned(**selector):
    return pod("p", gpus=1, spec={"nodeSelector": selector or {"kubernetes.io/hostname": "a"}})


BY_FIELD = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
AFFINITY = {
    "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [BY_FIELD]}}
}


@pytest.mark.parametrize(
    ("objects", "why"),
    [
        ([held("a"), node("b"), pinned()], "held: RMA-4411"),
        ([held("a"), node("b"), pod("p", spec={"affinity": AFFINITY})], "held: RMA-4411"),
        ([held("a", "quarantined", None), pinned()], "quarantined"),
        ([held("a", rack="1"), held("b", rack="1"), node("c"), pinned(rack="1")], "held: RMA-4411"),
        ([held("a", rack="1"), node("b", labels={"rack": "1"}), pinned(rack="1")], None),
        ([node("a", cordoned=True), held("b"), pinned()], None),
        ([held("a"), pinned(rack="none")], None),
    ],
)
def test_a_pod_waits_for_gpurefit_only_if_it_holds_all_the_nodes_that_suit(objects, why):
    assert [each.why for each in holds(snapshot_of(objects), Ledger()).values()] == ([why] if why else [])


@pytest.fixture(scope="module")
def notice():
    return sent([nodes("a"), TRAIN], rollout(startAt=NOW + DAY))[0]


@pytest.mark.parametrize(
    ("after", "shift", "outcome"),
    [
        (MINUTE, timedelta(), "left"),
        (20 * MINUTE, 20 * MINUTE, "left"),
        (30 * MINUTE, timedelta(), "written"),
        (MINUTE, 3 * HOUR, "written"),
        (MINUTE, -3 * HOUR, "written"),
        (MINUTE, DAY, "written"),
        (MINUTE, None, "written"),
        (MINUTE, -12 * HOUR, "news"),
        (7 * HOUR, DAY, "news"),
        (7 * HOUR, None, "news"),
    ],
)
def test_a_time_that_moves_is_written_if_it_matters_and_is_news_if_it_is_sooner(
    notice, after, shift, outcome
):
    moved = notice.model_copy(update={"at": None if shift is None else notice.at + shift})
    told = revised(revised(None, notice, NOW), moved, NOW + after)
    assert ("left" if told is None else "news" if told.count > 1 else "written") == outcome


@pytest.mark.parametrize("lead", [timedelta(), HOUR, 3 * DAY])
def test_a_time_that_slips_for_days_costs_few_writes_and_never_lets_the_event_expire(notice, lead):
    told, writes = None, []
    for now in (NOW + minute * MINUTE for minute in range(2 * 24 * 60)):
        if new := revised(told, notice.model_copy(update={"at": now + lead}), now):
            told, writes = new, [*writes, now]
    assert len(writes) <= 4 * 48 and told.count <= 8
    assert max(later - earlier for earlier, later in pairwise(writes)) < 30 * MINUTE


def test_a_drain_only_brings_the_time_forward(notice):
    told = revised(None, notice, NOW)
    assert begun(told, notice.model_copy(update={"at": NOW + 2 * DAY, "nodes": ["b"]}), NOW + HOUR) is None
    assert begun(told, notice.model_copy(update={"at": NOW}), NOW).count == 2


@pytest.mark.parametrize(
    ("started", "service", "count"), [(-HOUR, False, 1), (MINUTE, False, 2), (MINUTE, True, 1)]
)
def test_only_a_job_that_had_started_anew_is_stopped_anew(notice, started, service, count):
    told = stopped_again(None, notice, NOW - HOUR, NOW, service=service)
    assert stopped_again(told, notice, NOW + started, NOW + HOUR, service=service).count == count


@pytest.mark.parametrize(
    ("stopped", "node_count", "options", "stage"),
    [
        (None, 1, {}, "called-off"),
        (None, 1, {"running": False}, "scheduled"),
        (MINUTE, 2, {}, "scheduled"),
        (-HOUR, 1, {}, "called-off"),
        (MINUTE, 1, {"aborted": True}, "scheduled"),
        (MINUTE, 2, {"aborted": True}, "called-off"),
    ],
)
def test_a_notice_is_called_off_only_for_work_that_was_spared(notice, stopped, node_count, options, stage):
    told = revised(None, notice.model_copy(update={"node_count": node_count}), NOW)
    stop = stopped and revised(None, notice, NOW + stopped)
    ended = closed(told, stop, NOW + HOUR, **options)
    assert (ended.over, ended.notice.stage, closed(ended, stop, NOW + DAY)) == (True, stage, None)
    assert revised(ended, notice, NOW + DAY).count == ended.count + 1


def test_pods_with_the_same_notice_share_a_sentence():
    waits = [Blocker(f"t/p{n}", f"p{n}", until=NOW + n * MINUTE, notice="checkpoint") for n in range(6)]
    merged = with_notices_merged([Blocker("t/x", "a PDB"), *waits, Blocker("t/y", "one", notice="work")])
    sentence = "6 pods (t/p0, t/p1 and 4 more) have until 2027-01-04T12:05:00Z to write a checkpoint"
    assert [each.reason for each in merged] == ["a PDB", sentence, "one"]


def test_tenants_read_the_limits_and_no_image_or_command():
    rules = policy(
        podInit={"mode": "enforce", "limits": {"sandbox": "2m"}, "probeImage": "private/x"}, benchmarks=GEMM
    )
    public = read_document(Policy, public_limits(rules))
    assert (public.pod_init.limits, public.pod_init.mode) == (rules.pod_init.limits, "enforce")
    assert "private" not in public_limits(rules) and not public.benchmarks


def event(annotation=None, about="train", **fields):
    notes = {"gpurefit/notice": annotation} if annotation else {}
    raw = resource("v1", "Event", "e", annotations=notes, involvedObject={"uid": f"uid-{about}"}, **fields)
    return WorkloadEvent.read(raw)


def asked(objects, events=(), job=None, rules=None, now=NOW):
    return explain_namespace(snapshot_of(objects), rules or policy(), Ledger(), events, "team", job, now)


def test_a_tenant_reads_the_notices_that_stand_and_is_warned_of_old_ones(notice):
    told = revised(None, notice, NOW)
    events = [
        event(each) for each in (told.model_dump_json(), closed(told, None, NOW).model_dump_json(), "{")
    ]
    assert (asked(TRAIN, events).maintenance, asked(TRAIN, events).warnings) == ([notice], [])
    assert "may be out of date" in asked(TRAIN, events, now=NOW + 50 * MINUTE).warnings[0]
    for job in ("train", "job/train", "jobs.batch/train", "train-0", "pod/train-0"):
        assert asked(TRAIN, events, job).maintenance == [notice]
    assert asked([*TRAIN, pod("else", "b")], events, "else").maintenance == []
    for job in ("", "job/", "deployment/train", "tra"):
        with pytest.raises(InputError, match=r"has no workload or pod .*; it has train"):
            asked(TRAIN, events, job)


def test_an_event_cannot_speak_for_another_namespace(notice):
    told = revised(None, notice, NOW)
    notes = {"gpurefit/notice": told.model_dump_json()}
    events = [resource("v1", "Event", "e", namespace=each, annotations=notes) for each in ("team", "other")]
    assert [told_in(each) for each in events] == [told, None]


def suspended(**marks):
    return resource("batch/v1", "Job", "train", spec={"suspend": True}, **marks)


@pytest.mark.parametrize(
    ("objects", "events", "reason"),
    [
        ([suspended()], [], "it is suspended"),
        ([suspended(labels={"kueue.x-k8s.io/queue-name": "q"})], [], "until Kueue admits it from q"),
        ([suspended()], [event(reason="InitStopped", message="late")], "gpurefit has stopped it: late"),
        ([JOB], [event(reason="FailedCreate", message="quota")], "its pods cannot be created: quota"),
        ([JOB, pod("cpu", owner="Job/train")], [], "cpu: waits for a node"),
        (TRAIN, [event(reason="FailedCreate", message="quota")], None),
    ],
)
def test_a_job_without_a_starting_gpu_pod_is_explained_too(objects, events, reason):
    found = asked(objects, events).obstacles
    assert [reason in each.reason for each in found] == ([True] if reason else [])


def test_a_namespace_that_is_not_timed_is_explained_and_others_are_left_out():
    objects = [pod("ours", gpus=1), pod("theirs", gpus=1, namespace="other")]
    answer = asked(objects, rules=policy(podInit={"namespaces": ["other"]}))
    assert ([each.pod for each in answer.pods], answer.held) == (
        ["team/ours"],
        "the pods of namespace team are not timed",
    )


def test_node_explain_names_the_rollout_the_request_and_the_latest_results():
    worse = Comparison(verdict="regressed", figure="tflops", before=100, after=90, loss=0.1)
    measured = [
        Measurement(benchmark="gemm", token="1", at=NOW - DAY, runs=[Run(figures={"tflops": 1})]),
        Measurement(benchmark="gemm", token="2", at=NOW - HOUR, upgrade="gone", comparison=worse),
        Measurement(benchmark="ring", token="3", at=NOW, runs=[Run(figures={"bw": v}) for v in (4, 5, 9)]),
    ]
    snapshot = snapshot_of(
        node("a", annotations={"gpurefit/measurements": write_measurements(measured)}), node("b")
    )
    queued = {"maintenance/a": WaitingRequest(node="a", cause="the budget is used", since=NOW, action="hold")}
    ledger = rollout(Ledger(requests=queued), nodes=["a"], startAt=NOW + DAY)
    explained = explain_node(snapshot, policy(), ledger, "a", NOW)
    assert [(each.rollout, each.at) for each in explained.maintenance] == [("q1", NOW + DAY), (None, None)]
    assert (
        explained.maintenance[1].waits_for
        == f"maintenance/a is queued since {rfc3339(NOW)}: the budget is used"
    )
    results = [(each.benchmark, each.verdict, each.after) for each in explained.benchmarks]
    assert results == [("gemm", "regressed", 90), ("ring", "measured", 5)]
    assert explain_node(snapshot, policy(), ledger, "b", NOW).maintenance == []
