"""The service account gets what its policy needs, and no more."""

from itertools import product

import pytest

from models.cluster.kinds import KINDS
from tests.chart.rendering import render

EVERYWHERE = None
READING = {"get", "list", "watch"}
ENFORCE = {"mode": "enforce"}


def rights(**values) -> set[tuple]:
    """(verb, resource, namespace), for the roles that are bound to the Deployment's account."""
    manifests = render(**values)
    pod = next(each for each in manifests if each["kind"] == "Deployment")["spec"]["template"]["spec"]
    account = {"kind": "ServiceAccount", "name": pod["serviceAccountName"], "namespace": "gpurefit"}
    bound = {
        (each["roleRef"]["kind"], each["roleRef"]["name"], each["metadata"].get("namespace"))
        for each in manifests
        if each.get("subjects") == [account]
    }
    return {
        (verb, f"{resource}.{group}".rstrip("."), role["metadata"].get("namespace"))
        for role in manifests
        if (role["kind"], role["metadata"]["name"], role["metadata"].get("namespace")) in bound
        for rule in role["rules"]
        for verb, resource, group in product(rule["verbs"], rule["resources"], rule["apiGroups"])
    }


def places(granted: set[tuple], verb: str, resource: str) -> set:
    return {place for *right, place in granted if right == [verb, resource]}


@pytest.fixture(scope="module")
def everything():
    return rights(rbac={"alwaysEnforce": True})


def test_observe_mode_can_only_read_even_if_a_part_says_enforce():
    granted = rights(policy={"podInit": ENFORCE, "remediation": ENFORCE})
    assert {verb for verb, _, _ in granted} == READING
    assert not places(granted, "get", "secrets")


def test_every_kind_that_the_worker_watches_can_be_read():
    watched = {f"{kind.plural}.{kind.group}".rstrip(".") for kind in KINDS}
    assert set(product(READING, watched, [EVERYWHERE])) <= rights()


def test_there_is_no_wildcard_and_no_way_to_more_rights(everything):
    assert not [right for right in everything if "*" in str(right)]
    assert not [resource for _, resource, _ in everything if "rbac" in resource or "exec" in resource]


@pytest.mark.parametrize(
    ("verb", "resource"),
    [("create", "pods"), ("create", "jobs.batch"), ("get", "secrets"), ("patch", "configmaps")],
)
def test_some_rights_end_at_our_namespace(everything, verb, resource):
    assert places(everything, verb, resource) == {"gpurefit"}


@pytest.mark.parametrize(
    ("pod_init", "expected"),
    [
        ({}, set()),
        ({"namespaces": ["a"]}, set()),
        (ENFORCE, {EVERYWHERE}),
        (ENFORCE | {"namespaces": ["a", "123", "a"]}, {"a", "123"}),
    ],
)
def test_without_suspensions_workloads_can_be_patched_only_where_pod_timeouts_are_enforced(
    pod_init, expected
):
    granted = rights(policy=ENFORCE | {"podInit": pod_init, "drain": {"suspend": False}})
    assert places(granted, "patch", "jobs.batch") == expected
    assert places(granted, "create", "pods/eviction") == {EVERYWHERE}


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"drain": {"surge": True}}, []),
        (ENFORCE, ["jobs.batch"]),
        (ENFORCE | {"drain": {"surge": True}}, ["jobs.batch", "deployments.apps"]),
    ],
)
def test_drains_get_the_rights_to_suspend_and_to_surge_only_if_they_may(policy, expected):
    granted = rights(policy=policy)
    assert [each for each in ("jobs.batch", "deployments.apps") if places(granted, "patch", each)] == expected


def test_always_enforce_grants_what_the_fullest_policy_does(everything):
    assert everything == rights(policy=ENFORCE | {"podInit": ENFORCE}, serviceAccount={"name": "other"})


def test_operator_rights_can_be_left_out_and_others_added(everything):
    rule = {"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["get"]}
    settings = {"operators": False, "extraClusterRules": [rule], "extraNamespaceRules": [rule]}
    granted = rights(rbac={"alwaysEnforce": True, **settings})
    assert granted - everything == {("get", "widgets.example.com", each) for each in (EVERYWHERE, "gpurefit")}
    assert {resource.partition(".")[2] for _, resource, _ in everything - granted} == {
        "nvidia.com",
        "amd.com",
        "kmm.sigs.x-k8s.io",
    }


@pytest.mark.parametrize("groups", [[], ["researchers"]])
def test_tenants_may_read_one_configmap_and_nothing_else(groups):
    manifests = render(rbac={"tenantGroups": groups})
    theirs = {each["kind"]: each for each in manifests if each["metadata"]["name"] == "gpurefit-tenants"}
    assert [each["name"] for each in theirs.get("RoleBinding", {}).get("subjects", [])] == groups
    rules = [(*each["verbs"], *each["resourceNames"]) for each in theirs.get("Role", {}).get("rules", [])]
    assert rules == [("get", "gpurefit-pod-limits")] * len(groups)
