"""Driver pods that are not what the selectors say: of another object, orphaned, or named by a digest."""

import pytest

from scheduler.drain.roles import Role, role_of
from scheduler.operators.nvidia_owners import OWNER
from scheduler.operators.preflight import objections
from tests import builders
from tests.builders import parse, snapshot_of
from tests.scheduler.operator_scenes import (
    NEW,
    OLD,
    POLICY,
    SAFE,
    SLOT,
    backend,
    cluster_policy,
    driver_daemon_set,
    driver_pod,
    nvidia_driver,
    nvidia_node,
    template,
)

EVICTING = [{"name": "ENABLE_GPU_POD_EVICTION", "value": "true"}]
DRIVERS = [nvidia_driver("default", default=True, nodeSelector=None), *map(nvidia_driver, ("blue", "green"))]
IN_BLUE = nvidia_node(labels={SLOT: "blue", OWNER: "blue"})
UNSEEN = {SLOT: "blue", OWNER: "default"}
DIGEST = "sha256:ab"


def orphan(node="a", revision="old", **options):
    labels = driver_pod(node, revision)["metadata"]["labels"]
    return builders.pod(f"orphan-{node}", node, owner=None, labels=labels, **options)


def orphaned_revision(made_from):
    data = {"spec": {"template": made_from}}
    return builders.resource("apps/v1", "ControllerRevision", "nvidia-driver-daemonset-old", data=data)


def waiting_pod(revision):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    pod = driver_pod(None, revision)
    pod["metadata"]["name"] = "waiting"
    pod["spec"]["affinity"] = {"nodeAffinity": required}
    return pod


def blues(*templates):
    return driver_daemon_set(*templates, owner="NVIDIADriver/blue")


@pytest.mark.parametrize(
    ("other", "refused"),
    [
        ([nvidia_node("b", labels=UNSEEN), driver_pod("b")], True),
        ([nvidia_node("b", labels=UNSEEN, cordoned=True), driver_pod("b")], True),
        ([nvidia_node("b", labels={OWNER: "blue"}), driver_pod("b")], True),
        ([nvidia_node("b", labels={OWNER: "default"}), driver_pod("b")], False),
        # An operator before v26.7 writes no owner, and an orphan has no DaemonSet to remove it.
        ([nvidia_node("b", labels={SLOT: "blue"}), driver_pod("b")], False),
        ([nvidia_node("b", labels=UNSEEN), orphan("b")], False),
        # We are moving it ourselves.
        (
            [
                nvidia_node("b", labels=UNSEEN, cordoned=True, annotations={"gpurefit/changed": "true"}),
                driver_pod("b"),
            ],
            False,
        ),
    ],
)
def test_a_move_that_is_pending_on_any_node_stops_upgrades_rollbacks_and_reboots(other, refused):
    found = backend(IN_BLUE, *DRIVERS, *other)
    for asked in (found.objections(NEW), found.objections(None), found.reboot_objections()):
        assert ["selects b, whose label" in each.problem for each in asked] == [True] * refused


def test_the_refusal_follows_the_labels_of_a_node_outside_the_spec():
    snapshot = snapshot_of(IN_BLUE, *DRIVERS, nvidia_node("b", labels={OWNER: "default"}), driver_pod("b"))
    counts = []
    for labels in ({OWNER: "default"}, UNSEEN, {SLOT: "blue", OWNER: "blue"}):
        snapshot.put(parse(nvidia_node("b", labels=labels)))
        counts.append(len(objections(snapshot, POLICY, ["a"], NEW)))
    assert counts == [0, 1, 0]


def test_a_conflict_on_another_node_would_leave_a_moved_node_without_an_owner():
    both = nvidia_node("b", labels={SLOT: "blue", "team": "x"})
    (objection,) = backend(
        IN_BLUE, both, *DRIVERS, nvidia_driver("x", nodeSelector={"team": "x"})
    ).objections(NEW)
    assert "blue and x select the same node (b)" in objection.problem


def test_a_pod_of_another_objects_daemon_set_is_refused():
    objects = [IN_BLUE, cluster_policy(useNvidiaDriverCRD=True), *DRIVERS, driver_pod()]
    (objection,) = backend(*objects, *driver_daemon_set(template())).objections(NEW)
    assert "belongs to ClusterPolicy cp, though NVIDIADriver blue selects" in objection.problem
    assert list(backend(*objects, *blues(template())).objections(NEW)) == []


def test_an_orphan_stays_unless_it_holds_a_gpu():
    roles = [role_of(snapshot_of(), POLICY, parse(pod)) for pod in (orphan(), orphan(gpus=1))]
    assert roles == [Role.STAYS, Role.WORKLOAD]


@pytest.mark.parametrize(
    ("made_from", "refused", "replaced_by_a_reboot"),
    [
        (template(), False, True),
        (template(env=EVICTING), True, True),
        (None, True, True),
        # A reboot is no way to change the version.
        (template("550.54.15"), False, False),
    ],
)
def test_an_orphan_is_judged_by_its_own_settings(made_from, refused, replaced_by_a_reboot):
    revisions = [orphaned_revision(made_from)] if made_from else []
    found = backend(IN_BLUE, *DRIVERS, orphan(), *revisions, *blues(template()))
    assert ["node reboot" in each.remedy for each in found.objections(NEW)] == [True] * refused
    assert (list(found.reboot_objections()), found.pod_must_go_before_a_reboot) == ([], replaced_by_a_reboot)


@pytest.mark.parametrize(("revision", "due"), [("h1", ["waiting", "orphan-a"]), ("h2", ["orphan-a"])])
def test_an_outdated_pod_that_waits_behind_an_orphan_goes_first(revision, due):
    daemon_set = blues(template(env=EVICTING), template(digest="d2"))
    found = backend(IN_BLUE, *DRIVERS, orphan(), waiting_pod(revision), *daemon_set)
    assert [pod.name for pod in found.outdated_pods] == due


def with_image(image, env=SAFE, digest="d1"):
    built = template(env=env, digest=digest)
    built["spec"]["containers"][0]["image"] = f"registry.example:5000/driver{image}"
    return built


@pytest.mark.parametrize(
    ("version", "image"),
    [
        (DIGEST, f"@{DIGEST}"),
        (f"{OLD}@{DIGEST}", f":{OLD}@{DIGEST}"),
        (None, f"@{DIGEST}"),
        (None, f":{OLD}-rhcos4.18"),
    ],
)
def test_without_an_exact_version_a_reboot_still_finds_the_pod_to_want(version, image):
    daemon_set = driver_daemon_set(with_image(image, EVICTING), with_image(image, digest="d2"))
    found = backend(nvidia_node(), cluster_policy(version=version), driver_pod(), *daemon_set)
    assert (found.desired.name, found.pod_must_go_before_a_reboot) == ("driver-h2", True)
    assert "`repository` and `image`" in next(found.objections(NEW)).remedy


@pytest.mark.parametrize("version", [DIGEST, None])
def test_a_reboot_does_not_move_a_node_to_another_digest(version):
    daemon_set = driver_daemon_set(with_image("@sha256:00"), with_image(f"@{DIGEST}", digest="d2"))
    found = backend(nvidia_node(), cluster_policy(version=version), driver_pod(), *daemon_set)
    assert (found.desired.name, found.pod_must_go_before_a_reboot) == ("driver-h2", False)


@pytest.mark.parametrize("env", [EVICTING, SAFE])
def test_an_orphan_that_nothing_would_replace_is_not_rebooted_into_lifting_the_cordon(env):
    pair = [cluster_policy(useNvidiaDriverCRD=True), *DRIVERS[1:]]
    found = backend(nvidia_node(), orphan(), orphaned_revision(template(env=env)), *pair)
    (objection,) = found.objections(NEW)
    assert SLOT in objection.remedy
    assert list(found.reboot_objections()) == ([objection] if env is EVICTING else [])
