"""`gpurefit ui` on a test's lab, and two ways to look at it."""

from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest


def get(address: str, method: str = "GET", **headers: str) -> SimpleNamespace:
    parts = urlsplit(address)
    with closing(HTTPConnection(parts.netloc, timeout=30)) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, f"{parts.path or '/'}?{parts.query}", headers=named)
        reply = connection.getresponse()
        return SimpleNamespace(status=reply.status, headers=reply.headers, text=reply.read().decode())


@pytest.fixture
def ui(lab):
    """A function that starts it, and returns its address."""
    yield lab.start_ui
    lab.processes.stop("ui")
    log = lab.directory.log("ui")
    assert "Traceback" not in (log.read_text() if log.exists() else "")


@pytest.fixture
def browser():
    # Few tests need Selenium, so the others do not import it.
    from tests.harness.browser import NoBrowser, chromium

    try:
        with chromium() as started:
            yield started
    except NoBrowser as reason:
        pytest.skip(str(reason))
