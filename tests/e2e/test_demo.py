"""The demos, each on a lab of its own and at the smallest size."""

import re
import signal
import subprocess

import pytest

from lab.processes import isolated_environment, python_module
from tests.harness.live_page import get

LONG = [
    pytest.param(scenario, marks=pytest.mark.long)
    for scenario in ("maintenance", "repair", "stuck-pods", "slow-driver")
]


@pytest.mark.parametrize("scenario", ["upgrade", *LONG])
@pytest.mark.own_lab
def test_a_demo_runs_to_the_referees_verdict(scenario, tmp_path):
    command = python_module("cli", "demo", "--nodes", "4", "--scenario", scenario)
    done = subprocess.run(command, cwd=tmp_path, env=isolated_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("all 14 promises kept\n")
    assert re.search(r"^Watch it live: http://127.0.0.1:\d+$", done.stdout, re.M)


@pytest.mark.long
@pytest.mark.own_lab
def test_a_demo_that_stays_serves_its_page_until_ctrl_c(tmp_path):
    command = python_module("cli", "demo", "--nodes", "4", "--stay")
    # A shell ignores SIGINT in its background jobs, and their children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options = {"cwd": tmp_path, "env": isolated_environment(), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as demo:
        try:
            address = next(line for line in demo.stdout if "until you press Ctrl-C" in line).split()[-1]
            assert "3 done" in get(f"{address}/rollouts/demo").text
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
    with pytest.raises(ConnectionRefusedError):
        get(address)
