"""Several changes under one drain."""

import pytest

from tests.harness.backends import on
from tests.harness.sre import FIRMWARE, KERNEL, NEW, OLD, OLD_FIRMWARE, OLD_KERNEL

N0, N1, N2 = "gpu-0000", "gpu-0001", "gpu-0002"
NIC = {"read": ["nic", "version"], "apply": ["nic", "flash"], "undo": ["nic", "flash"], "reboot": "never"}
JOB = {"template": {"spec": {"containers": [{"name": "flash", "image": "lab.invalid/flash"}]}}}

pytestmark = pytest.mark.lab(nodes=1)


@pytest.mark.lab(nodes=3)
def test_each_node_gets_what_it_lacks_in_one_drain_and_rollback_takes_all_back(lab, sre):
    lab.annotate(N1, {"lab/firmware-version": FIRMWARE["version"]})
    sre.start_on(N2, "--wait", name="before", steps=[FIRMWARE, KERNEL])
    spec = {"version": NEW, "steps": [FIRMWARE, KERNEL], "canary": {"nodes": 1}}
    plan = sre.plan(**spec)
    assert (plan["done"], plan["present"]["firmware"]) == ([N2], {"96.00.bc": 2, OLD_FIRMWARE: 1})

    sre.roll_out("--wait", **spec)
    assert sre.changes(N0) == sre.changes(N2) == ["kernel", "firmware", "driver", "boot"]
    assert sre.changes(N1) == ["kernel", "driver", "boot"]
    assert [sre.times_out_of_service(node) for node in (N0, N1, N2)] == [1, 1, 1]
    assert (sre.versions("kernel"), sre.versions("firmware")) == (["6.8.0-60"] * 3, ["96.00.bc"] * 3)
    report = {each["node"]: each for each in sre.json("rollout", "report", "q1")["nodes"]}
    assert report[N0]["versionBefore"] == f"firmware={OLD_FIRMWARE},kernel={OLD_KERNEL}-generic,driver={OLD}"
    assert (report[N0]["versionAfter"], report[N2]["outcome"]) == (plan["version"], "unchanged")

    sre("rollout", "rollback", "q1", "--wait")
    assert (sre.drivers(), sre.versions("kernel")) == ([OLD, OLD, NEW], [OLD_KERNEL, OLD_KERNEL, "6.8.0-60"])
    assert (sre.versions("firmware"), sre.cordoned()) == ([OLD_FIRMWARE, "96.00.bc", "96.00.bc"], [])


@pytest.mark.parametrize(
    ("fault", "cause", "changes"),
    [
        ("failed-step", "the device refused firmware", "kernel nic firmware kernel firmware nic boot"),
        (
            "ineffective-step",
            f"the node has firmware {OLD_FIRMWARE}, not 96.00.bc",
            "kernel nic firmware driver boot kernel firmware nic driver boot",
        ),
    ],
)
def test_a_failure_is_undone_in_reverse(lab, sre, fault, cause, changes):
    lab.set_policy(steps={"nic": NIC})
    lab.annotate(N0, {"lab/nic-version": "1.0"})
    lab.inject(N0, fault)
    sre.roll_out(version=NEW, steps=[{"name": "nic", "version": "2.0"}, FIRMWARE, KERNEL])
    result = sre.result()
    assert result["phase"] == "incomplete" and cause in result["failed"][0]["reason"]
    assert (sre.changes(N0), sre.cordoned(), sre.drivers()) == (changes.split(), [], [OLD])
    assert [sre.versions(step)[0] for step in ("kernel", "firmware", "nic")] == [
        OLD_KERNEL,
        OLD_FIRMWARE,
        "1.0",
    ]


def test_a_step_that_cannot_be_undone_quarantines_with_what_was_done_and_retry_mends_it(lab, sre):
    lab.set_policy(steps={"firmware": {"undo": None}})
    spec = {"version": NEW, "steps": [KERNEL, FIRMWARE]}
    assert "firmware cannot be undone" in sre.plan(**spec)["warnings"][0]
    lab.inject(N0, "wrong-version")
    sre.roll_out("--wait", exits=1, **spec)
    assert sre.state(N0) == "quarantined"
    assert f"given kernel 6.8.0-60, firmware 96.00.bc, driver {NEW}; firmware is not" in sre.note(
        N0, "reason"
    )

    sre("rollout", "retry", "--wait")
    assert (sre.drivers(), sre.cordoned()) == ([NEW], [])
    assert "firmware cannot be undone" in sre("rollout", "rollback", "--wait").stdout
    assert (sre.drivers(), sre.versions("kernel"), sre.versions("firmware")) == (
        [OLD],
        [OLD_KERNEL],
        ["96.00.bc"],
    )


def test_a_step_has_its_own_reboot_or_none_and_may_run_as_a_job(lab, sre):
    lab.set_policy(steps={"nic": NIC | {"job": JOB}, "firmware": {"reboot": "own"}})
    sre.roll_out("--wait", steps=[{"name": "nic", "version": "2.0"}])
    assert (sre.changes(N0), sre.versions("nic")) == (["nic"], ["2.0"])
    sre.roll_out("--wait", name="q2", version=NEW, steps=[FIRMWARE, {"name": "nic", "version": "3.0"}])
    assert sre.changes(N0)[1:] == ["firmware", "boot", "nic", "driver", "boot"]
    lab.wait_for(lambda: not lab.pods("gpurefit"), "its pods to go")


def test_a_node_that_has_the_version_is_done_though_it_could_never_be_drained(lab, sre):
    lab.set_policy(steps={"nic": NIC})
    lab.annotate(N0, {"lab/nic-version": "2.0"})
    lab.deployment("web", node=N0, annotations={"karpenter.sh/do-not-disrupt": "true"})
    spec = {"steps": [{"name": "nic", "version": "2.0"}]}
    assert sre.plan(**spec)["present"] == {"nic": {"unknown": 1}}
    sre.roll_out("--wait", "--strict", **spec)
    assert (lab.states(N0), sre.plan(**spec)["done"]) == ([None], [N0])


def test_what_the_policy_lacks_is_refused_and_a_downgrade_is_warned_of(lab, sre):
    lab.set_policy(steps={"kernel": {"allowedVersions": ["6.8.*"]}})
    assert (
        "no step bios; it has firmware, kernel"
        in sre.roll_out(steps=[KERNEL | {"name": "bios"}], exits=2).stderr
    )
    assert (
        "steps.kernel.allowedVersions"
        in sre.roll_out(steps=[KERNEL | {"version": "6.9.0-1"}], exits=2).stderr
    )
    warnings = sre.plan(version="570.86.15", steps=[KERNEL | {"version": "6.8.0-9"}, FIRMWARE])["warnings"]
    assert [each.split(" from ")[0] for each in warnings] == [
        f"this is a downgrade of {it}" for it in ("kernel", "driver")
    ]


def test_temporal_starts_steps_for_a_fleet_and_for_one_node(lab, sre):
    done = sre.start_workflow("DriverUpgrade", "upgrade/q1", {"name": "q1", "steps": [KERNEL]}, wait=True)
    assert "completed" in done.stdout
    sre.start_workflow("NodeUpgrade", "lone", {"node": N0, "steps": [KERNEL, FIRMWARE]}, wait=True)
    assert sre.changes(N0) == ["kernel", "boot", "firmware", "boot"]


@on(long=("host", "nvidia", "amd"))
def test_a_worker_that_is_killed_in_each_step_makes_each_change_once(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "2"})
    sre.roll_out(version=lab.new, steps=[KERNEL, FIRMWARE])
    for count in (1, 2, 3):
        lab.wait_for(lambda count=count: len(sre.changes(N0)) >= count, f"change {count}")
        lab.kill_worker()
        lab.start_worker()
    assert sre.result()["phase"] == "completed"
    assert (sre.changes(N0), sre.versions("kernel")) == (
        ["kernel", "firmware", "driver", "boot"],
        ["6.8.0-60"],
    )


def test_an_abort_between_steps_names_only_what_the_node_got(lab, sre):
    lab.annotate(N0, {"lab/install-seconds": "600"})
    sre.roll_out(version=NEW, steps=[KERNEL, FIRMWARE])
    lab.wait_for(lambda: sre.changes(N0), "the kernel's install")
    sre("rollout", "abort")
    lab.annotate(N0, {"lab/install-seconds": None})
    sre.until_state(N0, "quarantined")
    assert "it has been given kernel 6.8.0-60; that may load at its next boot" in sre.note(N0, "reason")
    sre.result()
    sre("rollout", "rollback", "--wait")
    assert (sre.versions("kernel"), sre.drivers(), sre.cordoned()) == ([OLD_KERNEL], [OLD], [])


@pytest.mark.lab(nodes=2)
@pytest.mark.parametrize("step", [FIRMWARE, {"name": "nic", "version": "2.0"}], ids=lambda step: step["name"])
def test_a_rollback_leaves_a_change_by_hand_that_only_a_fresh_reading_shows(lab, sre, step):
    lab.set_policy(steps={"nic": NIC})
    key = f"lab/{step['name']}-version"
    for node in (N0, N1):
        lab.annotate(node, {key: "1.0"})
    sre.roll_out("--wait", version=NEW, steps=[step])
    lab.annotate(N0, {key: "99.0"})
    told = sre("rollout", "rollback", "q1", "--wait").stdout
    assert f"left alone: someone has since taken it to {step['name']}=99.0" in told
    assert (sre.versions(step["name"]), sre.drivers()) == (["99.0", "1.0"], [NEW, OLD])
    assert sre.times_out_of_service(N0) == 1
