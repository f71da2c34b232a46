"""The live page's script, in a real browser, against pages that the test makes up."""

import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.harness.live_page import browser  # noqa: F401
from tests.runbooks.pages import ROOT

SCRIPT = (ROOT / "cli/ui/static/live.js").read_text().replace("PAUSE_MS = 400", "PAUSE_MS = 5")
# Without anchoring, the browser does not scroll by itself to follow a row that moves.
PAGE = """<!doctype html><script type="module" src="/live.js"></script><body data-version="{}">
<p id="stale"></p><main style="height:50px;overflow:auto;overflow-anchor:none">{}</main>"""


@pytest.fixture
def site():
    shown = SimpleNamespace(version=0, main="", status=200)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            script, page = self.path == "/live.js", PAGE.format(shown.version, shown.main)
            self.send_response(shown.status)
            self.send_header("Content-Type", "text/javascript" if script else "text/html")
            self.end_headers()
            self.wfile.write((SCRIPT if script else page if shown.status == 200 else "broken").encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        shown.address = f"http://127.0.0.1:{server.server_port}"
        yield shown
        server.shutdown()


def eventually(check):
    deadline = time.monotonic() + 20
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_whatever_moves_around_them_focus_selection_and_scroll_stay(site, browser):  # noqa: F811
    chance = random.Random(0)

    def rows():
        others = [
            f'<p data-key="{key}" class="c{chance.randrange(2)}">{chance.random()}</p>' for key in "abcdef"
        ]
        others += ["text", "<hr>", "<p>no key</p>", '<p data-key="a">the same key</p>']
        held = f'<p data-key="held"><a href="/x">for {chance.randrange(200)}s: type this</a></p>'
        chosen = [held, *chance.sample(others, chance.randrange(len(others)))]
        chance.shuffle(chosen)
        return f'<div style="height:999px">{"".join(chosen)}</div>'

    site.main = rows()
    browser.get(site.address)
    browser.execute_script("""
        const link = document.querySelector("a"), text = link.firstChild;
        link.focus();
        getSelection().setBaseAndExtent(text, text.length - 9, text, text.length);
        document.querySelector("main").scrollTop = 900;
    """)
    for site.version in range(1, 30):
        site.main = rows()
        eventually(lambda: browser.js("document.querySelector('main').innerHTML") == site.main)
        assert browser.js("[String(getSelection()), document.activeElement.nodeName]") == ["type this", "A"]
        assert browser.each("main", "each.scrollTop") == [900]

    site.status = 500
    eventually(lambda: "answers with error 500" in browser.text("#stale"))
    assert "type this" in browser.text("main")
    site.status = 200
    eventually(lambda: browser.text("#stale") == "")
