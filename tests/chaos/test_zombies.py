"""Every activity loses its reply after its effect, and runs again during each step that follows it."""

import pytest

from tests.chaos.tour import NODE_COUNT, start_altered_worker, tour
from worker import registry


@pytest.mark.timeout(500)
@pytest.mark.lab(nodes=NODE_COUNT, worker=False)
def test_everything_at_once_ends_as_it_should(lab, sre):
    start_altered_worker(lab, "worker-sabotaged", "tests.chaos.saboteur")

    tour(lab, sre)

    lines = lab.worker_log("worker-sabotaged").splitlines()
    sabotaged = {line.split()[1] for line in lines if line.startswith("sabotaged ")}
    assert sabotaged == {activity.__name__ for activity in registry.activities(None)}
