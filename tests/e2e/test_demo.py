"""The demos, each on a lab of its own and at the smallest size."""

import subprocess

import pytest

from lab.processes import isolated_environment, python_module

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
