import pytest

from tests.harness.job_sets import job_sets  # noqa: F401
from tests.harness.kueue import kueue, pods_ready_timeout, slow_to_requeue  # noqa: F401
from tests.harness.live_page import browser, ui  # noqa: F401
from tests.harness.sre import Sre


class SreOfAnyBackend(Sre):
    def start(self, *flags, **options):
        return super().start(*flags, **{"version": self.lab.new} | options)


@pytest.fixture
def sre(lab) -> Sre:
    return SreOfAnyBackend(lab)
