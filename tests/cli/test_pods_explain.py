"""`pods explain` on what kubectl wrote."""

import json

import pytest

from tests.builders import NOW, node, rfc3339
from tests.harness.sre import run_cli
from tests.scheduler.starting import GATED, bound, event, job, queued, unbound

PODS = [
    unbound("queued", spec=GATED, annotations={"gpurefit/init-timeout": "\x1b[2Jsoon"}),
    bound(20),
    bound(40, "ErrImagePull", "[red]\x1b[31m: not found", name="typo"),
]


def explain(items, *flags):
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    return run_cli("pods", "explain", "--snapshot", "-", "--now", rfc3339(NOW), *flags, input=listing)


@pytest.mark.parametrize(
    ("others", "verdict"),
    [([], "retry"), ([node("n0"), job(), event("Pulling", 19), queued(owner=job("later"))], "wait")],
    ids=["pods alone", "with events"],
)
def test_verdicts_with_the_default_policy(others, verdict):
    answer = json.loads(explain(PODS + others, "-o", "json").stdout)
    verdicts = {each["pod"]: each["verdict"] for each in answer["pods"]}
    assert verdicts == {"team/queued": "wait", "team/p": verdict, "team/typo": "stop"}
    assert [each["workload"] for each in answer["workloads"]] == (["Job team/later"] if others else [])
    assert any("no Events" in each for each in answer["warnings"]) == (not others)


def test_text_keeps_cluster_text_harmless_and_says_why_nothing_is_done():
    text = explain(PODS).stdout
    assert "3 GPU pods still starting" in text and "[red]" in text and "observe mode" in text
    assert "\x1b" not in text


def test_a_bad_policy_is_one_line(tmp_path):
    (tmp_path / "policy").write_text("podInit: {limits: {sandbox: soon}}")
    done = explain(PODS, "--policy", tmp_path / "policy")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "podInit.limits.sandbox" in done.stderr
