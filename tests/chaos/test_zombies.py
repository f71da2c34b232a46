"""Every activity loses its reply after its effect, and runs again during each step that follows it."""

import pytest

from lab.processes import python_module
from tests.chaos.tour import NODE_COUNT, tour
from worker import registry


@pytest.mark.timeout(500)
@pytest.mark.lab(nodes=NODE_COUNT, worker=False)
def test_everything_at_once_ends_as_it_should(lab, sre):
    environment = lab.environment() | {"KUBECONFIG": str(lab.directory.worker_kubeconfig)}
    lab.processes.start("worker-sabotaged", python_module("tests.chaos.saboteur"), environment)
    lab.wait_for(lambda: "worker ready" in lab.worker_log("worker-sabotaged"), "the worker")

    tour(lab, sre)

    lines = lab.worker_log("worker-sabotaged").splitlines()
    sabotaged = {line.split()[1] for line in lines if line.startswith("sabotaged ")}
    assert sabotaged == {activity.__name__ for activity in registry.activities(None)}
