"""What the command line does before it reaches any server."""

import subprocess
import sys
from pathlib import Path

import pytest

from cli.views.text import printable
from tests.harness.sre import run_cli


def output_and_imports(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "cli", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("group", [[], ["upgrade"], ["node"], ["lab"], ["pods"]])
def test_help_imports_nothing_heavy(group):
    output, imported = output_and_imports(*group, "--help")
    assert "Usage: gpurefit" in output and "typer" in imported
    assert not imported & {"aiohttp", "kubernetes", "models", "rich", "temporalio", "yaml"}


def test_a_plan_from_a_snapshot_imports_no_client():
    examples = Path(__file__).parents[2] / "examples"
    output, imported = output_and_imports(
        "rollout", "plan", "-f", examples / "upgrade.yaml", "--snapshot", examples / "snapshot.json"
    )
    assert "Plan for" in output and "pydantic" in imported
    assert not imported & {"aiohttp", "kubernetes", "temporalio"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["upgrade", "strat"], "Did you mean"),
        (["upgrade", "start"], "--file"),
        (["upgrade", "start", "-f", "absent.yaml"], "absent.yaml: No such file"),
        (["status", "-o", "xml"], "--output"),
        (["demo", "--nodes", "0"], "--nodes"),
        (["status"], "no cluster"),
        (["node", "drain", "a b"], "node: 'a b' is not a node name"),
        (["policy", "check", "-f", "-"], "mdoe: unknown key; did you mean mode?"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(arguments, message):
    done = run_cli(*arguments, input="mdoe: enforce")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_a_cluster_that_does_not_answer_is_named(tmp_path):
    (tmp_path / "config").write_text(
        "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nusers: []\n"
        "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\n"
    )
    done = run_cli("stop", env={"KUBECONFIG": str(tmp_path / "config")})
    assert done.returncode == 2
    assert "cannot reach the cluster at https://127.0.0.1:1" in done.stderr


def test_escape_sequences_from_the_cluster_do_not_reach_the_terminal():
    assert printable("a\x1b[2J\nb\u202eç") == "a\\x1b[2J b\\u202eç"
