"""`upgrade plan` on snapshots: its text, its JSON and its refusals."""

import json
import re
from pathlib import Path

import pytest

from tests.builders import NOW, gang, node, pod, resource, rfc3339
from tests.harness.sre import run_cli

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SPEC = {"name": "q1", "version": "580.65.06"}


@pytest.fixture
def plan(tmp_path):
    def run(objects, *options, **spec):
        (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": objects}))
        source = ["--snapshot", tmp_path / "cluster.json", "--now", rfc3339(NOW)]
        return run_cli("upgrade", "plan", "-f", "-", *source, *options, input=json.dumps(SPEC | spec))

    return run


def plan_example(spec, *options):
    source = ["--snapshot", EXAMPLES / "snapshot.json", "--now", rfc3339(NOW)]
    return run_cli("upgrade", "plan", "-f", EXAMPLES / spec, *source, *options)


def configmap(name, **data):
    return resource("v1", "ConfigMap", name, namespace="gpurefit", data=data)


def test_the_example_shows_waves_jobs_owners_and_blockers_and_blocked_nodes_are_no_failure():
    done = plan_example("upgrade.yaml")
    assert (done.returncode, done.stderr) == (0, "")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    for expected in [
        "Nodes 21 to upgrade, 1 blocked, 1 skipped, 1 already done",
        "At risk 1,048 GPU-hours",
        "1 canary Mon 2027-01-04 12:00 30m gpu-0006 -",
        "research/pretrain language coscheduling stops gpu-0000, gpu-0001 and 2 more 32 960",
        "language 2 36 964",
        "gpu-0022 cordoned by someone else",
        "gpu-0012 PodDisruptionBudget serving/ray-head can never allow",
    ]:
        assert any(line.startswith(expected) for line in lines), expected


@pytest.mark.parametrize("spec", ["upgrade.yaml", "upgrade-patient.yaml"])
def test_json_lists_every_node_once(spec):
    result = json.loads(plan_example(spec, "-o", "json").stdout)
    waves = [name for wave in result["waves"] for name in wave["nodes"]]
    others = [each["node"] for each in result["skipped"] + result["blocked"]]
    assert sorted(waves + others + result["done"]) == [f"gpu-{index:04d}" for index in range(24)]


def test_a_deadline_shows_its_margin():
    assert "Deadline  Thu 2027-01-07 12:00 UTC, " in plan_example("upgrade-patient.yaml").stdout


def test_without_our_configmaps_the_default_policy_is_used_and_named(plan, tmp_path):
    fleet = [node(f"n{index}") for index in range(20)] + [pod("work", "n0")]
    done = plan(fleet, "-o", "json")
    assert json.loads(done.stdout)["maxUnavailable"] == 2
    assert "using the default policy" in done.stderr

    fleet.append(configmap("gpurefit-policy", **{"policy.yaml": "budget: {maxUnavailable: 3}"}))
    (tmp_path / "policy.yaml").write_text("budget: {maxUnavailable: 5}")
    for options, budget in [((), 3), (("--policy", tmp_path / "policy.yaml"), 5)]:
        done = plan(fleet, "-o", "json", *options)
        assert (json.loads(done.stdout)["maxUnavailable"], done.stderr) == (budget, "")


def test_without_pods_it_plans_and_says_what_to_run(plan):
    done = plan([node("a")])
    assert done.returncode == 0
    assert "holds no pods" in done.stderr and "kubectl get nodes,pods," in done.stderr


def test_the_stop_switch_the_breaker_and_a_rival_are_warnings(plan):
    since = rfc3339(NOW)
    ledger = {
        "breaker": {"reason": "9 faults", "since": since},
        "upgrades": {"q0": {"spec": {"name": "q0", "version": "575.1"}, "startedAt": since}},
    }
    stored = configmap("gpurefit-ledger", stop="incident 7", **{"ledger.json": json.dumps(ledger)})
    warnings = " ".join(json.loads(plan([node("a"), stored], "-o", "json").stdout)["warnings"])
    assert all(text in warnings for text in ("incident 7", "9 faults", "belongs to upgrade q0"))


@pytest.mark.parametrize(
    ("objects", "options", "spec", "message"),
    [
        ([node("a")], [], {"nodeSelector": {"pool": "x"}}, "nodeSelector: pool=x matches none of the 1"),
        ([node("a")], [], {"verison": "1"}, "verison: unknown key; did you mean version?"),
        ([node("a")], [], {"urgent": True}, "urgent: the policy does not set"),
        ([node("a")], ["--now", "today"], {}, "--now: 'today' is not an RFC 3339 time"),
        ([node("a")], ["--policy", "absent.yaml"], {}, "absent.yaml: No such file"),
        ([node("a")], ["--html", "absent/plan.html"], {}, "--html: absent/plan.html: No such file"),
        ([node("a")], ["--html", "-"], {}, "--html: name a file"),
        ([pod("p", "a")], [], {}, "holds no nodes; write it with `kubectl get nodes,pods,"),
        ([], [], {}, "holds no Kubernetes objects"),
        ([node("a"), configmap("gpurefit-policy", **{"policy.yaml": "mod: x"})], [], {}, "gpurefit-policy"),
    ],
)
def test_bad_input_is_one_line(plan, objects, options, spec, message):
    done = plan(objects, *options, **spec)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "") and message in line


def test_five_thousand_nodes_make_a_short_text_and_a_page_with_every_node(plan, tmp_path):
    names = [f"gpu-{index:04d}" for index in range(5000)]
    fleet = [node(name, labels={"lab/rack": name[:-1]}) for name in names]
    fleet += [pod(f"bare-{name}", name, owner=None) for name in names[:100]]
    for first in range(100, 1000, 4):
        fleet += gang(f"train-{first}", names[first : first + 4])
    done = plan(fleet, "--html", tmp_path / "plan.html")
    lines, page = done.stdout.splitlines(), (tmp_path / "plan.html").read_text()
    assert len(lines) < 160 and max(map(len, lines)) < 250
    assert "and 70 more; `-o json` has all" in done.stdout
    assert page.count('<tr id="node-') == page.count('href="#node-') == 5000
    assert page.count('class="track"') <= 32 and len(page) < 2_000_000


def test_an_upgrade_under_way_is_planned_though_its_selector_matches_no_node_any_more(plan):
    spec, since = SPEC | {"nodeSelector": {"driver": "old"}}, rfc3339(NOW)
    claim = {"uid": "u", "token": "t", "owner": "o", "purpose": "upgrade", "since": since, "upgrade": "q1"}
    ledger = {"claims": {"a": claim}, "upgrades": {"q1": {"spec": spec, "startedAt": since}}}
    stored = configmap("gpurefit-ledger", **{"ledger.json": json.dumps(ledger)})
    done = plan([node("a"), stored], "-o", "json", **spec)
    assert (done.returncode, json.loads(done.stdout)["active"]) == (0, ["a"])


def test_the_owners_who_block_a_node_are_told_first(plan):
    objects = [
        node("a"),
        node("b"),
        pod("train", "a", gpus=8),
        pod("neighbour", "b", gpus=1, namespace="ads"),
    ]
    objects.append(pod("notebook", "b", gpus=1, owner=None, namespace="notebooks"))
    lines = [" ".join(line.split()) for line in plan(objects).stdout.splitlines()]
    first = lines.index("Owners to tell") + 2
    assert lines[first : first + 3] == ["notebooks 1 1 1 notebooks/notebook", "team 1 8 8", "ads 1 1 1"]
    blocking, bystander = json.loads(plan(objects, "-o", "json").stdout)["blockedJobs"]
    assert "notebooks/notebook" in blocking["blocks"] and "blocks" not in bystander


def test_the_plan_names_its_cluster_spec_policy_and_present_versions(plan, tmp_path):
    def of(rules, *options):
        driver = {"nvidia.com/cuda.driver-version.full": "580.65.06"}
        objects = [node("a", labels=driver), configmap("gpurefit-policy", **{"policy.yaml": rules})]
        return plan(objects, *options, version="580.56.06", canary={"soak": "2h"}).stdout

    rules = "{clusterName: east-1, mode: enforce, budget: {maxUnavailable: 7}}"
    text = " ".join(of(rules, "--html", tmp_path / "plan.html").split())
    assert "Cluster east-1" in text and "Driver now 1 at 580.65.06" in text
    assert "downgrade of driver from 580.65.06 to 580.56.06" in text
    digest, other = (json.loads(of(each, "-o", "json"))["policyDigest"] for each in (rules, "mode: enforce"))
    page = " ".join(re.sub("<[^>]+>", " ", (tmp_path / "plan.html").read_text()).split())
    for expected in ("Cluster east-1", "canary.soak 2h", "budget.maxUnavailable 7", f"Policy {digest}"):
        assert expected in page
    assert digest != other
