"""`--snapshot` reads kubectl's output as people save it."""

import gzip
import json
import re
import subprocess
import sys

import pytest
import yaml

from models.cluster.pod import Pod
from models.document import InputError
from models.listing import read_listing
from tests.builders import disruption_budget, node, pod, resource
from tests.harness.sre import run_cli

NODE, POD = node("a"), pod("train", "a", gpus=8, annotations={"note": "é\n```\nerror: no\napiVersion: v1"})


def listed(*items):
    return {"apiVersion": "v1", "kind": "List", "items": list(items)}


def as_json(document):
    return json.dumps(document, indent=4, ensure_ascii=False) + "\n"


def as_yaml(document):
    return yaml.safe_dump(json.loads(json.dumps(document)), allow_unicode=True)


SAVED = {
    "plain": lambda dump: dump(listed(NODE, POD)).encode(),
    "by PowerShell": lambda dump: dump(listed(NODE, POD)).replace("\n", "\r\n").encode("utf-16"),
    "two lists appended": lambda dump: (dump(listed(NODE)) + dump(listed(POD))).encode(),
    "appended, each with a BOM": lambda dump: b"".join(
        dump(listed(o)).encode("utf-8-sig") for o in (NODE, POD)
    ),
    "one object appended": lambda dump: (dump(listed(NODE)) + dump(POD)).encode(),
    "in a code fence": lambda dump: f"```text\n{dump(listed(NODE, POD))}```\n".encode(),
    "with standard error": lambda dump: f"Warning: v1beta1 is deprecated\n{dump(listed(NODE, POD))}".encode(),
    "from the API": lambda dump: (
        dump({"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": NODE["metadata"]}]}) + dump(POD)
    ).encode(),
}


@pytest.mark.parametrize("dump", [as_json, as_yaml])
@pytest.mark.parametrize("how", SAVED)
def test_however_it_was_saved_it_reads_the_same(how, dump):
    snapshot, warnings = read_listing(SAVED[how](dump))
    assert (list(snapshot.nodes), warnings) == (["a"], [])
    assert snapshot.all(Pod)["team/train"].annotations == POD["metadata"]["annotations"]


def test_what_is_left_out_is_named_and_the_rest_is_read():
    versionless = disruption_budget("web", {})
    del versionless["apiVersion"]
    objects = [
        NODE,
        node("b") | {"kind": "node"},
        versionless,
        pod("odd", "a", spec={"priority": "high"}),
        resource("longhorn.io/v1beta2", "Node", "storage"),
    ]
    text = "Error from server (Forbidden): workloads is forbidden\n" + as_json(objects)
    snapshot, warnings = read_listing(text.encode())
    assert list(snapshot.nodes) == ["a"]
    assert warnings == [
        "kubectl said: Error from server (Forbidden): workloads is forbidden",
        "left out node b: its apiVersion or kind is not quite that of a Node",
        "left out PodDisruptionBudget web: its apiVersion or kind is not quite that of a PodDisruptionBudget",
        "Pod team/odd: cannot read its spec.priority",
    ]


def test_warnings_are_bounded():
    _, warnings = read_listing(as_json([{"kind": "Pod"}] * 500).encode())
    assert warnings[9:] == [
        "left out Pod without a name: cannot read its metadata.name",
        "and 490 more like these",
    ]


ALIASES = "- &a0 [x]\n" + "".join(f"- &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no Kubernetes objects; expected the output of `kubectl get"),
        ("NAME   STATUS\na      Ready\n", "is a table; expected"),
        ('error: the server doesn\'t have a resource type "queues"\n', "kubectl said: error: the server"),
        ('\n\n{"items": [\n', "not valid JSON: .*line 4"),
        ("apiVersion: v1\nitems: []\napiVersion: v1\nitems:\n\t- x\n", "^line 5: not valid YAML"),
        ("apiVersion:\xa0v1\nitems: []\n", "^line 1: a no-break space"),
        ("[" * 100_000, "nested too deeply"),
        ("a: " + "[" * 100_000, "nested too deeply|nesting depth"),
        (ALIASES, "holds no Kubernetes objects"),
    ],
    ids=["empty", "table", "error", "cut off", "tab", "pasted", "deep JSON", "deep YAML", "aliases"],
)
def test_what_is_not_a_listing_is_refused_with_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_listing(text.encode())


@pytest.mark.parametrize("word", ["=", "<<", "0x_", "0b_", "._", "no", "010", "1.10", "2027-13-45", "12:30"])
def test_a_bare_word_stays_as_it_was_written(word):
    written = pod("p", "a", labels={"word": "WORD"}, spec={"priority": 7})
    written["spec"]["containers"][0]["args"] = ["cut", "-d", "WORD"]
    text = as_yaml(listed(node("a", cordoned=True), node("b"), written)).replace("WORD", word)
    snapshot, warnings = read_listing(text.encode())
    read = snapshot.all(Pod)["team/p"]
    assert (read.labels, read.priority, read.controller.name, warnings) == ({"word": word}, 7, "p", [])
    assert [each.unschedulable for each in snapshot.nodes.values()] == [True, False]


@pytest.mark.parametrize("before", ["", as_yaml(listed(NODE))], ids=["first list", "appended list"])
def test_yaml_that_is_cut_off_at_any_line_is_refused(before):
    lines = as_yaml(listed(NODE, POD)).splitlines(keepends=True)
    for end in range(1, len(lines)):
        with pytest.raises(InputError, match=r"cut off|not valid YAML|holds no Kubernetes objects"):
            read_listing((before + "".join(lines[:end])).encode())


@pytest.mark.parametrize("dump", [as_json, as_yaml])
def test_the_api_servers_refusal_is_quoted(dump):
    refusal = dump({"apiVersion": "v1", "kind": "Status", "code": 403, "message": "pods is forbidden"})
    said = "the API server said: pods is forbidden"
    with pytest.raises(InputError, match=f"holds no Kubernetes objects; {said}"):
        read_listing(refusal.encode())
    assert read_listing((dump(listed(NODE)) + refusal).encode())[1] == [said]


def test_a_second_snapshot_is_not_dropped_in_silence(tmp_path):
    (tmp_path / "fleet").write_text(as_json(listed(NODE, POD)))
    once = ["node", "list", "--snapshot", tmp_path / "fleet"]
    assert "only the last" not in run_cli(*once).stderr
    assert "only the last --snapshot" in run_cli(*once, f"--snapshot={tmp_path / 'fleet'}").stderr


def test_a_closed_standard_input_is_named():
    command = ["sh", "-c", '"$@" <&-', "sh", sys.executable, "-m", "cli", "node", "list", "--snapshot", "-"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "error: -: the standard input is closed\n")


@pytest.mark.parametrize(
    "command",
    [
        ["rollout", "plan", "-f", "-", "--snapshot", "-"],
        ["rollout", "plan", "-f", "-", "--policy", "-", "--snapshot", "unread"],
        ["node", "list", "--policy", "-", "--snapshot", "-"],
        ["pods", "explain", "--policy", "-", "--snapshot", "-"],
    ],
)
def test_the_standard_input_gives_one_file_only(command):
    done = run_cli(*command, input="{name: q1, version: 2}" if "-f" in command else "{}")
    assert done.returncode == 2
    assert done.stderr == "error: -: only one file of a command can be the standard input\n"


@pytest.mark.parametrize("command", [["node", "list", "--snapshot"], ["policy", "check", "-f"]])
def test_a_compressed_file_is_told_to_be_unpacked(command):
    done = run_cli(*command, "-", input=gzip.compress(as_json(listed(NODE)).encode()))
    assert done.returncode == 2 and "save the file as UTF-8, uncompressed" in done.stderr


def test_one_page_of_a_longer_list_draws_a_warning():
    page = {"apiVersion": "v1", "kind": "PodList", "metadata": {"continue": "x"}, "items": [POD]}
    assert read_listing(as_json(page).encode())[1] == ["its PodList is only the first page of a longer list"]


@pytest.mark.parametrize("dump", [as_json, as_yaml])
def test_a_dump_of_the_cluster_is_called_by_its_name(dump):
    logs = "==== START logs for container main of pod team/train ====\nhello\n==== END logs ====\n"
    with pytest.raises(InputError, match="cluster-info dump`, which has no PodDisruptionBudgets; expected"):
        read_listing((dump(listed(NODE, POD)) + logs).encode())


@pytest.mark.parametrize("windows", [[], [{"start": "22:00", "end": "06:00", "timeZone": "Pacific/Apia"}]])
@pytest.mark.parametrize("start", ["0001-01-01T00:00:00+14:00", "2027-01-04T13:00:00Z"])
@pytest.mark.parametrize("end", ["9999-12-31T23:59:59-08:00", "9999-12-31T23:59:59Z", "8999-12-31T23:59:59Z"])
def test_a_freeze_may_reach_the_ends_of_the_calendar(start, end, windows, tmp_path):
    rules = {"scheduling": {"freezes": [{"start": start, "end": end}], "windows": windows}}
    (tmp_path / "policy").write_text(json.dumps(rules))
    (tmp_path / "fleet").write_text(as_json(listed(*map(node, "abcd"), POD)))
    files = ["--policy", tmp_path / "policy", "--snapshot", tmp_path / "fleet"]
    arguments = ["upgrade", "plan", "-f", "-", *files, "--now", "2027-01-04T14:00:00Z"]
    done = run_cli(*arguments, input="{name: q1, version: 2, deadline: 7d}")
    assert done.returncode == 0 and re.search(f"{end[:10]}|9000-01-01", done.stdout), done.stdout
