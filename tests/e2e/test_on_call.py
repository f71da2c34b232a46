"""What the next person on call sees, and that the commands it offers work."""

import shlex

import pytest

from tests.harness.sre import NEW

N0, N1, N2 = (f"gpu-{index:04}" for index in range(3))


def follow_advice(sre, kind):
    def advice():
        return [each for each in sre.json("status")["attention"] if each["kind"] == kind]

    (item,) = sre.lab.wait_for(advice, f"advice on {kind}")
    program, *arguments = shlex.split(item["command"])
    assert program == "gpurefit" and item["since"]
    sre(*arguments)


@pytest.mark.lab(nodes=3)
def test_queued_requests_show_with_our_own_holds_as_their_cause(lab, sre):
    lab.set_policy(budget={"maxUnavailable": 1}, remediation={"mode": "enforce"})
    sre("node", "drain", N0, "--wait")
    assert f"used up: 1 held ({N0})" in sre("node", "drain", N1).stdout
    sre("node", "remediate", N2)

    def both():
        queued = sre.json("status")["queued"]
        return len(queued) == 2 and queued

    queued = lab.wait_for(both, "both requests to show")
    assert [each["subject"] for each in queued] == [f"maintenance/{N1}", f"remediation/{N2}"]
    assert all(f"1 held ({N0})" in each["cause"] and each["since"] for each in queued)
    assert "gpurefit status" in sre.query(f"maintenance/{N1}")["reason"]
    (row,) = sre.json("node", "list", "--state", "in-service", "-l", f"kubernetes.io/hostname={N1}")["nodes"]
    assert row["reason"].startswith(f"maintenance/{N1} waits")

    lab.set_policy(budget={"maxUnavailable": 3})
    sre.until_state(N1, "held")
    lab.wait_for(lambda: not sre.json("status")["queued"], "the repair to begin")
    assert "cordoned" not in sre("node", "release", N0, "--wait").stdout
    sre.until_unclaimed()


@pytest.mark.lab(nodes=2)
def test_a_failed_reboot_shows_though_its_node_is_back_and_the_advice_runs_a_rollout(lab, sre):
    lab.set_policy(drain={"timeout": "1s"})
    lab.deployment("job", node=N0, annotations={"gpurefit/checkpoint-notice": "5m"})
    assert "drain: the drain" not in sre("node", "reboot", N0, "--wait", exits=1).stderr
    (failure,) = sre.json("status")["failures"]
    assert (failure["node"], failure["state"]) == (N0, "in service")
    assert failure["reason"].startswith("the drain timed out") and "given-back" in sre("status").stdout

    sre("stop")
    sre.roll_out(action="reboot", nodes=[N1], approval=True)
    assert [row["rollout"] for row in sre.json("node", "list")["nodes"]] == [None, "q1"]
    assert "Sent pause to reboot q1." in sre("rollout", "pause").stdout
    for kind in ("stop", "paused", "approval"):
        follow_advice(sre, kind)
    assert (sre.result()["phase"], sre.boots(N1), sre.json("status")["attention"]) == ("completed", 1, [])


@pytest.mark.long
@pytest.mark.lab(nodes=2)
def test_times_and_counts_agree_in_every_view_after_retry_and_rollback(lab, sre):
    def agreed():
        (listed,) = sre.json("rollout", "list")["upgrades"]
        (handed,) = sre.json("status")["rollouts"]
        views = [listed, handed, sre.status(), sre.json("rollout", "status", "--watch", exits=None)]
        report = sre.json("rollout", "report")
        assert len({(each["phase"], each["startedAt"], each["finishedAt"]) for each in (*views, report)}) == 1
        assert all(each["counts"] == listed["counts"] for each in views)
        assert sum(report["counts"].values()) == sum(listed["counts"].values())
        return listed

    lab.set_policy(upgrade={"waitForBlocked": "0s"})
    lab.deployment("job", node=N1, annotations={"karpenter.sh/do-not-disrupt": "true"})
    watched = sre.start("--wait", exits=1).stdout
    first = agreed()
    assert (first["counts"]["blocked"], "waiting: incomplete" in watched) == (1, False)

    lab.kubectl("delete", "deployment", "job", "-n", "work", "--cascade=foreground")
    follow_advice(sre, "incomplete")
    assert sre.until_phase("completed") and sre.drivers() == [NEW, NEW]
    assert agreed()["startedAt"] == first["startedAt"]

    back = sre("rollout", "rollback", "--wait").stdout
    assert "done: reverted" in back and "upgraded" not in back
    assert agreed()["startedAt"] == first["startedAt"]
