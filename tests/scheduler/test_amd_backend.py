"""What the `amd` back end refuses, and what it reads from KMM."""

from datetime import timedelta

import pytest

from models.policy import Policy
from scheduler.operators.amd_versions import is_old_dra_driver, needs_new_dra_driver, release_in
from tests import builders
from tests.builders import NOW, rfc3339
from tests.scheduler.operator_scenes import (
    CORDON,
    amd_node,
    backend,
    device_config,
    module,
    node_modules,
)

AMD = [amd_node(), module(CORDON)]


def dra(image):
    return device_config(spec={"draDriver": {"enable": True, "image": image}})


@pytest.mark.parametrize(
    ("objects", "version", "words"),
    [
        ([*AMD, device_config()], "31.40", None),
        ([*AMD, device_config(upgradePolicy=None)], "31.40", None),
        (
            [*AMD, device_config(upgradePolicy={})],
            "31.40",
            "kubectl patch deviceconfig dc -n team --type merge",
        ),
        (
            [*AMD, device_config(spec={"remediationWorkflow": {"enable": True}})],
            "31.40",
            '{"remediationWorkflow":{"enable":false}}',
        ),
        ([*AMD, device_config(driverType="vf-passthrough")], "31.40", "virtual machines"),
        ([*AMD, device_config(version=None)], "31.40", "every node at once"),
        ([*AMD, device_config()], "31.40~rc1", "does not fit"),
        ([amd_node(), device_config()], "31.40", "no KMM Module"),
        ([amd_node()], "31.40", "no DeviceConfig in sight"),
        (
            [amd_node(), device_config(), module()],
            "31.40",
            '{"tolerations":[{"key":"node.kubernetes.io/unschedulable"',
        ),
        (
            [amd_node(), device_config(tolerations=[{"key": "x"}]), module({"key": "x"})],
            "31.40",
            "/spec/driver/tolerations/-",
        ),
        ([amd_node(), device_config(), module({"operator": "Exists"})], "31.40", None),
        ([*AMD, dra("host:5000/dra:v1.0.0")], "31.40", '"image":"host:5000/dra:v1.0.1"'),
        ([*AMD, dra("dra:v1.0.0")], "31.30", None),
        ([*AMD, dra("dra:v1.0.1")], "31.40", None),
        ([*AMD, dra("dra:latest")], "31.40", None),
    ],
)
def test_amds_preflight(objects, version, words):
    found = [str(each) for each in backend(*objects).objections(version)]
    assert [words in each for each in found] == ([True] if words else [])


def test_a_fence_needs_a_toleration_too():
    policy = Policy.model_validate({"scheduling": {"splitGangs": True}})
    (objection,) = backend(*AMD, device_config(), policy=policy).objections("31.40")
    assert "does not tolerate gpurefit/outdated," in objection.problem


@pytest.mark.parametrize(
    ("needs", "versions"),
    [
        (True, ["31.40", "31.40.0", "31.40.1", "31.100", "32.10", "6.19.14", "6.19.14.31400000", "6.20.0"]),
        (
            False,
            [
                "31.30",
                "31.4",
                "30.20.1",
                "7.0.2",
                "6.4.3",
                "6.3.2",
                "6.19.4",
                "6.19.4.31300000",
                "6.16.6",
                "x",
            ],
        ),
    ],
)
def test_both_version_schemes_are_compared_by_number(needs, versions):
    assert {each: needs_new_dra_driver(each) for each in versions} == dict.fromkeys(versions, needs)


def test_a_module_may_name_its_release():
    modules = ["6.19.14.31400000", "6.16.6.30200100", "6.16.6"]
    assert list(map(release_in, modules)) == ["31.40", "30.20.1", None]


@pytest.mark.parametrize(
    ("image", "old"),
    [
        ("dra:v1.0.0", True),
        ("dra:v0.1.0@sha256:ab", True),
        ("dra:v1.0.1-rc1", True),
        ("dra:1.0.1", False),
        ("dra:v1.0.10", False),
        ("host:5000/dra", None),
        ("dra@sha256:1234", None),
        ("", None),
    ],
)
def test_the_dra_drivers_age_is_read_from_its_tag(image, old):
    assert is_old_dra_driver(image) is old


@pytest.mark.parametrize(
    ("objects", "version"),
    [
        ([amd_node(), node_modules("30.10.2", bootId="boot-a")], "30.10.2"),
        ([amd_node(), node_modules("130.10.2", bootId="boot-a")], "130.10.2"),
        ([amd_node(), node_modules("30.10.2", bootId="earlier")], None),
        (
            [amd_node(), node_modules("30.10.2", lastTransitionTime=rfc3339(NOW + timedelta(seconds=9)))],
            "30.10.2",
        ),
        ([amd_node(), node_modules("30.10.2", lastTransitionTime=rfc3339(NOW - timedelta(hours=1)))], None),
        ([amd_node(), node_modules("30.10.2", bootId="boot-a", name="other")], None),
        (
            [
                amd_node(labels={"kmm.node.kubernetes.io/team.dc.ready": None}),
                node_modules("30.10.2", bootId="boot-a"),
            ],
            None,
        ),
    ],
)
def test_only_a_load_during_this_boot_counts(objects, version):
    assert backend(device_config(), *objects).reported_version() == version


def test_a_dra_driver_without_devices_is_a_shortfall():
    pod = builders.pod("dc-dra-driver", "a", owner="DaemonSet/")
    assert "publishes no devices" in backend(*AMD, device_config(), pod).validation_refusal()


def build(phase, owner="Module/dc", kernel="6.8.0-60-generic"):
    labels = {"kmm.node.kubernetes.io/target-kernel": kernel}
    return builders.pod("dc-build", "b", owner=owner, labels=labels, phase=phase)


@pytest.mark.parametrize(
    ("objects", "waits", "refused"),
    [
        ([], False, False),
        ([build("Pending")], True, False),
        ([build("Running", "ModuleBuildSignConfig/dc")], True, False),
        ([build("Succeeded")], False, False),
        ([build("Failed")], True, True),
        ([build("Failed", "Module/other")], False, False),
        ([build("Failed", kernel="5.15.0-generic")], False, False),
        # It is left from another version.
        ([build("Failed"), node_modules("31.40", "b")], False, False),
    ],
)
def test_a_node_waits_for_the_build_of_its_own_image(objects, waits, refused):
    built = module(CORDON)
    built["spec"]["moduleLoader"] = {"container": {"version": "31.40"}}
    found = backend(amd_node(), built, device_config(version="31.40"), node_modules("30.10.2"), *objects)
    assert ("team/dc-build" in (found.awaited_build("31.40") or "")) is waits
    for asked in (found.objections("31.40"), found.reboot_objections()):
        assert ["team/dc-build failed" in each.problem for each in asked] == [True] * refused
    assert [*found.objections(None), *found.objections("30.20.1")] == []
