"""`gpurefit ui` on a real API server, seen through a real browser where that matters."""

import os
import re
import shlex
import signal
from urllib.parse import urlsplit

import pytest
import yaml
from selenium.webdriver.common.by import By

from lab.errors import LabError
from tests.harness.live_page import get
from tests.runbooks.pages import ROOT

MARKUP = "\"'><script>x</script><img src=x onerror=x>{{ 7*7 }}"


def until(lab, browser, selector, text):
    __tracebackhide__ = True
    lab.wait_for(lambda: text in " ".join(browser.text(selector).split()), f"{selector} to show {text!r}", 30)


def feed(browser):
    return browser.js("document.body.dataset.feed")


def as_group(lab, folder, group):
    config = yaml.safe_load(lab.directory.kubeconfig.read_text())
    config["users"][0]["user"] |= {"as": "someone", "as-groups": [group, "system:authenticated"]}
    (folder / group).write_text(yaml.safe_dump(config))
    return folder / group


def test_the_page_follows_a_rollout_and_a_fault_and_its_command_mends_the_node(lab, sre, ui, browser):
    lab.set_policy(clusterName="east", remediation={"approval": True}, budget={"maxUnavailable": 3})
    address = ui()
    browser.get(f"{address}/?by=version")
    assert browser.title == "Fleet · east" and "Nothing needs a person" in browser.text()
    browser.js("window.neverReloaded = true")

    sre.start_on("gpu-0001")
    until(lab, browser, ".rollout", "completed")
    until(lab, browser, ".legend", f"{lab.new} (1) 1 {lab.old} (3)")
    assert browser.each(".map .tile b") == ["1", "", "1", "1"]

    lab.inject("gpu-0002", "gpu-off-bus")
    until(lab, browser, ".todo", "Node gpu-0002")
    assert browser.title == "(1) Fleet · east"
    browser.find_element(By.LINK_TEXT, "health").click()
    until(lab, browser, ".map .bad", "gpu-0002 F")
    assert browser.current_url == f"{address}/?by=health" and browser.js("window.neverReloaded")

    browser.find_element(By.CSS_SELECTOR, ".map .bad").click()
    until(lab, browser, ".pill", "awaiting-approval")
    assert browser.current_url == f"{address}/nodes/gpu-0002"
    sre(*shlex.split(browser.text(".todo > .command code"))[1:])
    until(lab, browser, "article", "repaired")
    until(lab, browser, ".pill", "in service")

    for path, text in (("/rollouts/q1", "Timeline"), ("/report?since=7d", "Availability")):
        browser.get(address + path)
        until(lab, browser, "article", text)
    assert browser.complaints() == []
    assert all(
        name.startswith(address)
        for name in browser.js("performance.getEntriesByType('resource').map(e => e.name)")
    )


@pytest.mark.lab(worker=False)
def test_the_server_answers_only_reads_under_its_own_name_and_explains_bad_links(lab, ui):
    address = ui()
    page = get(address)
    assert page.status == 200 and "script-src 'self';" in page.headers["Content-Security-Policy"]
    assert f"Fleet · {yaml.safe_load(lab.directory.kubeconfig.read_text())['current-context']}<" in page.text
    assert get(address, If_None_Match=re.search(r'data-version=(".+?")', page.text)[1]).status == 304
    assert get(address, Host="localhost:9000").status == 200
    for host in ("example.invalid", "localhost.example.invalid", "127.0.0.1.example.invalid:8470", ""):
        refused = get(address, Host=host)
        assert refused.status == 421 and "gpu-0000" not in refused.text
    assert get(address, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="image").status == 403
    assert get(address, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document").status == 200
    assert get(address, "POST").status == 405
    for path, status, cause in (
        ("/?by=colour", 400, "is not one of state, version, health"),
        ("/?by=version&of=bios", 400, "is not one of driver, "),
        ("/report?since=lately", 400, "lately"),
        ("/nodes/gpu-9999", 404, "gpu-9999"),
        ("/nodes/a%2Cb%20%3D%2F", 404, "a,b"),
        ("/rollouts/q9", 404, "q9"),
        ("/static/site.py", 404, "There is no page"),
    ):
        lab.wait_for(lambda path=path: "Reading the record" not in get(address + path).text, path)
        answer = get(address + path)
        notice = re.search(r'data-key="problem">(.*?)</p>', answer.text)
        assert answer.status == status and cause in notice[1], path
    port = urlsplit(address).port
    taken = lab.gpurefit("ui", "--port", port, check=False)
    assert taken.returncode == 1 and f"127.0.0.1:{port}: Address already in use" in taken.stderr


@pytest.mark.long
@pytest.mark.lab(nodes=24, worker=False)
def test_on_a_phone_cluster_text_stays_text_and_an_update_disturbs_nothing(lab, sre, ui, browser):
    sre("stop", "--reason", MARKUP + "x" * 300)
    lab.api.patch("/api/v1/nodes/gpu-0010", {"metadata": {"labels": {"gpurefit/state": "quarantined"}}})
    lab.annotate("gpu-0010", {"gpurefit/reason": f"{MARKUP}\u202e"})
    lab.cordon("gpu-0010")
    address = ui()
    browser.screen(360, 640, phone=True, dark=True)
    for path in ("/attention", "/nodes/gpu-0010", "/rollouts", "/report", "/"):
        browser.get(address + path)
        assert browser.js("document.documentElement.scrollWidth") == 360, path
        assert browser.each("main script, main img") == []
    assert MARKUP in browser.text(".todo") and f"{MARKUP}\\u202e" in browser.text("td")

    search = browser.find_element(By.NAME, "q")
    search.send_keys("gpu-001")
    until(lab, browser, ".more", "10 of 24 nodes match")
    top = browser.js("(scrollBy(0, 150), document.forms[0].getBoundingClientRect().top)")
    lab.cordon("gpu-0012")
    until(lab, browser, ".legend", "cordoned by someone else (1)")
    assert browser.switch_to.active_element == search and search.get_property("value") == "gpu-001"
    assert browser.js("document.forms[0].getBoundingClientRect().top") == pytest.approx(top, abs=1)
    assert browser.current_url == f"{address}/?by=state&q=gpu-001"

    browser.find_element(By.LINK_TEXT, "Show all").click()
    lab.wait_for(lambda: len(browser.each(".map .tile")) == 24, "every node")
    assert search.get_property("value") == ""
    browser.back()
    until(lab, browser, ".more", "10 of 24 nodes match")
    assert search.get_property("value") == "gpu-001"

    browser.js("scrollTo(0, 0)")
    browser.find_element(By.CSS_SELECTOR, '[data-key$="gpu-0010"] .copy').click()
    sre("go")
    lab.wait_for(lambda: len(browser.each(".todo")) == 1, "the stop to be gone")
    assert browser.js("getSelection().toString()") == "gpurefit node ack gpu-0010 --ticket TICKET"
    assert browser.complaints() == []


@pytest.mark.long
@pytest.mark.lab(worker=False)
def test_the_page_says_when_it_is_stale_and_recovers_by_itself(lab, ui, browser):
    address = ui()
    browser.get(address)

    def is_stale_for(cause):
        until(lab, browser, "#stale", cause)
        assert browser.title.startswith("STALE") and len(browser.each(".map .tile")) == 4

    def recovers_with(node):
        lab.cordon(node)
        until(lab, browser, ".map .absent", node)
        lab.wait_for(lambda: feed(browser) == "live", "the page to be live")
        assert browser.text("#stale") == "" and "STALE" not in browser.title

    lab.stop_api_server()
    is_stale_for("cannot reach the cluster")
    lab.start_api_server()
    recovers_with("gpu-0000")

    # Its connections stay open and carry nothing, as on a dead network.
    os.kill(lab.processes.pid("kube-apiserver"), signal.SIGSTOP)
    try:
        is_stale_for("has not answered")
    finally:
        os.kill(lab.processes.pid("kube-apiserver"), signal.SIGCONT)
    recovers_with("gpu-0001")

    lab.processes.stop("ui", how=signal.SIGINT)
    is_stale_for("gpurefit ui does not answer")
    assert lab.directory.log("ui").read_text().endswith("The live page is down.\n")
    ui(urlsplit(address).port)
    recovers_with("gpu-0002")


@pytest.mark.long
def test_a_deleted_node_keeps_its_history_and_the_examples_rights_show_it_without_temporal(
    lab, sre, ui, tmp_path
):
    sre.start_on("gpu-0001", "--wait")
    lab.wait_for(lambda: lab.api.items("/apis/gpurefit.dev/v1alpha1/nodeoperations"), "the record")
    lab.kill_worker()
    lab.delete_node("gpu-0001")
    lab.stop_temporal()
    lab.kubectl("apply", "-f", ROOT / "examples/ui-rights.yaml")
    address = ui(kubeconfig=as_group(lab, tmp_path, "gpu-watchers"))
    for path, text in (
        ("/", "3 of 3"),
        ("/nodes/gpu-0001", "upgraded"),
        ("/rollouts/q1", "gpu-0001"),
        ("/report", "Availability"),
    ):
        lab.wait_for(lambda path=path, text=text: text in get(address + path).text, f"{path} to show {text}")
        assert not re.search(r'(?<!<noscript>)<p class="notice"', get(address + path).text), path
    assert "not in the cluster" in get(f"{address}/nodes/gpu-0001").text


@pytest.mark.long
@pytest.mark.lab(worker=False)
def test_with_fewer_rights_it_says_what_is_missing(lab, ui, tmp_path):
    kubeconfig = as_group(lab, tmp_path, "few")
    with pytest.raises(
        LabError, match="needs at least to list and watch nodes, pods and poddisruptionbudgets"
    ):
        ui(kubeconfig=kubeconfig)

    lab.kubectl("create", "clusterrole", "few", "--verb=list,watch", "--resource=nodes,pods,pdb")
    lab.kubectl("create", "clusterrolebinding", "few", "--clusterrole=few", "--group=few")
    address = ui(kubeconfig=kubeconfig)
    page = get(address).text
    assert "4 of 4" in page and "You may not list configmaps in namespace gpurefit" in page
    assert "daemonsets, deployments" in page and "rayjobs" not in page and "observe" not in page
    for path in ("/report", "/nodes/gpu-0000"):
        lab.wait_for(
            lambda path=path: "nodeoperations" in get(address + path).text.lower(), f"{path} to say so"
        )

    lab.processes.stop("ui")
    lab.kubectl(
        "patch", "clusterrole/few", "--type=json", "-p", '[{"op":"remove","path":"/rules/0/verbs/1"}]'
    )
    address = ui(kubeconfig=kubeconfig)
    lab.wait_for(lambda: re.search("is stale.*cannot watch resource", get(address).text), "a missing watch")
