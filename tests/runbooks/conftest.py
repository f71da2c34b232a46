from collections.abc import Iterator

import pytest

from tests.runbooks.pages import RUNBOOKS, Runbook


@pytest.fixture
def book(request, tmp_path) -> Iterator[Runbook]:
    """The runbook that the test is named for. The test fails unless it runs every block."""
    name = request.node.originalname.removeprefix("test_").replace("_", "-")
    runbook = Runbook(RUNBOOKS / f"{name}.md", tmp_path)
    yield runbook
    runbook.close()
