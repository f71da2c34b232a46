"""What the owners of workloads are told, and what they can ask with rights in one namespace."""

import json
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from lab import credentials, names
from lab.api import path_of
from tests.builders import rfc3339
from tests.harness import workloads
from tests.harness.detector import xid
from tests.harness.outside import listener, put_secret

N0, N1, N2, N3 = (f"gpu-{number:04d}" for number in range(4))
EVENTS = "/api/v1/namespaces/work/events"
SCHEDULED, CALLED_OFF, EVICTED = "MaintenanceScheduled", "MaintenanceCalledOff", "DrainEvicted"


def notices(lab, reason=None):
    found = lab.api.items(EVENTS, labelSelector="gpurefit/notice")
    return [each for each in found if reason in (None, each["reason"])]


def told(lab):
    about = lambda each: "{kind}/{name}".format(**each["involvedObject"])  # noqa: E731
    return sorted((about(each), each["reason"]) for each in notices(lab))


def event_writes(sre):
    """Those in the tenants' namespace that the API server accepted."""
    return [
        each
        for each in sre.writes()
        if (each["objectRef"]["resource"], each["objectRef"].get("namespace")) == ("events", "work")
        and each["responseStatus"]["code"] < 300
    ]


def in_hours(hours):
    return rfc3339(datetime.now(UTC) + timedelta(hours=hours))


def hear_of(lab, url, *topics, **policy):
    put_secret(lab, "hooks", {key: f"{url}/{key}" for key in ("listed", "default", "slack")})
    hooks = [{"secret": "hooks", "key": "listed", "topics": topics}, {"secret": "hooks", "key": "default"}]
    hooks.append({"secret": "hooks", "key": "slack", "format": "slack", "topics": topics})
    notify = {"webhooks": hooks, "pageUrl": "https://fleet.example/gpus/"}
    lab.set_policy(clusterName="prod-1", notify=notify, **policy)


@pytest.fixture
def tenant(lab, sre, tmp_path):
    """Runs commands as an account that has Kubernetes' own role `view` in one namespace."""
    lab.api.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "ada", "namespace": "work"}}
    )
    bind = ["rolebinding", "ada", "--clusterrole=view", "--serviceaccount=work:ada"]
    lab.kubectl("-n", "work", "create", *bind)
    token = lab.api.create("/api/v1/namespaces/work/serviceaccounts/ada/token", {"spec": {}})["status"][
        "token"
    ]
    credentials.write_kubeconfig(tmp_path / "ada", lab.directory, token)
    return lambda *arguments, **options: sre(*arguments, env={"KUBECONFIG": str(tmp_path / "ada")}, **options)


@pytest.mark.lab(nodes=3)
def test_a_rollout_tells_each_workload_once_ahead_and_once_when_it_is_stopped(lab, sre):
    heard = []
    with listener(lambda path, body: heard.append((path, body)) or 200) as url:
        hear_of(lab, url, "workload", budget={"maxUnavailable": 1}, drain={"ownerlessPods": "evict"})
        lab.start_worker("worker-2")
        lab.deployment("chat", 2, gpus=5, spec={"affinity": {"nodeAffinity": _among(N0, N1)}})
        lab.job("train", 2, node=N0, labels={"owner": "ada"})
        lab.pod("notebook", node=N1)
        lab.job("bystander", node=N2)
        sre.roll_out("--wait", "--reason", "CVE-1", action="reboot", nodes=[N0, N1])
        lab.wait_for(lambda: "/default" in dict(heard), "the news of the end")

    assert told(lab) == [
        *(("Deployment/chat", each) for each in (EVICTED, SCHEDULED)),
        *(("Job/train", each) for each in ("DrainSuspended", SCHEDULED)),
        *(("Pod/notebook", each) for each in (EVICTED, SCHEDULED)),
    ]
    assert {each["type"] for each in notices(lab)} == {"Normal"}
    described = lab.kubectl("-n", "work", "describe", "job/train").stdout
    assert f"Its node {N0} is to be drained for the reboot rollout q1 (CVE-1)" in described
    assert "annotate --overwrite job/train gpurefit/do-not-disrupt-until=" in described
    assert "gpurefit has suspended it" in described

    bodies = [body for path, body in heard if path == "/listed"]
    stops = Counter(body["subject"] for body in bodies if body["workload"]["stage"] == "stopped")
    assert stops == {"Deployment work/chat": 1, "Job work/train": 1, "Pod work/notebook": 1}
    train = [body["workload"] for body in bodies if body["subject"] == "Job work/train"]
    assert sorted((each["stage"], each["owner"]) for each in train) == [
        ("scheduled", "ada"),
        ("stopped", "ada"),
    ]
    link = "https://fleet.example/gpus/rollouts/q1"
    assert {(body["cluster"], body["link"]) for path, body in heard if path != "/slack"} == {("prod-1", link)}
    assert [body["topic"] for path, body in heard if path == "/default"] == ["upgrade-done"]
    for text in (body["text"] for path, body in heard if path == "/slack"):
        assert text.startswith("gpurefit on prod-1: ") and text.endswith(f" <{link}|Open>")


def _among(*nodes):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]}
    return {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}


@pytest.mark.lab(nodes=3)
def test_a_tenant_learns_what_is_ahead_and_why_a_job_waits(lab, sre, tenant):
    lab.set_policy(
        budget={"maxUnavailable": 2}, podInit={"mode": "enforce", "namespaceDeadlines": {"work": "9h"}}
    )
    lab.create_namespace("other")
    lab.job("secret", node=N0, namespace="other")
    lab.job("train", node=N0)
    sre("node", "hold", N2, "--reason", "RMA-4411", "--wait")
    lab.job("pinned", node=N2, wait=False)
    start = in_hours(48)
    sre.roll_out(action="reboot", nodes=[N0], startAt=start)
    lab.wait_for(lambda: len(notices(lab)) == 2, "the notices")

    done = tenant("pods", "explain", "-n", "work")
    assert f"stopped at about {start}" in done.stdout and "for the reboot rollout q1" in done.stdout
    assert f"can run only on {N2}, which gpurefit has taken out of service: held: RMA-4411" in done.stdout
    assert "8h59m left until its initialization deadline" in done.stdout
    assert "secret" not in done.stdout and done.stderr == ""
    for ask in (tenant, sre):
        answer = json.loads(ask("pods", "explain", "-n", "work", "job/train", "-o", "json").stdout)
        assert [(each["name"], each["at"], each["nodes"]) for each in answer["maintenance"]] == [
            ("train", start, [N0])
        ]
        assert answer["pods"] == answer["obstacles"] == []
    assert "it has pinned, train" in tenant("pods", "explain", "-n", "work", "trian", exits=2).stderr
    assert (
        "not allowed to list pods in namespace other"
        in tenant("pods", "explain", "-n", "other", exits=1).stderr
    )
    for command in (["pods", "explain"], ["node", "explain", N0]):
        assert "pods explain -n NAMESPACE" in tenant(*command, exits=1).stderr
    [ahead] = sre.json("node", "explain", N0)["maintenance"]
    assert (ahead["rollout"], ahead["at"]) == ("q1", start)

    # The command in the notice works as it stands, and the notice follows.
    later = in_hours(72)
    command = notices(lab, SCHEDULED)[0]["message"].partition(": kubectl ")[2]
    lab.kubectl(*command.replace("YYYY-MM-DDTHH:MM:SSZ", later).split())
    lab.wait_for(lambda: f"at about {later}" in notices(lab, SCHEDULED)[0]["message"], "the later time")

    sre("rollout", "abort", "q1")
    sre("node", "release", N2, "--wait")
    lab.wait_for(lambda: notices(lab, CALLED_OFF), "the notice to be called off")
    assert told(lab) == [("Job/pinned", "WaitingForNode"), ("Job/train", CALLED_OFF)]
    after = tenant("pods", "explain", "-n", "work").stdout
    assert "No maintenance is known" in after and "RMA-4411" not in after


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_a_notice_is_renewed_and_outlives_its_worker(lab, sre):
    heard = []
    with listener(lambda path, body: heard.append((path, body)) or 200) as url:
        hear_of(lab, url, "workload")
        lab.job("train", node=N0)
        sre.roll_out(action="drain", nodes=[N0], startAt=in_hours(48))
        [first] = lab.wait_for(lambda: notices(lab), "the notice")
        lab.wait_for(lambda: heard, "the webhook")
        lab.kill_worker()
        lab.start_worker()
        time.sleep(4)
        assert len(event_writes(sre)) == 1

        lab.kill_worker()
        stored = json.loads(first["metadata"]["annotations"]["gpurefit/notice"]) | {"written": in_hours(-0.5)}
        aged = {"annotations": {"gpurefit/notice": json.dumps(stored)}}
        lab.api.patch(
            f"{EVENTS}/{first['metadata']['name']}", {"metadata": aged, "lastTimestamp": in_hours(-0.5)}
        )
        lab.start_worker()
        lab.wait_for(lambda: notices(lab)[0]["lastTimestamp"] > first["lastTimestamp"], "the renewal")

        lab.kill_worker()
        lab.start_worker()
        sre("rollout", "abort", "q1")
        lab.wait_for(lambda: sum(path == "/listed" for path, _ in heard) == 2, "the second webhook")
    assert [body["workload"]["stage"] for path, body in heard if path == "/listed"] == [
        "scheduled",
        "called-off",
    ]
    assert [each["metadata"]["uid"] for each in notices(lab, CALLED_OFF)] == [first["metadata"]["uid"]]


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_observe_mode_tells_nobody(lab, sre):
    sre.roll_out(action="reboot", nodes=[N0], startAt=in_hours(48))
    sre.until_phase("scheduled")
    lab.set_policy(mode="observe", podInit={"retries": 7})
    lab.wait_for(lambda: sre.status()["phase"] == "paused", "the worker to observe")
    time.sleep(1)
    before = len(sre.writes())
    lab.job("train", node=N0)
    time.sleep(3)
    assert sre.writes()[before:] == [] and notices(lab) == []
    lab.set_policy()
    lab.wait_for(lambda: notices(lab), "the notice")


@pytest.mark.long
@pytest.mark.lab(nodes=4)
def test_requests_and_repairs_tell_the_owners_and_the_webhooks(lab, sre):
    heard = []
    with listener(lambda path, body: heard.append((path, body)) or 200) as url:
        policy = {"drain": {"timeout": "8s"}, "budget": {"maxUnavailable": 1}}
        hear_of(
            lab, url, "repaired", "request-failed", remediation={"breaker": {"maxFaulty": "100%"}}, **policy
        )
        lab.deployment("faulted", node=N0)
        lab.pod("bare", node=N1)
        lab.deployment("queued", node=N2)
        lab.deployment("spared", node=N3)
        xid(lab, N0, 79)
        lab.wait_for(lambda: len(heard) == 2, "the news of the repair")

        sre("node", "reboot", N1, "--reason", "BIOS <1.4>")
        sre.until_state(N1, "draining")
        sre("node", "reboot", N2)
        sre("node", "hold", N3)
        lab.wait_for(lambda: ("Deployment/queued", SCHEDULED) in told(lab), "the notice of a queued request")
        assert "a reboot that an operator has asked for" in sre("node", "explain", N2).stdout
        lab.wait_for(lambda: len(heard) == 5, "the news of the failure")
        sre.until_unclaimed()

    assert [
        (path, body["topic"], body["link"].rpartition("gpus")[2])
        for path, body in sorted(heard, key=str)
        if "topic" in body
    ] == [
        ("/default", "request-failed", f"/nodes/{N1}"),
        ("/listed", "repaired", f"/nodes/{N0}"),
        ("/listed", "request-failed", f"/nodes/{N1}"),
    ]
    messages = {(each["involvedObject"]["name"], each["reason"]): each["message"] for each in notices(lab)}
    assert f"evicted its pods from {N0}, for a repair (Xid79)" in messages["faulted", EVICTED]
    assert "spared" not in {name for name, _ in messages}
    [called_off] = lab.wait_for(
        lambda: [e for e in notices(lab, CALLED_OFF) if e["involvedObject"]["name"] == "bare"],
        "the bare pod to be spared",
    )
    assert "a reboot that an operator has asked for (BIOS <1.4>)" in called_off["message"]


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_notice_is_routine_and_said_once_for_all_pods(lab, sre):
    lab.set_policy(scheduling={"notice": "5s"})
    lab.deployment("train", 4, node=N0, annotations={"gpurefit/checkpoint-notice": "4s"})
    sre.roll_out("--wait", action="reboot", nodes=[N0])
    ours = [each for each in lab.events(N0) if each["source"].get("component") == "gpurefit"]
    assert {each["type"] for each in ours} == {"Normal"}
    waits = [each["message"] for each in ours if each["reason"] == "DrainWaiting"]
    for words in ("may run until", "to write a checkpoint"):
        assert {each.count(words) for each in waits if words in each and each.startswith("4 pods (")} == {1}


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_a_drain_goes_on_when_its_events_are_refused(lab, sre):
    lab.deployment("web", node=N0)
    lift = lab.refuse("events", "CREATE")
    sre("node", "reboot", N0, "--wait")
    lift()
    assert notices(lab) == [] and "could not tell the owner of Deployment work/web" in lab.worker_log()


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_a_tenant_is_told_what_cannot_be_known_and_why_a_job_has_no_pods(lab, sre, tenant):
    lab.quota({f"requests.{names.GPU}": "1"}, "work")
    lab.job("large", gpus=4, wait=False)
    paused = workloads.job("paused")
    paused["spec"]["suspend"] = True
    lab.create(paused)
    lab.wait_for(
        lambda: "exceeded quota" in tenant("pods", "explain", "-n", "work", "large").stdout, "the cause"
    )
    assert "it is suspended" in tenant("pods", "explain", "-n", "work", "paused").stdout

    binding = lab.api.get(
        "/apis/rbac.authorization.k8s.io/v1/namespaces/gpurefit/rolebindings/gpurefit-tenants"
    )
    lab.api.patch(path_of(binding), {"subjects": []})
    warning = lab.wait_for(lambda: tenant("pods", "explain", "-n", "work").stderr, "the right to be gone")
    assert "the cluster's may differ" in warning
